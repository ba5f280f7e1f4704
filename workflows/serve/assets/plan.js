// The report's map, as one large panel that can be moved, zoomed and clicked.

const REACH = 26;
const MOST_PICKS = 1500;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class PlanView {
  constructor(plan) {
    this.plan = plan;
    this.nodes = [...new Set(plan.edges.flat())];
    this.canvas = html("div", {
      class: "canvas",
      tabindex: 0,
      role: "application",
      "data-key": "map",
      "aria-label": "The map. Arrow keys move between viewpoints, and Enter chooses one.",
      onpointerdown: (event) => (this.press = { at: this.pointOf(event), centre: this.centre }),
      onpointermove: (event) => event.buttons && this.drag(this.pointOf(event)),
      onclick: (event) => this.press?.dragged || event.target.closest(".step") || this.pick(this.nearest(this.pointOf(event))),
      onwheel: (event) => (event.preventDefault(), this.zoom(Math.exp(-Math.sign(event.deltaY) / 6))),
      onkeydown: (event) => event.target === this.canvas && this.onKey(event),
    });
    this.tools = html("div", { class: "row tools" });
    this.element = html("figure", { class: "place" }, this.canvas, this.tools);
    new ResizeObserver(() => requestAnimationFrame(() => (this.centre ? this.draw() : this.fit()))).observe(this.canvas);
  }

  get size() {
    return { width: this.canvas.clientWidth, height: this.canvas.clientHeight };
  }

  get frame() {
    return frameOf(this.plan, { centre: this.centre, perMetre: this.perMetre, ...this.size });
  }

  // The viewpoints in the panel.
  get shown() {
    const { at, holds } = this.frame;
    return this.nodes.filter((node) => this.plan.floors[node] === this.floor && holds(at(node)));
  }

  // Draws an item as the report has them. The panel moves only if it does not hold the routes.
  show(item, onpick) {
    const nodes = [...item.map.path, ...item.map.route];
    Object.assign(this, { item, onpick, whole: nodes, cursor: nodes.at(-1), floor: this.plan.floors[nodes.at(-1)] });
    if (this.centre && nodes.every((node) => this.frame.holds(this.frame.at(node), -10))) this.draw();
    else this.fit();
  }

  // Shows the routes with their surroundings, or all of a small house.
  fit() {
    if (!this.item || !this.size.width) return void (this.centre = null);
    const box = { ...this.size, margin: 30 };
    const [around, all] = [fitted(this.plan, this.whole, box, this.plan.places ? 250 : 12), fitted(this.plan, [...this.nodes, ...this.whole], box)];
    const { centre, perMetre } = all.perMetre > 0.7 * around.perMetre ? all : around;
    Object.assign(this, { centre, perMetre }).draw();
  }

  draw() {
    if (!this.centre || !this.size.width) return;
    const picks = this.onpick && this.shown.length < MOST_PICKS ? this.shown : [];
    const dot = (at, node, kind, r) => svg("circle", { class: kind, transform: `translate(${at(node)})`, r });
    const under = (at) => [picks.map((node) => dot(at, node, "pick", this.plan.places ? 2.5 : 5)), picks.includes(this.cursor) && dot(at, this.cursor, "chosen", 16)];
    replace(this.canvas, floorPanel(this.plan, this.item, this.floor, this.frame, under));
    const floors = Array.from({ length: this.plan.storeys }, (_, floor) =>
      button(String(floor + 1), () => Object.assign(this, { floor }).draw(), { "aria-pressed": String(floor === this.floor), "aria-label": `Floor ${floor + 1}` }),
    );
    const zooms = [["−", 1 / 1.5, "Zoom out"], ["+", 1.5, "Zoom in"]].map(([sign, factor, name]) => button(sign, () => this.zoom(factor), { "aria-label": name }));
    replace(this.tools, floors.length > 1 && [html("small", {}, "Floor"), floors], html("span", { class: "spacer" }), zooms, button("Fit", () => this.fit()));
  }

  // Shows the floor of some steps, unless one of them is on this one.
  reveal(steps) {
    const { path, route } = this.item.map;
    const floors = steps.map((step) => this.plan.floors[(route.length ? route : path)[step]]).filter((floor) => floor != null);
    if (floors.length && !floors.includes(this.floor)) Object.assign(this, { floor: floors[0] }).draw();
  }

  zoom(factor) {
    this.perMetre = Math.min(Math.max(this.perMetre * factor, this.plan.places ? 0.05 : 2), 200);
    this.draw();
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  drag(point) {
    const { press } = this;
    if (!press || !(press.dragged ||= distance(point, press.at) > 6)) return;
    this.centre = [press.centre[0] - (point[0] - press.at[0]) / this.perMetre, press.centre[1] + (point[1] - press.at[1]) / this.perMetre];
    this.draw();
  }

  nearest(point) {
    const { at } = this.frame;
    const away = (node) => distance(at(node), point);
    return this.shown.filter((node) => away(node) < REACH).sort(by(away, 1))[0];
  }

  pick(node) {
    if (node != null) this.onpick?.(node);
  }

  // An arrow goes to the nearest viewpoint that way. One off to the side counts as further.
  onKey(event) {
    const way = ARROWS[event.key];
    if (event.key === "Enter") this.pick(this.cursor);
    if (!way) return;
    event.preventDefault();
    const { at, holds } = this.frame;
    const [x, y] = at(this.cursor);
    const offsets = this.nodes.filter((node) => this.plan.floors[node] === this.floor).map((node) => {
      const [dx, dy] = [at(node)[0] - x, at(node)[1] - y];
      return { node, along: dx * way[0] + dy * way[1], aside: Math.abs(dx * way[1] - dy * way[0]) };
    });
    this.cursor = offsets.filter(({ along }) => along > 1).sort(by(({ along, aside }) => along + 2 * aside, 1))[0]?.node ?? this.cursor;
    if (!holds(at(this.cursor), -20)) this.centre = this.plan.positions[this.cursor];
    this.draw();
  }
}
