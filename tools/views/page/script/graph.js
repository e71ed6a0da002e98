
// The flame graph, with its roots on top. The canvas holds only the rows that are scrolled to.

const ROW = 21;
const NARROWEST = 0.6;

class FlameGraph {
  /** `onChange(box)` gets the box to describe, and `onZoom(box)` the one that the user wants. */
  constructor(onChange, onZoom) {
    this.canvas = byId("graph");
    this.viewport = byId("viewport");
    this.onChange = onChange;
    this.onZoom = onZoom;
    this.matches = null;
    this.hovered = null;
    this.viewport.addEventListener("scroll", () => this.paint());
    this.canvas.addEventListener("focus", () => this.paint());
    this.canvas.addEventListener("blur", () => this.paint());
    this.canvas.addEventListener("mousemove", (event) => this.hover(this.boxAt(event)));
    this.canvas.addEventListener("mouseleave", () => this.hover(null));
    this.canvas.addEventListener("click", (event) => this.zoomTo(this.boxAt(event)));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
  }

  /** `zoom` is a path of frames. It keeps the cursor, if the new tree has it. */
  show(top, side, zoom) {
    this.zoom = top.follow(zoom);
    this.cursor = top.follow(this.cursor?.path ?? []);
    this.top = top;
    this.side = side;
    this.hovered = null;
    this.draw();
  }

  zoomTo(box) {
    if (!box) return;
    if (box !== this.top) this.cursor = box;
    this.onZoom(box);
    if (this.cursor) this.scrollTo(this.cursor, box !== this.top);
  }

  /** Moves the cursor and the keyboard's focus to a box, and scrolls the page to it. */
  focusOn(box) {
    this.canvas.focus({preventScroll: true});
    this.moveTo(box);
    this.canvas.closest("section").scrollIntoView({block: "nearest"});
  }

  draw() {
    this.layOut();
    byId("rows").style.height = `${this.rows.length * ROW}px`;
    // A scroll bar may have come or gone.
    if (this.width !== this.viewport.clientWidth) this.layOut();
    // A cursor that has become too narrow moves to its nearest caller that is not.
    while (this.cursor && !this.placeOf(this.cursor)) this.cursor = this.cursor.parent;
    if (!this.cursor || this.cursor.depth < this.zoom.depth) {
      this.cursor = this.rows[Math.max(this.zoom.depth, 0)]?.[0].box;
    }
    this.paint();
  }

  /** Fills `rows` with the boxes that are wide enough, from left to right. */
  layOut() {
    const width = (this.width = this.viewport.clientWidth);
    const scale = width / this.zoom.sums[this.side];
    this.rows = [];
    for (let box = this.zoom; box.parent; box = box.parent) {
      this.rows[box.depth] = [{box, x: 0, width}];
    }
    for (let row = [{box: this.zoom, x: 0}]; row.length > 0;) {
      const below = [];
      for (let {box: parent, x} of row) {
        for (const box of parent.children) {
          const span = box.sums[this.side] * scale;
          if (span >= NARROWEST) below.push({box, x, width: span});
          x += span;
        }
      }
      if (below.length > 0) this.rows.push(below);
      row = below;
    }
  }

  paint() {
    const {scrollTop, clientHeight} = this.viewport;
    this.canvas.style.height = `${Math.min(clientHeight, Math.max(this.rows.length * ROW, 120))}px`;
    const context = prepareCanvas(this.canvas, this.width, this.canvas.clientHeight);
    const look = {colours: palette(), ink: styleValue("--text"), font: styleValue("font-family")};
    context.translate(0, -scrollTop);
    const shown = this.rows.slice(scrollTop / ROW, Math.ceil((scrollTop + clientHeight) / ROW));
    for (const row of shown) for (const place of row) this.paintBox(context, place, look);
    context.globalAlpha = 1;
    context.strokeStyle = look.ink;
    context.lineWidth = 1.5;
    const marked = this.hovered ?? (document.activeElement === this.canvas ? this.cursor : null);
    const place = this.placeOf(marked);
    if (place) {
      context.strokeRect(place.x + 0.75, marked.depth * ROW + 0.75, place.width - 2.5, ROW - 2.5);
    }
    this.onChange(this.hovered ?? this.cursor);
  }

  paintBox(context, {box, x, width}, {colours, ink, font}) {
    const frame = profile.frames[box.frame];
    const y = box.depth * ROW;
    const inner = width > 3 ? width - 1 : width;
    const matched = this.matches?.[box.frame];
    const faded = box.depth < this.zoom.depth || this.matches;
    context.globalAlpha = faded && !matched ? 0.45 : 1;
    if (matched) context.fillStyle = hsl(colours.match);
    else if (comparing) context.fillStyle = changeColour(colours, changeOf(box.sums, baseOfBox(box)));
    else context.fillStyle = kindColour(colours, frame);
    if (width > 8 && context.roundRect) {
      context.beginPath();
      context.roundRect(x, y, inner, ROW - 1, 3);
      context.fill();
    } else {
      context.fillRect(x, y, inner, ROW - 1);
    }
    if (comparing && (frame.kind === "kernel" || frame.kind === "bpf")) {
      context.fillStyle = hsl(frame.kind === "bpf" ? colours.bpf : colours.kernelMark);
      context.fillRect(x, y + ROW - 3, inner, 2);
    }
    if (width < 30) return;
    context.globalAlpha = faded && !matched ? 0.7 : 1;
    context.font = `${frame.inlined ? "italic " : ""}${box.depth === 0 ? "600 " : ""}12px ${font}`;
    context.fillStyle = ink;
    const name = frame.brief + (box.depth > 0 ? "" : `   ${formatWeight(box.sums[this.side])}`);
    context.fillText(FlameGraph.fit(context, name, width - 10), x + 5, y + ROW / 2);
  }

  /** A name loses its namespaces and leading underscores first, and then its end. */
  static fit(context, name, room) {
    const widthOf = (text) => context.measureText(text).width;
    if (widthOf(name) <= room) return name;
    const last = name.replace(/^(bpf:.*\/|(\(anonymous namespace\)::|[\w<>]+::)*_*)/, "");
    const width = widthOf(last);
    if (width <= room) return last;
    let length = Math.floor((last.length * room) / width);
    while (length > 0 && widthOf(`${last.slice(0, length)}…`) > room) --length;
    return length > 1 ? `${last.slice(0, length)}…` : "";
  }

  placeOf(box) {
    return box && this.rows[box.depth]?.find((place) => place.box === box);
  }

  boxAt({offsetX, offsetY}) {
    const row = this.rows[Math.floor((offsetY + this.viewport.scrollTop) / ROW)];
    return row?.find(({x, width}) => offsetX >= x && offsetX < x + width)?.box ?? null;
  }

  hover(box) {
    if (box === this.hovered) return;
    this.hovered = box;
    this.paint();
  }

  /** `withCallees` keeps room for the rows below it. */
  scrollTo(box, withCallees = false) {
    const {scrollTop, clientHeight} = this.viewport;
    const top = Math.max(box.depth, 0) * ROW;
    const bottom = top + (withCallees ? clientHeight / 2 : ROW);
    this.viewport.scrollTop = Math.min(Math.max(scrollTop, bottom - clientHeight), top);
  }

  moveTo(box) {
    if (!this.placeOf(box)) return;
    this.cursor = box;
    this.hovered = null;
    this.scrollTo(box);
    this.paint();
  }

  press(event) {
    const {cursor} = this;
    if (!cursor || event.altKey || event.ctrlKey || event.metaKey) return;
    const row = this.rows[cursor.depth];
    const index = row.indexOf(this.placeOf(cursor));
    const action = {
      ArrowLeft: () => this.moveTo(row[index - 1]?.box),
      ArrowRight: () => this.moveTo(row[index + 1]?.box),
      ArrowUp: () => this.moveTo(cursor.parent),
      ArrowDown: () => this.moveTo(cursor.children.find((box) => this.placeOf(box))),
      Enter: () => this.zoomTo(cursor),
      Backspace: () => this.zoomTo(this.zoom.parent),
      Escape: () => this.zoomTo(this.top),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
