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
      class: shown(style, value) === best ? "number best" : "number",
      "data-metric": metric,
      title: `${count(scoring.counts[metric])} of ${count(scoring.items)} items have a value`,
    },
    html("span", {}, shown(style, value)),
    html("small", {}, interval?.map((end) => shown(style, end)).join(interval[0] < 0 ? " to " : "–") ?? "no interval"),
    sparseCount(scoring, metric),
  );
}

const seedOf = (run) => run.match(/seed=?\d+/)?.[0] ?? run;

function boardTable(index, board, tests, rank, rankBy) {
  const styles = index.metrics;
  // A group of seeds has its own name and values, and is otherwise as its first run.
  const systems = board.systems.map((system) => ({ ...index.scorings[system.rows[0]], ...system }));
  const ranked = (metric) => systems.toSorted(by(({ values }) => values[metric], -styles[metric].better));
  // A shorter path is not in itself a better one. Values that look equal are marked alike.
  const contested = systems.length > 1 ? board.metrics.filter((name) => name !== "pl") : [];
  const best = new Map(contested.map((m) => [m, shown(styles[m], ranked(m)[0].values[m])]));
  const range = extent(systems.flatMap(({ values, intervals }) => [values[rank] ?? [], intervals[rank] ?? []].flat()));
  const [first] = ranked(rank);
  const against = (system) => {
    const pair = [first, system].map(({ rows }) => index.scorings[rows[0]]);
    const href = address.link("compare", { ...placeOf(pair[0]), other: pair[1].run, metric: rank });
    const say = (winner, how) => (winner ? how : { better: "worse", shorter: "longer" }[how]);
    const verdict = verdictOf(index, rank, pairedTest(tests, [first.key, system.key], rank), say);
    return html("a", { href, title: `Compare ${pair[0].run} and ${pair[1].run}, item by item` }, verdict);
  };
  const itemsLink = (row, text) =>
    html("a", { href: address.link("items", placeOf(index.scorings[row])), title: index.scorings[row].combination }, text);
  const nameOf = ({ run, rows }) =>
    rows.length === 1
      ? itemsLink(rows[0], wrappable(run))
      : [wrappable(run), html("small", {}, `mean of ${rows.length} seeds: `, rows.map((row) => [itemsLink(row, seedOf(index.scorings[row].run)), " "]))];
  const columns = [rank, ...board.metrics.filter((name) => name !== rank)];
  const withBar = ([ranking, ...others], bar, verdict) => [ranking, bar, systems.length > 1 && verdict, others];
  const hasAgents = systems.some(({ agent }) => agent);
  const costCell = ({ agent, rows }) => {
    const [cost, gaveUp] = ["cost", "gave_up"].map((key) => total(rows.map((row) => index.scorings[row].agent?.[key] ?? null)));
    const parts = agent ? [money(cost && cost / rows.length), html("small", {}, `${count(gaveUp / rows.length)} gave up`)] : "–";
    return html("td", { class: "number cost" }, parts);
  };
  const rows = ranked(rank).map((system) => {
    const partial = system.missing > 0 && chip("wrong", `partial: ${count(system.missing)} missing`);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, nameOf(system), partial, html("small", {}, `${count(system.items)} items`)),
      withBar(
        columns.map((name) => valueCell(system, name, styles[name], best.get(name))),
        html("td", { class: "bar" }, intervalBar(system, rank, range)),
        html("td", { class: "against" }, system !== first && against(system)),
      ),
      hasAgents && costCell(system),
    );
  });
  const headings = columns.map((name) => sortHeading(name, name === rank && -styles[name].better, () => rankBy(name)));
  const head = html("tr", {}, html("th", {}, "run"), withBar(headings, html("th", { class: "bar" }), html("th", {}, "against the first")), hasAgents && html("th", { class: "number" }, "cost"));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, rows));
}

function boardCard(index, board, tests) {
  const first = index.scorings[board.rows[0]];
  const holder = scrolling();
  const key = `rank ${first.dataset} ${first.split} ${first.kind}`;
  const draw = (metric) => replace(holder, boardTable(index, board, tests, metric, rankBy));
  const rankBy = (metric) => {
    address.note({ [key]: metric });
    draw(metric);
    holder.scrollLeft = 0; // the ranked column is now the first
  };
  const references = board.rows.map((row) => index.scorings[row].references).sort(by((text) => text.length, -1))[0];
  const notes = Map.groupBy(board.systems, ({ rows }) => index.scorings[rows[0]].note);
  const labelOf = ({ run, rows }) => run ?? index.scorings[rows[0]].run;
  if (board.rank) draw(board.metrics.find((name) => name === address.values[key]) ?? board.rank);
  else replace(holder, gap("No metric was computed for these runs."));
  return html(
    "section",
    { class: "card board" },
    html("h2", {}, `${first.dataset} ${first.split} `, html("span", {}, first.kind)),
    board.apart && gap("Other runs on this split have another signature, and are ranked apart."),
    references && html("p", { class: "hint about" }, references),
    holder,
    [...notes].map(([note, systems]) => note && hint(`${systems.map(labelOf).join(", ")}: ${note}`)),
    hint(board.units, " Signature: ", html("code", {}, first.signature)),
  );
}

async function leaderboardView(index) {
  const tests = await Promise.all(index.boards.map(({ rows }) => testsOf(index, rows[0])));
  return () => [
    hint(
      `Under each value is its 95% interval: for a single run from ${count(index.boards[0].samples)} resamples of paths, ` +
        "and for a mean of seeds from their spread. Each row is also tested against the first, as by wayword compare. Click a metric to rank by " +
        "it, a run to see its items, and a difference to see the two side by side.",
    ),
    index.boards.map((board, number) => boardCard(index, board, tests[number])),
  ];
}
