// @ts-check

// What the tool has put in the page. A column is a list of varints, in base64.

/**
 * @typedef {object} Wait A wait or a request, as it happened.
 * @property {string} length
 * @property {string} began
 * @property {string} thread
 * @property {string} functions
 * @property {string} labels
 * @property {string} span
 * @property {number[]} path The frames of a wait's stack, from the root.
 */

/**
 * @typedef {object} PageData
 * @property {string} title
 * @property {{type: string, title: string}[]} kinds
 * @property {boolean} isPart Whether the tool was given a selection.
 * @property {boolean} isOfHost Whether that was of other processes alone.
 * @property {"share" | "time" | "none" | null} normalize Null unless it is a comparison.
 * @property {Wait[]} requests
 */

/**
 * @typedef {object} RowColumns A row is a stack with its labels. Rows are in the order of nodes.
 * @property {string} step How many nodes further its stack ends than the last row's.
 * @property {string} labelSet
 * @property {string} weight
 * @property {string} side Empty unless it is a comparison, as is `deviation`.
 * @property {string} deviation Times `scale`.
 * @property {string} bpfLine 0, or one more than an index into `bpfLines`. Empty without BPF.
 * @property {string} bpfWeight The part of the weight that counts towards programs.
 * @property {string} bpfDeviation
 */

/**
 * @typedef {object} TimelineData Its columns have the parts of the rows' weights, by step.
 * @property {number} startSeconds
 * @property {number} startNanos
 * @property {number} stepSeconds
 * @property {number} steps
 * @property {string} row
 * @property {string} step
 * @property {string} weight Times `scale`.
 */

/**
 * @typedef {object} Listing
 * @property {[place: string, text: string][]} lines
 * @property {[address: string, text: string, line: number][]} code
 * @property {string[]} warnings
 */

/**
 * @typedef {object} SourceData
 * @property {Record<number, Listing | undefined>} listings By frame.
 * @property {[frame: number, line: number, instruction: number][]} sites -1 is unknown.
 * @property {string} entries For each row: twice each of its sites, plus 1 if the weight is the
 *     function's own and 2 if it is a callee's; and then 0.
 */

/**
 * @typedef {object} Program
 * @property {string} key As `bpfLines` have it.
 * @property {string} name
 * @property {number} id
 * @property {string} type
 * @property {string} loader
 * @property {number | null} counted
 */

/** @typedef {"user" | "kernel" | "bpf" | "title"} FrameKind */

/**
 * @typedef {object} KindData One kind of profile.
 * @property {string} measure
 * @property {string} unit
 * @property {string} noun
 * @property {boolean} isCpu
 * @property {boolean} selfIsUser Whether a stack's own weight is its innermost user frame's.
 * @property {number} scale
 * @property {number[]} seconds By side.
 * @property {string[]} heading For the whole page.
 * @property {string[]} about The part of it that no filter changes.
 * @property {string[]} health
 * @property {string[]} warnings
 * @property {[name: string, brief: string, module: string, FrameKind, inlined: boolean][]} frames
 * @property {{depth: string, frame: string}} nodes Each is followed by all that it calls. The two
 *     at depth 0 are the service and the host.
 * @property {[key: string, value: string][]} labels
 * @property {number[][]} labelSets
 * @property {RowColumns} rows
 * @property {TimelineData | null} timeline
 * @property {{program: string, name: string, place: string}[]} bpfLines
 * @property {Program[]} programs
 * @property {Wait[]} waits
 * @property {SourceData | null} source
 */

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {PageData} */
const page = JSON.parse(element("page").textContent ?? "");
const comparing = page.normalize !== null;

/**
 * That of the kind that is shown.
 * @type {KindData}
 */
let data;

/**
 * @param {string} column
 * @returns {Float64Array}
 */
function readNumbers(column) {
  const bytes = atob(column);
  let count = 0;
  for (let at = 0; at < bytes.length; ++at) count += 1 - (bytes.charCodeAt(at) >> 7);
  const numbers = new Float64Array(count);
  for (let at = 0, index = 0, unit = 1; at < bytes.length; ++at) {
    const byte = bytes.charCodeAt(at);
    numbers[index] += (byte & 127) * unit;
    unit = byte < 128 ? 1 : unit * 128;
    if (byte < 128) ++index;
  }
  return numbers;
}

/**
 * @param {string} column
 * @returns {Int32Array}
 */
function readIndexes(column) {
  return new Int32Array(readNumbers(column));
}
