
// The boxes of a flame graph. A box's children are made when it is first wide enough to draw, so a
// redraw costs what is on the screen and not what is in the recording.

class Box {
  constructor(parent, frame) {
    this.parent = parent;
    this.frame = frame;
    this.depth = parent ? parent.depth + 1 : -1;
    this.root = this.depth > 0 ? parent.root : this;
    this.sums = new Array(SUMS).fill(0);
    this.made = null;
  }

  add(sums, node) {
    for (let sum = 0; sum < SUMS; ++sum) this.sums[sum] += sums[node * SUMS + sum];
  }

  get size() {
    return comparing ? this.sums[0] + this.sums[1] : this.sums[0];
  }

  /** Widest first, and in the same order on both sides of a comparison. */
  get children() {
    this.made ??= this.makeChildren().filter((box) => box.size > 0).sort((a, b) => b.size - a.size);
    return this.made;
  }

  /** The frames from a root down to here. */
  get path() {
    const path = [];
    for (let box = this; box.parent; box = box.parent) path.push(box.frame);
    return path.reverse();
  }

  /** The deepest box along `path` that has any weight on `side`. */
  follow(path, side) {
    let box = this;
    for (const frame of path) {
      const child = box.children.find((at) => at.frame === frame && at.sums[side] > 0);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/** Its children are what it calls. */
class CalleeBox extends Box {
  constructor(parent, node, total) {
    super(parent, frameOf[node]);
    this.node = node;
    this.total = total;
    this.add(total, node);
  }

  makeChildren() {
    const boxes = [];
    for (let node = firstChild[this.node]; node >= 0; node = nextSibling[node]) {
      boxes.push(new CalleeBox(this, node, this.total));
    }
    return boxes;
  }
}

/** Its children are its callers. For each stack it holds the leaf, and the next caller's node. */
class CallerBox extends Box {
  constructor(parent, frame, self) {
    super(parent, frame);
    this.self = self;
    this.leaves = [];
    this.next = [];
  }

  addStack(leaf, next) {
    this.add(this.self, leaf);
    this.leaves.push(leaf);
    this.next.push(next);
  }

  makeChildren() {
    const boxes = new Map();
    this.next.forEach((node, index) => {
      if (node < ROOTS.length) return;
      const frame = frameOf[node];
      if (!boxes.has(frame)) boxes.set(frame, new CallerBox(this, frame, this.self));
      boxes.get(frame).addStack(this.leaves[index], parentOf[node]);
    });
    return [...boxes.values()];
  }
}

/** The box above the roots, which is never drawn. */
function makeTree({self, total}, inverted) {
  const top = new Box(null, -1);
  const roots = ROOTS.map((node) =>
    (inverted ? new CallerBox(top, frameOf[node], self) : new CalleeBox(top, node, total)));
  for (let node = 0; inverted && node < parentOf.length; ++node) {
    const has = self[node * SUMS] > 0 || (comparing && self[node * SUMS + 1] > 0);
    if (has) roots[rootOf[node]].addStack(node, node);
  }
  for (const node of ROOTS) top.add(total, node);
  top.made = roots.filter((root) => root.size > 0);
  return top;
}

const isOfHost = (box) => box.root.frame === frameOf[1];
const ownerOf = (box) => (isOfHost(box) ? "other processes" : "the service");

/** Other processes' time is compared as a share of all, as in the table of BPF programs. */
const changeOfBox = (box) => changeOf(box.sums, (isOfHost(box) ? box.root.parent : box.root).sums);
