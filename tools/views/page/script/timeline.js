
// The weight over time, and the range that is selected of it.

class TimelineView {
  /** `onChange(range, isFinal)` is also called during a drag. */
  constructor(onChange) {
    this.canvas = byId("timeline");
    this.onChange = onChange;
    this.anchor = this.head = null;
    /** The weights by step, for each kind of code. */
    this.bars = null;
    this.canvas.addEventListener("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.select(this.stepAt(event), this.stepAt(event), false);
    });
    this.canvas.addEventListener("pointermove", (event) => {
      const dragging = this.canvas.hasPointerCapture(event.pointerId) && this.anchor !== null;
      if (dragging) this.select(this.anchor, this.stepAt(event), false);
    });
    this.canvas.addEventListener("lostpointercapture", () => this.onChange(this.range, true));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    byId("all-time").addEventListener("click", () => {
      this.select(null, null);
      this.canvas.focus();
    });
  }

  /** The first and the last step; null for all. */
  get range() {
    if (this.anchor === null) return null;
    return [Math.min(this.anchor, this.head), Math.max(this.anchor, this.head)];
  }

  static clamp(step) {
    return Math.min(Math.max(step, 0), data.timeline.steps - 1);
  }

  stepAt(event) {
    const across = event.offsetX / this.canvas.clientWidth;
    return TimelineView.clamp(Math.floor(across * data.timeline.steps));
  }

  select(anchor, head, isFinal = true) {
    if (anchor === this.anchor && head === this.head) return;
    this.anchor = anchor;
    this.head = head;
    this.onChange(this.range, isFinal);
  }

  show(range) {
    if (String(range) !== String(this.range)) [this.anchor, this.head] = range ?? [null, null];
    this.draw();
  }

  press(event) {
    const last = data.timeline.steps - 1;
    const target = {
      ArrowLeft: (this.head ?? last + 1) - 1,
      ArrowRight: (this.head ?? -1) + 1,
      PageUp: (this.head ?? last + 1) - 10,
      PageDown: (this.head ?? -1) + 10,
      Home: 0,
      End: last,
    }[event.key];
    if (event.key === "Escape") this.select(null, null);
    if (target === undefined || event.altKey) return;
    event.preventDefault();
    const head = TimelineView.clamp(target);
    this.select(event.shiftKey ? this.anchor ?? head : head, head);
  }

  draw() {
    const {clientWidth: width, clientHeight: height} = this.canvas;
    const {steps} = data.timeline;
    const context = prepareCanvas(this.canvas, width, height);
    const floor = height - 17;
    const pitch = width / steps;
    const [first, last] = this.range ?? [0, steps];
    const totals = this.bars[0].weights.map((_, step) =>
      this.bars.reduce((sum, bar) => sum + bar.weights[step], 0));
    const peak = Math.max(...totals);
    for (let step = 0; step < steps && peak > 0; ++step) {
      context.globalAlpha = step >= first && step <= last ? 1 : 0.35;
      let top = floor;
      for (const {kind, weights} of this.bars) {
        const tall = (weights[step] / peak) * (floor - 2);
        context.fillStyle = hsl(palette()[kind]);
        context.fillRect(step * pitch, (top -= tall), pitch - (pitch > 3 ? 1 : 0), tall);
      }
    }
    context.globalAlpha = 1;
    if (this.range) {
      context.strokeStyle = styleValue("--accent");
      context.lineWidth = 2;
      context.strokeRect(first * pitch + 1, 1, (last - first + 1) * pitch - 2, floor - 1);
    }
    this.drawTicks(context, width, floor);
    this.describe(peak);
  }

  drawTicks(context, width, floor) {
    const seconds = data.timeline.steps * data.timeline.stepSeconds;
    const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]];
    const [unit, name] = units.find(([length]) => seconds >= 4 * length);
    const least = ((seconds / unit) * 80) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = [1, 2, 5, 10].map((factor) => factor * power).find((at) => at >= least);
    context.fillStyle = styleValue("--faint");
    context.font = `11px ${styleValue("font-family")}`;
    for (let tick = 0; tick * unit < seconds * (1 - 40 / width); tick += gap) {
      const x = Math.round(((tick * unit) / seconds) * width);
      context.fillRect(x, floor + 2, 1, 5);
      context.fillText(`${Number(tick.toPrecision(6))} ${name}`, x + 4, floor + 10);
    }
  }

  /** A range is given as the flags that select it. */
  describe(peak) {
    const {startSeconds, startNanos, stepSeconds} = data.timeline;
    const date = (step) => {
      const nanos = startNanos + Math.round(step * stepSeconds * 1e9);
      const second = new Date((startSeconds + Math.floor(nanos / 1e9)) * 1000).toISOString();
      const fraction = String(nanos % 1e9).padStart(9, "0").replace(/(000){1,2}$/, "");
      return `${second.slice(0, -4)}${fraction}Z`;
    };
    const {range} = this;
    byId("all-time").hidden = !range;
    byId("range").textContent = range ?
      `${Number(((range[1] - range[0] + 1) * stepSeconds).toFixed(2))} s selected: ` +
        `--from ${date(range[0])} --to ${date(range[1] + 1)}` :
      `Drag to select a time. The highest bar is ${formatRate(peak / stepSeconds)}.`;
  }
}
