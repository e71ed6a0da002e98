// @ts-check

// The sections that only some profiles have: BPF programs, long waits and slow requests.

/**
 * Empties a section, and hides it unless it is `needed`.
 * @param {string} id
 * @param {boolean} needed
 * @returns {HTMLElement}
 */
function resetSection(id, needed) {
  element(id).hidden = !needed;
  const body = /** @type {HTMLElement} */ (element(id).lastElementChild);
  body.replaceChildren();
  return body;
}

/**
 * Adds up the sums of the BPF lines that have the same key.
 * @param {Float64Array} sums
 * @param {(line: KindData["bpfLines"][number]) => string} keyOf
 * @returns {Map<string, number[]>}
 */
function groupBpfLines(sums, keyOf) {
  const groups = new Map();
  data.bpfLines.forEach((line, index) => {
    const known = groups.get(keyOf(line));
    groups.set(keyOf(line), sumsAt(sums, index + 1).map((sum, at) => sum + (known?.[at] ?? 0)));
  });
  return groups;
}

function showBpfChanges() {
  const body = resetSection("programs", data.bpfLines.length > 0);
  const {sums} = sumBpfLines();
  const whole = sumsAt(sums, 0).map((sum, at) => sum + (groupBpfLines(sums, () => "").get("")?.[at] ?? 0));
  const tables = {
    program: groupBpfLines(sums, (line) => line.program),
    line: groupBpfLines(sums, (line) => `${line.name} ${line.place}`),
  };
  for (const [title, groups] of Object.entries(tables)) {
    const table = new TextTable(body, [...numberColumns("before", "after", "change", ""), ...textColumns(title)]);
    const rows = [...groups];
    const {indexes} = highest(rows.length, 20, (at) =>
      (sizeOf(rows[at][1]) > 0 ? rankOfChange(changeOf(rows[at][1], whole)) : NaN));
    for (const at of indexes) table.add([...changeCells(rows[at][1], whole), rows[at][0]]);
  }
}

/**
 * @param {View} view
 * @param {(frame: number) => void} onChoose
 */
function showPrograms(view, onChoose) {
  if (comparing) {
    showBpfChanges();
    return;
  }
  const body = resetSection("programs", data.programs.length > 0);
  if (data.programs.length === 0) return;
  const {sums, inService} = sumBpfLines();
  const [times, own] = [sums, inService].map((column) => groupBpfLines(column, (line) => line.program));
  const seconds = view.steps ?
    (view.steps[1] - view.steps[0] + 1) * (data.timeline?.stepSeconds ?? 0) : data.seconds[0];
  // The kernel's counters have neither labels nor times.
  const counting = !isFiltered(view) && data.programs.some((program) => program.counted !== null);
  const table = new TextTable(body, [
    ...textColumns("program", "type"),
    ...numberColumns("id", "time", "of a core", "in service", ...(counting ? ["counted"] : [])),
    ...textColumns("loader")]);
  for (const program of data.programs) {
    const time = times.get(program.key)?.[0] ?? 0;
    const row = table.add([
      program.name, program.type, String(program.id), formatWeight(time),
      formatShare(time, Math.min(seconds, data.seconds[0]) * 1e9), formatWeight(own.get(program.key)?.[0] ?? 0),
      ...(counting ? [formatWeight(program.counted ?? 0)] : []), program.loader]);
    if (time === 0) continue;
    makeButton(row.cells[0], () => onChoose(profile.frames.findIndex(({name, module}) =>
      name === `bpf:${program.name}` && module === `BPF id ${program.id}`)));
  }
}

/** @param {(path: number[]) => void} onChoose */
function showWaits(onChoose) {
  const table = new TextTable(resetSection("waits", data.waits.length > 0),
    [...numberColumns("time"), ...textColumns("began (UTC)", "thread", "function", "labels")]);
  for (const {length, began, thread, functions, labels, path} of data.waits) {
    makeButton(table.add([length, began, thread, functions, labels]).cells[0], () => onChoose(path));
  }
}

/** @param {(span: string) => void} onChoose */
function showRequests(onChoose) {
  const table = new TextTable(resetSection("requests", page.requests.length > 0),
    [...numberColumns("time"), ...textColumns("began (UTC)", "thread", "labels")]);
  for (const {length, began, thread, labels, span} of page.requests) {
    makeButton(table.add([length, began, thread, labels]).cells[0], () => onChoose(span));
  }
}
