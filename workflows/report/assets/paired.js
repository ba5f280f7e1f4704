// Paired differences between runs. The tests are those of `wayword compare`, made beforehand.

const testsOf = (index, row) => load(`tests-${index.boards.findIndex(({ rows }) => rows.includes(row))}`);

// Returns the second row's value minus the first's, with its interval and p, or null.
function pairedTest(tests, [first, second], metric) {
  const [forward, backward] = [`${first} ${second}`, `${second} ${first}`].map((key) => tests[key]?.[metric]);
  const [difference, low, high, p] = forward ?? backward ?? [];
  if (difference == null) return null;
  return forward ? { difference, low, high, p } : { difference: -difference, low: -high, high: -low, p };
}

function signed(style, value) {
  const text = shown(style, value);
  return Number(text) > 0 ? `+${text}` : text.replace("-", "−");
}

// No p can be below 1 over the number of draws, so the least that is shown is a bound.
const pValue = (p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toFixed(3)}`);

// Says which of two runs is the better. `say` is given 0 or 1, and names that run as the winner.
function verdictOf(index, metric, test, say) {
  if (!test) return html("small", {}, "no paired test");
  const style = index.metrics[metric];
  const clear = test.p < 0.05 && (test.low > 0 || test.high < 0);
  // A shorter path is not in itself a better one.
  const words = clear ? say(Number(test.difference * style.better > 0), metric === "pl" ? "shorter" : "better") : "within noise";
  return [
    html("span", { class: "difference" }, signed(style, test.difference)),
    " ",
    chip(clear ? "clear" : "noise", words),
    html("small", {}, `${signed(style, test.low)} to ${signed(style, test.high)}, ${pValue(test.p)}`),
  ];
}

// How many items have a value, for a metric that some lack.
const sparseCount = (scoring, metric) =>
  scoring.sparse.includes(metric) && html("small", { class: "count" }, `n = ${count(scoring.counts[metric])}`);

function pairedTable(index, rows, tests) {
  const pair = rows.map((row) => index.scorings[row]);
  const say = (winner, how) => [wrappable(pair[winner].run), ` is ${how}`];
  const lines = Object.keys(pair[0].values)
    .filter((metric) => metric in pair[1].values)
    .map((metric) =>
      html(
        "tr",
        { "data-metric": metric },
        html("th", { scope: "row" }, wrappable(metric)),
        pair.map((scoring) =>
          html("td", { class: "number" }, shown(index.metrics[metric], scoring.values[metric]), sparseCount(scoring, metric)),
        ),
        html("td", { class: "verdict" }, verdictOf(index, metric, pairedTest(tests, rows, metric), say)),
      ),
    );
  const names = pair.map((scoring) => html("th", { class: "number" }, wrappable(scoring.run)));
  const head = html("tr", {}, html("th"), names, html("th", { class: "verdict" }, "the second minus the first, and its 95% interval"));
  return html(
    "section",
    { class: "card paired" },
    html("table", {}, html("thead", {}, head), html("tbody", {}, lines)),
    hint("These are single runs, so the intervals leave out the spread between seeds. ", pair[0].references),
  );
}
