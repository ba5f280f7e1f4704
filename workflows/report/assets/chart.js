// A line chart whose every value can be read, by pointer, by touch or by the arrow keys.

const CHART = { width: 340, height: 190, left: 48, right: 322, top: 10, bottom: 166 };
const LINE_DASHES = [null, "6 3", "2 3"];
const LINE_COLOURS = 8;

const colour = (number) => `var(--line${number % LINE_COLOURS})`;
const stroke = (number) => ({
  style: { stroke: colour(number) },
  "stroke-dasharray": LINE_DASHES[Math.floor(number / LINE_COLOURS) % LINE_DASHES.length],
});

const precise = (value) => Number(value.toPrecision(4));

// Below a tenfold range, round values read better than powers.
function logTicks(low, high) {
  if (high < 10 * low) return ticks(low, high, 5);
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, i) => 10 ** (first + i));
  return powers.flatMap((power) => (high < 1e3 * low ? [power, 3 * power] : power)).map(precise).filter((v) => v >= low && v <= high);
}

// A line that logged nothing at this iteration gives its nearest value, and says from where.
function readout(lines, iteration) {
  const found = lines.map(({ label, number, points }) => {
    const away = ([at]) => Math.abs(at - iteration);
    const [at, value, low, high] = points.reduce((kept, next) => (away(next) < away(kept) ? next : kept));
    const spread = low < high ? ` (${precise(low)} to ${precise(high)})` : "";
    const where = at === iteration ? "" : ` at ${count(at)}`;
    return html("span", { style: { color: colour(number) } }, `${label}: ${precise(value)}${spread}${where}`);
  });
  return [html("b", {}, `At ${count(iteration)}`), found];
}

// `lines` are {label, number, points, best}. A point is [iteration, mean, lowest, highest] over seeds.
function chart(title, lines, logarithmic) {
  const points = lines.flatMap((line) => line.points);
  const iterations = [...new Set(points.map(([at]) => at))].sort((a, b) => a - b);
  const values = points.flatMap((point) => point.slice(2));
  const positive = values.filter((value) => value > 0);
  const log = logarithmic && positive.length > 0;
  const up = extent(log ? positive.map(Math.log10) : values, 0.06);
  const fate = log ? "Values of 0 or less lie on the lower edge." : "No value is above 0, so this scale is linear.";
  const across = extent(iterations);
  const x = scale(across, CHART.left, CHART.right);
  const y = (value) => scale(up, CHART.bottom, CHART.top)(!log ? value : value > 0 ? Math.log10(value) : up[0]);
  const levels = (log ? logTicks(10 ** up[0], 10 ** up[1]) : ticks(...up, 5)).map((value) => [
    svg("line", { class: "rule", x1: CHART.left, x2: CHART.right, y1: y(value), y2: y(value) }),
    svg("text", { x: CHART.left - 6, y: y(value) + 4, "text-anchor": "end" }, value),
  ]);
  const marks = ticks(...across, 4).filter(Number.isInteger).map((value) =>
    svg("text", { x: x(value), y: CHART.bottom + 17, "text-anchor": "middle" }, count(value)),
  );
  const drawn = lines.map(({ label, number, points, best }) => {
    const edge = (side) => points.map((point) => [x(point[0]), y(point[side])]);
    const paint = { fill: colour(number) };
    return [
      points.some(([, , low, high]) => low < high) &&
        svg("polygon", { class: "band", points: [...edge(2), ...edge(3).reverse()].join(" "), style: paint }),
      polyline(edge(1), { class: "curve", ...stroke(number) }),
      points.length === 1 && svg("circle", { cx: x(points[0][0]), cy: y(points[0][1]), r: 2.5, style: paint }),
      best.map(([at, value]) =>
        svg("circle", { class: "kept", cx: x(at), cy: y(value), r: 4, ...stroke(number) }, svg("title", {}, `${label}: the kept checkpoint, at ${count(at)}`)),
      ),
    ];
  });

  const cursor = svg("line", { class: "cursor", y1: CHART.top, y2: CHART.bottom });
  const output = html("output", {});
  let position;
  const move = (to) => {
    position = Math.min(Math.max(to, 0), iterations.length - 1);
    fill(cursor, { x1: x(iterations[position]), x2: x(iterations[position]) }, []);
    replace(output, readout(lines, iterations[position]));
  };
  const point = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const away = iterations.map((at) => Math.abs(x(at) - ((event.clientX - box.left) * CHART.width) / box.width));
    move(away.indexOf(away.reduce((a, b) => Math.min(a, b))));
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    move(position + step);
  };
  move(Infinity);
  const box = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title, tabindex: 0 };
  const picture = svg("svg", { ...box, onpointermove: point, onpointerdown: point, onkeydown }, levels, marks, drawn, cursor);
  return html("figure", {}, html("figcaption", {}, title), picture, output, logarithmic && positive.length < values.length && hint(fate));
}
