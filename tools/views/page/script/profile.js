// @ts-check

// The tree of one kind of profile, and its weights under the chosen labels and time.

/** @typedef {{name: string, brief: string, module: string, kind: FrameKind, inlined: boolean}} Frame */

/**
 * A label's value by its key. Null chooses the samples that lack the key.
 * @typedef {Map<string, string | null>} Filters
 */

/** @typedef {[first: number, last: number] | null} Steps */

/** A weight has this many sums. In a comparison they are both weights, and then both variances. */
const SUMS = comparing ? 4 : 1;

class Profile {
  /** @param {string} type */
  constructor(type) {
    /** @type {KindData} */
    this.data = JSON.parse(element(`data-${type}`).textContent ?? "");
    const {frames, nodes, rows, timeline, source} = this.data;
    /** @type {Frame[]} */
    this.frames = frames.map(([name, brief, module, kind, inlined]) =>
      ({name, brief, module, kind, inlined}));
    this.frameOf = readIndexes(nodes.frame);
    this.parentOf = new Int32Array(this.frameOf.length);
    /** The first node that a node does not call. */
    this.endOf = new Int32Array(this.frameOf.length);
    this.link(readIndexes(nodes.depth));
    /** The service's node and the host's. */
    this.roots = [0, this.endOf[0]];

    this.nodeOf = readIndexes(rows.step);
    for (let row = 0, node = -1; row < this.nodeOf.length; ++row) {
      node += this.nodeOf[row];
      this.nodeOf[row] = node;
    }
    this.labelSetOf = readIndexes(rows.labelSet);
    this.weights = readNumbers(rows.weight);
    this.sideOf = readIndexes(rows.side);
    this.deviations = readNumbers(rows.deviation);
    this.bpfLineOf = readIndexes(rows.bpfLine);
    this.bpfWeights = readNumbers(rows.bpfWeight);
    this.bpfDeviations = readNumbers(rows.bpfDeviation);
    this.siteEntries = readIndexes(source?.entries ?? "");
    this.cells = {
      row: readIndexes(timeline?.row ?? ""),
      step: readIndexes(timeline?.step ?? ""),
      weight: readNumbers(timeline?.weight ?? ""),
    };

    /** For each label set, whether it passes the filters. */
    this.passes = new Uint8Array(this.data.labelSets.length);
    /** The part of each row's weight that is selected. */
    this.selected = new Float64Array(this.nodeOf.length);
    /** The sums of each node with all that it calls. */
    this.total = new Float64Array(this.frameOf.length * SUMS);
    this.select(new Map(), null);
    /** The sums of each root without filters. */
    this.whole = this.roots.map((root) => this.sumsOf(root));
  }

  /** @param {Int32Array} depths */
  link(depths) {
    const {parentOf, endOf} = this;
    let open = -1;
    for (let node = 0; node <= depths.length; ++node) {
      const depth = node < depths.length ? depths[node] : 0;
      for (; open >= 0 && depths[open] >= depth; open = parentOf[open]) endOf[open] = node;
      if (node < depths.length) parentOf[node] = open;
      open = node;
    }
  }

  /**
   * @param {Filters} filters
   * @param {Steps} steps
   */
  select(filters, steps) {
    const {labels, labelSets, scale} = this.data;
    const wanted = [...filters];
    labelSets.forEach((set, index) => {
      const valueOf = (/** @type {string} */ key) =>
        labels[set.find((label) => labels[label][0] === key) ?? -1]?.[1] ?? null;
      this.passes[index] = Number(wanted.every(([key, value]) => valueOf(key) === value));
    });
    const {selected, passes, labelSetOf, cells} = this;
    if (steps) {
      const [first, last] = steps;
      selected.fill(0);
      for (let cell = 0; cell < cells.row.length; ++cell) {
        const step = cells.step[cell];
        if (step >= first && step <= last) selected[cells.row[cell]] += cells.weight[cell] / scale;
      }
    } else {
      selected.set(this.weights);
    }
    for (let row = 0; row < selected.length; ++row) selected[row] *= passes[labelSetOf[row]];
    this.sumNodes();
  }

  sumNodes() {
    const {total, parentOf, nodeOf, selected} = this;
    total.fill(0);
    for (let row = 0; row < nodeOf.length; ++row) {
      if (selected[row] > 0) this.addRow(row, total, nodeOf[row]);
    }
    for (let sum = 0, sums = SUMS; sum < sums; ++sum) {
      for (let node = parentOf.length - 1; node > 0; --node) {
        const weight = total[node * sums + sum];
        if (weight > 0 && parentOf[node] >= 0) total[parentOf[node] * sums + sum] += weight;
      }
    }
  }

  /**
   * Adds what is selected of a row to the sums with this index.
   * @param {number} row
   * @param {Float64Array} sums
   * @param {number} index
   */
  addRow(row, sums, index) {
    const weight = this.selected[row];
    if (!comparing) {
      sums[index] += weight;
    } else if (weight > 0) {
      const slot = index * SUMS + this.sideOf[row];
      const deviation = this.deviations[row] / this.data.scale;
      sums[slot] += weight;
      sums[slot + 2] += deviation * deviation;
    }
  }

  /**
   * @param {number} node
   * @returns {number[]}
   */
  sumsOf(node) {
    return sumsAt(this.total, node);
  }

  /**
   * The frames from a root down to a node.
   * @param {number} node
   * @returns {number[]}
   */
  pathOf(node) {
    const path = [];
    for (let at = node; at >= 0; at = this.parentOf[at]) path.push(this.frameOf[at]);
    return path.reverse();
  }

  /**
   * The weight over time under the filters, by the kind of code. Helpers count as BPF.
   * @param {number} root
   * @returns {{kind: FrameKind, weights: Float64Array}[]}
   */
  bars(root) {
    const {cells, nodeOf, frameOf, passes, labelSetOf, bpfLineOf} = this;
    /** @type {FrameKind[]} */
    const kinds = ["user", "kernel", "bpf"];
    const kindOf = Uint8Array.from(this.frames, (frame) => Math.max(kinds.indexOf(frame.kind), 0));
    const bars = kinds.map((kind) =>
      ({kind, weights: new Float64Array(this.data.timeline?.steps ?? 0)}));
    const end = this.endOf[root];
    // Cells are not in the order of rows, so all that they need of a row is put in one byte first.
    const barOf = new Int8Array(nodeOf.length).fill(-1);
    for (let row = 0; row < nodeOf.length; ++row) {
      const node = nodeOf[row];
      if (node < root || node >= end || !passes[labelSetOf[row]]) continue;
      barOf[row] = bpfLineOf.length > 0 && bpfLineOf[row] > 0 ? 2 : kindOf[frameOf[node]];
    }
    for (let cell = 0; cell < cells.row.length; ++cell) {
      const bar = barOf[cells.row[cell]];
      if (bar >= 0) bars[bar].weights[cells.step[cell]] += cells.weight[cell] / this.data.scale;
    }
    return bars;
  }
}

/**
 * The one that is shown.
 * @type {Profile}
 */
let profile;

/**
 * @param {Float64Array} sums
 * @param {number} index
 * @returns {number[]}
 */
function sumsAt(sums, index) {
  const slot = index * SUMS;
  return comparing ? [sums[slot], sums[slot + 1], sums[slot + 2], sums[slot + 3]] : [sums[slot]];
}

/**
 * The weight, or both of a comparison together.
 * @param {number[]} sums
 * @returns {number}
 */
function sizeOf(sums) {
  return comparing ? sums[0] + sums[1] : sums[0];
}
