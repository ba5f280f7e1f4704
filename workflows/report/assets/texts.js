// A generated instruction beside its references, with its turns and SPICE's tuples.

// A class and an explanation for one of the instruction's direction phrases, and its steps.
function verdict(item, { matched, on_route, steps }) {
  const inReference = matched ? "The closest reference has it." : "The closest reference lacks it.";
  if (!item.turns) return [matched ? "shared" : "unshared", inReference];
  if (on_route == null) return ["unjudged", `Not checked against the route. ${inReference}`];
  return on_route
    ? ["right", `The route has this turn. ${inReference}`, steps]
    : ["wrong", `The route has no such turn here. ${inReference}`, steps];
}

const referenceVerdict = (phrase) =>
  phrase.matched ? ["shared", "The instruction has it."] : ["missed", "The instruction lacks it."];

const marked = (pieces, verdicts) =>
  pieces.map(([text, phrase]) => {
    const [kind, title, steps] = verdicts[phrase] ?? [];
    return phrase == null ? text : html("mark", { class: kind, title, ...lighting(steps) }, text);
  });

// No model's chances can be trusted at the ends.
const percent = (chance) => (chance > 0.95 ? "over 95%" : `${Math.round(100 * chance)}%`);

// The doubts are listed too, since a touch screen shows no tooltip.
function checkerSection({ pieces, doubts, flagged, claims, short }) {
  const advice = ({ suggestion }) => (suggestion == null ? "" : suggestion ? ` Try “${suggestion}”.` : " Leave it out.");
  const row = (doubt, number) =>
    html(
      "li",
      lighting(doubt.steps),
      `“${pieces.find(([, own]) => own === number)?.[0] ?? ""}” is wrong with a chance of ${percent(doubt.wrong)}.`,
      html("b", {}, advice(doubt)),
      html("small", {}, doubt.evidence.join(" ")),
    );
  return section(
    "checked",
    "The checker's doubts (?)",
    doubts.length > 0 && html("p", {}, marked(pieces, doubts.map(({ steps }) => ["doubt", null, steps]))),
    html("ul", { class: "doubts" }, doubts.map(row)),
    short != null && gap(`The instruction leaves out much of the route, with a chance of ${percent(short)}.`),
    hint(`This trained model flags ${flagged} of ${claims} claims. It can miss wrong words and doubt right ones. On the 40 generated instructions that calibrated Wayword's default checker, people agreed with 28 of its 36 doubts.`),
  );
}

function instructionSection(item) {
  const ours = item.phrases.map((phrase) => verdict(item, phrase));
  const theirs = item.reference_phrases.map(referenceVerdict);
  return [
    section(
      "generated",
      item.turns ? "Generated, with the turn rule's marks (✓ ✗)" : "Generated",
      item.text.trim() ? html("p", { class: "said" }, marked(item.pieces, ours)) : gap("The text is empty."),
    ),
    item.checked && checkerSection(item.checked),
    section(
      "references",
      "References",
      html("ol", {}, item.references.map((pieces) => html("li", {}, marked(pieces, theirs)))),
    ),
  ];
}

function chipRows(rows) {
  const row = ([name, title, chips]) => [
    html("dt", { title }, name),
    html("dd", {}, chips.length ? chips : html("span", { class: "hint" }, "none")),
  ];
  return html("dl", {}, rows.filter(Boolean).map(row));
}

function turnsSection(scoring, item) {
  const phraseChip = (phrase, [kind, title, steps]) => fill(chip(kind, phrase.phrase, title), lighting(steps), []);
  const alsoAround = ({ degrees, directions }) =>
    directions.includes("around") && Math.abs(degrees) < 120 ? ", which ends a turn around" : "";
  const turnChip = (turn) =>
    fill(
      chip(turn.said ? "right" : "missed", `${turnName(turn)} at ${turn.step}${alsoAround(turn)}`, turn.said ? "Said" : "Not said"),
      lighting([turn.step]),
      [],
    );
  return section(
    "turns",
    "Turns",
    !item.turns && gap(scoring.gaps.turns),
    chipRows([
      ["Said", "The instruction's direction phrases", item.phrases.map((p) => phraseChip(p, verdict(item, p)))],
      item.turns && ["Route", "The turns that the route makes", item.turns.map(turnChip)],
      [
        "Closest reference",
        "The reference whose directions SPICE-D compares with",
        item.reference_phrases.map((p) => phraseChip(p, referenceVerdict(p))),
      ],
    ]),
    hint(
      item.turns ? "By the turn rule, which reads only the route's angles: ✓ matches the route, and ✗ does not. " : "≠ is not in the reference. ",
      "○ is not said. = is in both texts. References are not checked against the route.",
    ),
  );
}

// Shows how the counts make SPICE, and how direction phrases then make SPICE-D (KEFA Eq. 16).
function spiceSums({ tuples, phrases, reference_phrases: theirs, values }) {
  const hits = tuples.matched.length;
  const [said, meant] = [hits + tuples.invented.length, tuples.found.length + tuples.missed.length];
  const turns = phrases.filter((phrase) => phrase.matched).length;
  return hint(
    `Precision is ${hits} of ${said}, and recall ${hits} of ${meant}. SPICE = 2 × ${hits} / (${said} + ${meant}).`,
    values.spice_d != null &&
      ` ${turns} of its ${phrases.length} direction phrases are among the closest reference's ${theirs.length}, so ` +
        `SPICE-D = 2 × (${hits} + ${turns}) / (${said} + ${meant} + ${phrases.length} + ${theirs.length}).`,
    " Words joined by / were merged as synonyms.",
  );
}

function tuplesSection(scoring, item) {
  const { tuples } = item;
  const row = (name, title, kind, found) => [`${name} (${found.length})`, title, found.map((t) => chip(kind, t))];
  return section(
    "tuples",
    "SPICE tuples",
    tuples
      ? chipRows([
          row("Matched", "In the instruction and in a reference", "right", tuples.matched),
          row("They match", "The references' side of those matches", "found", tuples.found),
          row("Invented", "In the instruction and in no reference", "wrong", tuples.invented),
          row("Missed", "In a reference and not in the instruction", "missed", tuples.missed),
        ])
      : gap(scoring.gaps.tuples),
    tuples && spiceSums(item),
  );
}
