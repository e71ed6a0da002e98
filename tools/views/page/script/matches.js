// @ts-check

// Searching for functions, and going from one match to the next.

class Matches {
  /**
   * Text in any case, or a /regular expression/. Argument types are searched only by a query that
   * has their brackets, since a box does not show them.
   * @param {string} query
   */
  constructor(query) {
    const isPattern = /^\/.+\/$/.test(query);
    const lower = query.toLowerCase();
    let test = (/** @type {string} */ name) => name.toLowerCase().includes(lower);
    this.problem = "";
    try {
      const pattern = isPattern ? new RegExp(query.slice(1, -1)) : null;
      if (pattern) test = (name) => pattern.test(name);
    } catch (error) {
      this.problem = /** @type {Error} */ (error).message;
      test = () => false;
    }
    const withArguments = (isPattern ? /\\\(|</ : /[(<]/).test(query);
    this.frames = Uint8Array.from(profile.frames, ({name, brief, kind}) =>
      Number(kind !== "title" && (test(brief) || (withArguments && test(name)))));
    /** The node that was gone to last. */
    this.node = -1;
  }

  /**
   * The weights, by side, of the stacks under a root that have a match.
   * @param {number} root
   * @returns {number[]}
   */
  weightsUnder(root) {
    const {frameOf, endOf, total} = profile;
    const {frames} = this;
    let before = 0;
    let after = 0;
    for (let node = root + 1, end = endOf[root]; node < end;) {
      if (frames[frameOf[node]]) {
        before += total[node * SUMS];
        if (comparing) after += total[node * SUMS + 1];
        node = endOf[node];
      } else {
        ++node;
      }
    }
    return [before, after];
  }

  /**
   * @param {View} view
   * @returns {string}
   */
  describe(view) {
    if (this.problem) return this.problem;
    const parts = profile.roots.flatMap((root) => {
      const weights = this.weightsUnder(root);
      if (weights[0] + weights[1] === 0) return [];
      const whole = profile.sumsOf(root);
      const shares = (comparing ? [0, 1] : [0]).map((side) =>
        `${formatShare(weights[side], whole[side])} (${formatWeight(weights[side])})`);
      return [`${shares.join(" → ")} of ${baseName(root, isFiltered(view))}`];
    });
    return parts.length > 0 ? `Matched ${parts.join(" and ")}` : "No match";
  }

  /**
   * Goes to the next place of a match, however narrow it is. The first is the widest.
   * @param {boolean} inverted
   * @returns {{path: number[], number: number, count: number} | null}
   */
  next(inverted) {
    const {frameOf, total} = profile;
    const places = [];
    let widest = 0;
    for (let node = 0, most = 0; node < frameOf.length; ++node) {
      if (!this.frames[frameOf[node]]) continue;
      const size = total[node * SUMS] + (comparing ? total[node * SUMS + 1] : 0);
      if (size > most) [most, widest] = [size, places.length];
      if (size > 0) places.push(node);
    }
    if (places.length === 0) return null;
    const index = this.node < 0 ? widest : Math.max(places.findIndex((at) => at > this.node), 0);
    this.node = places[index];
    const path = inverted ? Matches.invertedPath(this.node) : profile.pathOf(this.node);
    return {path, number: (index - widest + places.length) % places.length + 1, count: places.length};
  }

  /**
   * The way to a node in an inverted graph, from the end of one of its stacks.
   * @param {number} node
   * @returns {number[]}
   */
  static invertedPath(node) {
    const {nodeOf, selected} = profile;
    const row = nodeOf.findIndex((at, index) => at >= node && selected[index] > 0);
    const path = profile.pathOf(nodeOf[row]);
    return [path[0], ...path.slice(profile.pathOf(node).length - 1).reverse()];
  }
}
