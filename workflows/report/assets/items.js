// A run's items: a list to sort and search, and the chosen one in full.

const PAGE_ROWS = 50;

// These outlast a change of run, so that one item can be followed from run to run.
const browsing = { query: "", sort: null, item: null };

function itemDetail(index, scoring, plans, item) {
  const values = Object.keys(scoring.values).map((name) =>
    html("span", {}, html("small", {}, name), shown(index.metrics[name], item.values[name])),
  );
  const where = [item.scan, item.metres != null && `${item.metres.toFixed(1)} m`].filter(Boolean);
  const map = item.map ? mapFigure(plans, item) : gap(scoring.gaps.map);
  const [beside, below] =
    scoring.kind === "routes"
      ? [[followedSection(scoring, item), decisionsSection(scoring, item)], tentSection(scoring, item)]
      : [
          [instructionSection(item), turnsSection(scoring, item)],
          [tuplesSection(scoring, item), speakerSections(scoring, item)],
        ];
  return [
    html("h2", {}, item.id, " ", html("span", {}, where.join(" · "))),
    html("div", { class: "values" }, values),
    html("div", { class: "columns" }, html("div", { class: "place" }, map), html("div", {}, beside)),
    below,
  ];
}

function searchable(item) {
  const references = (item.references ?? []).map((pieces) => pieces.map(([text]) => text).join(""));
  return [item.id, item.scan, item.text, ...references].join("\n").toLowerCase();
}

// Every word must occur. Words in double quotes must occur together.
function matching(items, query) {
  const terms = [...query.toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g)].map((m) => m[1] ?? m[0]);
  return items.filter((item) => terms.every((term) => (item.searched ??= searchable(item)).includes(term)));
}

function runChoice(index, number) {
  const onchange = (event) => (location.hash = `items/${event.target.value}`);
  const groups = index.boards.map(({ rows }) => {
    const { dataset, split, kind } = index.scorings[rows[0]];
    const option = (row) =>
      html("option", { value: row, selected: row === number }, `${index.scorings[row].run} · ${split}`);
    return html("optgroup", { label: `${dataset} ${split}: ${kind}` }, rows.map(option));
  });
  return html("select", { "aria-label": "Run", onchange }, groups);
}

class ItemBrowser {
  constructor(index, number, items, plans) {
    Object.assign(this, { index, number, items, plans, scoring: index.scorings[number] });
    this.metrics = Object.keys(this.scoring.values);
    if (!this.metrics.includes(browsing.sort?.metric)) this.orderBy(this.scoring.order);
    this.list = html("div", { class: "rows", tabindex: 0, onkeydown: (event) => this.onKey(event) });
    this.pager = html("div", { class: "pager" });
    this.detail = html("article", { class: "card detail" });
  }

  // Worst first.
  orderBy(metric) {
    browsing.sort = { metric, column: "metric", direction: this.index.metrics[metric]?.better ?? 1 };
  }

  // Sorts and filters, then shows the item with this id, or else the first.
  arrange(id) {
    const { metric, column, direction } = browsing.sort;
    const key = column === "metric" ? (item) => item.values[metric] : (item) => item[column];
    this.found = matching(this.items, browsing.query).sort(by(key, direction));
    this.choose(Math.max(this.found.findIndex((item) => item.id === id), 0), id != null);
  }

  choose(position, kept = true) {
    this.position = position;
    const item = this.found[position];
    // An item that is shown only for being the worst is not carried to the next run.
    browsing.item = kept ? item?.id : null;
    history.replaceState(null, "", `#items/${this.number}${kept && item ? `/${encodeURIComponent(item.id)}` : ""}`);
    replace(this.detail, item ? itemDetail(this.index, this.scoring, this.plans, item) : gap("No item matches the search."));
    this.drawList();
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    if (this.found[this.position + step]) this.choose(this.position + step);
  }

  heading(name, column, kind) {
    const { sort } = browsing;
    const onclick = () => {
      if (sort.column === column) sort.direction *= -1;
      else if (column === "metric") this.orderBy(sort.metric);
      else Object.assign(sort, { column, direction: 1 });
      this.arrange();
    };
    return sortHeading(name, sort.column === column && sort.direction, onclick, kind);
  }

  row(item, position) {
    const { metric } = browsing.sort;
    return html(
      "tr",
      { "aria-selected": String(position === this.position), onclick: () => this.choose(position) },
      html("td", {}, thumbnail(this.plans, item)),
      html("td", { class: "summary" }, html("b", {}, item.id), html("small", {}, item.text)),
      html("td", { class: "scan" }, item.scan),
      html("td", { class: "number" }, shown(this.index.metrics[metric], item.values[metric])),
    );
  }

  drawList() {
    const start = this.position - (this.position % PAGE_ROWS);
    const page = this.found.slice(start, start + PAGE_ROWS);
    const head = html(
      "tr",
      {},
      html("th"),
      this.heading("item", "id", ""),
      this.heading("scan", "scan", ""),
      this.heading(browsing.sort.metric, "metric"),
    );
    const rows = page.map((item, i) => this.row(item, start + i));
    replace(this.list, html("table", {}, html("thead", {}, head), html("tbody", {}, rows)));
    this.reveal();
    const turn = (name, to) =>
      html("button", { disabled: !this.found[to], onclick: () => this.choose(to) }, name);
    const range = page.length ? `${count(start + 1)}–${count(start + page.length)}` : "0";
    const all = this.found.length < this.items.length ? ` found among ${count(this.items.length)}` : "";
    replace(
      this.pager,
      turn("Previous", start - PAGE_ROWS),
      html("span", {}, `${range} of ${count(this.found.length)}${all}`),
      turn("Next", start + PAGE_ROWS),
    );
  }

  reveal() {
    this.list.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  }

  view() {
    const onchange = (event) => {
      this.orderBy(event.target.value);
      this.arrange();
    };
    const oninput = (event) => {
      browsing.query = event.target.value;
      this.arrange();
    };
    const options = this.metrics.map((name) => html("option", { selected: name === browsing.sort.metric }, name));
    const controls = html(
      "div",
      { class: "controls" },
      runChoice(this.index, this.number),
      html("select", { "aria-label": "Metric", onchange }, options),
      html("input", { type: "search", placeholder: "Search ids, scans and texts", value: browsing.query, oninput }),
    );
    requestAnimationFrame(() => this.reveal());
    return html("div", { class: "browser" }, html("aside", { class: "card" }, controls, this.list, this.pager), this.detail);
  }
}

// Returns a function that draws the view, so that one which was left while it loaded does nothing.
async function itemsView(index, wanted, id) {
  const number = index.scorings[Number(wanted)] ? Number(wanted) : index.boards[0].rows[0];
  const reason = index.scorings[number].gaps.items;
  if (reason) return () => html("div", { class: "card" }, runChoice(index, number), gap(reason));
  const [items, plans] = await Promise.all([load(`items-${number}`), load("maps")]);
  return () => {
    const browser = new ItemBrowser(index, number, items, plans);
    const chosen = id ?? browsing.item;
    browser.arrange(items.some((item) => item.id === chosen) ? chosen : null);
    return browser.view();
  };
}
