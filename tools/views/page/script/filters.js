// @ts-check

// The lists that choose a service, a process, a thread, or a label's value.

const MAX_VALUES = 1000;

/** @type {Map<string, string>} */
const KEY_TITLES = new Map([
  ["[service]", "service"], ["[pid]", "process"], ["thread_name", "thread"],
  ["thread_id", "thread id"],
]);

/** The page has only some values of these. */
const CAPPED_KEYS = ["[pid]", "thread_id", "span_id"];

class FilterLists {
  /** @param {(key: string, value: string | null | undefined) => void} onChoose */
  constructor(onChoose) {
    this.onChoose = onChoose;
    /** @type {Map<string, {list: HTMLSelectElement, values: (string | null | undefined)[]}>} */
    this.lists = new Map();
  }

  /** Makes a list for each key whose values differ, with the heaviest values first. */
  rebuild() {
    const {labels, labelSets} = data;
    const setWeights = new Float64Array(labelSets.length);
    profile.labelSetOf.forEach((set, row) => {
      setWeights[set] += profile.weights[row];
    });
    const weights = new Float64Array(labels.length);
    /** @type {Map<string, {sets: number, labels: Set<number>}>} */
    const keys = new Map();
    labelSets.forEach((set, index) => {
      for (const label of set) {
        weights[label] += setWeights[index];
        const known = keys.get(labels[label][0]) ?? {sets: 0, labels: new Set()};
        ++known.sets;
        known.labels.add(label);
        keys.set(labels[label][0], known);
      }
    });
    this.lists.clear();
    element("filters").replaceChildren();
    for (const [key, known] of keys) {
      // Other processes' samples have no thread.
      const isLacking = known.sets < labelSets.length && (key !== "thread_id" || known.labels.size > 1);
      if (known.labels.size === 1 && !isLacking) continue;
      const heaviest = [...known.labels].sort((a, b) => weights[b] - weights[a]);
      const values = heaviest.slice(0, MAX_VALUES).map((label) => labels[label][1]);
      const list = this.addList(key, isLacking ? [...values, null] : values);
      if (heaviest.length > MAX_VALUES) {
        addElement(list, "option", "and more: use --label").disabled = true;
      }
    }
  }

  /**
   * @param {string} key
   * @param {(string | null)[]} choices
   * @returns {HTMLSelectElement}
   */
  addList(key, choices) {
    this.lists.get(key)?.list.parentElement?.remove();
    const list = addElement(addElement(element("filters"), "label", KEY_TITLES.get(key) ?? key), "select");
    list.dataset.key = key;
    const values = [undefined, ...choices];
    const rest = CAPPED_KEYS.includes(key) ? "(others)" : "(none)";
    for (const value of values) addElement(list, "option", value === undefined ? "all" : value ?? rest);
    list.addEventListener("change", () => this.onChoose(key, values[list.selectedIndex]));
    this.lists.set(key, {list, values});
    return list;
  }

  /**
   * A filter that this kind of profile has no samples for is listed too, so that it can be undone.
   * @param {Filters} filters
   */
  show(filters) {
    for (const [key, value] of filters) {
      const known = this.lists.get(key)?.values.filter((at) => at !== undefined) ?? [];
      if (!known.includes(value)) this.addList(key, [value, ...known]);
    }
    for (const [key, {list, values}] of this.lists) {
      list.selectedIndex = values.indexOf(filters.get(key));
      list.classList.toggle("chosen", filters.has(key));
    }
  }
}
