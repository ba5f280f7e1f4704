// The page's address holds all that a view shows, by name, so that a link lasts as runs are added.

const valuesIn = (hash) => Object.fromEntries(new URLSearchParams(hash.split("?")[1]));

const address = {
  get view() {
    return location.hash.slice(1).split("?")[0] || (document.querySelector("nav a")?.dataset.view ?? "");
  },
  get values() {
    return valuesIn(location.hash);
  },
  link(view, values) {
    const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
    return `#${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
  },
  // Records a change within a view. It adds no step to the browser's history.
  note(changes) {
    history.replaceState(null, "", this.link(this.view, { ...this.values, ...changes }));
    this.renewLinks();
  },
  // Each view's link leads back to what it last showed. Items and Compare share a run and an item.
  renewLinks() {
    const linkTo = (view) => document.querySelector(`nav a[data-view="${CSS.escape(view)}"]`);
    const { view, values } = this;
    if (linkTo(view)) linkTo(view).hash = location.hash;
    const twin = { items: "compare", compare: "items" }[view];
    if (!twin || values.run == null) return;
    const { run, dataset, split, item, metric, q } = values;
    const { other } = valuesIn(linkTo(twin).hash);
    linkTo(twin).hash = this.link(twin, { run, dataset, split, other, item, metric, q, carried: 1 });
  },
};

const placeOf = ({ run, dataset, split }) => ({ run, dataset, split });

// Returns the number of the scoring that some values name, or -1.
const findScoring = (index, values) =>
  index.scorings.findIndex((scoring) =>
    Object.entries(placeOf(scoring)).every(([key, own]) => (values[key] ?? own) === own),
  );
