// @ts-check

// The lines above the graph, which describe one box.

/**
 * @param {Box} box
 * @param {View} view
 * @returns {string[]}
 */
function describeChange(box, view) {
  const [before, after, change, note] = changeCells(box.sums, baseOfBox(box));
  const name = isOfHost(box) && !isFiltered(view) ? "all" : baseName(0, isFiltered(view));
  return [
    `${before} → ${after}${page.normalize === "share" ? ` of ${name}` : ""}`,
    note === "noise" ? `${change}, within noise` : change,
    page.normalize === "none" ? "" : `${formatWeight(box.sums[0])} → ${formatWeight(box.sums[1])}`,
  ];
}

/**
 * @param {Box} box
 * @param {View} view
 * @returns {string[]}
 */
function describeWeight(box, view) {
  const index = isOfHost(box) ? 1 : 0;
  const root = profile.roots[index];
  const facts = [formatWeight(box.size)];
  if (isFiltered(view)) facts.push(`${formatShare(box.size, box.root.size)} of ${baseName(root, true)}`);
  facts.push(`${formatShare(box.size, profile.whole[index][0])} of ${baseName(root, false)}`);
  if (box instanceof CalleeBox && profile.frames[box.frame].kind !== "title") {
    const callees = box.children.reduce((sum, child) => sum + child.size, 0);
    facts.push(`${formatWeight(Math.max(box.size - callees, 0))} in itself`);
  }
  return facts;
}

/**
 * @param {Box | null | undefined} box
 * @param {View} view
 */
function showDetails(box, view) {
  const frame = box && profile.frames[box.frame];
  let facts = frame ? ["No selected sample has this stack."] : [];
  if (box && box.size > 0) facts = (comparing ? describeChange : describeWeight)(box, view);
  element("frame-name").textContent = frame ? frame.name : "No samples pass these filters.";
  element("frame-facts").textContent =
    [...facts, frame?.module, frame?.inlined && "inlined"].filter(Boolean).join(" · ");
}
