// A policy's decisions, and the TENT plot of Figure 3 in the generative policy's paper.

const DELTAS = [0.05, 0.1, 0.2, 0.5, 1];

function teacherWanted({ teacher }, item, plans) {
  if (teacher === "STOP") return "the teacher would stop";
  if (!item.map) return `the teacher would go to viewpoint ${teacher}`;
  const node = plans[item.map.plan].names.indexOf(teacher);
  const [meant, walked] = [item.map.path.lastIndexOf(node), item.map.route.indexOf(node)];
  const place = meant >= 0 ? `the reference's step ${meant}` : walked >= 0 ? `this route's step ${walked}` : "the ring on the map";
  return `the teacher would go to ${place}`;
}

const departureChip = ({ instead: [move, sight] }) =>
  chip("wrong departure", `First wrong step. The reference: ${move.toLowerCase()}${sight && move !== "Stop" ? `, towards ${sight}` : ""}`);

const stepsSection = ({ steps, departure }) =>
  steps && section("walk", "Steps, and what lay ahead", stepList(steps, (step) => step === departure?.step && departureChip(departure)));

function decisionsSection(scoring, item, plans) {
  if (scoring.gaps.decisions) return section("decisions", "Decisions", gap(scoring.gaps.decisions));
  const made = item.decisions.map((decision, step) => {
    const kind = decision.agrees == null ? "" : decision.agrees ? "right" : "wrong";
    const instead = kind === "wrong" ? `; ${teacherWanted(decision, item, plans)}` : "";
    return fill(chip(kind, `${step} ${decision.stop ? "stop" : "move"}${instead}`), lighting([step]), []);
  });
  const judged = item.decisions.some(({ agrees }) => agrees != null);
  return section(
    "decisions",
    "Decisions",
    html("p", {}, made),
    hint(judged ? "✓ the teacher would have done the same there. ✗ it would not." : "This split has no teacher."),
  );
}

// The Δ that the reader chose. It lasts while the page is open.
let chosenDelta = null;

const TENT = { left: 46, token: 15 };

// Draws the tokens from `first` up to `end`. Step t is at t + (1 - TENT) / delta, and neighbouring
// steps have unlike colours.
function tentStrip({ tokens, influence }, delta, width, [first, end], across) {
  const heights = influence.map((row, t) => row.map((value) => (value == null ? null : t + value / delta)));
  const top = Math.ceil(Math.max(influence.length, ...heights.map((row) => Math.max(...row))));
  const [left, bottom] = [TENT.left, Math.max(24 * top, 120)];
  const x = scale([-0.5, across - 0.5], left, width - 4);
  const y = scale([0, top], bottom, 8);
  const lines = heights.map((whole, t) => {
    const row = whole.slice(first, end);
    const dot = (height, k) =>
      svg(
        "circle",
        { cx: x(k), cy: y(height), r: 2.2, style: { fill: colour(t) } },
        svg("title", {}, `Step ${t}, “${tokens[first + k]}”: 1 − TENT is ${influence[t][first + k]}`),
      );
    return svg(
      "g",
      { class: "moment", ...lighting([t]), tabindex: -1 },
      svg("text", { x: left - 6, y: y(t) + 4, "text-anchor": "end", style: { fill: colour(t) } }, `t = ${t}`),
      row.includes(null)
        ? svg("text", { x: left + 4, y: y(t) - 3 }, "only one action, so no entropy")
        : [polyline(row.map((height, k) => [x(k), y(height)]), { class: "curve", style: { stroke: colour(t) } }), row.map(dot)],
    );
  });
  const rules = heights.map((_, t) => svg("line", { class: "rule", x1: left, x2: width, y1: y(t), y2: y(t) }));
  const words = tokens.slice(first, end).map((token, k) =>
    svg("text", { class: "token", transform: `translate(${x(k) + 3},${bottom + 10}) rotate(-60)` }, token),
  );
  const box = { width, height: bottom + 76, role: "img", "aria-label": "1 − TENT by token and step" };
  return svg("svg", box, rules, lines, words);
}

// An instruction that is too long for the width goes on in a further strip, as text would.
function tentPlot(item, delta, width) {
  const strips = Math.ceil(item.tokens.length / Math.max(Math.floor((width - TENT.left) / TENT.token), 5));
  const across = Math.ceil(item.tokens.length / strips);
  return Array.from({ length: strips }, (_, i) => tentStrip(item, delta, width, [i * across, (i + 1) * across], across));
}

// `framed` are the items that stand side by side, whose plots have one Δ.
function tentSection(item, framed) {
  const title = "Token-wise prediction entropy (TENT)";
  if (!item.influence.length) return null;
  const peak = Math.max(...framed.flatMap(({ influence }) => influence.map((row) => Math.max(...row))));
  // At the paper's 0.05, a sure policy's peaks would cross every other step's line.
  const fitting = chosenDelta ?? DELTAS.find((delta) => peak / delta <= 3);
  let drawn;
  const draw = () => {
    const [delta, width] = [chosenDelta ?? fitting, holder.clientWidth];
    choice.value = delta;
    if (width && drawn !== `${delta} ${width}`) replace(holder, tentPlot(item, delta, width));
    drawn = `${delta} ${width}`;
  };
  const holder = html("div", { class: "strips", ondelta: draw });
  const onchange = () => {
    chosenDelta = Number(choice.value);
    for (const each of document.querySelectorAll(".strips")) each.dispatchEvent(new Event("delta"));
  };
  const choice = html("select", { "aria-label": "Delta", onchange }, DELTAS.map((delta) => html("option", {}, delta)));
  // Its width is known once it is on the page, and changes with the window.
  queueMicrotask(draw);
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(holder);
  return section(
    "tent",
    title,
    holder,
    hint(
      "A line for each step, at t + (1 − TENT) / Δ. A peak is a word that told the actions apart. Δ = ",
      choice,
      " (the paper draws 0.05).",
    ),
  );
}

const followedSection = (scoring, item) =>
  section(
    "followed",
    "Instruction",
    item.text == null ? gap(scoring.gaps.instruction) : html("p", { class: "said" }, item.text),
  );
