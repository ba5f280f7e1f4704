// A scan from above, x to the right and y upwards, so that a right turn looks like one.

const FLOOR_METRES = 1.2;

// Fits the routes into a box. `at` gives a viewpoint's place in it.
function projection(plan, nodes, width, height, margin) {
  const bounds = (axis) => {
    const values = nodes.map((node) => plan.positions[node][axis]);
    return [Math.min(...values), Math.max(...values)];
  };
  const [[left, right], [near, far], [lowest, highest]] = [0, 1, 2].map(bounds);
  const perMetre = Math.min(
    (width - 2 * margin) / Math.max(right - left, 4),
    (height - 2 * margin) / Math.max(far - near, 4),
  );
  return {
    perMetre,
    at: (node) => [
      width / 2 + (plan.positions[node][0] - (left + right) / 2) * perMetre,
      height / 2 - (plan.positions[node][1] - (near + far) / 2) * perMetre,
    ],
    onFloor: (node) =>
      plan.positions[node][2] > lowest - FLOOR_METRES && plan.positions[node][2] < highest + FLOOR_METRES,
  };
}

const routeLines = ({ path, route }, at) => [
  polyline(path.map(at), { class: "reference" }),
  route.length > 0 && polyline(route.map(at), { class: "walked" }),
];

function thumbnail(plans, item) {
  if (!item.map) return html("span", { class: "hint" }, "no map");
  const { plan, path, route } = item.map;
  const { at } = projection(plans[plan], [...path, ...route], 56, 44, 5);
  const [cx, cy] = at(path[0]);
  const box = { class: "map thumbnail", width: 56, height: 44 };
  return svg("svg", box, routeLines(item.map, at), svg("circle", { class: "start", cx, cy, r: 2.5 }));
}

// A numbered dot for each viewpoint, with every step at which the agent stood there.
function stepDots(plan, nodes, at, kind) {
  const visits = Map.groupBy(nodes.keys(), (step) => nodes[step]);
  return [...visits].map(([node, steps]) =>
    svg(
      "g",
      { class: `step ${kind}`, transform: `translate(${at(node)})`, "data-steps": steps.join(" ") },
      svg("circle", { r: steps.length > 1 ? 11 : 8 }),
      svg("text", { y: 3.5 }, steps[0] + (steps.length > 1 ? "+" : "")),
      svg("title", {}, `Step ${steps.join(", ")}: ${plan.names[node]}`),
    ),
  );
}

const turnName = (turn) => `${turn.directions[0]} ${Math.abs(turn.degrees)}°`;

function mapLabels(item, at, width) {
  const { path, route } = item.map;
  const label = (node, kind, text, dy) => {
    const [x, y] = at(node);
    const inside = Math.min(Math.max(x, 45), width - 45);
    return svg("text", { class: `label ${kind}`, x: inside, y: y + dy }, text);
  };
  return [
    label(path[0], "", "start", 24),
    path.length > 1 && label(path.at(-1), "", "goal", 24),
    route.length > 0 && label(route.at(-1), "end", "end", -15),
    (item.turns ?? []).map((turn) =>
      label(path[turn.step], turn.said ? "right" : "missed", turnName(turn), -13),
    ),
  ];
}

function mapFigure(plans, item) {
  const [width, height] = [400, 320];
  const { path, route } = item.map;
  const plan = plans[item.map.plan];
  const { at, onFloor, perMetre } = projection(plan, [...path, ...route], width, height, 40);
  const edges = plan.edges.filter((ends) => ends.every(onFloor));
  const metres = ticks(0, 90 / perMetre, 3).at(-1);
  const [goalX, goalY] = at(path.at(-1));
  const facing = `translate(${at(path[0])}) rotate(${(item.heading * 180) / Math.PI})`;
  const walked = route.length > 0;
  return html(
    "figure",
    {},
    svg(
      "svg",
      { class: "map", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The route from above" },
      svg("path", { class: "edges", d: edges.map(([a, b]) => `M${at(a)}L${at(b)}`).join("") }),
      item.heading != null && svg("path", { class: "facing", d: "M0,0L-15,-28Q0,-35 15,-28Z", transform: facing }),
      routeLines(item.map, at),
      path.length > 1 && svg("circle", { class: "goal", cx: goalX, cy: goalY, r: 12 }),
      stepDots(plan, walked ? route : path, at, walked ? "own" : ""),
      mapLabels(item, at, width),
      polyline([[10, height - 10], [10 + metres * perMetre, height - 10]], { class: "ruler" }),
      svg("text", { x: 10, y: height - 15 }, `${metres} m`),
    ),
    html(
      "figcaption",
      { class: "hint" },
      html("span", { class: "key reference" }, "reference"),
      walked && html("span", { class: "key walked" }, "walked"),
      item.heading != null && "The wedge is the first heading.",
      new Set(route).size < route.length && " A + marks a place visited again.",
    ),
  );
}

// Listeners that light some steps of the map while the pointer is on an element.
function lighting(steps) {
  const light = (lit) => {
    for (const dot of document.querySelectorAll(".detail .step")) {
      const visits = dot.dataset.steps.split(" ").map(Number);
      dot.classList.toggle("lit", visits.some((step) => lit.includes(step)));
    }
  };
  return { onmouseenter: () => light(steps), onmouseleave: () => light([]) };
}
