// @ts-check

// What the page shows. It is kept in the address, so a view survives a reload and can be passed on.

/**
 * @typedef {object} View
 * @property {string} type
 * @property {Filters} filters
 * @property {Steps} steps
 * @property {number[]} zoom A path of frames.
 * @property {boolean} inverted
 * @property {number} side Whose widths a comparison has.
 * @property {string} query
 * @property {number} chosen The frame whose callers and source are shown, or -1.
 * @property {string} sort
 */

/**
 * Whatever is wrong in the address is left out.
 * @returns {View}
 */
function readView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const numbers = (/** @type {string} */ name) =>
    (fields.get(name)?.match(/\d{1,9}/g) ?? []).map(Number);
  /** @type {Filters} */
  const filters = new Map();
  for (const [name, value] of fields) {
    if (name.startsWith("label.")) filters.set(name.slice("label.".length), value);
    if (name === "without") filters.set(value, null);
  }
  const [first, last] = numbers("steps");
  return {
    type: (page.kinds.find(({type}) => type === fields.get("type")) ?? page.kinds[0]).type,
    filters,
    steps: first <= last ? [first, last] : null,
    zoom: numbers("zoom"),
    inverted: fields.has("inverted"),
    side: comparing && !fields.has("before") ? 1 : 0,
    query: fields.get("search") ?? "",
    chosen: numbers("function")[0] ?? -1,
    sort: fields.get("sort") ?? "self",
  };
}

/**
 * Makes a view the next step of the browser's history, or replaces the present step with it.
 * @param {View} view
 * @param {boolean} replaces
 */
function storeView(view, replaces) {
  const fields = new URLSearchParams();
  if (view.type !== page.kinds[0].type) fields.set("type", view.type);
  for (const [key, value] of view.filters) {
    if (value === null) fields.append("without", key);
    else fields.set(`label.${key}`, value);
  }
  if (view.steps) fields.set("steps", view.steps.join("-"));
  if (view.zoom.length > 0) fields.set("zoom", view.zoom.join("."));
  if (view.inverted) fields.set("inverted", "1");
  if (comparing && view.side === 0) fields.set("before", "1");
  if (view.query) fields.set("search", view.query);
  if (view.chosen >= 0) fields.set("function", String(view.chosen));
  if (view.sort !== "self") fields.set("sort", view.sort);
  if (fields.toString() === location.hash.slice(1)) return;
  if (replaces) history.replaceState(null, "", `#${fields}`);
  else history.pushState(null, "", `#${fields}`);
}

/**
 * The root whose functions the tables and the timeline show.
 * @param {View} view
 * @returns {number}
 */
function rootOfView(view) {
  const [service, host] = profile.roots;
  const hasOnlyHost = sizeOf(profile.whole[0]) === 0 && sizeOf(profile.whole[1]) > 0;
  return page.isOfHost || hasOnlyHost || view.filters.get("scope") === "host" ? host : service;
}

/**
 * @param {View} view
 * @returns {boolean}
 */
function isFiltered(view) {
  return view.filters.size > 0 || view.steps !== null;
}

/**
 * What all of a root's samples are called, or the selected ones.
 * @param {number} root
 * @param {boolean} filtered
 * @returns {string}
 */
function baseName(root, filtered) {
  if (root !== 0) return filtered ? "the selection in other processes" : "other processes";
  if (filtered) return "the selection";
  return page.isPart ? "the exported samples" : "the service";
}
