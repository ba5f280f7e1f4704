// A scan from above, x to the right and y upwards, so that a right turn looks like one.

const PANEL = { width: 320, height: 220, margin: 34 };

// Fits the routes into a box. `at` gives a viewpoint's place in it.
function projection(plan, nodes, width, height, margin) {
  const bounds = (axis) => {
    const values = nodes.map((node) => plan.positions[node][axis]);
    return [Math.min(...values), Math.max(...values)];
  };
  const [[left, right], [near, far]] = [0, 1].map(bounds);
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
  };
}

function thumbnail(plans, item) {
  if (!item.map) return html("span", { class: "hint" }, "no map");
  const { plan, path, route } = item.map;
  const { at } = projection(plans[plan], [...path, ...route], 56, 44, 5);
  const [cx, cy] = at(path[0]);
  const lines = [polyline(path.map(at), { class: "reference" }), polyline(route.map(at), { class: "walked" })];
  return svg("svg", { class: "map thumbnail", width: 56, height: 44 }, lines, svg("circle", { class: "start", cx, cy, r: 2.5 }));
}

// A route's moves that touch one floor, each with an arrowhead. Those that leave it are dashed.
function routeLines(nodes, kind, at, here) {
  const [runs, extras] = [[[]], []];
  nodes.forEach((node, step) => {
    const before = nodes[step - 1];
    if (here(node)) runs.at(-1).push(at(node));
    else runs.push([]);
    if (!step || !(here(node) || here(before))) return;
    const [[ax, ay], [bx, by]] = [at(before), at(node)];
    const turned = `translate(${0.45 * ax + 0.55 * bx},${0.45 * ay + 0.55 * by}) rotate(${(Math.atan2(by - ay, bx - ax) * 180) / Math.PI})`;
    if (!here(node) || !here(before)) extras.push(polyline([at(before), at(node)], { class: `${kind} stairs` }));
    extras.push(svg("path", { class: `arrow ${kind}-arrow`, d: "M-4,-4L4,0L-4,4Z", transform: turned }));
  });
  return [runs.filter((run) => run.length > 1).map((run) => polyline(run, { class: kind })), extras];
}

// A numbered dot for each viewpoint, with every step at which the agent stood there.
function stepDots(plan, nodes, at, here, kind) {
  const visits = Map.groupBy(nodes.keys(), (step) => nodes[step]);
  return [...visits].filter(([node]) => here(node)).map(([node, steps]) =>
    svg(
      "g",
      { class: `step ${kind}`, transform: `translate(${at(node)})`, ...lighting(steps) },
      svg(plan.stairs[node] ? "rect" : "circle", plan.stairs[node] ? { x: -10, y: -9, width: 20, height: 18 } : { r: steps.length > 1 ? 12 : 9 }),
      svg("text", { y: 4 }, steps[0] + (steps.length > 1 ? "+" : "")),
      svg("title", {}, `Step ${steps.join(", ")}: ${plan.names[node]}`),
    ),
  );
}

// A turn goes by its own angle. One that may be called only "around" can be the last of several bends.
function turnName({ degrees, directions }) {
  const side = degrees > 0 ? "right" : "left";
  return `${Math.abs(degrees) >= 120 && !directions.includes(side) ? "around" : side} ${Math.abs(degrees)}°`;
}

// The viewpoints that a policy's teacher wanted instead, each with the step at which it did.
const teacherMoves = (plan, item) =>
  (item.decisions ?? [])
    .map(({ agrees, teacher }, step) => ({ step, node: agrees === false ? plan.names.indexOf(teacher) : -1 }))
    .filter(({ step, node }) => node >= 0 && step < item.map.route.length);

function teacherMark({ step, node }, route, at) {
  const [cx, cy] = at(node);
  return svg("g", { class: "teacher", ...lighting([step]) }, polyline([at(route[step]), at(node)]), svg("circle", { cx, cy, r: route.includes(node) ? 15 : 6 }));
}

// Gives each label the nearest place that covers no dot and no other label.
function placeLabels(labels, dots) {
  const taken = dots.map(([x, y]) => ({ x, y, across: 11, down: 11 }));
  return labels.map(({ at: [x, y], kind, text }) => {
    const size = { across: 3.7 * text.length + 2, down: 7 };
    const choices = [14, 24, 36, 50].flatMap((away) =>
      [[0, 1], [0, -1], [1, 0], [-1, 0], [0.7, 0.7], [-0.7, 0.7], [0.7, -0.7], [-0.7, -0.7]].map(([dx, dy]) => ({
        x: Math.min(Math.max(x + dx * (away + size.across), size.across), PANEL.width - size.across),
        y: Math.min(Math.max(y + dy * (away + size.down), 22), PANEL.height - 8),
        ...size,
      })),
    );
    const covers = (a, b) => Math.abs(a.x - b.x) < a.across + b.across && Math.abs(a.y - b.y) < a.down + b.down;
    const spot = choices.find((choice) => !taken.some((other) => covers(choice, other))) ?? choices[0];
    taken.push(spot);
    return [
      svg("line", { class: "leader", x1: x, y1: y, x2: spot.x, y2: spot.y }),
      svg("text", { class: `label ${kind}`, x: spot.x, y: spot.y + 4 }, text),
    ];
  });
}

function floorPanel(plan, item, floor, { at, perMetre }) {
  const { path, route } = item.map;
  const here = (node) => plan.floors[node] === floor;
  const numbered = route.length ? route : path;
  const leaving = [path, route].flatMap((nodes) => nodes.slice(1).filter((node, i) => here(nodes[i]) && !here(node)));
  const labels = [
    [path[0], "", "start"],
    path.length > 1 && [path.at(-1), "", "goal"],
    route.length > 0 && [route.at(-1), "end", "end"],
    ...(item.turns ?? []).map((turn) => [path[turn.step], turn.said ? "right" : "missed", turnName(turn)]),
  ].filter((label) => label && here(label[0]));
  labels.push(...[...new Set(leaving)].map((node) => [node, "climb", plan.floors[node] > floor ? "up" : "down"]));
  const metres = ticks(0, 90 / perMetre, 3).at(-1);
  const [goalX, goalY] = at(path.at(-1));
  const facing = `translate(${at(path[0])}) rotate(${(item.heading * 180) / Math.PI})`;
  const edges = plan.edges.filter((ends) => ends.every(here));
  const title = plan.storeys > 1 ? `Floor ${floor + 1} of ${plan.storeys}` : "";
  return svg(
    "svg",
    { class: "map", viewBox: `0 0 ${PANEL.width} ${PANEL.height}`, role: "group", "aria-label": `The route from above. ${title}` },
    svg("path", { class: "edges", d: edges.map(([a, b]) => `M${at(a)}L${at(b)}`).join("") }),
    item.heading != null && here(path[0]) && svg("path", { class: "facing", d: "M0,0L-15,-28Q0,-35 15,-28Z", transform: facing }),
    routeLines(path, "reference", at, here),
    routeLines(route, "walked", at, here),
    teacherMoves(plan, item).filter(({ step }) => here(route[step])).map((move) => teacherMark(move, route, at)),
    path.length > 1 && here(path.at(-1)) && svg("circle", { class: "goal", cx: goalX, cy: goalY, r: 13 }),
    placeLabels(labels.map(([node, kind, text]) => ({ at: at(node), kind, text })), [...numbered, path.at(-1)].filter(here).map(at)),
    stepDots(plan, numbered, at, here, route.length ? "own" : ""),
    polyline([[10, PANEL.height - 8], [10 + metres * perMetre, PANEL.height - 8]], { class: "ruler" }),
    svg("text", { x: 10, y: PANEL.height - 13 }, `${metres} m`),
    svg("text", { class: "floor", x: 8, y: 14 }, title),
  );
}

// `framed` are the items that stand side by side, whose maps have one scale.
function mapFigure(plans, item, framed) {
  const { path, route } = item.map;
  const plan = plans[item.map.plan];
  const reached = (one) => [...one.map.path, ...one.map.route, ...teacherMoves(plan, one).map(({ node }) => node)];
  const nodes = framed.filter((one) => one.map?.plan === item.map.plan).flatMap(reached);
  const fitted = projection(plan, nodes, PANEL.width, PANEL.height, PANEL.margin);
  const floors = [...new Set([...path, ...route].map((node) => plan.floors[node]))].sort((a, b) => a - b);
  return html(
    "figure",
    { class: `place floors-${Math.min(floors.length, 4)}` },
    html("div", { class: "floors" }, floors.map((floor) => floorPanel(plan, item, floor, fitted))),
    html(
      "figcaption",
      { class: "hint" },
      html("span", { class: "key reference" }, "reference"),
      route.length > 0 && html("span", { class: "key walked" }, "walked"),
      teacherMoves(plan, item).length > 0 && html("span", { class: "key teacher" }, "the teacher's move"),
      item.heading != null && "The wedge is the first heading.",
      floors.length > 1 && " Dashes change floor.",
      (route.length ? route : path).some((node) => plan.stairs[node]) && " A square is on stairs.",
      new Set(route).size < route.length && " A + marks a place visited again.",
    ),
  );
}

// Attributes that tie an element to some steps. Pointing at it lights all that share one of them,
// and a tap or the keyboard's focus keeps them lit.
function lighting(steps) {
  const stepsOf = (element) => element?.dataset.steps?.split(" ") ?? [];
  const light = (event, source) => {
    const detail = event.currentTarget.closest(".detail");
    const lit = detail?.contains(source) ? stepsOf(source) : [];
    for (const other of detail?.querySelectorAll("[data-steps]") ?? []) {
      other.classList.toggle("lit", stepsOf(other).some((step) => lit.includes(step)));
    }
  };
  const own = (event) => light(event, event.currentTarget);
  return {
    "data-steps": steps.join(" "),
    tabindex: 0,
    onpointerenter: own,
    onfocus: own,
    onclick: (event) => event.currentTarget.focus({ preventScroll: true }),
    onpointerleave: (event) => light(event, document.activeElement),
    onblur: (event) => light(event, null),
  };
}
