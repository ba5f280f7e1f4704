// A policy's decisions, and the TENT plot of Figure 3 in the generative policy's paper.

const DELTAS = [0.05, 0.1, 0.2, 0.5, 1];

function teacherWanted({ teacher }, item, plans) {
  if (teacher === "STOP") return "the teacher would stop";
  const step = item.map ? item.map.path.findLastIndex((node) => plans[item.map.plan].names[node] === teacher) : -1;
  return `the teacher would go to ${step < 0 ? `viewpoint ${teacher.slice(0, 8)}` : `the reference's step ${step}`}`;
}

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
    item.decisions.at(-1)?.stop === false && gap(`It never chose to stop: the limit of ${made.length} steps ended the route.`),
    hint(judged ? "✓ the teacher would have done the same there. ✗ it would not." : "This split has no teacher."),
  );
}

// The Δ that the reader chose. It lasts while the page is open.
let chosenDelta = null;

// Step t is drawn at t + (1 - TENT) / delta. Neighbouring steps have unlike colours.
function tentPlot({ tokens, influence }, delta) {
  const heights = influence.map((row, t) => row.map((value) => (value == null ? null : t + value / delta)));
  const top = Math.ceil(Math.max(influence.length, ...heights.map((row) => Math.max(...row))));
  const [left, bottom] = [52, Math.max(30 * top, 150)];
  const width = Math.max(left + 17 * tokens.length + 10, 720);
  const x = scale([-0.5, tokens.length - 0.5], left, width - 6);
  const y = scale([0, top], bottom, 8);
  const lines = heights.map((row, t) => {
    const dot = (height, k) =>
      svg(
        "circle",
        { cx: x(k), cy: y(height), r: 2.2, style: { fill: colour(t) } },
        svg("title", {}, `Step ${t}, “${tokens[k]}”: 1 − TENT is ${influence[t][k]}`),
      );
    return svg(
      "g",
      { class: "moment", ...lighting([t]) },
      svg("text", { x: left - 6, y: y(t) + 4, "text-anchor": "end", style: { fill: colour(t) } }, `t = ${t}`),
      row.includes(null)
        ? svg("text", { x: left + 4, y: y(t) - 3 }, "only one action, so no entropy")
        : [polyline(row.map((height, k) => [x(k), y(height)]), { class: "curve", style: { stroke: colour(t) } }), row.map(dot)],
    );
  });
  const rules = heights.map((_, t) => svg("line", { class: "rule", x1: left, x2: width, y1: y(t), y2: y(t) }));
  const words = tokens.map((token, k) =>
    svg("text", { class: "token", transform: `translate(${x(k) + 3},${bottom + 10}) rotate(-55)` }, token),
  );
  const box = { width, height: bottom + 80, role: "img", "aria-label": "1 − TENT by token and step" };
  return svg("svg", box, rules, lines, words);
}

function tentSection(scoring, item) {
  const title = "Token-wise prediction entropy (TENT)";
  if (scoring.gaps.decisions) return null;
  if (!item.influence.length) return section("tent", title, gap(scoring.gaps.tent ?? "This route has no TENT."));
  const peak = Math.max(...item.influence.map((row) => Math.max(...row)));
  // At the paper's 0.05, a sure policy's peaks would cross every other step's line.
  const fitting = chosenDelta ?? DELTAS.find((delta) => peak / delta <= 3);
  const holder = scrolling(tentPlot(item, fitting));
  const choice = html(
    "select",
    { "aria-label": "Delta", onchange: () => replace(holder, tentPlot(item, (chosenDelta = Number(choice.value)))) },
    DELTAS.map((delta) => html("option", { selected: delta === fitting }, delta)),
  );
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
