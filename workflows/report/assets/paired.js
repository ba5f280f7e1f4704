// Paired differences between runs, from resamples of paths that all runs share.

// Returns the second scoring's value minus the first's, with its interval and p, or null.
function pairedTest([first, second], resamples, metric) {
  const [a, b] = resamples.map((own) => own?.[metric]);
  if (!a || !b) return null;
  const difference = second.values[metric] - first.values[metric];
  // Each resample is stored as its distance from the run's own value, in millionths.
  const draws = a.map((own, i) => (own == null || b[i] == null ? null : difference + (b[i] - own) / 1e6));
  const sorted = draws.filter((draw) => draw != null).sort((x, y) => x - y);
  const at = (share) => sorted[Math.round(share * (sorted.length - 1))];
  const tail = Math.min(sorted.filter((d) => d <= 0).length, sorted.filter((d) => d >= 0).length);
  const p = Math.min(1, (2 * (tail + 1)) / (sorted.length + 1));
  return { difference, low: at(0.025), high: at(0.975), p };
}

const signed = (style, value) => (value > 0 ? "+" : "") + shown(style, value).replace("-", "−");

function verdictOf(style, test) {
  if (!test) return html("small", {}, "no paired test");
  const clear = test.low > 0 || test.high < 0;
  return [
    html("span", { class: "difference" }, signed(style, test.difference)),
    " ",
    chip(clear ? "clear" : "noise", clear ? "beyond noise" : "within noise"),
    html("small", {}, `${signed(style, test.low)} to ${signed(style, test.high)}, p = ${test.p.toFixed(3)}`),
  ];
}

const resamplesOf = (number) => (document.getElementById(`resamples-${number}`) ? load(`resamples-${number}`) : null);

function pairedTable(index, pair, resamples) {
  const rows = Object.keys(pair[0].values)
    .filter((metric) => metric in pair[1].values)
    .map((metric) =>
      html(
        "tr",
        { "data-metric": metric },
        html("th", { scope: "row" }, metric),
        pair.map((scoring) => html("td", { class: "number" }, shown(index.metrics[metric], scoring.values[metric]))),
        html("td", {}, verdictOf(index.metrics[metric], pairedTest(pair, resamples, metric))),
      ),
    );
  const names = pair.map((scoring) => html("th", { class: "number" }, scoring.run));
  const head = html("tr", {}, html("th"), names, html("th", {}, "the second minus the first, and its 95% interval"));
  return html("section", { class: "card paired" }, scrolling(html("table", {}, html("thead", {}, head), html("tbody", {}, rows))));
}
