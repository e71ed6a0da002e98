// @ts-check

// What the page is of: its title, its kinds, its total, its colours and its health.

/**
 * @param {View} view
 * @param {(type: string) => void} onChoose
 */
function showKinds(view, onChoose) {
  const list = element("kinds");
  list.hidden = page.kinds.length < 2;
  page.kinds.forEach(({type, title}, index) => {
    if (!list.children[index]) {
      const button = addElement(list, "button", title);
      button.dataset.type = type;
      button.addEventListener("click", () => onChoose(type));
    }
    list.children[index].setAttribute("aria-pressed", String(type === view.type));
  });
}

/**
 * @param {View} view
 * @returns {string[]}
 */
function describeSelection(view) {
  const root = rootOfView(view);
  const sums = profile.sumsOf(root);
  const whole = profile.whole[profile.roots.indexOf(root)];
  return (comparing ? ["Selected before", "Selected after"] : ["Selected"]).map((title, side) =>
    `${title}: ${formatWeight(sums[side])}, ${formatShare(sums[side], whole[side])} of the ` +
    `${formatWeight(whole[side])} of ${baseName(root, false)}`);
}

/** @param {View} view */
function showHeading(view) {
  document.title = `${page.title}: ${data.measure}`;
  element("title").textContent = page.title;
  element("measure").textContent = comparing ? `${data.measure}, before and after` : data.measure;
  const lines = isFiltered(view) ? [...data.about, ...describeSelection(view)] : data.heading;
  const heading = element("heading");
  heading.replaceChildren();
  for (const line of lines) addElement(heading, "p", line);
}

function showHealth() {
  const {health, warnings} = data;
  const lines = element("health-lines");
  lines.replaceChildren();
  for (const line of health) addElement(lines, "p", line);
  for (const line of warnings) addElement(lines, "p", line, "warning");
  element("health").hidden = health.length + warnings.length === 0;
  element("warnings").hidden = warnings.length === 0;
  element("warnings").textContent = `${warnings.length} warning${warnings.length > 1 ? "s" : ""}`;
}

function showLegend() {
  const kinds = new Set(profile.frames.map((frame) => frame.kind));
  const entries = comparing ?
    [["grew", "grew"], ["shrank", "shrank"], ["noise", "within noise"]] : [["user", "user"]];
  if (kinds.has("kernel")) entries.push([comparing ? "kernelMark" : "kernel", "kernel"]);
  if (kinds.has("bpf")) entries.push(["bpf", "BPF"]);
  const legend = element("legend");
  legend.replaceChildren();
  for (const [colour, title] of entries) {
    const entry = addElement(legend, "span");
    const {style} = addElement(entry, "span", "", "swatch");
    style.background = hsl(palette()[colour]);
    if (comparing && (title === "kernel" || title === "BPF")) style.height = "3px";
    entry.append(title);
  }
  if (profile.frames.some((frame) => frame.inlined)) addElement(legend, "i", "inlined");
}
