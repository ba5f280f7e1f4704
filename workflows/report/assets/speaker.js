// What a speaker read at each step, and how its sub-instructions align with the steps.

function alignmentSection(speaker, item) {
  const cell = (weight, aligned) =>
    html(
      "td",
      {
        class: aligned ? "aligned" : null,
        style: { background: `color-mix(in srgb, var(--accent) ${Math.round(weight * 40)}%, transparent)` },
      },
      Math.round(weight * 100),
    );
  const rows = item.chunks.map((chunk, m) =>
    html(
      "tr",
      lighting(item.aligned[m]),
      html("th", { scope: "row" }, chunk),
      item.attention[m].map((weight, step) => cell(weight, item.aligned[m].includes(step))),
    ),
  );
  const head = html("tr", {}, html("th", {}, "step"), item.views.map((_, step) => html("th", {}, step)));
  return section(
    "alignment",
    "Sub-instruction alignment",
    speaker.unparsed && gap(speaker.unparsed),
    rows.length
      ? scrolling(html("table", {}, html("thead", {}, head), html("tbody", {}, rows)))
      : gap("An empty text has nothing to align."),
    hint(
      "Outlined cells are the alignment by dynamic time warping (KEFA Eq. 8). Numbers and shades " +
        "are the decoder's attention, in percent.",
      !speaker.aligns && " This speaker was trained without the alignment losses.",
    ),
  );
}

function objectsSection(speaker, item) {
  const title = "Objects and facts";
  if (!speaker.facts) return section("objects", title, gap("This speaker has no knowledge module, so it reads no objects."));
  const facts = new Map(speaker.facts);
  const fact = (pair) => {
    const [relation, entity] = pair.map((words) => words.replaceAll("_", " "));
    return html("span", { class: "fact" }, html("i", {}, relation), ` ${entity}`);
  };
  const object = ([label, score]) =>
    html(
      "li",
      {},
      html("span", {}, html("b", {}, label), " ", html("small", {}, score.toFixed(2))),
      html(
        "span",
        {},
        facts.get(label)?.map(fact) ??
          html("i", {}, "no facts, so the speaker does not read it"),
      ),
    );
  const rows = item.objects.map((objects, step) =>
    html(
      "tr",
      lighting([step]),
      html("th", { scope: "row" }, `Step ${step} `, html("small", {}, `view ${item.views[step]}`)),
      html("td", {}, objects.length ? html("ul", {}, objects.map(object)) : html("i", {}, "nothing detected")),
    ),
  );
  return section(
    "objects",
    title,
    html("table", {}, html("tbody", {}, rows)),
    hint(
      `Detections above ${speaker.min_score}, each with the detector's confidence, in the view that the agent moves ` +
        "through or arrives facing. Views 0 to 11 look down, 12 to 23 level and 24 to 35 up, 30° apart.",
    ),
  );
}

function speakerSections(scoring, item) {
  if (!scoring.speaker) return section("speaker", "Inside the speaker", gap(scoring.gaps.speaker));
  return [
    !scoring.speaker.exact &&
      gap("The snapshot behind these texts is unknown or gone. What follows uses the one that the speaker was trained on."),
    alignmentSection(scoring.speaker, item),
    objectsSection(scoring.speaker, item),
  ];
}
