// A run's items, or two runs' side by side: a list to sort and search, and the chosen one in full.

const PAGE_ROWS = 50;

// By kind of run. A path has several routes, so a speaker's item does not say which to go back to.
const lastShown = {};

// `pair` is this item and the other run's, if the two stand side by side.
function itemDetail(index, scoring, plans, item, pair) {
  const values = Object.keys(scoring.values).map((name) =>
    html("span", {}, html("small", {}, name), shown(index.metrics[name], item.values[name])),
  );
  if (scoring.agent) values.push(html("span", {}, html("small", {}, "cost"), money(total(item.transcript.map(({ cost }) => cost)))));
  const where = [item.scan, item.metres != null && `${item.metres.toFixed(1)} m`].filter(Boolean);
  const routes = scoring.kind === "routes";
  const said = routes ? followedSection(scoring, item) : [instructionSection(item), turnsSection(scoring, item), tuplesSection(scoring, item)];
  const inside = () => (routes ? [stepsSection(item), decisionsSection(scoring, item, plans), tentSection(item, pair ?? [item])] : speakerSections(scoring, item));
  const parts = [said, scoring.replies ? transcriptSection(scoring, item) : inside()];
  return html(
    "article",
    { class: "card detail" },
    html("h2", {}, pair && `${scoring.run}: `, item.id, " ", html("span", {}, where.join(" · "))),
    html("div", { class: "values" }, values),
    scoring.perturbation && hint(`Its inputs were perturbed, by ${scoring.perturbation}. The map and any captions are the plain ones.`),
    item.ending && html("p", {}, chip("wrong ending", ENDINGS[item.ending])),
    item.map ? mapFigure(plans, item, pair ?? [item]) : html("div", { class: "place" }, gap(scoring.gaps.map)),
    parts,
  );
}

function searchable(item) {
  const references = (item.references ?? []).map((pieces) => pieces.map(([text]) => text).join(""));
  const replies = item.transcript.map(({ reply }) => reply);
  return plainQuotes([item.id, item.scan, item.text, item.other?.text, ...references, ...replies].join("\n")).replace(/ +/g, " ");
}

const plainQuotes = (text) => text.toLowerCase().replace(/[“”„«»]/g, '"').replace(/[‘’]/g, "'");

// Every word must occur. Words in double quotes must occur together.
const termsOf = (query) => [...plainQuotes(query).matchAll(/"([^"]+)"|[^\s"]+/g)].map((m) => m[1] ?? m[0]);

// Highlights are ranges over the text, so the page's elements stay as they are.
function highlight(root, terms) {
  const ranges = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (terms.length && walker.nextNode()) {
    const [node, text] = [walker.currentNode, plainQuotes(walker.currentNode.data)];
    if (text.length !== node.length || !node.parentElement.closest(".summary, .said, .references, .reply, h2")) continue;
    for (const term of terms) {
      for (let at = text.indexOf(term); at >= 0; at = text.indexOf(term, at + term.length)) {
        ranges.push(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: at + term.length }));
      }
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
}

function runChoice(index, number) {
  const onchange = (event) => {
    const place = placeOf(index.scorings[event.target.value]);
    location.hash = address.link(address.view, { ...address.values, ...place, carried: 1 });
  };
  const groups = index.boards.map(({ rows }) => {
    const { dataset, split, kind } = index.scorings[rows[0]];
    const option = (row) =>
      html("option", { value: row, selected: row === number }, `${index.scorings[row].run} · ${split}`);
    return html("optgroup", { label: `${dataset} ${split}: ${kind}` }, rows.map(option));
  });
  return html("select", { "aria-label": "Run", "data-key": "run", onchange }, groups);
}

// The runs that may be compared with one: those of its own table that have their items.
const rivalsOf = (index, number) =>
  index.boards.find(({ rows }) => rows.includes(number)).rows.filter((row) => row !== number && !index.scorings[row].gaps.items);

function rivalChoice(index, number, rival) {
  const onchange = (event) => (location.hash = address.link("compare", { ...address.values, other: event.target.value, carried: 1 }));
  const option = (row) =>
    html("option", { value: index.scorings[row].run, selected: row === rival }, `against ${index.scorings[row].run}`);
  return html("select", { "aria-label": "Other run", "data-key": "other", onchange }, rivalsOf(index, number).map(option));
}

class ItemBrowser {
  // `rival` is another scoring's number. Each item then has that run's as `other`.
  constructor(index, number, items, plans, rival) {
    Object.assign(this, { index, number, items, plans, rival, scoring: index.scorings[number] });
    const others = index.scorings[rival]?.values ?? this.scoring.values;
    this.metrics = Object.keys(this.scoring.values).filter((name) => name in others);
    const { metric, sort = "metric", order, q = "", ending } = address.values;
    this.metric = [metric, this.scoring.order, this.metrics[0]].find((name) => this.metrics.includes(name));
    this.endings = Object.keys(ENDINGS).filter((name) => items.some((item) => item.ending === name));
    Object.assign(this, { sort, reversed: order === "reversed", query: q, ending: this.endings.find((name) => name === ending) });
    this.list = html("div", { class: "rows", tabindex: 0, "data-key": "rows", onkeydown: (event) => this.onKey(event) });
    this.pager = html("div", { class: "pager", tabindex: -1 });
    this.detail = html("div", { class: rival == null ? "one" : "two" });
  }

  value(item) {
    const [own, other] = [item.values[this.metric], item.other?.values[this.metric]];
    if (this.rival == null) return own;
    return own == null || other == null ? null : other - own;
  }

  // Metrics come worst first, and names upwards.
  get direction() {
    const natural = this.sort === "metric" ? (this.index.metrics[this.metric]?.better ?? 1) : 1;
    return this.reversed ? -natural : natural;
  }

  // Sorts and filters. An exact id comes first, and then the items that hold the words as a phrase.
  // The list starts from its top, and the item that is shown stays if it is `kept`.
  arrange(kept) {
    const terms = termsOf(this.query);
    const phrase = terms.join(" ");
    const key = this.sort === "metric" ? (item) => this.value(item) : (item) => item[this.sort];
    const looseness = (item) => (item.id.toLowerCase() === phrase ? 0 : !phrase || item.searched.includes(phrase) ? 1 : 2);
    const matches = (item) =>
      terms.every((term) => (item.searched ??= searchable(item)).includes(term)) && (!this.ending || item.ending === this.ending);
    this.stray = kept && !matches(kept) ? kept : null;
    this.found = this.items
      .filter((item) => matches(item) || item === kept)
      .sort(by(key, this.direction))
      .sort(by((item) => (item === this.stray ? 3 : looseness(item)), 1));
    this.show(kept ?? this.found[0]);
    this.turnTo(0);
  }

  // Opens the list at an item, or else at its top.
  open(item) {
    this.arrange(item);
    if (item) this.turnTo(this.found.indexOf(item));
  }

  // The item that the reader picked or searched for, and not one that only came first.
  get wanted() {
    return this.picked || this.query.trim() ? this.item : null;
  }

  choose(position) {
    this.picked = true;
    this.show(this.found[position]);
    this.turnTo(position);
    if (this.detail.getBoundingClientRect().top < 0) this.detail.scrollIntoView();
  }

  show(item) {
    this.item = item;
    if (item) lastShown[this.scoring.kind] = item;
    const { index, plans, scoring, rival } = this;
    address.note({
      ...placeOf(scoring),
      other: index.scorings[rival]?.run,
      item: item?.id,
      first: this.wanted ? null : 1,
      metric: this.metric,
      sort: this.sort === "metric" ? null : this.sort,
      order: this.reversed ? "reversed" : null,
      q: this.query,
      ending: this.ending,
      carried: null,
    });
    const pair = item?.other && [item, item.other];
    const sides = item && [
      itemDetail(index, scoring, plans, item, pair),
      pair && itemDetail(index, index.scorings[rival], plans, item.other, pair),
    ];
    replace(this.detail, sides ?? html("article", { class: "card detail" }, gap("No item matches the search.")));
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const position = this.found.indexOf(this.item);
    const listed = position >= this.start && position < this.start + PAGE_ROWS;
    const next = listed ? position + step : this.start;
    if (this.found[next]) this.choose(next);
    this.list.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  }

  heading(name, column, kind) {
    const onclick = () => {
      Object.assign(this, { reversed: this.sort === column && !this.reversed, sort: column });
      this.arrange(this.wanted);
    };
    return sortHeading(name, this.sort === column && this.direction, onclick, kind);
  }

  row(item, position) {
    const [style, value] = [this.index.metrics[this.metric], this.value(item)];
    const notes = [item === this.stray && "kept, though no match", ENDINGS[item.ending]].filter(Boolean);
    return html(
      "tr",
      { "aria-selected": String(item === this.item), onclick: () => this.choose(position) },
      html("td", {}, thumbnail(this.plans, item)),
      html("td", { class: "summary" }, html("b", {}, item.id), notes.map((note) => chip("wrong", note)), html("small", {}, item.text)),
      html("td", { class: "scan" }, item.scan),
      html("td", { class: "number" }, (this.rival == null ? shown : signed)(style, value)),
    );
  }

  // Draws the page of the list that holds a position.
  turnTo(position) {
    const start = (this.start = position - (position % PAGE_ROWS));
    const page = this.found.slice(start, start + PAGE_ROWS);
    const head = html(
      "tr",
      {},
      html("th"),
      this.heading("item", "id", ""),
      this.heading("scan", "scan", ""),
      this.heading(`${this.rival == null ? "" : "Δ "}${this.metric ?? ""}`, "metric"),
    );
    const rows = page.map((item, i) => this.row(item, start + i));
    replace(this.list, html("table", {}, html("thead", {}, head), html("tbody", {}, rows)));
    const turn = (name, to) =>
      html("button", { disabled: !this.found[to], "data-key": name, onclick: () => this.turnTo(to) }, name);
    const [listed, matched] = [page, this.found].map((items) => items.filter((item) => item !== this.stray).length);
    const range = listed ? `${count(start + 1)}–${count(start + listed)}` : "0";
    const all = matched < this.items.length ? ` found among ${count(this.items.length)}` : "";
    replace(
      this.pager,
      turn("Previous", start - PAGE_ROWS),
      html("span", {}, `${range} of ${count(matched)}${all}`),
      turn("Next", start + PAGE_ROWS),
    );
    this.reveal();
  }

  // Scrolls the list alone: the page must stay where the reader left it.
  reveal() {
    const [row, list] = [this.list.querySelector('[aria-selected="true"]'), this.list];
    if (row) list.scrollTop = Math.min(Math.max(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight), row.offsetTop - 28);
    else list.scrollTop = 0;
    if (this.root) highlight(this.root, termsOf(this.query));
  }

  view() {
    const onchange = (event) => {
      Object.assign(this, { metric: event.target.value, sort: "metric", reversed: false });
      this.arrange(this.wanted);
    };
    const oninput = (event) => {
      const before = this.wanted ?? this.lastWanted;
      Object.assign(this, { query: event.target.value, picked: Boolean(before), lastWanted: before });
      // A search starts from its best match, and clearing it keeps what it found.
      if (this.query.trim()) this.arrange();
      else this.open(before);
    };
    const filter = (event) => {
      this.ending = event.target.value;
      this.arrange();
    };
    const endings = this.endings.map((name) => html("option", { value: name, selected: name === this.ending }, `Only those ${ENDINGS[name]}`));
    const options = this.metrics.map((name) => html("option", { selected: name === this.metric }, name));
    const controls = html(
      "div",
      { class: "controls" },
      runChoice(this.index, this.number),
      html("select", { "aria-label": "Metric", onchange }, options),
      this.rival != null && rivalChoice(this.index, this.number, this.rival),
      endings.length > 0 && html("select", { "aria-label": "Ending", class: "whole", onchange: filter }, html("option", { value: "" }, "However they ended"), endings),
      html("input", { type: "search", placeholder: `Search ids, scans and ${this.scoring.agent ? "replies" : "texts"}`, value: this.query, oninput }),
    );
    requestAnimationFrame(() => this.reveal());
    this.root = html("div", { class: "browser" }, html("aside", { class: "card" }, controls, this.list, this.pager), this.detail);
    return this.root;
  }
}

// Texts pair by their path where their own ids differ.
function paired(items, others, kind) {
  const [byId, byPath] = ["id", "path_id"].map((key) => new Map(others.toReversed().map((item) => [item[key], item])));
  const partner = (item) => byId.get(item.id) ?? (kind === "instructions" ? byPath.get(item.path_id) : undefined);
  return items.map((item) => ({ ...item, searched: null, other: partner(item) })).filter((item) => item.other);
}

// A speaker's ids may be those of paths, where a follower's are those of instructions.
const onSamePath = (items, id) => items.find(({ path_id }) => [id, id?.replace(/_\d+$/, "")].includes(path_id));

// Returns a function that draws the view, so that one which was left while it loaded does nothing.
async function itemsView(index, comparing) {
  const wanted = address.values;
  const unknown = (name) => [gap(`This report has no ${name}. `), html("a", { href: `#${address.view}` }, "Show what it has")];
  const board = (comparing && index.boards.find(({ rows }) => rows.length > 1)) || index.boards[0];
  const number = wanted.run == null ? board.rows[0] : findScoring(index, wanted);
  if (number < 0) return () => unknown(`run named ${wanted.run} on ${wanted.split ?? "any split"}`);
  const scoring = index.scorings[number];
  const rivals = comparing ? rivalsOf(index, number) : [];
  const called = rivals.find((row) => index.scorings[row].run === wanted.other);
  if (comparing && called == null && wanted.other != null && !wanted.carried) return () => unknown(`run named ${wanted.other} to compare with`);
  const rival = called ?? rivals[0];
  const reason = scoring.gaps.items ?? (comparing && rival == null && "No other run has this one's split and signature.");
  if (reason) return () => html("div", { class: "card" }, runChoice(index, number), gap(reason));

  const rows = comparing ? [number, rival] : [number];
  const [plans, own, others] = await Promise.all([load("maps"), ...rows.map((row) => load(`items-${row}`))]);
  const tests = comparing && (await testsOf(index, number));
  const items = comparing ? paired(own, others, scoring.kind) : own;
  return () => {
    const browser = new ItemBrowser(index, number, items, plans, rival);
    const [carried, before] = [wanted.carried && onSamePath(items, wanted.item), lastShown[scoring.kind]];
    const ids = [carried && before?.path_id === carried.path_id && before.id, wanted.item];
    const linked = ids.map((id) => items.find((item) => item.id === id)).find(Boolean) ?? (carried || null);
    browser.picked = Boolean(linked) && !wanted.first;
    // A comparison begins with its greatest loss, unless the reader asked for an item.
    browser.open(comparing && wanted.first && wanted.carried ? null : linked);
    // In a narrow window the item lies below the table and the list.
    if (linked && !wanted.first && !wanted.carried && innerWidth <= 980) requestAnimationFrame(() => browser.detail.scrollIntoView());
    return [
      wanted.item != null && !linked && !wanted.carried && gap(`${scoring.run} has no item ${wanted.item}. Here is its first.`),
      rows.map((row) => index.scorings[row]).map(({ run, note }) => note && hint(`${run}: ${note}`)),
      comparing && pairedTable(index, rows, tests),
      browser.view(),
    ];
  };
}
