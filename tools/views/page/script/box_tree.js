// @ts-check

// The boxes of a flame graph. A box's children are made when it is first wide enough to draw, so a
// redraw costs what is on the screen and not what is in the recording.

class Box {
  /**
   * @param {Box | null} parent
   * @param {number} frame
   * @param {number[]} sums
   */
  constructor(parent, frame, sums = new Array(SUMS).fill(0)) {
    this.parent = parent;
    this.frame = frame;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : -1;
    /** @type {Box} */
    this.root = parent && this.depth > 0 ? parent.root : this;
    this.sums = sums;
    this.size = sizeOf(sums);
    /** @type {Box[] | null} */
    this.made = null;
  }

  /** @returns {Box[]} */
  makeChildren() {
    return [];
  }

  /**
   * Widest first, and in the same order on both sides of a comparison.
   * @returns {Box[]}
   */
  get children() {
    this.made ??= this.makeChildren().filter((box) => box.size > 0).sort((a, b) => b.size - a.size);
    return this.made;
  }

  /**
   * The frames from a root down to here.
   * @returns {number[]}
   */
  get path() {
    const path = [];
    for (let box = /** @type {Box} */ (this); box.parent; box = box.parent) path.push(box.frame);
    return path.reverse();
  }

  /**
   * The box at the end of `path`. If no selected sample has that stack, it is an empty one.
   * @param {number[]} path
   * @returns {Box}
   */
  follow(path) {
    /** @type {Box} */
    let box = this;
    for (const frame of path) {
      let child = box.children.find((at) => at.frame === frame);
      if (!child) {
        child = new Box(box, frame);
        box.children.push(child);
      }
      box = child;
    }
    return box;
  }
}

/** Its children are what it calls. */
class CalleeBox extends Box {
  /**
   * @param {Box} parent
   * @param {number} node
   */
  constructor(parent, node) {
    super(parent, profile.frameOf[node], profile.sumsOf(node));
    this.node = node;
  }

  /** @returns {Box[]} */
  makeChildren() {
    const {endOf} = profile;
    const boxes = [];
    for (let node = this.node + 1; node < endOf[this.node]; node = endOf[node]) {
      boxes.push(new CalleeBox(this, node));
    }
    return boxes;
  }
}

/** The stacks of an inverted graph, in lists. Each is in that of the deepest box made for it. */
class CallerWalk {
  constructor() {
    /** For each row, the node of its next caller. */
    this.nodeOf = profile.nodeOf.slice();
    /** For each row, the next in its list, or -1. */
    this.nextOf = new Int32Array(this.nodeOf.length);
    // These two are by frame, and used while one list is divided.
    this.firstOf = new Int32Array(profile.frames.length).fill(-1);
    this.sums = new Float64Array(profile.frames.length * SUMS);
  }

  /**
   * Lists the selected rows under a root, and returns the first.
   * @param {number} root
   * @returns {number}
   */
  start(root) {
    const {nodeOf, nextOf} = this;
    const {selected} = profile;
    const end = profile.endOf[root];
    let first = -1;
    for (let row = 0; row < nodeOf.length; ++row) {
      if (selected[row] === 0 || nodeOf[row] < root || nodeOf[row] >= end) continue;
      nextOf[row] = first;
      first = row;
    }
    return first;
  }

  /**
   * Divides a list by the rows' next callers.
   * @param {number} first
   * @returns {{frame: number, first: number, sums: number[]}[]}
   */
  divide(first) {
    const {nodeOf, nextOf, firstOf, sums} = this;
    const {frameOf, parentOf} = profile;
    const frames = [];
    for (let row = first, next; row >= 0; row = next) {
      next = nextOf[row];
      const node = nodeOf[row];
      if (parentOf[node] < 0) continue;
      const frame = frameOf[node];
      if (firstOf[frame] < 0) frames.push(frame);
      nextOf[row] = firstOf[frame];
      firstOf[frame] = row;
      nodeOf[row] = parentOf[node];
      profile.addRow(row, sums, frame);
    }
    return frames.map((frame) => {
      const part = {frame, first: firstOf[frame], sums: sumsAt(sums, frame)};
      firstOf[frame] = -1;
      for (let sum = 0; sum < SUMS; ++sum) sums[frame * SUMS + sum] = 0;
      return part;
    });
  }
}

/** Its children are its callers. */
class CallerBox extends Box {
  /**
   * @param {Box} parent
   * @param {CallerWalk} walk
   * @param {{frame: number, first: number, sums: number[]}} part
   */
  constructor(parent, walk, {frame, first, sums}) {
    super(parent, frame, sums);
    this.walk = walk;
    this.first = first;
  }

  /** @returns {Box[]} */
  makeChildren() {
    return this.walk.divide(this.first).map((part) => new CallerBox(this, this.walk, part));
  }
}

/**
 * The box above the roots, which is never drawn. It is valid until the selection changes.
 * @param {boolean} inverted
 * @returns {Box}
 */
function makeTree(inverted) {
  const [service, host] = profile.roots.map((root) => profile.sumsOf(root));
  const above = new Box(null, -1, service.map((sum, at) => sum + host[at]));
  const walk = inverted ? new CallerWalk() : null;
  const boxOf = (/** @type {number} */ root) => {
    if (!walk) return new CalleeBox(above, root);
    const part = {frame: profile.frameOf[root], first: walk.start(root), sums: profile.sumsOf(root)};
    return new CallerBox(above, walk, part);
  };
  above.made = profile.roots.map(boxOf).filter((box) => box.size > 0);
  return above;
}

/**
 * @param {Box} box
 * @returns {boolean}
 */
function isOfHost(box) {
  return box.root.frame === profile.frameOf[profile.roots[1]];
}

/**
 * What a box is compared as a share of. For other processes that is all, as for BPF programs.
 * @param {Box} box
 * @returns {number[]}
 */
function baseOfBox(box) {
  return ((isOfHost(box) && box.root.parent) || box.root).sums;
}
