// @ts-check

// The selected weight by function, by call and by line, as the command line counts it.

/** Sums by frame, in which recursion counts once. It is given nodes in their order. */
class FrameSums {
  constructor() {
    this.sums = new Float64Array(profile.frames.length * SUMS);
    this.countedUntil = new Int32Array(profile.frames.length);
  }

  /**
   * @param {number} frame
   * @param {number} node
   */
  add(frame, node) {
    if (node < this.countedUntil[frame]) return;
    this.countedUntil[frame] = profile.endOf[node];
    for (let sum = 0; sum < SUMS; ++sum) {
      this.sums[frame * SUMS + sum] += profile.total[node * SUMS + sum];
    }
  }

  /**
   * Adds each node of a range to its own frame. There may be millions.
   * @param {number} first
   * @param {number} end
   */
  addAll(first, end) {
    const {sums, countedUntil} = this;
    const {frameOf, endOf, total} = profile;
    if (comparing) {
      for (let node = first; node < end; ++node) this.add(frameOf[node], node);
      return;
    }
    for (let node = first; node < end;) {
      const weight = total[node];
      const frame = frameOf[node];
      if (weight > 0 && node >= countedUntil[frame]) {
        countedUntil[frame] = endOf[node];
        sums[frame] += weight;
      }
      node = weight > 0 ? node + 1 : endOf[node];
    }
  }
}

/** @typedef {{self: Float64Array, total: Float64Array}} FunctionSums */

/**
 * The frame that gets the own weight of a stack that ends at `node`.
 * @param {number} node
 * @returns {number}
 */
function selfFrameOf(node) {
  const {frameOf, parentOf, frames} = profile;
  for (let at = node; data.selfIsUser && at >= 0; at = parentOf[at]) {
    if (frames[frameOf[at]].kind === "user") return frameOf[at];
  }
  return frameOf[node];
}

/**
 * @param {number} root
 * @returns {FunctionSums}
 */
function sumFunctions(root) {
  const {nodeOf, selected} = profile;
  const end = profile.endOf[root];
  const total = new FrameSums();
  total.addAll(root + 1, end);
  const self = new Float64Array(total.sums.length);
  for (let row = 0; row < nodeOf.length; ++row) {
    const node = nodeOf[row];
    if (selected[row] > 0 && node > root && node < end) profile.addRow(row, self, selfFrameOf(node));
  }
  return {self, total: total.sums};
}

/**
 * @param {number} frame
 * @param {number} root
 * @returns {{callers: Float64Array, callees: Float64Array}}
 */
function sumCalls(frame, root) {
  const {frameOf, parentOf, frames} = profile;
  const callers = new FrameSums();
  const callees = new FrameSums();
  const ownsKernel = data.selfIsUser && frames[frame].kind === "user";
  for (let node = root + 1, end = profile.endOf[root]; node < end; ++node) {
    const own = frameOf[node];
    const caller = frameOf[parentOf[node]];
    if (own === frame) callers.add(caller, node);
    if (caller === frame && !(ownsKernel && frames[own].kind !== "user")) callees.add(own, node);
  }
  return {callers: callers.sums, callees: callees.sums};
}

/**
 * What is selected of the part of a row that counts towards BPF programs.
 * @param {number} row
 * @returns {number}
 */
function bpfWeightOf(row) {
  const {selected, weights, bpfWeights} = profile;
  return selected[row] > 0 ? (bpfWeights[row] * selected[row]) / weights[row] : 0;
}

/**
 * The sums of the service and the host together, by BPF line. Those with index 0 are of all other
 * code.
 * @returns {{sums: Float64Array, inService: Float64Array}}
 */
function sumBpfLines() {
  const {bpfLineOf, selected} = profile;
  const sums = new Float64Array((data.bpfLines.length + 1) * SUMS);
  const inService = new Float64Array(data.bpfLines.length + 1);
  for (let row = 0; row < bpfLineOf.length; ++row) {
    const line = bpfLineOf[row];
    if (line === 0) profile.addRow(row, sums, 0);
    if (line === 0 || selected[row] === 0) continue;
    const slot = line * SUMS + (comparing ? profile.sideOf[row] : 0);
    sums[slot] += bpfWeightOf(row);
    if (comparing) sums[slot + 2] += profile.bpfDeviations[row] ** 2;
    if (profile.nodeOf[row] < profile.roots[1]) inService[line] += selected[row];
  }
  return {sums, inService};
}

/**
 * For each site of the page's source, its own weight and then its callees'. BPF code counts in any
 * process.
 * @param {number} frame
 * @param {number} root
 * @returns {Float64Array}
 */
function sumSites(frame, root) {
  const {siteEntries, nodeOf, selected} = profile;
  const sums = new Float64Array(2 * (data.source?.sites.length ?? 0));
  const isBpf = profile.frames[frame].kind === "bpf" && profile.bpfLineOf.length > 0;
  const end = profile.endOf[root];
  for (let at = 0, row = 0; at < siteEntries.length; ++at) {
    const entry = siteEntries[at];
    if (entry === 0) ++row;
    else if (isBpf) sums[entry - 1] += bpfWeightOf(row);
    else if (nodeOf[row] >= root && nodeOf[row] < end) sums[entry - 1] += selected[row];
  }
  return sums;
}
