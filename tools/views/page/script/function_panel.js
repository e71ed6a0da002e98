// @ts-check

// One function: its callers and callees, and its source lines with the machine code beside them.

const MAX_CALLS = 30;
const MAX_INSTRUCTIONS = 1000;

/**
 * @param {HTMLElement} parent
 * @param {View} view
 * @param {number} root
 * @param {FunctionSums} sums
 * @param {(frame: number) => void} onChoose
 */
function showCalls(parent, view, root, sums, onChoose) {
  const whole = profile.sumsOf(root);
  const measures = comparing ? numberColumns("before", "after", "change", "") :
    numberColumns(`of ${baseName(root, isFiltered(view))}`, "");
  const table = new TextTable(parent, [...textColumns(""), ...measures, ...textColumns("function", "in")]);
  const add = (/** @type {string} */ role, /** @type {number} */ frame, /** @type {Float64Array} */ column) => {
    const part = sumsAt(column, frame);
    const cells = comparing ? changeCells(part, whole) : [formatShare(part[0], whole[0]), formatWeight(part[0])];
    const named = profile.frames[frame];
    const row = table.add([role, ...cells, named.brief, placeOfFrame(named)]);
    if (role === "total" || role === "self") row.className = "chosen";
    else makeButton(row.cells[1 + cells.length], () => onChoose(frame)).title = named.name;
  };
  const addAll = (/** @type {string} */ role, /** @type {Float64Array} */ column) => {
    const {indexes, all} = highest(profile.frames.length, MAX_CALLS, (frame) =>
      (profile.frames[frame].kind !== "title" && sizeOf(sumsAt(column, frame))) || NaN);
    for (const frame of indexes) add(role, frame, column);
    if (all > indexes.length) table.add([role, ...measures.map(() => ""), `and ${all - indexes.length} more`, ""]);
  };
  const {callers, callees} = sumCalls(view.chosen, root);
  addAll("caller", callers);
  add("total", view.chosen, sums.total);
  add("self", view.chosen, sums.self);
  addAll("callee", callees);
}

/**
 * Shows lines or instructions. Of very many it shows those around the heaviest.
 * @param {HTMLElement} parent
 * @param {Column[]} columns
 * @param {(string | number)[][]} texts
 * @param {Float64Array} weights Two for each: its own, and its callees'.
 * @returns {Map<number, HTMLTableRowElement>}
 */
function addListing(parent, columns, texts, weights) {
  const table = new TextTable(parent, columns, "source");
  const whole = weights.reduce((sum, weight) => sum + weight, 0);
  const heaviest = highest(texts.length, 1, (at) => weights[2 * at] + weights[2 * at + 1]).indexes[0] ?? 0;
  const first = Math.max(Math.min(heaviest - MAX_INSTRUCTIONS / 2, texts.length - MAX_INSTRUCTIONS), 0);
  const rows = new Map();
  for (let at = first; at < Math.min(texts.length, first + MAX_INSTRUCTIONS); ++at) {
    const parts = [weights[2 * at], weights[2 * at + 1]];
    const row = table.add([...parts.map((part) => (part > 0 ? formatWeight(part) : "")),
      String(texts[at][0]), String(texts[at][1])]);
    const heat = (parts[0] + parts[1]) / whole;
    if (heat > 0) row.style.background = `hsl(30 90% 55% / ${0.06 + 0.5 * heat})`;
    else row.className = "quiet";
    rows.set(at, row);
  }
  if (rows.size < texts.length) table.add(["", "", "", "sideband annotate shows the rest"]);
  scrollToRow(rows.get(heaviest));
  return rows;
}

/** @param {HTMLTableRowElement | undefined} row */
function scrollToRow(row) {
  const scroller = row?.closest(".scroller");
  if (row && scroller) scroller.scrollTop = row.offsetTop - scroller.clientHeight / 2;
}

/**
 * @param {HTMLElement} parent
 * @param {View} view
 * @param {number} root
 */
function showSource(parent, view, root) {
  const listing = data.source?.listings[view.chosen];
  if (!data.source || !listing) {
    const why = data.source ? "The page has the source of the heaviest functions only." :
      "Export with --source to see lines and machine code here.";
    if (!comparing) addElement(parent, "p", why, "quiet");
    return;
  }
  const bySite = sumSites(view.chosen, root);
  const byLine = new Float64Array(2 * listing.lines.length);
  const byInstruction = new Float64Array(2 * listing.code.length);
  data.source.sites.forEach(([frame, line, instruction], site) => {
    for (const part of frame === view.chosen ? [0, 1] : []) {
      if (line >= 0) byLine[2 * line + part] += bySite[2 * site + part];
      if (instruction >= 0) byInstruction[2 * instruction + part] += bySite[2 * site + part];
    }
  });
  for (const warning of listing.warnings) addElement(parent, "p", warning, "warning");
  const both = addElement(parent, "div", "", "listings");
  const measures = numberColumns("self", profile.frames[view.chosen].kind === "bpf" ? "helpers" : "callees");
  const lines = addListing(both, [...measures, ...textColumns("line", "source")], listing.lines, byLine);
  if (listing.code.length === 0) return;
  const code = addListing(both, [...measures, ...textColumns("address", "code")], listing.code, byInstruction);
  const withCode = new Set(listing.code.map(([, , line]) => line));
  for (const [line, row] of lines) {
    if (!withCode.has(line)) continue;
    makeButton(row.cells[2], () => {
      for (const [at, other] of lines) other.classList.toggle("marked", at === line);
      for (const [at, other] of code) other.classList.toggle("marked", listing.code[at][2] === line);
      scrollToRow([...code.values()].find((other) => other.classList.contains("marked")));
    });
  }
}

/**
 * @param {View} view
 * @param {FunctionSums} sums
 * @param {(frame: number) => void} onChoose
 */
function showFunction(view, sums, onChoose) {
  const frame = profile.frames[view.chosen];
  element("function").hidden = !frame || frame.kind === "title";
  element("calls").replaceChildren();
  element("source").replaceChildren();
  if (element("function").hidden) return;
  element("function-name").textContent = frame.name;
  // A BPF program may have run only in other processes.
  const own = rootOfView(view);
  const root = sizeOf(sumsAt(sums.total, view.chosen)) > 0 ? own : profile.roots[own === 0 ? 1 : 0];
  const there = root === own ? sums : sumFunctions(root);
  const isThere = sizeOf(sumsAt(there.total, view.chosen)) > 0;
  showCalls(element("calls"), view, isThere ? root : own, there, onChoose);
  showSource(element("source"), view, root);
}
