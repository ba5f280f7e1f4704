// Follow, Describe and Walk. The address holds all that they show, and they share it.

const main = document.querySelector("main");
const AWAY = "The server does not answer. Is wayword serve still running?";
const call = (name, body) => ask(name, body, () => main.querySelector("[role=alert]") || main.prepend(notice(AWAY)));
const index = await call("index");
const modelsOf = (role) => index.models.filter(([, own]) => own === role).map(([name]) => name);
const nodesIn = (text) => (text ? text.split(".").map(Number) : []);
const radians = (degrees) => (degrees * Math.PI) / 180;

function readState() {
  const { scan = index.scans[0][0], stops, heading, text = "", trail, stopped, ...chosen } = address.values;
  const models = Object.fromEntries(["policy", "speaker", "checker"].map((role) => [role, chosen[role] ?? modelsOf(role)[0]]));
  return { scan, stops: nodesIn(stops), heading: Number(heading ?? 0), text, trail: nodesIn(trail), stopped, ...models };
}

const linkTo = (view, changes) =>
  address.link(view, Object.fromEntries(Object.entries({ ...address.values, ...changes }).map(([key, value]) => [key, value?.join?.(".") ?? value])));
const UNWALKED = { trail: null, stopped: null, clear: null };

// A change is a step in the browser's history, so Back undoes it.
function go(changes, view = address.view) {
  history.pushState(null, "", linkTo(view, changes));
  return show();
}

function note(changes) {
  history.replaceState(null, "", linkTo(address.view, changes));
  for (const link of document.querySelectorAll("nav a")) {
    link.hash = linkTo(link.dataset.view, UNWALKED);
    link.setAttribute("aria-current", link.dataset.view === address.view);
  }
}

let lastPlan = {};

async function planView(scan) {
  if (lastPlan.scan !== scan) lastPlan = { scan, view: new PlanView(await call("plan", { scan })) };
  return lastPlan.view;
}

function choice(label, options, chosen, onchange) {
  const option = ([value, about]) => html("option", { value, selected: value === chosen }, value, about && ` · ${about}`);
  return html("select", { "aria-label": label, "data-key": label, onchange: (event) => onchange(event.target.value) }, options.map(option));
}

const modelChoice = (state, role, label, changes) =>
  modelsOf(role).length > 1 && choice(label, modelsOf(role).map((name) => [name, label.toLowerCase()]), state[role], (name) => go({ [role]: name, ...changes }));

const anew = (changes) => go({ stops: null, heading: null, text: null, ...UNWALKED, ...changes });
const scanRow = (state, ...more) =>
  html("div", { class: "row" }, choice("Scan", index.scans, state.scan, (scan) => anew({ scan })), button("Another example", () => anew()), more);

const headingButtons = ({ heading }, changes) =>
  [["↶", -30, "Start facing further left"], ["↷", 30, "Start facing further right"]].map(([sign, turn, name]) =>
    button(sign, () => go({ heading: (heading + turn + 360) % 360, ...changes }), { "aria-label": name, title: name }),
  );

// The heading of that way out of a viewpoint which is nearest to another, in degrees.
function facingAnExit({ positions, edges }, node, heading) {
  const [x, y] = positions[node];
  const ways = edges.filter((ends) => ends.includes(node)).map(([a, b]) => positions[a + b - node]);
  const [nearest] = ways.map(([toX, toY]) => Math.atan2(toX - x, toY - y)).sort(by((way) => Math.abs(wrapped(way - radians(heading))), 1));
  return (Math.round((nearest * 180) / Math.PI) + 360) % 360;
}

const textBox = (text, attributes) =>
  html("textarea", { "aria-label": "Instruction", "data-key": "text", rows: 4, maxlength: 2000, ...attributes }, text);

const pictureAt = (scan, node) => `api/panorama?${new URLSearchParams({ scan, node })}`;

const routeSteps = (scan, { steps, nodes, headings, pictured }, more = () => null) =>
  stepList(steps, (step) => [more(step), pictured && panorama(pictureAt(scan, nodes[step]), headings[step])]);

const stage = (map, ...side) =>
  html("article", { class: "card detail stage", onlight: (event) => map.reveal(event.detail) }, map.element, html("div", { class: "side" }, side));

const itemOf = ({ heading }, path, route = []) => ({ map: { path, route }, heading: radians(heading) });
const legend = (hasReference, who) => hint(hasReference && html("span", { class: "key reference" }, "the intended route"), html("span", { class: "key walked" }, who));
const lacking = (role) => gap(`No ${role} is served. Train one, or name it to wayword serve.`);

// Gives null and the reason for what the server refuses, so that the rest can still be drawn.
const attempt = (name, body) => call(name, body).then((answer) => [answer], (error) => [null, notice(error.message)]);

// Shows a route a step at a time, unless the map has been given another meanwhile.
async function play(map, root) {
  const { item } = map;
  const whole = item.map.route;
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (let step = 0; step < whole.length && map.item === item; step++) {
    Object.assign(item, { walking: step < whole.length - 1, map: { ...item.map, route: whole.slice(0, step + 1) } });
    Object.assign(map, { floor: map.plan.floors[whole[step]] }).draw();
    light(root, item.walking ? root.querySelectorAll(".steps li")[step] : null);
    await new Promise((resolve) => setTimeout(resolve, Math.min(450, 4000 / whole.length)));
  }
}

async function followView(state) {
  const [map, reference] = await Promise.all([planView(state.scan), call("route", state)]);
  const [walked, refusal] = state.text.trim() && state.policy ? await attempt("follow", { ...state, model: state.policy }) : [];
  // Another instruction has no reference, so only the start is kept.
  const submit = () => go({ text: box.value, stops: box.value === state.text ? state.stops : state.stops.slice(0, 1) });
  const box = textBox(state.text, {
    placeholder: "Walk past the table and stop at the door.",
    onkeydown: (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), submit()),
  });
  const sureness = (step) => {
    const chance = walked.chances[step];
    if (chance == null) return chip("wrong", "the step limit");
    return html("span", { class: "sure" }, html("meter", { value: chance, "aria-label": "How sure it was" }), `${Math.round(100 * chance)}%`);
  };
  const view = stage(
    map,
    scanRow(state, modelChoice(state, "policy", "Follower")),
    hint("Click a start on the map, turn its wedge, and type an instruction."),
    box,
    html("div", { class: "row" }, button("Follow", submit, { class: "primary", disabled: !state.policy }), headingButtons(state, { stops: state.stops.slice(0, 1) })),
    state.policy ? refusal : lacking("follower"),
    walked && [
      legend(reference.nodes.length > 1, "the follower"),
      section("walk", "What it did and saw, and how sure it was", routeSteps(state.scan, walked, sureness)),
      html("a", { href: linkTo("describe", { stops: walked.nodes }) }, "Check the instruction against this route"),
    ],
  );
  const pick = (node) => go({ stops: [node], text: box.value, heading: facingAnExit(map.plan, node, state.heading) });
  return [view, () => (map.show(itemOf(state, reference.nodes, walked?.nodes), pick), walked && play(map, view))];
}

async function describeView(state) {
  const [map, [route, refusal]] = await Promise.all([planView(state.scan), attempt("route", state)]);
  const whole = route?.nodes.length > 1;
  const [spoken, silence] = whole && !state.text && state.speaker ? await attempt("describe", { ...state, model: state.speaker }) : [];
  const doubts = html("div", { "aria-live": "polite" });
  const check = async () => {
    const text = box.value;
    const [checked, failure] = whole && text.trim() && state.checker ? await attempt("check", { ...state, text, model: state.checker }) : [];
    if (box.value === text) replace(doubts, checked ? checkerSection(checked) : failure, !state.checker && lacking("checker"));
  };
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => box.isConnected && (note({ text: box.value }), check()), 200);
  };
  const box = textBox(state.text || spoken, { oninput, placeholder: "The instruction for the route" });
  await check();
  const clearing = address.values.clear;
  const reroute = (stops, changes) => go({ stops, text: null, clear: null, ...changes });
  const view = stage(
    map,
    scanRow(state, modelChoice(state, "speaker", "Speaker", { text: null }), modelChoice(state, "checker", "Checker")),
    hint(clearing ? "Click the new route's start." : "Click viewpoints to extend the route. Edit the instruction, and point at a doubt to see its steps."),
    box,
    html(
      "div",
      { class: "row" },
      button("New route", () => go({ clear: clearing ? null : 1 }), { "aria-pressed": String(Boolean(clearing)) }),
      button("Undo", () => reroute(state.stops.slice(0, -1)), { disabled: state.stops.length < 2 }),
      headingButtons(state, { text: null }),
      button("Ask the speaker", () => reroute(state.stops), { disabled: !whole || !state.speaker }),
    ),
    [refusal, silence, !state.speaker && lacking("speaker"), doubts],
    whole && section("walk", "The route's steps", routeSteps(state.scan, route)),
  );
  const pick = (node) => (clearing ? reroute([node], { heading: facingAnExit(map.plan, node, state.heading) }) : reroute([...state.stops, node]));
  return [view, () => (map.show(itemOf(state, route?.nodes ?? state.stops.slice(0, 1)), pick), spoken && note({ text: spoken }))];
}

async function walkedView(state) {
  const [map, reference, scores] = await Promise.all([planView(state.scan), call("route", state), state.stops.length > 1 && call("score", state)]);
  const left = scores && (scores.ne == null ? `${scores.spd} links` : `${scores.ne.toFixed(1)} m`);
  const view = stage(
    map,
    scanRow(state, button("Walk it again", () => go(UNWALKED))),
    html("h2", { role: "status" }, scores ? `${(scores.sr ?? scores.tc) ? "You arrived" : "You did not arrive"}: ${left} from the goal` : "Your route"),
    html("p", { class: "said" }, state.text),
    legend(Boolean(scores), "you"),
  );
  return [view, () => map.show(itemOf(state, reference.nodes, state.trail))];
}

async function walkingView(state) {
  const trail = state.trail.length ? state.trail : state.stops.slice(0, 1);
  if (state.stopped) return walkedView({ ...state, trail });
  const [sight, refusal] = await attempt("sight", { ...state, trail });
  const idle = (act) => (exit) => main.ariaBusy === "true" || act(exit);
  const actions = { move: idle((exit) => go({ trail: [...trail, sight.neighbours[exit]] })), stop: idle(() => go({ stopped: 1 })) };
  const text = state.text || "There is no instruction. Write one in Follow or Describe, or just look round.";
  return [[scanRow(state), sight ? walkView(text, sight, pictureAt(state.scan, trail.at(-1)), actions) : refusal]];
}

const MODES = new Map([["follow", followView], ["describe", describeView], ["walk", walkingView]]);
const FIRST_MODE = modelsOf("policy").length ? "follow" : modelsOf("speaker").length ? "describe" : "walk";
let asked = 0;

async function show() {
  const own = ++asked;
  // The map passes from the old view to the new one, and would lose the focus on its way.
  const key = document.activeElement?.dataset.key;
  main.ariaBusy = true;
  try {
    if (!MODES.has(location.hash.slice(1).split("?")[0])) history.replaceState(null, "", `#${FIRST_MODE}`);
    const { scan, stops } = readState();
    const example = stops.length ? {} : await call("example", { scan });
    if (own !== asked) return;
    note({ scan, ...example, ...(example.text && address.view === "describe" && modelsOf("speaker").length ? { text: null } : {}) });
    const [view, draw] = await MODES.get(address.view)(readState());
    if (own !== asked) return;
    replace(main, view);
    draw?.();
    if (key) main.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  } catch (error) {
    replace(main, notice(error.message), html("a", { href: `#${address.view}` }, "Start again"));
  }
  main.ariaBusy = false;
}

addEventListener("hashchange", show);
show();
