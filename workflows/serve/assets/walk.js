// Asking the server, and a viewpoint as a walker sees it. Angles are radians.

// A server that is away or busy is asked again, and `onwait` hears of it.
async function ask(name, body = {}, onwait = () => {}) {
  for (;;) {
    const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
    const reply = await fetch(`api/${name}`, request).catch(() => null);
    if (reply?.ok) return reply.json();
    if (reply && ![429, 502, 503, 504].includes(reply.status)) throw new Error((await reply.json().catch(() => ({}))).error ?? "The server failed.");
    onwait();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

const TURN = Math.PI / 6;
const wrapped = (angle) => angle - 2 * Math.PI * Math.round(angle / (2 * Math.PI));
const button = (text, onclick, attributes = {}) => html("button", { type: "button", "data-key": text, onclick, ...attributes }, text);
const notice = (text) => html("p", { class: "gap", role: "alert" }, text);

// A panorama is twelve strips of 90° in height. This is how many heights wide a radian is.
const PER_RADIAN = Math.tan(TURN / 2) / TURN;
const tall = (heights) => `calc(50% + var(--tall) * ${heights})`;

function face(picture, heading) {
  // A position in percent would depend on the picture's width, so its middle is the origin.
  picture.style.backgroundPositionX = tall((Math.PI - TURN / 2 - heading) * PER_RADIAN);
  return picture;
}

const panorama = (url, heading, attributes = {}) =>
  face(html("div", { class: "panorama", style: { backgroundImage: `url("${url}")` }, ...attributes }), heading);

function wayName({ elevation, distance }, turn) {
  const [degrees, rise] = [Math.round((turn * 180) / Math.PI), distance * Math.sin(elevation)];
  const side = Math.abs(degrees) <= 15 ? "Ahead" : `${degrees > 0 ? "Right" : "Left"} ${Math.abs(degrees)}°`;
  return `${side}, ${distance.toFixed(1)} m${Math.abs(rise) > 0.4 ? (rise > 0 ? ", up" : ", down") : ""}`;
}

// What lies to each side, in words: the level view, and those above and below it.
function captionRose(captions, facing) {
  const side = (name, quarter) => {
    const column = (((Math.round(facing / TURN) + 3 * quarter) % 12) + 12) % 12;
    const [below, level, above] = [0, 12, 24].map((row) => captions[row + column]);
    const other = (label, text) => text && text !== level && html("small", {}, `${label}: ${text}`);
    return html("div", { class: name.toLowerCase() }, html("h3", {}, name), level, other("above", above), other("below", below));
  };
  return html("div", { class: "rose" }, ["Ahead", "Right", "Behind", "Left"].map(side));
}

// The keys of the walk that is on the page.
let onWalkKey = null;
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("textarea, select"))) onWalkKey?.(event);
});

// `sight` has the heading, the exits, and the captions unless there is a `picture`.
// `move` is given an exit's place in that list.
function walkView(text, sight, picture, { move, stop }) {
  let facing = sight.heading;
  const turnTo = (exit) => wrapped(exit.heading - facing);
  const exits = sight.exits.map((exit, place) => ({ ...exit, place })).sort(by(turnTo, 1));
  const [scene, ways] = [sight.captions ? html("div") : panorama(picture, facing, { role: "group", "aria-label": "The view" }), html("div", { class: "ways" })];
  const ahead = () => exits.filter((exit) => Math.abs(turnTo(exit)) < 1.5 * TURN).sort(by((exit) => Math.abs(turnTo(exit)), 1))[0];

  // It lies where the next viewpoint's floor would be, under a camera 1.4 m high.
  const marker = (exit, number) => {
    const drop = 1.4 / (exit.distance * Math.cos(exit.elevation)) - Math.tan(exit.elevation);
    const style = { left: tall(turnTo(exit) * PER_RADIAN), top: tall(Math.max(Math.min(drop, 0.8), -0.8) / 2) };
    return html("button", { style, tabindex: -1, onclick: () => move(exit.place) }, number + 1);
  };
  const way = (exit, number) =>
    html(
      "button",
      { class: exit === ahead() ? "next" : null, "data-key": `way ${number}`, onclick: () => move(exit.place) },
      html("kbd", {}, number + 1),
      html("span", { class: "pointer", "aria-hidden": "true", style: { rotate: `${turnTo(exit)}rad` } }, "↑"),
      html("span", {}, wayName(exit, turnTo(exit)), sight.captions && html("small", {}, sight.captions[exit.view])),
    );
  const turn = (angle) => {
    facing += angle;
    replace(sight.captions ? scene : face(scene, facing), sight.captions ? captionRose(sight.captions, facing) : exits.map(marker));
    replace(ways, exits.map(way));
  };
  turn(0);

  let dragged = null;
  if (!sight.captions) {
    scene.onpointerdown = (event) => (dragged = event.target === scene ? event.clientX : null);
    scene.onpointermove = (event) => {
      if (dragged == null || !event.buttons) return;
      turn((dragged - event.clientX) / scene.clientHeight / PER_RADIAN);
      dragged = event.clientX;
    };
  }
  const keys = { ArrowLeft: () => turn(-TURN), ArrowRight: () => turn(TURN), ArrowDown: () => turn(Math.PI), 0: stop };
  keys.ArrowUp = () => ahead() && move(ahead().place);
  exits.forEach((exit, number) => (keys[number + 1] = () => move(exit.place)));
  onWalkKey = (event) => {
    if (!scene.isConnected || !keys[event.key]) return;
    event.preventDefault();
    if (!(event.repeat && /\d/.test(event.key))) keys[event.key]();
  };
  const turns = [button("↶ Look left", keys.ArrowLeft), button("Turn round", keys.ArrowDown), button("Look right ↷", keys.ArrowRight)];
  return html(
    "article",
    { class: "card walker" },
    html("p", { class: "said" }, text),
    html("div", {}, scene, html("div", { class: "row turning" }, turns)),
    html(
      "div",
      {},
      ways,
      button("Stop here", stop, { class: "primary stop" }),
      html("p", { class: "hint keys" }, "Keys: ← → look round, ↓ turns round, ↑ walks ahead, a number takes its way, and 0 stops."),
    ),
  );
}
