
// All that is text: the heading, the filters, the details of a box, and the tables.

function addTable(parent, columns, className = "") {
  const table = addElement(parent, "table", "", className);
  const addRow = (cells, tag = "td") => {
    const row = addElement(table, "tr");
    cells.forEach((text, at) => addElement(row, tag, text, columns[at].number ? "number" : ""));
    return row;
  };
  addRow(columns.map((column) => column.title), "th");
  return {table, addRow};
}

const numberColumns = (...titles) => titles.map((title) => ({title, number: true}));
const textColumns = (...titles) => titles.map((title) => ({title}));

function showHeading() {
  document.title = `${data.title}: ${data.measure}`;
  byId("title").textContent = data.title;
  byId("measure").textContent = comparing ? `${data.measure}, before and after` : data.measure;
  for (const line of data.heading) addElement(byId("heading"), "p", line);
}

function showHealth() {
  const {health, warnings} = data;
  for (const line of health) addElement(byId("health"), "p", line);
  for (const line of warnings) addElement(byId("health"), "p", line, "warning");
  byId("health").hidden = health.length + warnings.length === 0;
  byId("warning-link").hidden = warnings.length === 0;
  byId("warning-link").textContent = `${warnings.length} warning${warnings.length > 1 ? "s" : ""}`;
}

function showLegend() {
  const entries = comparing ?
    {grew: "grew", shrank: "shrank", noise: "within noise", kernelMark: "kernel", bpf: "BPF"} :
    {user: "user", kernel: "kernel", bpf: "BPF"};
  byId("legend").replaceChildren();
  for (const [colour, title] of Object.entries(entries)) {
    const entry = addElement(byId("legend"), "span");
    const {style} = addElement(entry, "span", "", "swatch");
    style.background = hsl(palette()[colour]);
    if (comparing && (title === "kernel" || title === "BPF")) style.height = "3px";
    entry.append(title);
  }
  if (frames.some((frame) => frame.inlined)) addElement(byId("legend"), "i", "inlined");
}

/** Adds a list for each key whose values differ. Returns a function for the chosen labels. */
function showFilters(onChange) {
  const MAX_VALUES = 1000;
  const weights = new Float64Array(data.labels.length);
  const counts = new Uint32Array(data.labels.length);
  data.samples.labelSet.forEach((set, sample) => {
    for (const label of data.labelSets[set]) {
      weights[label] += data.samples.weight[sample];
      ++counts[label];
    }
  });
  const keys = new Map();
  data.labels.forEach(([key], label) => {
    if (counts[label] === data.samples.node.length) return;
    if (!keys.has(key)) keys.set(key, []);
    keys.get(key).push(label);
  });
  const lists = [...keys].map(([key, labels]) => {
    const list = addElement(addElement(byId("filters"), "label", key), "select");
    list.dataset.key = key;
    addElement(list, "option", "all").value = "";
    for (const label of labels.sort((a, b) => weights[b] - weights[a]).slice(0, MAX_VALUES)) {
      addElement(list, "option", data.labels[label][1]).value = label;
    }
    if (labels.length > MAX_VALUES) {
      addElement(list, "option", "and more: use --label").disabled = true;
    }
    list.addEventListener("change", () => {
      list.classList.toggle("chosen", list.value !== "");
      onChange();
    });
    return list;
  });
  return () => lists.filter((list) => list.value !== "").map((list) => Number(list.value));
}

function describeChange(box) {
  const {before, after, noise} = changeOfBox(box);
  const format = (value) => {
    if (data.normalize === "share") return formatShare(value, 1);
    return formatWeight(value) + (data.normalize === "time" ? "/s" : "");
  };
  const amounts = `${formatWeight(box.sums[0])} → ${formatWeight(box.sums[1])}`;
  const change = `${after < before ? "-" : "+"}${format(Math.abs(after - before))}`;
  return [`${format(before)} → ${format(after)}`, noise ? `${change}, within noise` : change,
    data.normalize === "none" ? "" : amounts];
}

function describeWeight(box) {
  const share = formatShare(box.size, box.root.size);
  const facts = [formatWeight(box.size), `${share} of ${ownerOf(box)}`];
  if (box instanceof CalleeBox && frames[box.frame].kind !== "title") {
    const callees = box.children.reduce((sum, child) => sum + child.size, 0);
    facts.push(`${formatWeight(Math.max(box.size - callees, 0))} in itself`);
  }
  return facts;
}

function showDetails(box) {
  const frame = box && frames[box.frame];
  const facts = box ? (comparing ? describeChange : describeWeight)(box) : [];
  byId("frame-name").textContent = frame ? frame.name : "No samples pass these filters.";
  byId("frame-facts").textContent =
    [...facts, frame?.module, frame?.inlined && "inlined"].filter(Boolean).join(" · ");
}

function showSource(parent, program) {
  const share = (weight) => (weight > 0 ? formatShare(weight, program.weight) : "");
  const columns = [...numberColumns("self", "helpers"), ...textColumns("line", "source")];
  for (const {name, lines} of program.functions) {
    const {table, addRow} = addTable(parent, columns, "source");
    table.createCaption().textContent = name;
    for (const {self, helpers, place, text} of lines) {
      const row = addRow([share(self), share(helpers), place, text]);
      const heat = (self + helpers) / program.weight;
      if (heat > 0) row.style.background = `hsl(152 60% 45% / ${0.05 + 0.5 * heat})`;
      else row.className = "quiet";
    }
  }
}

function showPrograms() {
  if (data.programs.length === 0) return;
  byId("programs").hidden = false;
  const counting = data.programs.some((program) => program.counted !== null);
  const columns = [
    ...textColumns("program", "type"),
    ...numberColumns("id", "time", "of a core", "in service", ...(counting ? ["counted"] : [])),
    ...textColumns("loader")];
  const {table, addRow} = addTable(byId("programs"), columns);
  for (const program of data.programs) {
    const row = addRow([
      program.name, program.type, program.id, formatWeight(program.weight),
      formatShare(program.weight, data.sides[0].seconds * 1e9), formatWeight(program.inService),
      ...(counting ? [formatWeight(program.counted ?? 0)] : []), program.loader]);
    if (program.functions.length === 0) continue;
    row.cells[0].replaceChildren();
    const button = addElement(row.cells[0], "button", program.name);
    const source = addElement(addElement(table, "tr"), "td");
    source.colSpan = columns.length;
    showSource(source, program);
    const open = (shown) => {
      source.parentNode.hidden = !shown;
      button.setAttribute("aria-expanded", shown);
    };
    open(program === data.programs[0]);
    button.addEventListener("click", () => open(source.parentNode.hidden));
  }
}

function showTables() {
  for (const {title, columns, rows} of data.tables) {
    const section = addElement(byId("tables"), "section");
    addElement(section, "h2", title);
    const {addRow} = addTable(section, columns);
    for (const cells of rows) addRow(cells).className = cells[3] === "noise" ? "quiet" : "";
  }
}
