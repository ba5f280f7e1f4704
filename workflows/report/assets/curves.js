// Training curves: a card for each kind of model, a chart for each logged value, a line for each
// group of seeds.

// What the reader chose, which the address holds.
function trainingChoices() {
  const { hide = "", log, from = "", to = "" } = address.values;
  return { hidden: new Set(hide.split(",").filter(Boolean).map(decodeURIComponent)), log: Boolean(log), from, to };
}

function groupLines(index, { runs, label, number }, { from, to }) {
  const within = ([at, value]) => value != null && at >= (from || 0) && at <= (to || Infinity);
  const series = runs.flatMap((run) => run.series.map((one) => ({ ...one, chooses: run.chooses })));
  return [...Map.groupBy(series, ({ split, name }) => `${split} · ${name}`)].map(([title, seeds]) => {
    const factor = index.metrics[seeds[0].name]?.scale ?? 1;
    const points = [...Map.groupBy(seeds.flatMap((seed) => seed.points.filter(within)), ([at]) => at)].map(([at, found]) => {
      const values = found.map(([, value]) => value * factor);
      return [at, values.reduce((a, b) => a + b) / values.length, Math.min(...values), Math.max(...values)];
    });
    // As in training, the later of two equal checkpoints is kept.
    const best = seeds
      .filter(({ split, name, chooses }) => split !== "train" && name === chooses)
      .map((seed) => seed.points.reduce((kept, next) => (next[1] >= kept[1] ? next : kept)))
      .filter(within)
      .map(([at, value]) => [at, value * factor]);
    return { title: title + (factor === 1 ? "" : ` × ${factor}`), label, number, best, points: points.sort((a, b) => a[0] - b[0]) };
  });
}

function curvesCard(index, lines) {
  const scored = new Set(index.scorings.map((scoring) => scoring.folder));
  const groups = lines.map((line, number) => ({ ...line, number, key: `${line.runs[0].folder}/${line.runs[0].stage}` }));
  const holder = html("div", { class: "charts" });
  const draw = () => {
    const choices = trainingChoices();
    const visible = groups.filter(({ key }) => !choices.hidden.has(key));
    const titled = [...Map.groupBy(visible.flatMap((group) => groupLines(index, group, choices)), (line) => line.title)];
    const validationFirst = by(([title]) => Number(title.startsWith("train ")), 1);
    const charts = titled.sort(validationFirst).map(([title, lines]) => {
      const drawn = lines.filter((line) => line.points.length);
      if (drawn.length) return chart(title, drawn, choices.log);
      return html("figure", {}, html("figcaption", {}, title), gap("Nothing was logged in this range of iterations."));
    });
    replace(holder, charts.length ? charts : gap("Every run is hidden."));
  };
  const legend = groups.map(({ runs, number, name, detail, key }) => {
    const onchange = (event) => {
      const { hidden } = trainingChoices();
      hidden[event.target.checked ? "delete" : "add"](key);
      address.note({ hide: [...hidden].map(encodeURIComponent).join(",") });
      draw();
    };
    return html(
      "label",
      {},
      html("input", { type: "checkbox", checked: !trainingChoices().hidden.has(key) && "", onchange }),
      svg("svg", { width: 22, height: 8 }, polyline([[0, 4], [22, 4]], { class: "curve", ...stroke(number) })),
      html("span", {}, html("b", {}, name), detail && html("small", {}, ` ${detail}`)),
      runs.length > 1 && chip("", `${runs.length} seeds`),
      runs.some((run) => scored.has(run.folder)) && chip("right", "scored", "The leaderboard shows this run"),
      runs.some((run) => !run.finished) && chip("", "unfinished"),
    );
  });
  draw();
  return { draw, card: html("section", { class: "card" }, html("div", { class: "legend" }, legend), holder) };
}

async function trainingView(index) {
  if (!index.work) return () => gap("Scores hold no training curves. Report a work folder with --work.");
  const cards = (await load("curves")).map((lines) => curvesCard(index, lines));
  if (!cards.length) return () => gap("No run in this work folder has logged a training step.");
  const { from, to, log } = trainingChoices();
  const control = (text, key, attributes, read) => {
    const oninput = (event) => {
      address.note({ [key]: event.target[read] || null });
      for (const { draw } of cards) draw();
    };
    return html("label", {}, text, " ", html("input", { ...attributes, oninput }));
  };
  return () => [
    hint("Point at a chart, touch it or use the arrow keys to read a value. A band spans the seeds, and a ring marks the checkpoint that was kept."),
    html(
      "div",
      { class: "zoom" },
      control("From iteration", "from", { type: "number", min: 0, value: from }, "value"),
      control("to", "to", { type: "number", min: 0, value: to }, "value"),
      control("Log scale", "log", { type: "checkbox", checked: log && "" }, "checked"),
    ),
    cards.map(({ card }) => card),
  ];
}
