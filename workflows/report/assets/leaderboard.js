// A table for each split and signature, ranked by the metric that the reader picks.

function intervalBar(scoring, metric, range) {
  const value = scoring.values[metric];
  if (value == null) return null;
  const x = scale(range, 6, 114);
  const [low, high] = scoring.intervals[metric] ?? [value, value];
  return svg(
    "svg",
    { class: "interval", width: 120, height: 14 },
    svg("line", { class: "rule", x1: 0, x2: 120, y1: 7, y2: 7 }),
    svg("line", { x1: x(low), x2: x(high), y1: 7, y2: 7 }),
    svg("circle", { cx: x(value), cy: 7, r: 4 }),
  );
}

function valueCell(scoring, metric, style, best) {
  const value = scoring.values[metric];
  if (value == null) return html("td", { class: "number", title: "Not computed" }, "–");
  const interval = scoring.intervals[metric];
  return html(
    "td",
    {
      class: value === best ? "number best" : "number",
      "data-metric": metric,
      title: `${count(scoring.counts[metric])} of ${count(scoring.items)} items have a value`,
    },
    html("span", {}, shown(style, value)),
    html("small", {}, interval?.map((end) => shown(style, end)).join("–") ?? "no interval"),
  );
}

function boardTable(index, board, rank, rankBy) {
  const styles = index.metrics;
  const ranked = (metric) =>
    board.rows.toSorted(by((row) => index.scorings[row].values[metric], -styles[metric].better));
  // A shorter path is not in itself a better one.
  const contested = board.rows.length > 1 ? board.metrics.filter((name) => name !== "pl") : [];
  const best = new Map(contested.map((m) => [m, index.scorings[ranked(m)[0]].values[m]]));
  const range = extent(
    board.rows.flatMap((row) => {
      const { values, intervals } = index.scorings[row];
      return [values[rank] ?? [], intervals[rank] ?? []].flat();
    }),
  );
  const headings = board.metrics.map((name) =>
    sortHeading(name, name === rank && -styles[name].better, () => rankBy(name)),
  );
  const rows = ranked(rank).map((row) => {
    const scoring = index.scorings[row];
    const link = html("a", { href: `#items/${row}`, title: scoring.combination }, scoring.run);
    const partial = scoring.missing > 0 && chip("wrong", `partial: ${count(scoring.missing)} missing`);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, link, partial, html("small", {}, `${count(scoring.items)} items`)),
      html("td", {}, intervalBar(scoring, rank, range)),
      board.metrics.map((name) => valueCell(scoring, name, styles[name], best.get(name))),
    );
  });
  const head = html("tr", {}, html("th", {}, "run"), html("th", {}, rank), headings);
  return html("table", {}, html("thead", {}, head), html("tbody", {}, rows));
}

function boardCard(index, board) {
  const first = index.scorings[board.rows[0]];
  const holder = scrolling();
  const rankBy = (metric) => replace(holder, boardTable(index, board, metric, rankBy));
  if (board.rank) rankBy(board.rank);
  else replace(holder, gap("No metric was computed for these runs."));
  const units =
    first.kind === "routes" ? "Distances (pl, ne and gp) are metres, and the rest run from 0 to 1." : "Times 100.";
  return html(
    "section",
    { class: "card board" },
    html("h2", {}, `${first.dataset} ${first.split} `, html("span", {}, first.kind)),
    board.apart && gap("Other runs on this split have another signature, and are ranked apart."),
    holder,
    hint(units, " Signature: ", html("code", {}, first.signature)),
  );
}

function leaderboardView(index) {
  return [
    hint(
      `Under each value is its 95% interval, from ${count(index.boards[0].samples)} resamples of ` +
        "paths. Runs whose intervals overlap may still differ: ",
      html("code", {}, "wayword compare"),
      " pairs them. Click a metric to rank by it, and a run to see its items.",
    ),
    index.boards.map((board) => boardCard(index, board)),
  ];
}
