// @ts-check

// Tables. On a narrow screen, each scrolls within its section.

/** @typedef {{title: string, number?: boolean}} Column */

/**
 * @param {string[]} titles
 * @returns {Column[]}
 */
function numberColumns(...titles) {
  return titles.map((title) => ({title, number: true}));
}

/**
 * @param {string[]} titles
 * @returns {Column[]}
 */
function textColumns(...titles) {
  return titles.map((title) => ({title}));
}

class TextTable {
  /**
   * @param {HTMLElement} parent
   * @param {Column[]} columns
   * @param {string} className
   */
  constructor(parent, columns, className = "") {
    /** @type {HTMLTableElement} */
    this.table = addElement(addElement(parent, "div", "", "scroller"), "table", "", className);
    this.columns = columns;
    this.head = this.add(columns.map((column) => column.title), "th");
  }

  /**
   * @param {string[]} cells
   * @param {string} tag
   * @returns {HTMLTableRowElement}
   */
  add(cells, tag = "td") {
    const row = this.table.insertRow();
    cells.forEach((text, at) => {
      const {number, title} = this.columns[at];
      addElement(row, tag, text, (number && "number") || (title === "function" ? "name" : ""));
    });
    return row;
  }
}

/**
 * Turns a cell's text into a button.
 * @param {HTMLElement} cell
 * @param {() => void} action
 * @returns {HTMLButtonElement}
 */
function makeButton(cell, action) {
  const text = cell.textContent ?? "";
  cell.replaceChildren();
  const button = addElement(cell, "button", text, "link");
  button.addEventListener("click", action);
  return button;
}

/**
 * The indexes below `count` that have the highest ranks, in that order. Those ranked NaN are left
 * out. It does not sort the rest, of which there may be very many.
 * @param {number} count
 * @param {number} most
 * @param {(index: number) => number} rankOf
 * @returns {{indexes: number[], all: number}}
 */
function highest(count, most, rankOf) {
  /** @type {{index: number, rank: number}[]} */
  let best = [];
  const trim = () => {
    best = best.sort((a, b) => b.rank - a.rank).slice(0, most);
  };
  let all = 0;
  for (let index = 0, least = -Infinity; index < count; ++index) {
    const rank = rankOf(index);
    if (!Number.isNaN(rank)) ++all;
    if (!(rank > least) || best.push({index, rank}) < 2 * most) continue;
    trim();
    least = best[most - 1].rank;
  }
  trim();
  return {indexes: best.map(({index}) => index), all};
}

/**
 * For a table's column "in".
 * @param {Frame} frame
 * @returns {string}
 */
function placeOfFrame(frame) {
  return frame.module + (frame.inlined ? ", inlined" : "");
}
