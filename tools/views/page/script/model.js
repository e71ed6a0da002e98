
// The stacks, and their sums under the present filters.
//
//   data.frames     [name, brief name, module, kind, inlined]
//   data.nodes      a tree of calls, parents first; 0 is the service's root and 1 the host's
//   data.labels     [key, value]; data.labelSets has lists of their indexes
//   data.samples    a node, a label set and a weight each; a comparison's sides are in turn
//   data.timeline   parts of those weights, by step

const frames = data.frames.map(([name, brief, module, kind, inlined]) =>
  ({name, brief, module, kind, inlined}));
const {parent: parentOf, frame: frameOf} = data.nodes;
const ROOTS = [0, 1];
const comparing = data.sides.length === 2;

/** A node's sums: its weight, or in a comparison both weights and then both variances. */
const SUMS = comparing ? 4 : 1;

const firstChild = new Int32Array(parentOf.length).fill(-1);
const nextSibling = new Int32Array(parentOf.length).fill(-1);
const rootOf = new Uint8Array(parentOf.length);
parentOf.forEach((parent, node) => {
  rootOf[node] = parent < 0 ? node : rootOf[parent];
  if (parent < 0) return;
  nextSibling[node] = firstChild[parent];
  firstChild[parent] = node;
});

/** For each label set, whether it has all of the labels with these indexes. */
function setsWith(labels) {
  return data.labelSets.map((set) => labels.every((label) => set.includes(label)));
}

/** `range` is null, or the first and the last step of the timeline. */
function sumNodes(labels, range) {
  const {node, labelSet, weight, variance} = data.samples;
  const passes = setsWith(labels);
  const self = new Float64Array(parentOf.length * SUMS);
  if (range) {
    const cells = data.timeline;
    cells.sample.forEach((sample, cell) => {
      const inside = cells.step[cell] >= range[0] && cells.step[cell] <= range[1];
      if (inside && passes[labelSet[sample]]) self[node[sample]] += cells.weight[cell];
    });
  } else {
    node.forEach((at, sample) => {
      if (!passes[labelSet[sample]]) return;
      const slot = at * SUMS + (sample < data.sides[0].samples ? 0 : 1);
      self[slot] += weight[sample];
      if (comparing) self[slot + 2] += variance[sample];
    });
  }
  const total = self.slice();
  for (let at = parentOf.length - 1; at >= ROOTS.length; --at) {
    for (let sum = 0; sum < SUMS; ++sum) total[parentOf[at] * SUMS + sum] += total[at * SUMS + sum];
  }
  return {self, total};
}

/** For each frame, whether it matches: text in any case, or a /regular expression/. */
function matchFrames(query) {
  let test = (name) => name.toLowerCase().includes(query.toLowerCase());
  if (/^\/.+\/$/.test(query)) {
    try {
      const pattern = new RegExp(query.slice(1, -1));
      test = (name) => pattern.test(name);
    } catch {
      // The expression may be unfinished, so it is matched as plain text.
    }
  }
  return frames.map((frame) => frame.kind !== "title" && (test(frame.name) || test(frame.brief)));
}

/** For each root, the weight of the stacks that have a matching frame. */
function matchedWeights(sums, matches, side) {
  const inside = new Uint8Array(parentOf.length);
  const weights = [0, 0];
  for (let node = ROOTS.length; node < parentOf.length; ++node) {
    inside[node] = inside[parentOf[node]] || matches[frameOf[node]];
    if (inside[node]) weights[rootOf[node]] += sums.self[node * SUMS + side];
  }
  return weights;
}

/** How `part` changed, as `sideband diff` computes it. Both arguments are sums. */
function changeOf(part, whole) {
  const [[before, beforeVariance], [after, afterVariance]] = [0, 1].map((side) => {
    const base = {share: whole[side], time: data.sides[side].seconds, none: 1}[data.normalize];
    if (!(base > 0)) return [0, 0];
    const value = part[side] / base;
    if (data.normalize !== "share") return [value, part[side + 2] / base ** 2];
    const rest = Math.max(whole[side + 2] - part[side + 2], 0);
    return [value, (part[side + 2] * (1 - value) ** 2 + rest * value ** 2) / base ** 2];
  });
  const error = Math.sqrt(beforeVariance + afterVariance);
  return {before, after, noise: before === after || Math.abs(after - before) < 3 * error};
}
