// Paints the part of a timeline that is in view.

const AXIS_HEIGHT = 26;
const PIXELS_FOR_AN_ARROW = 12;
// A narrower block only adds to the pixels that it touches.
const LEAST_OWN_WIDTH = 2;
const FONT = "11.5px system-ui, sans-serif";

class Painter {
  // `view` has the stretch of time `from` and `span`, the `gutter` and `width` in pixels, and how far it is `scrolled`.
  constructor(canvas, layout, view) {
    const ratio = window.devicePixelRatio;
    const style = getComputedStyle(canvas);
    [canvas.width, canvas.height] = [canvas.clientWidth * ratio, canvas.clientHeight * ratio];
    Object.assign(this, view, { layout, height: canvas.clientHeight, right: view.gutter + view.width });
    this.theme = (name) => style.getPropertyValue(`--${name}`);
    this.pen = canvas.getContext("2d");
    this.pen.scale(ratio, ratio);
    Object.assign(this.pen, { font: FONT, textBaseline: "middle" });
    this.captions = [];
  }

  x(at) {
    return this.gutter + ((at - this.from) / this.span) * this.width;
  }

  y(row) {
    return AXIS_HEIGHT + row.top - this.scrolled;
  }

  // A block's left and right edge, within the view.
  edges({ start, end }) {
    return [clamp(this.x(start), this.gutter, this.right), clamp(this.x(end), this.gutter, this.right)];
  }

  rectangle(color, ...place) {
    this.pen.fillStyle = color;
    this.pen.fillRect(...place);
  }

  text(color, text, x, y) {
    this.pen.fillStyle = color;
    this.pen.fillText(text, x, y);
  }

  clipped(left, top, paint) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(left, top, this.right - left + 2, this.height);
    this.pen.clip();
    paint();
    this.pen.restore();
  }

  // The end of a name says most.
  fitted(text, room) {
    let kept = Math.min(text.length, Math.ceil(room / 3));
    const cut = () => (kept === text.length ? text : `…${text.slice(text.length - kept)}`);
    while (kept > 0 && this.pen.measureText(cut()).width > room) kept -= Math.ceil(kept / 16);
    return kept >= Math.min(7, text.length) ? cut() : "";
  }

  paint(selected) {
    const rows = this.layout.rows.filter((row) => this.y(row) + row.height > AXIS_HEIGHT && this.y(row) < this.height);
    this.axis();
    this.aftermath();
    this.clipped(0, AXIS_HEIGHT, () => rows.forEach((row) => this.rowName(row)));
    this.clipped(this.gutter, AXIS_HEIGHT, () => {
      rows.forEach((row) => this.row(row));
      this.arrows();
      // Captions come last, each on its block's colour, so that no arrow crosses one.
      this.captions.forEach((paint) => paint());
      if (selected) this.outline(selected);
    });
    this.rowsBelow();
  }

  // Some systems hide their scroll bars.
  rowsBelow() {
    const count = this.layout.rows.filter((row) => this.y(row) + row.height / 2 > this.height).length;
    if (!count) return;
    this.rectangle(this.theme("well"), 0, this.height - 18, this.gutter - 2, 18);
    this.text(this.theme("accent"), `↓ ${counted(count, "row")}`, 8, this.height - 9);
  }

  axis() {
    const to = this.from + this.span;
    const { faultAt, end } = this.layout;
    const room = this.pen.measureText(moment(to, this.span / 20)).width + 36;
    const { step, values } = ticks(this.from, to, Math.floor(this.width / room));
    this.rectangle(this.theme("well"), 0, 0, this.right + 20, AXIS_HEIGHT - 2);
    const last = Math.min(this.right + 4, this.x(faultAt ?? Infinity) - 8);
    for (const at of values.filter((value) => value <= (faultAt ?? end))) {
      const text = moment(at, step, to);
      this.rectangle(this.theme("line"), Math.round(this.x(at)), 4, 1, this.height);
      if (this.x(at) + this.pen.measureText(text).width < last)
        this.text(this.theme("faint"), text, this.x(at) + 4, 12);
    }
    // Where the view lies within the whole.
    const [left, width] = [(this.from / end) * this.width, Math.max(3, (this.span / end) * this.width)];
    if (this.span < end) this.rectangle(this.theme("accent"), this.gutter + left, AXIS_HEIGHT - 5, width, 3);
  }

  rowName(row) {
    const top = this.y(row);
    const left = 8 + 10 * row.indent;
    const name = this.fitted(this.gutter < 120 ? row.name.replace(", thread ", ".") : row.name, this.gutter - left - 4);
    if (!row.indent) this.rectangle(this.theme("line"), 0, top, this.right, 0.5);
    this.text(this.theme(row.indent ? "faint" : "ink"), name, left, top + Math.min(row.height, ROW_HEIGHT) / 2);
    if (row.peak) this.text(this.theme("faint"), `peak ${bytes(row.peak)}`, left, top + ROW_HEIGHT + 4);
  }

  aftermath() {
    if (this.layout.faultAt == null) return;
    const [left, right] = this.edges({ start: this.layout.faultAt, end: this.layout.end });
    if (left === right) return;
    this.rectangle(`${FAULT_COLOR}18`, left, 0, right - left, this.height);
    if (this.layout.faultAt >= this.from) this.rectangle(FAULT_COLOR, left - 1, 0, 2, this.height);
    const caption = [`✕ the run ends at ${time(this.layout.faultAt)}`, `✕ ${time(this.layout.faultAt)}`].find(
      (text) => this.pen.measureText(text).width < right - left - 8,
    );
    if (caption) this.text(this.theme("fault"), caption, left + 6, 12);
  }

  row(row) {
    const blocks = row.blocks.filter((block) => block.end >= this.from && block.start <= this.from + this.span);
    const [top, height] = [this.y(row) + 3, row.height - 5];
    if (row.peak != null) return this.hbm(row, blocks, top, height);
    const work = blocks.filter((block) => block.shares);
    const isOwn = (block) => !block.isMerged && this.x(block.end) - this.x(block.start) >= LEAST_OWN_WIDTH;
    const crowded = work.filter((block) => !isOwn(block));
    if (crowded.length) this.pixels(crowded, top, height);
    work.forEach((block, index) => {
      const next = work[index + 1];
      if (isOwn(block)) this.block(block, next ? this.edges(next)[0] : this.right, top, height);
      else if (block.isMerged) this.sum(block, top, height);
    });
    blocks.filter((block) => block.fault).forEach((block) => this.fault(block, top, height));
  }

  // The next block begins at the pixel `next`, which may lie within this one.
  block(block, next, top, height) {
    const [{ color, kind }] = block.shares;
    const [left, right] = this.edges(block);
    const room = Math.min(right, next) - left;
    this.rectangle(color, left, top, right - left > 6 ? right - left - 0.75 : right - left, height);
    if (height < 12) return;
    if (kind === "idle" && room < 80 && next - right > 80) {
      // A gap is often narrow, and its line is what the reader wants.
      this.text(this.theme("faint"), this.fitted(block.title, next - right - 8), right + 3, top + height / 2);
    } else if (room >= 36) {
      const caption = this.fitted(block.title, room - 8);
      this.captions.push(() => this.caption(caption, color, KINDS[kind]?.ink ?? "#fff", left, top, height));
    }
  }

  // Close up, a sum of blocks would pass for one long block.
  sum(block, top, height) {
    const [left, right] = this.edges(block);
    if (right - left < 150 || height < 12) return;
    const caption = `${counted(
      sum(block.shares, (share) => share.spans),
      "block",
    )}, summed`;
    this.captions.push(() => this.caption(caption, this.theme("well"), this.theme("faint"), left, top, height));
  }

  caption(text, paper, ink, left, top, height) {
    if (!text) return;
    this.rectangle(paper, left + 1, top + 1, this.pen.measureText(text).width + 5, height - 2);
    this.text(ink, text, left + 4, top + height / 2 + 0.5);
  }

  // Each pixel gets the colour that takes most of its time, as high as the row is busy there.
  pixels(blocks, top, height) {
    const coverage = new Map();
    const count = Math.ceil(this.width);
    for (const block of blocks) {
      const [left, right] = this.edges(block).map((edge) => edge - this.gutter);
      for (const { color, total } of block.shares) {
        if (!coverage.has(color)) coverage.set(color, new Float64Array(count + 1));
        const [pixels, density] = [coverage.get(color), total / (block.end - block.start || 1)];
        for (let pixel = Math.floor(left); pixel < right; pixel++) {
          pixels[pixel] += density * (Math.min(right, pixel + 1) - Math.max(left, pixel));
        }
      }
    }
    for (let pixel = 0; pixel < count; pixel++) {
      let [busy, most, winner] = [0, 0, null];
      for (const [color, pixels] of coverage) {
        busy += pixels[pixel];
        if (pixels[pixel] > most) [most, winner] = [pixels[pixel], color];
      }
      const filled = clamp(Math.round(busy * height), 3, height);
      if (winner) this.rectangle(winner, this.gutter + pixel, top + height - filled, 1, filled);
    }
  }

  fault(block, top, height) {
    const [left, right] = this.edges(block);
    const { verdict, subject, isLoose } = block.fault;
    const [paper, ink] = isLoose ? [this.theme("fault-well"), this.theme("fault")] : ["#c9261c", "#fff"];
    const tip = block.end <= this.from + this.span * 1.0001 ? Math.min(8, right - left) : 0;
    const shape = new Path2D(`M${left} ${top}H${right - tip}l${tip} ${height / 2}l${-tip} ${height / 2}H${left}z`);
    Object.assign(this.pen, { fillStyle: paper, strokeStyle: FAULT_COLOR });
    this.pen.setLineDash(isLoose ? [3, 2] : []);
    this.pen.fill(shape);
    this.pen.stroke(shape);
    this.pen.setLineDash([]);
    const room = right - left - 16;
    const lead = `${verdict}: `;
    const rest = this.fitted(subject, room - this.pen.measureText(lead).width);
    const caption = rest
      ? lead + rest
      : [verdict, verdict.split(" by ")[0], "✕"].find((text) => this.pen.measureText(text).width <= room);
    this.captions.push(() => this.caption(caption, paper, ink, left, top, height));
  }

  hbm(row, blocks, top, height) {
    const scale = height / (row.peak || 1);
    const captioned = new Set();
    for (const block of blocks) {
      let base = top + height;
      for (const { name, color, ink = "#fff", value, from = block.start } of block.layers) {
        const [left, right] = this.edges({ start: from, end: block.end }).map(Math.round);
        const thickness = value * scale;
        base -= thickness;
        this.rectangle(color, left, base, Math.max(1, right - left), thickness);
        // Each layer is named once, where it first has the room.
        if (
          thickness < 12 ||
          captioned.has(name) ||
          right - left < 30 ||
          this.pen.measureText(name).width > right - left - 8
        )
          continue;
        captioned.add(name);
        this.text(ink, name, left + 4, base + thickness / 2);
      }
    }
    if (row.peak > row.capacity)
      this.rectangle(FAULT_COLOR, this.gutter, top + height - row.capacity * scale, this.width, 1.5);
  }

  // They would hide the blocks if there were many, so then none is painted.
  arrows() {
    const isShown = (row) => this.y(row) > 0 && this.y(row) < this.height;
    const arrows = this.layout.arrows.filter(
      ({ from, sent, to, taken }) =>
        taken >= this.from && sent <= this.from + this.span && isShown(from) && isShown(to),
    );
    if (arrows.length > this.width / PIXELS_FOR_AN_ARROW) return;
    Object.assign(this.pen, { strokeStyle: this.theme("ink"), fillStyle: this.theme("ink") });
    this.pen.globalAlpha = arrows.length > 24 ? 0.25 : 0.6;
    for (const { from, sent, to, taken } of arrows) {
      const facing = (row, other) => this.y(row) + (other.top > row.top ? row.height - 2 : 3);
      const [x0, y0, x1, y1] = [this.x(sent), facing(from, to), this.x(taken), facing(to, from)];
      const angle = Math.atan2(y1 - y0, x1 - x0);
      const barb = (turn) => `L${x1 - 7 * Math.cos(angle + turn)} ${y1 - 7 * Math.sin(angle + turn)}`;
      this.pen.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
      this.pen.fill(new Path2D(`M${x1} ${y1}${barb(0.4)}${barb(-0.4)}`));
    }
    this.pen.globalAlpha = 1;
  }

  outline({ row, block }) {
    const [left, right] = this.edges(block);
    Object.assign(this.pen, { strokeStyle: this.theme("ink"), lineWidth: 2 });
    this.pen.strokeRect(left, this.y(row) + 2, Math.max(2, right - left), row.height - 3);
  }
}
