// The timeline as a control: what is in view, what is selected, and how a pointer, a finger or the keys change those.

const TALLEST_TIMELINE = 620;
const SHORTEST_SPAN_NS = 1;
const TIMELINE_HELP =
  "Drag to move. Pinch, double-click, or turn the wheel with Ctrl to zoom. Keys: the arrows step through " +
  "the blocks, Enter zooms to one, + and − zoom, Shift with an arrow moves, 0 shows all.";

class Timeline {
  // Timelines with the same `whole` have the same scale.
  constructor(layout, whole = layout.end) {
    this.layout = { ...layout, end: whole };
    Object.assign(this, { whole, from: 0, span: whole, selected: null, pointers: new Map() });
    const needed = AXIS_HEIGHT + layout.height + 4;
    const height = Math.min(TALLEST_TIMELINE, needed);
    const description = { role: "application", "aria-label": `Timeline. ${TIMELINE_HELP}` };
    this.canvas = html("canvas", { style: `height:${height}px`, tabindex: 0, ...description, ...this.listeners() });
    const rest = html("div", { style: `height:${needed - height}px` });
    const frame = { class: "scroller", style: `max-height:${height}px`, tabindex: -1, onscroll: () => this.paint() };
    this.scroller = html("div", frame, this.canvas, rest);
    this.range = html("output", { class: "faint range", "aria-live": "off" });
    this.spoken = html("div", { class: "spoken", "aria-live": "polite" });
    new ResizeObserver(() => this.paint()).observe(this.canvas);
    requestAnimationFrame(() => this.scrollToFault());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.paint());
  }

  element() {
    const control = (symbol, name, action) => button(symbol, action, { "aria-label": name, title: name });
    const controls = [
      control("+", "Zoom in", () => this.zoom(0.4)),
      control("−", "Zoom out", () => this.zoom(2.5)),
      control("←", "Move earlier", () => this.pan(-0.4)),
      control("→", "Move later", () => this.pan(0.4)),
      control("‹ block", "Previous block", () => this.stepAlong(-1)),
      control("block ›", "Next block", () => this.stepAlong(1)),
      control("all", "Show all", () => this.show(0, this.whole)),
    ];
    return html(
      "div",
      { class: "timeline" },
      html("div", { class: "controls" }, controls, this.range),
      this.scroller,
      this.spoken,
    );
  }

  get view() {
    const gutter = this.canvas.clientWidth < 560 ? 104 : 136;
    const width = Math.max(1, this.canvas.clientWidth - gutter - 8);
    return { from: this.from, span: this.span, gutter, width, scrolled: this.scroller.scrollTop };
  }

  // Among many cores, the first that hangs may lie out of view.
  scrollToFault() {
    const row = this.layout.rows.find((it) => it.blocks.some((block) => block.fault));
    if (row?.top > TALLEST_TIMELINE - 4 * ROW_HEIGHT) this.scroller.scrollTop = row.top - TALLEST_TIMELINE / 2;
  }

  paint() {
    new Painter(this.canvas, this.layout, this.view).paint(this.selected);
    const to = this.from + this.span;
    this.range.value = this.span < this.whole ? `${spanOf({ start: this.from, end: to })} (${time(this.span)})` : "";
  }

  show(from, span) {
    this.span = clamp(span, SHORTEST_SPAN_NS, this.whole);
    this.from = clamp(from, 0, this.whole - this.span);
    hideTooltip();
    this.paint();
  }

  pan(share) {
    this.show(this.from + share * this.span, this.span);
  }

  // The moment at the share `anchor` of the width stays in its place.
  zoom(factor, anchor = this.anchor()) {
    const span = clamp(this.span * factor, SHORTEST_SPAN_NS, this.whole);
    this.show(this.from + anchor * (this.span - span), span);
  }

  anchor() {
    const block = this.selected?.block;
    const share = block && ((block.start + block.end) / 2 - this.from) / this.span;
    return share >= 0 && share <= 1 ? share : 0.5;
  }

  shareAt(clientX) {
    const { gutter, width } = this.view;
    return (clientX - this.canvas.getBoundingClientRect().left - gutter) / width;
  }

  // The block under a pointer, else the nearest within a few pixels.
  find({ clientX, clientY }) {
    const y = clientY - this.canvas.getBoundingClientRect().top - AXIS_HEIGHT;
    const share = this.shareAt(clientX);
    const row = this.layout.rows.findLast((it) => it.top <= y + this.scroller.scrollTop);
    if (!row || y < 0 || share < 0) return null;
    const at = this.from + share * this.span;
    const block = Timeline.nearest(row, at);
    return Timeline.distance(block, at) <= (3 * this.span) / this.view.width ? { row, block } : null;
  }

  static distance(block, at) {
    return block ? Math.max(0, block.start - at, at - block.end) : Infinity;
  }

  static nearest(row, at) {
    return row.blocks.reduce(
      (best, block) => (Timeline.distance(block, at) <= Timeline.distance(best, at) ? block : best),
      null,
    );
  }

  // Selects a block, brings it into view, and tells of it.
  select(row, block) {
    this.selected = { row, block };
    const room = this.canvas.clientHeight - AXIS_HEIGHT;
    this.scroller.scrollTop = clamp(this.scroller.scrollTop, row.top + row.height - room, row.top);
    const isInView = block.end > this.from && block.start < this.from + this.span;
    this.show(isInView ? this.from : block.start - this.span / 4, this.span);

    const { gutter, width, scrolled } = this.view;
    const { left, top } = this.canvas.getBoundingClientRect();
    const x = left + gutter + clamp((block.start - this.from) / this.span, 0, 1) * width;
    showTooltip(block.describe(), x, top + AXIS_HEIGHT + row.top - scrolled + row.height / 2);
    refill(this.spoken, block.describe());
  }

  // The first step goes to the fault if there is one, else to the first core.
  selectFirst() {
    const rows = this.layout.rows.filter((row) => row.blocks.length);
    const row = rows.find((it) => it.blocks.at(-1).fault) ?? rows.find((it) => it.name.startsWith("core")) ?? rows[0];
    if (row) this.select(row, row.blocks.find((block) => block.fault) ?? Timeline.nearest(row, this.from));
  }

  stepAlong(by) {
    if (!this.selected) return this.selectFirst();
    const { row, block } = this.selected;
    const isInView = block.end >= this.from && block.start <= this.from + this.span;
    this.select(
      row,
      isInView
        ? (row.blocks[row.blocks.indexOf(block) + by] ?? block)
        : Timeline.nearest(row, this.from + this.span / 2),
    );
  }

  stepAcross(by) {
    if (!this.selected) return this.selectFirst();
    const { row, block } = this.selected;
    const rows = this.layout.rows.filter((it) => it.blocks.length);
    const next = rows[rows.indexOf(row) + by];
    const middle = (Math.max(block.start, this.from) + Math.min(block.end, this.from + this.span)) / 2;
    this.select(next ?? row, next ? Timeline.nearest(next, middle) : block);
  }

  zoomToSelection() {
    if (!this.selected) return this.selectFirst();
    const { row, block } = this.selected;
    const length = block.end - block.start;
    this.show(block.start - length / 2, 2 * length);
    this.select(row, block);
  }

  deselect() {
    this.selected = null;
    this.show(this.from, this.span);
  }

  press(event) {
    const sideways = (by) => (event.shiftKey ? this.pan(by / 4) : this.stepAlong(by));
    const action = {
      ArrowLeft: () => sideways(-1),
      ArrowRight: () => sideways(1),
      ArrowUp: () => this.stepAcross(-1),
      ArrowDown: () => this.stepAcross(1),
      Enter: () => this.zoomToSelection(),
      Escape: () => this.deselect(),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.show(0, this.whole),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  point(event) {
    const found = this.find(event);
    if (found) showTooltip(found.block.describe(), event.clientX, event.clientY);
    else hideTooltip();
    return found;
  }

  // One pointer moves the view. With two, the other one's moment stays in its place.
  drag(event) {
    const pointer = this.pointers.get(event.pointerId);
    const other = [...this.pointers.values()].find((it) => it !== pointer);
    const [before, now] = [pointer.x, event.clientX];
    pointer.hasMoved ||= Boolean(other) || Math.abs(now - before) > 3;
    if (!pointer.hasMoved) return;
    pointer.x = now;
    const apart = (x) => Math.max(20, Math.abs(x - other.x));
    if (other) this.zoom(apart(before) / apart(now), this.shareAt(other.x));
    else this.pan((before - now) / this.view.width);
  }

  release(event) {
    const pointer = this.pointers.get(event.pointerId);
    this.pointers.delete(event.pointerId);
    if (!pointer || pointer.hasMoved || event.type !== "pointerup") return;
    this.selected = this.point(event);
    this.paint();
  }

  turn(event) {
    const isZoom = event.ctrlKey || event.metaKey;
    if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    if (isZoom) this.zoom(Math.exp(event.deltaY / 200), this.shareAt(event.clientX));
    else this.pan(event.deltaX / this.view.width);
  }

  listeners() {
    return {
      onkeydown: (event) => this.press(event),
      onblur: hideTooltip,
      onwheel: (event) => this.turn(event),
      ondblclick: (event) => this.zoom(0.4, this.shareAt(event.clientX)),
      onpointerdown: (event) => {
        if (event.button) return;
        // The drag then goes on beyond the canvas.
        this.canvas.setPointerCapture(event.pointerId);
        this.pointers.set(event.pointerId, { x: event.clientX, hasMoved: false });
      },
      onpointermove: (event) => (this.pointers.has(event.pointerId) ? this.drag(event) : this.point(event)),
      onpointerup: (event) => this.release(event),
      onpointercancel: (event) => this.release(event),
      onpointerleave: hideUnlessTouched,
    };
  }
}
