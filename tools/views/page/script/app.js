// @ts-check

// Ties the controls to the view, and the view to the parts of the page.

class App {
  constructor() {
    this.view = readView();
    /** @type {Map<string, Profile>} */
    this.profiles = new Map();
    /**
     * What each part was last made from.
     * @type {Map<string, string>}
     */
    this.shown = new Map();
    /** @type {Matches | null} */
    this.matches = null;
    /** @type {FunctionSums} */
    this.sums = {self: new Float64Array(), total: new Float64Array()};
    this.tree = new Box(null, -1);
    /** Whether the last step of the history is a search that is still being typed. */
    this.isTyping = false;
    this.search = /** @type {HTMLInputElement} */ (element("search"));

    this.graph = new FlameGraph(
      (/** @type {Box} */ box) => showDetails(box, this.view),
      (/** @type {Box} */ box) => this.change({zoom: box.path, chosen: box.frame}));
    this.timeline = new TimelineView((/** @type {Steps} */ steps, /** @type {boolean} */ isFinal) =>
      (isFinal ? this.change({steps}) : this.show({...this.view, steps})));
    this.filters = new FilterLists((key, value) => {
      const filters = new Map(this.view.filters);
      if (value === undefined) filters.delete(key);
      else filters.set(key, value);
      this.change({filters});
    });
    this.functions = new FunctionTable((frame) => this.choose(frame), (sort) => this.change({sort}));
    showRequests((span) => this.goToRequest(span));
    this.listen();
  }

  /**
   * @param {Partial<View>} changes
   * @param {boolean} isTyping
   */
  change(changes, isTyping = false) {
    const view = {...this.view, ...changes};
    storeView(view, isTyping && this.isTyping);
    this.isTyping = isTyping;
    this.show(view);
  }

  /**
   * Whether a part must be made anew, because what it is made from has changed.
   * @param {string} part
   * @param {unknown[]} inputs
   * @returns {boolean}
   */
  needs(part, ...inputs) {
    const key = JSON.stringify([this.view.type, ...inputs]);
    const isStale = this.shown.get(part) !== key;
    this.shown.set(part, key);
    return isStale;
  }

  /** @param {View} view */
  show(view) {
    this.view = view;
    if (this.needs("kind")) this.showKind();
    if (!data.timeline || (view.steps && view.steps[1] >= data.timeline.steps)) view.steps = null;
    if (view.zoom.some((frame) => frame >= profile.frames.length)) view.zoom = [];

    const selection = [[...view.filters], view.steps];
    if (this.needs("sums", selection)) {
      profile.select(view.filters, view.steps);
      this.sums = sumFunctions(rootOfView(view));
      this.filters.show(view.filters);
      showHeading(view);
      showPrograms(view, (frame) => this.choose(frame));
    }
    if (data.timeline) {
      if (this.needs("bars", [...view.filters])) this.timeline.bars = profile.bars(rootOfView(view));
      if (this.needs("timeline", selection)) this.timeline.show(view.steps);
    }
    if (this.needs("matches", view.query)) {
      this.matches = view.query.trim() ? new Matches(view.query.trim()) : null;
      if (this.search.value !== view.query) this.search.value = view.query;
      this.search.setAttribute("aria-invalid", String(Boolean(this.matches?.problem)));
    }
    if (this.needs("matched", selection, view.query)) {
      element("matched").textContent = this.matches?.describe(view) ?? "";
      element("match-number").textContent = "";
    }
    if (this.needs("table", selection, view.query, view.sort, view.chosen, this.functions.most)) {
      this.functions.show(this.sums, view, this.matches?.frames);
    }
    if (this.needs("function", selection, view.chosen)) {
      showFunction(view, this.sums, (frame) => this.choose(frame));
    }
    if (this.needs("tree", selection, view.inverted)) this.tree = makeTree(view.inverted);
    this.showGraph();
  }

  showKind() {
    const {type} = this.view;
    profile = this.profiles.get(type) ?? new Profile(type);
    this.profiles.set(type, profile);
    ({data} = profile);
    element("time-section").hidden = element("time-help").hidden = !data.timeline;
    showKinds(this.view, (other) => this.change({type: other, steps: null, zoom: [], chosen: -1}));
    showLegend();
    showHealth();
    showWaits((path) => {
      this.change({filters: new Map(), steps: null, inverted: false, zoom: path, chosen: -1});
      this.graph.focusOn(this.tree.follow(path));
    });
    this.filters.rebuild();
  }

  showGraph() {
    const {inverted, side, zoom} = this.view;
    element("invert").setAttribute("aria-pressed", String(inverted));
    element("before").setAttribute("aria-pressed", String(side === 0));
    element("after").setAttribute("aria-pressed", String(side === 1));
    element("reset").toggleAttribute("disabled", zoom.length === 0);
    if (this.needs("cursor", inverted)) this.graph.cursor = null;
    this.graph.matches = this.matches?.frames ?? null;
    this.graph.show(this.tree, side, zoom);
  }

  /** @param {number} frame */
  choose(frame) {
    this.change({chosen: frame});
    element("function").focus();
  }

  /**
   * A slow request has mostly waited, so this shows its waits if there are any.
   * @param {string} span
   */
  goToRequest(span) {
    const hasSpan = (/** @type {string} */ type) => {
      if (!page.kinds.some((kind) => kind.type === type)) return false;
      const its = this.profiles.get(type) ?? new Profile(type);
      this.profiles.set(type, its);
      return its.data.labels.some(([key, value]) => key === "span_id" && value === span);
    };
    const type = ["off_cpu", "cpu"].find(hasSpan) ?? this.view.type;
    this.change({type, filters: new Map([["span_id", span]]), steps: null, zoom: [], chosen: -1});
    element("graph").focus();
  }

  /** Zooms only as far as it takes to see the match. */
  goToNextMatch() {
    const found = this.matches?.next(this.view.inverted);
    if (!found) return;
    const box = this.tree.follow(found.path);
    const side = box.sums[this.view.side] > 0 ? this.view.side : 1 - this.view.side;
    if (side !== this.view.side || (this.graph.placeOf(box)?.width ?? 0) < 8) {
      let around = box;
      while (around.parent && box.sums[side] >= around.parent.sums[side] / 10) around = around.parent;
      this.change({side, zoom: around.path});
    }
    element("match-number").textContent = `place ${found.number} of ${found.count}`;
    this.graph.focusOn(box);
  }

  redraw() {
    showLegend();
    if (data.timeline) this.timeline.draw();
    this.graph.draw();
  }

  switchTheme() {
    const {dataset} = document.documentElement;
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    this.redraw();
  }

  invert() {
    this.change({inverted: !this.view.inverted, zoom: []});
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.defaultPrevented || event.ctrlKey || event.altKey || event.metaKey) return;
    const inSearch = event.target === this.search;
    if (event.key === "Escape" && event.target !== this.timeline.canvas) {
      if (inSearch) this.change({query: ""});
      this.graph.focusOn(this.graph.cursor);
    }
    if (inSearch && event.key === "Enter") this.goToNextMatch();
    if (inSearch || event.target instanceof HTMLSelectElement) return;
    const action = new Map([
      ["/", () => {
        this.search.focus();
        this.search.select();
      }],
      ["n", () => this.goToNextMatch()],
      ["f", () => this.choose(this.graph.cursor?.frame ?? -1)],
      ["i", () => this.invert()],
      ["t", () => this.switchTheme()],
      ["b", () => this.change({side: comparing ? 1 - this.view.side : 0})],
    ]).get(event.key);
    if (!action) return;
    event.preventDefault();
    action();
  }

  listen() {
    const clicks = {
      "invert": () => this.invert(),
      "reset": () => {
        this.change({zoom: []});
        this.graph.focusOn(this.graph.cursor);
      },
      "next-match": () => this.goToNextMatch(),
      "before": () => this.change({side: 0}),
      "after": () => this.change({side: 1}),
      "theme": () => this.switchTheme(),
      "warnings": () => element("health").focus(),
      "more-functions": () => {
        this.functions.most += 200;
        this.show(this.view);
      },
    };
    for (const [id, action] of Object.entries(clicks)) element(id).addEventListener("click", action);
    this.search.addEventListener("input", () => this.change({query: this.search.value}, true));
    addEventListener("keydown", (event) => this.press(event));
    addEventListener("resize", () => this.redraw());
    addEventListener("popstate", () => {
      this.isTyping = false;
      this.show(readView());
    });
  }
}

document.documentElement.dataset.theme =
  matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
element("sides").hidden = element("side-help").hidden = !comparing;

const app = new App();
app.show(app.view);
// The graph's height may have brought a scroll bar, which narrows the page.
app.redraw();
element("graph").focus({preventScroll: true});
