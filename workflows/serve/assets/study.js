// A participant's page. The server keeps all its state, and the browser only who they are.

const main = document.querySelector("main");
const LOST = "The server does not answer. What you have done is saved, and this page will try again.";
const waiting = () => main.querySelector("[role=alert]") || main.prepend(notice(LOST));
const panel = (...children) => html("article", { class: "card panel" }, children);

const { study, each } = await ask("about", {}, waiting);
const you = () => new URLSearchParams({ you: localStorage.getItem(study) });

// Shows what a request leads to. Whatever is pressed meanwhile is not sent.
async function advance(request) {
  if (main.ariaBusy === "true") return;
  main.ariaBusy = true;
  try {
    replace(main, stageView(await request()));
    scrollTo(0, 0);
  } catch (error) {
    main.querySelector("[role=alert]")?.remove();
    main.prepend(notice(error.message));
  }
  main.ariaBusy = false;
}

const resume = () => ask(`state?${you()}`, {}, waiting);

async function join() {
  localStorage.setItem(study, await ask("join", {}, waiting));
  return resume();
}

const welcome = () =>
  panel(
    html("h2", {}, "Follow some instructions"),
    html("p", {}, `You will be given ${each} instructions, one at a time. Walk as each one says, and stop where you think that it ends. Some are unclear or wrong: do your best.`),
    html("p", {}, "Your moves, their times and your ratings are saved, under a number and no name. You may close this page, and go on later in the same browser."),
    button("Begin", () => advance(join), { class: "primary" }),
  );

function ratingView(text, rate) {
  const scale = [1, 2, 3, 4, 5, 6, 7];
  const view = panel(
    html("h2", {}, "How well did it describe the way?"),
    html("p", { class: "said" }, text),
    html("div", { class: "row scale" }, scale.map((rating) => button(String(rating), () => rate(rating)))),
    html("p", { class: "hint row" }, html("span", {}, "1: useless"), html("span", {}, "7: perfect")),
    button("Skip", () => rate(null)),
  );
  onWalkKey = ({ key, repeat }) => view.isConnected && !repeat && scale.includes(Number(key)) && rate(Number(key));
  return view;
}

function stageView(state) {
  const act = (action) => advance(() => ask(`act?${you()}`, { turn: state.turn, ...action }, waiting));
  const progress = html("p", { class: "hint", role: "status" }, `Instruction ${state.walk} of ${each}`);
  if (state.stage === "rate") return [progress, ratingView(state.text, (rating) => act({ kind: "rate", rating }))];
  if (state.stage === "walk") {
    const actions = { move: (exit) => act({ kind: "move", exit }), stop: () => act({ kind: "stop" }) };
    return [progress, walkView(state.text, state, `api/panorama?${you()}&turn=${state.turn}`, actions)];
  }
  return panel(
    html("h2", {}, "Thank you"),
    html("p", {}, `All your walks are saved. You are participant ${state.participant}.`),
    button("Hand this browser to another person", () => (localStorage.removeItem(study), replace(main, welcome()))),
  );
}

main.ariaBusy = false;
if (localStorage.getItem(study)) await advance(resume);
if (!main.querySelector(".card")) main.append(welcome());
