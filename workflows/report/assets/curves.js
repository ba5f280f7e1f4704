// Training curves: a card for each kind of model, and a chart for each logged value.

const LINE_COLOURS = [
  "#2f6fdd", "#e07b00", "#1a9560", "#c7438f", "#8257d6", "#0e9bb0", "#a5772a", "#d6453d", "#74808f",
];
const LINE_DASHES = [null, "6 3", "2 3"];
const CHART = { width: 340, height: 190, left: 48, right: 318, top: 10, bottom: 166 };

const stroke = (number) => ({
  stroke: LINE_COLOURS[number % LINE_COLOURS.length],
  "stroke-dasharray": LINE_DASHES[Math.floor(number / LINE_COLOURS.length) % LINE_DASHES.length],
});

// `lines` are {label, number, points}, and a point is [iteration, value].
function chart(title, lines) {
  const points = lines.flatMap((line) => line.points);
  const across = [0, Math.max(1, extent(points.map((p) => p[0]))[1])];
  const up = extent(points.map((p) => p[1]), 0.06);
  const x = scale(across, CHART.left, CHART.right);
  const y = scale(up, CHART.bottom, CHART.top);
  const levels = ticks(...up, 5).map((value) => [
    svg("line", { class: "rule", x1: CHART.left, x2: CHART.right, y1: y(value), y2: y(value) }),
    svg("text", { x: CHART.left - 6, y: y(value) + 4, "text-anchor": "end" }, value),
  ]);
  const iterations = ticks(...across, 4).filter(Number.isInteger).map((value) =>
    svg("text", { x: x(value), y: CHART.bottom + 17, "text-anchor": "middle" }, count(value)),
  );
  const drawn = lines.map(({ label, number, points }) => {
    const style = stroke(number);
    // Past this many, dots would hide the line, and slow a page of many runs.
    const dotted = points.length <= 40 ? points : points.slice(-1);
    const dots = dotted.map(([i, value]) =>
      svg(
        "circle",
        { cx: x(i), cy: y(value), r: 2.5, fill: style.stroke },
        svg("title", {}, `${label}: ${value.toPrecision(4)} at ${count(i)}`),
      ),
    );
    const line = polyline(points.map(([i, value]) => [x(i), y(value)]), { class: "curve", ...style });
    return [fill(line, {}, [svg("title", {}, label)]), dots];
  });
  const box = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title };
  return html("figure", {}, html("figcaption", {}, title), svg("svg", box, levels, iterations, drawn));
}

function charts(index, runs) {
  const lines = new Map();
  for (const { curve, label, number } of runs) {
    for (const { split, name, points } of curve.series) {
      const factor = index.metrics[name]?.scale ?? 1;
      const title = `${split} · ${name}${factor === 1 ? "" : ` × ${factor}`}`;
      const finite = points.filter((p) => p[1] != null).map(([i, value]) => [i, value * factor]);
      if (finite.length) lines.set(title, [...(lines.get(title) ?? []), { label, number, points: finite }]);
    }
  }
  const validationFirst = by(([title]) => Number(title.startsWith("train ")), 1);
  return [...lines].sort(validationFirst).map(([title, drawn]) => chart(title, drawn));
}

function curvesCard(index, curves) {
  const scored = new Set(index.scorings.map((scoring) => scoring.folder));
  const runs = curves.map((curve, number) => {
    const label = [curve.folder, curve.stage].filter(Boolean).join("/");
    return { curve, number, label, box: html("input", { type: "checkbox", checked: "" }) };
  });
  const holder = html("div", { class: "charts" });
  const draw = () => replace(holder, charts(index, runs.filter((run) => run.box.checked)));
  const legend = runs.map(({ curve, number, label, box }) =>
    html(
      "label",
      {},
      box,
      svg("svg", { width: 22, height: 8 }, polyline([[0, 4], [22, 4]], { class: "curve", ...stroke(number) })),
      html("span", {}, html("b", {}, curve.run), label.slice(curve.run.length)),
      scored.has(curve.folder) && chip("right", "scored", "The leaderboard shows this run folder"),
      !curve.finished && chip("", "unfinished"),
    ),
  );
  draw();
  return html("section", { class: "card" }, html("div", { class: "legend", onchange: draw }, legend), holder);
}

async function trainingView(index) {
  if (!index.work) return gap("Scores hold no training curves. Report a work folder with --work.");
  // Losses compare only among models that are validated by the same metrics.
  const kinds = Map.groupBy(await load("curves"), (curve) =>
    curve.series.filter((s) => s.split !== "train").map((s) => s.name).sort().join(),
  );
  if (!kinds.size) return gap("No run in this work folder has logged a training step.");
  return [
    hint("By iteration. Point at a dot for its value, and untick a run to hide it."),
    [...kinds.values()].map((curves) => curvesCard(index, curves)),
  ];
}
