
// Ties the controls to the views.

const view = {inverted: false, side: comparing ? 1 : 0, sums: null};
const graph = new FlameGraph((box) => {
  showDetails(box);
  byId("reset").disabled = graph.zoom === graph.top;
});
const timeline = data.timeline && new TimelineView(refilter);
const chosenLabels = showFilters(() => {
  timeline?.sum(chosenLabels());
  refilter();
});

function showMatches() {
  const {matches, top} = graph;
  byId("matched").textContent = "";
  if (!matches) return;
  const weights = matchedWeights(view.sums, matches, view.side);
  const shares = top.children.map((root) => {
    const weight = weights[isOfHost(root) ? 1 : 0];
    const share = `${formatShare(weight, root.sums[view.side])} (${formatWeight(weight)})`;
    return weight > 0 && `${share} of ${ownerOf(root)}`;
  }).filter(Boolean);
  byId("matched").textContent = shares.length > 0 ? `Matched ${shares.join(" and ")}` : "No match";
}

function rebuild() {
  byId("invert").setAttribute("aria-pressed", view.inverted);
  byId("before").setAttribute("aria-pressed", view.side === 0);
  byId("after").setAttribute("aria-pressed", view.side === 1);
  graph.show(makeTree(view.sums, view.inverted), view.side);
  showMatches();
}

function refilter() {
  view.sums = sumNodes(chosenLabels(), timeline?.range);
  rebuild();
}

function search() {
  const query = byId("search").value.trim();
  graph.matches = query ? matchFrames(query) : null;
  graph.paint();
  showMatches();
}

function invert() {
  view.inverted = !view.inverted;
  graph.forgetPlace();
  rebuild();
}

function showSide(side) {
  if (!comparing) return;
  view.side = side;
  rebuild();
}

function redraw() {
  showLegend();
  timeline?.draw();
  graph.draw();
}

function switchTheme() {
  const {dataset} = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  redraw();
}

function pressInSearch(event) {
  if (event.key === "Enter") graph.nextMatch();
  if (event.key !== "Escape") return;
  byId("search").value = "";
  search();
  graph.canvas.focus();
}

function pressAnywhere(event) {
  if (event.target.matches("input, select")) return;
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  const action = {
    "/": () => {
      byId("search").focus();
      byId("search").select();
    },
    "n": () => graph.nextMatch(),
    "i": invert,
    "t": switchTheme,
    "b": () => showSide(1 - view.side),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", pressInSearch);
byId("invert").addEventListener("click", invert);
byId("reset").addEventListener("click", () => {
  graph.zoomTo(graph.top);
  graph.canvas.focus();
});
byId("before").addEventListener("click", () => showSide(0));
byId("after").addEventListener("click", () => showSide(1));
byId("theme").addEventListener("click", switchTheme);
addEventListener("keydown", pressAnywhere);
addEventListener("resize", redraw);

document.documentElement.dataset.theme =
  matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
byId("sides").hidden = byId("side-help").hidden = !comparing;
byId("time-section").hidden = byId("time-help").hidden = !timeline;
showHeading();
showLegend();
showPrograms();
showTables();
showHealth();
timeline?.sum([]);
refilter();
// The graph's height may have brought a scroll bar, which narrows the page.
redraw();
graph.canvas.focus({preventScroll: true});
