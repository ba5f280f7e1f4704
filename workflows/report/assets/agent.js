// What a language-model agent was asked at each step, and what it replied.

const ENDINGS = { unreadable: "ended on an unreadable reply", limit: "ended by the step limit" };

const money = (cost) => (cost == null ? "unknown" : cost.toFixed(cost >= 1 ? 2 : 4));

// A total is unknown if any of its terms is.
const total = (values) => (values.includes(null) ? null : values.reduce((a, b) => a + b, 0));

function exchange(reply, item, departs) {
  const tokens = reply.prompt_tokens != null && reply.reply_tokens != null;
  const nodes = item.map && (item.map.route.length ? item.map.route : item.map.path);
  const isLast = reply === item.transcript.at(-1);
  return html(
    "div",
    { class: "exchange", ...lighting(reply.place == null ? [] : [reply.place]) },
    html("b", {}, `Step ${reply.step} `),
    reply.place != null && nodes && chip("", `at ${dotName(nodes, reply.place)} on the map`),
    reply.action != null && chip(departs ? "wrong" : "clear", `action ${reply.action}`),
    reply.readable === false && chip("wrong", isLast ? "unreadable, which ended the episode" : "unreadable"),
    reply.cut && chip("missed", "cut off at the token limit"),
    tokens && html("small", {}, `${count(reply.prompt_tokens)} + ${count(reply.reply_tokens)} tokens`),
    departs && html("p", {}, departureChip(item.departure)),
    html("details", {}, html("summary", {}, "Prompt"), html("pre", { class: "prompt" }, reply.prompt)),
    html("pre", { class: "reply" }, reply.reply),
  );
}

function transcriptSection(scoring, item) {
  // One reply may walk several moves, and a step may have been asked again.
  const departing = item.departure && item.transcript.findLast(({ place }) => place != null && place <= item.departure.step);
  return section(
    "transcript",
    "Prompts and replies",
    item.transcript.length ? item.transcript.map((reply) => exchange(reply, item, reply === departing)) : gap("The transcript has no reply for this item."),
    hint(`In the whole run: ${scoring.replies}`),
  );
}
