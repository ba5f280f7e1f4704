// The page's address holds all that a view shows, by name, so that a link lasts as runs are added.

const address = {
  get view() {
    return location.hash.slice(1).split("?")[0] || "leaderboard";
  },
  get values() {
    return Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
  },
  link(view, values) {
    const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
    return `#${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
  },
  // Records a change within a view. It adds no step to the browser's history.
  note(changes) {
    history.replaceState(null, "", this.link(this.view, { ...this.values, ...changes }));
    document.querySelector(`nav a[data-view="${CSS.escape(this.view)}"]`).hash = location.hash;
  },
};

const placeOf = ({ run, dataset, split }) => ({ run, dataset, split });

// Returns the number of the scoring that some values name, or -1.
const findScoring = (index, values) =>
  index.scorings.findIndex((scoring) =>
    Object.entries(placeOf(scoring)).every(([key, own]) => (values[key] ?? own) === own),
  );
