// What a language-model agent was asked at each step, and what it replied.

function exchange(reply, isLast) {
  const tokens = reply.prompt_tokens != null && reply.reply_tokens != null;
  return html(
    "div",
    { class: "exchange", ...(reply.place == null ? {} : lighting([reply.place])) },
    html("b", {}, `Step ${reply.step} `),
    reply.place != null && chip("", `at ${reply.place} on the map`),
    reply.action != null && chip("clear", `action ${reply.action}`),
    reply.readable === false && chip("wrong", isLast ? "unreadable, which ended the episode" : "unreadable"),
    reply.cut && chip("missed", "cut off at the token limit"),
    tokens && html("small", {}, `${count(reply.prompt_tokens)} + ${count(reply.reply_tokens)} tokens`),
    html("details", {}, html("summary", {}, "Prompt"), html("pre", { class: "prompt" }, reply.prompt)),
    html("pre", { class: "reply" }, reply.reply),
  );
}

const transcriptSection = (scoring, { transcript }) =>
  section(
    "transcript",
    "Prompts and replies",
    transcript.length ? transcript.map((reply, i) => exchange(reply, i === transcript.length - 1)) : gap("The transcript has no reply for this item."),
    hint(`In the whole run: ${scoring.replies}`),
  );
