// A scan from above, x to the right and y upwards, so that a right turn looks like one.

const PANEL = { width: 320, height: 220, margin: 34 };
const DOT = 20;
// A route of more viewpoints, such as a street's, has too many to push apart.
const MOST_SPREAD = 25;

// A box that shows some metres around a centre. `at` gives a viewpoint's place in it.
function frameOf(plan, { centre, perMetre, width, height }) {
  const place = ([x, y]) => [width / 2 + (x - centre[0]) * perMetre, height / 2 - (y - centre[1]) * perMetre];
  const holds = ([x, y], beyond = 0) => x > -beyond && y > -beyond && x < width + beyond && y < height + beyond;
  return { centre, perMetre, width, height, place, holds, at: (node) => place(plan.positions[node]) };
}

function fitted(plan, nodes, { width, height, margin }, leastMetres = 4) {
  const [[left, right], [near, far]] = [0, 1].map((axis) => extent(nodes.map((node) => plan.positions[node][axis]), 0, 0));
  const perMetre = Math.min(
    (width - 2 * margin) / Math.max(right - left, leastMetres),
    (height - 2 * margin) / Math.max(far - near, leastMetres),
  );
  return frameOf(plan, { centre: [(left + right) / 2, (near + far) / 2], perMetre, width, height });
}

// Returns an `at` that pushes some viewpoints apart until their dots do not overlap.
function spread(nodes, at) {
  const moved = new Map(nodes.map((node) => [node, at(node)]));
  const points = moved.size > MOST_SPREAD ? [] : [...moved.values()];
  for (let round = 0; round < 30; round++) {
    points.forEach((a, i) => {
      for (const b of points.slice(0, i)) {
        const [lack, angle] = [DOT + 2 - distance(a, b), Math.atan2(a[1] - b[1], a[0] - b[0])];
        const push = [Math.cos(angle), Math.sin(angle)].map((part) => (part * Math.max(lack, 0)) / 2);
        for (const axis of [0, 1]) [a[axis], b[axis]] = [a[axis] + push[axis], b[axis] - push[axis]];
      }
    });
  }
  return (node) => moved.get(node) ?? at(node);
}

function thumbnail(plans, item) {
  if (!item.map) return html("span", { class: "hint" }, "no map");
  const { plan, path, route } = item.map;
  const { at } = fitted(plans[plan], [...path, ...route], { width: 56, height: 44, margin: 5 });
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
    if (distance([ax, ay], [bx, by]) > DOT / 2) extras.push(svg("path", { class: `arrow ${kind}-arrow`, d: "M-4,-4L4,0L-4,4Z", transform: turned }));
  });
  return [runs.filter((run) => run.length > 1).map((run) => polyline(run, { class: kind })), extras];
}

// What the dot of a route's step says: the first step there, and a + if there were more.
function dotName(nodes, step) {
  const first = nodes.indexOf(nodes[step]);
  return `${first}${nodes.lastIndexOf(nodes[step]) > first ? "+" : ""}`;
}

// A numbered dot for each viewpoint. One that has no room is small until it is lit.
function stepDots(plan, nodes, at, here, kind) {
  const visits = [...Map.groupBy(nodes.keys(), (step) => nodes[step])].filter(([node]) => here(node));
  const whole = [];
  for (const node of [nodes[0], nodes.at(-1), ...nodes].filter(here)) {
    if (whole.every((other) => distance(at(node), at(other)) >= DOT - 2)) whole.push(node);
  }
  const dots = visits.sort(by(([node]) => whole.includes(node), 1)).map(([node, steps]) =>
    svg(
      "g",
      { class: `step ${kind} ${whole.includes(node) ? "" : "small"}`, transform: `translate(${at(node)})`, ...lighting(steps) },
      svg(plan.stairs[node] ? "rect" : "circle", plan.stairs[node] ? { x: -10, y: -9, width: 20, height: 18 } : { r: steps.length > 1 ? 11 : 9 }),
      svg("text", { y: 4 }, dotName(nodes, steps[0])),
      svg("title", {}, `Step ${steps.join(", ")}: ${plan.names[node]}`),
    ),
  );
  return [dots, whole];
}

// A turn goes by its own angle. One that may be called only "around" can be the last of several bends.
function turnName({ degrees, directions }) {
  const side = degrees > 0 ? "right" : "left";
  return `${Math.abs(degrees) >= 120 && !directions.includes(side) ? "around" : side} ${Math.abs(degrees)}°`;
}

// The viewpoints that a policy's teacher wanted instead, each with the step at which it did.
// A follower with no teacher has the reference's move at its first wrong step.
function teacherMoves(plan, { decisions, departure, map }) {
  if (!decisions?.length) return departure?.node == null ? [] : [departure];
  return decisions
    .map(({ agrees, teacher }, step) => ({ step, node: agrees === false ? plan.names.indexOf(teacher) : -1 }))
    .filter(({ step, node }) => node >= 0 && step < map.route.length);
}

function teacherMark({ step, node }, route, at) {
  const [cx, cy] = at(node);
  return svg("g", { class: "teacher", ...lighting([step]) }, polyline([at(route[step]), at(node)]), svg("circle", { cx, cy, r: route.includes(node) ? 15 : 6 }));
}

const covers = (a, b) => Math.abs(a.x - b.x) < a.across + b.across && Math.abs(a.y - b.y) < a.down + b.down;
const sizeOf = (text) => ({ across: 3.9 * text.length + 2, down: 7 });

// Gives each label the nearest place that covers nothing, and is nearer to its own dot than to others.
function placeLabels(labels, dots, taken, { width, height }) {
  const reach = (spot, [x, y]) => Math.hypot(Math.max(Math.abs(x - spot.x) - spot.across, 0), Math.max(Math.abs(y - spot.y) - spot.down, 0));
  return labels.map(({ at: [x, y], kind, text }) => {
    const size = sizeOf(text);
    const choices = [12, 22, 36, 50].flatMap((away) =>
      [[0, 1], [0, -1], [1, 0], [-1, 0], [0.8, 0.8], [-0.8, 0.8], [0.8, -0.8], [-0.8, -0.8]].map(([dx, dy]) => ({
        x: Math.min(Math.max(x + dx * (away + size.across), size.across), width - size.across),
        y: Math.min(Math.max(y + dy * (away + size.down), 8), height - 8),
        ...size,
      })),
    );
    const free = choices.filter((choice) => !taken.some((other) => covers(choice, other)));
    const spot = free.find((choice) => dots.every((dot) => reach(choice, dot) >= reach(choice, [x, y]))) ?? free[0] ?? choices[0];
    taken.push(spot);
    return [
      svg("line", { class: "leader", x1: x, y1: y, x2: spot.x, y2: spot.y }),
      svg("text", { class: `label ${kind}`, x: spot.x, y: spot.y + 4 }, text),
    ];
  });
}

// A street's places. Those nearest to the route are named first, while there is room.
function placeMarks(plan, route, taken, { place, holds, perMetre }) {
  if (!plan.places || perMetre < 0.25) return null;
  const shown = plan.places.map(([x, y, name]) => ({ at: place([x, y]), name })).filter(({ at }) => holds(at));
  const away = ({ at }) => Math.min(...route.map((dot) => distance(at, dot)));
  return shown.map((one) => ({ ...one, away: away(one) })).sort(by(({ away }) => away, 1)).map(({ at: [x, y], name }) => {
    const size = sizeOf(name);
    if (!name) return svg("circle", { class: "light", cx: x, cy: y, r: 2.5 }, svg("title", {}, "traffic light"));
    const spot = [1, -1]
      .map((side) => ({ x: x + side * size.across, y, ...size, side }))
      .find((choice) => holds([x + 2 * choice.side * size.across, y]) && !taken.some((other) => covers(choice, other)));
    if (spot) taken.push(spot);
    const words = spot && svg("text", { x: x + 5 * spot.side, y: y + 4, "text-anchor": spot.side > 0 ? "start" : "end" }, name);
    return svg("g", { class: "poi" }, svg("circle", { cx: x, cy: y, r: 2.5 }, svg("title", {}, name)), words);
  });
}

// `under` is called with the panel's `at`, and gives what is drawn beneath the routes.
function floorPanel(plan, item, floor, frame, under = () => null) {
  const { path, route } = item.map;
  const { perMetre, width, height, holds } = frame;
  const here = (node) => plan.floors[node] === floor;
  const numbered = route.length ? route : path;
  const at = spread([...numbered, ...path.slice(-1)].filter(here), frame.at);
  const leaving = [path, route].flatMap((nodes) => nodes.slice(1).filter((node, i) => here(nodes[i]) && !here(node)));
  const labels = [
    [path[0], "", "start"],
    path.length > 1 && [path.at(-1), "", "goal"],
    route.length > 1 && !item.walking && [route.at(-1), "end", "end"],
    ...(item.turns ?? []).map((turn) => [path[turn.step], turn.said ? "right" : "missed", turnName(turn)]),
  ].filter((label) => label && here(label[0]));
  labels.push(...[...new Set(leaving)].map((node) => [node, "climb", plan.floors[node] > floor ? "up" : "down"]));
  const [dots, whole] = stepDots(plan, numbered, at, here, route.length ? "own" : "");
  const marks = [...whole, ...path.slice(-1).filter(here)].map(at);
  const corners = [{ x: 50, y: 8, across: 50, down: 10 }, { x: 50, y: height - 12, across: 50, down: 12 }];
  const taken = [...corners.slice(plan.storeys > 1 ? 0 : 1), ...marks.map(([x, y]) => ({ x, y, across: 11, down: 11 }))];
  const named = placeLabels(labels.map(([node, kind, text]) => ({ at: at(node), kind, text })).filter(({ at }) => holds(at)), marks, taken, frame);
  const metres = ticks(0, 90 / perMetre, 3).at(-1);
  const facing = () => `translate(${at(path[0])}) rotate(${(item.heading * 180) / Math.PI})`;
  const edges = plan.edges.filter((ends) => ends.every(here) && ends.some((node) => holds(at(node), 20 * perMetre)));
  const title = plan.storeys > 1 ? `Floor ${floor + 1} of ${plan.storeys}` : "";
  return svg(
    "svg",
    { class: `map ${plan.places ? "streets" : ""}`, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": `The route from above. ${title}` },
    svg("path", { class: "edges", d: edges.map(([a, b]) => `M${at(a)}L${at(b)}`).join("") }),
    placeMarks(plan, marks, taken, frame),
    under(at),
    item.heading != null && here(path[0]) && svg("path", { class: "facing", d: "M0,0L-15,-28Q0,-35 15,-28Z", transform: facing() }),
    routeLines(path, "reference", at, here),
    routeLines(route, "walked", at, here),
    teacherMoves(plan, item).filter(({ step }) => here(route[step])).map((move) => teacherMark(move, route, at)),
    path.length > 1 && here(path.at(-1)) && svg("circle", { class: "goal", transform: `translate(${at(path.at(-1))})`, r: 13 }),
    named.map(([leader]) => leader),
    named.map(([, label]) => label),
    dots,
    polyline([[10, height - 8], [10 + metres * perMetre, height - 8]], { class: "ruler" }),
    svg("text", { x: 10, y: height - 13 }, `${metres} m`),
    svg("text", { class: "floor", x: 8, y: 14 }, title),
  );
}

// `framed` are the items that stand side by side, whose maps have one scale.
function mapFigure(plans, item, framed) {
  const { path, route } = item.map;
  const plan = plans[item.map.plan];
  const reached = (one) => [...one.map.path, ...one.map.route, ...teacherMoves(plan, one).map(({ node }) => node)];
  const nodes = framed.filter((one) => one.map?.plan === item.map.plan).flatMap(reached);
  const frame = fitted(plan, nodes, PANEL);
  const floors = [...new Set([...path, ...route].map((node) => plan.floors[node]))].sort((a, b) => a - b);
  return html(
    "figure",
    { class: "place" },
    html("div", { class: "floors" }, floors.map((floor) => floorPanel(plan, item, floor, frame))),
    html(
      "figcaption",
      { class: "hint" },
      html("span", { class: "key reference" }, "reference"),
      route.length > 0 && html("span", { class: "key walked" }, "walked"),
      teacherMoves(plan, item).length > 0 && html("span", { class: "key teacher" }, item.decisions?.length ? "the teacher's move" : "the reference's move"),
      item.heading != null && "The wedge is the first heading.",
      plan.places?.length > 0 && " Red dots are traffic lights.",
      floors.length > 1 && ` Dashes pass between its ${floors.length} floors.`,
      (route.length ? route : path).some((node) => plan.stairs[node]) && " A square is on stairs.",
      new Set(route).size < route.length && " A + marks a place visited again.",
    ),
  );
}

// Scrolls the page until an element lies in the window, and not under the map that stays there.
function uncover(element) {
  const map = element.closest(".detail")?.querySelector(".place");
  const [own, over] = [element, map].map((part) => part?.getBoundingClientRect());
  if (!map || map.contains(element)) return;
  const top = over.right > own.left && getComputedStyle(map).position === "sticky" ? over.height : 0;
  const hidden = own.top < Math.min(top, over.bottom) ? own.top - top - 4 : Math.max(Math.min(own.bottom - innerHeight + 4, own.top - top), 0);
  scrollBy(0, hidden);
}

addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && uncover(target));

const stepsOf = (element) => element?.dataset.steps?.split(" ") ?? [];

// Lights all in a detail that share a step with the source, and brings that step's floor into view.
function light(detail, source) {
  const lit = detail.contains(source) ? stepsOf(source) : [];
  if (lit.length) detail.dispatchEvent(new CustomEvent("light", { detail: lit }));
  for (const other of detail.querySelectorAll("[data-steps]")) other.classList.toggle("lit", stepsOf(other).some((step) => lit.includes(step)));
  const floor = source?.closest(".map") ? null : detail.querySelector(".floors .step.lit")?.closest(".map");
  if (floor) floor.parentElement.scrollLeft += floor.getBoundingClientRect().left - floor.parentElement.getBoundingClientRect().left;
}

// Attributes that tie an element to some steps. Pointing at it lights all that share one of them,
// and a tap or the keyboard's focus keeps them lit.
function lighting(steps) {
  if (!steps?.length) return {};
  const from = (source) => (event) => {
    const detail = event.currentTarget.closest(".detail");
    if (detail) light(detail, source(event));
  };
  const own = from((event) => event.currentTarget);
  const onclick = ({ currentTarget, target }) => {
    if (!target.closest("summary")) currentTarget.focus({ preventScroll: true });
    const row = currentTarget.closest(".map") && currentTarget.closest(".detail")?.querySelector(":is(.exchange, li, tr).lit");
    if (row) uncover(row);
  };
  return {
    "data-steps": steps.join(" "),
    tabindex: 0,
    onpointerenter: own,
    onfocusin: own,
    onclick,
    onpointerleave: from(() => document.activeElement?.closest("[data-steps]")),
    onfocusout: from(() => null),
  };
}

// A list of a route's steps, each with its move, what lies that way, and what `more` adds.
const stepList = (steps, more = () => null) =>
  html(
    "ol",
    { class: "steps" },
    steps.map(([move, sight], step) =>
      html("li", lighting([step]), html("b", {}, step), html("div", {}, move, sight && html("small", {}, sight)), more(step)),
    ),
  );
