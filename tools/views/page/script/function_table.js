// @ts-check

// The table of functions, each merged over all the places where it occurs.

class FunctionTable {
  /**
   * @param {(frame: number) => void} onChoose
   * @param {(sort: string) => void} onSort
   */
  constructor(onChoose, onSort) {
    this.onChoose = onChoose;
    this.onSort = onSort;
    this.most = 20;
  }

  /**
   * @param {FunctionSums} sums
   * @param {View} view
   * @param {Uint8Array | undefined} matches
   * @returns {{indexes: number[], all: number}}
   */
  choose({self, total}, view, matches) {
    const {frames} = profile;
    const whole = profile.sumsOf(rootOfView(view));
    const isListed = (/** @type {number} */ frame) =>
      total[frame * SUMS] + (comparing ? total[frame * SUMS + 1] : 0) > 0 &&
      (matches ? matches[frame] === 1 : frames[frame].kind !== "title") &&
      frames[frame].name !== "[truncated]";
    if (view.sort === "function") {
      const listed = frames.map((_, frame) => frame).filter(isListed);
      listed.sort((a, b) => (frames[a].brief < frames[b].brief ? -1 : 1));
      return {indexes: listed.slice(0, this.most), all: listed.length};
    }
    const sums = view.sort === "total" ? total : self;
    return highest(frames.length, this.most, (frame) => {
      if (!isListed(frame)) return NaN;
      if (comparing) return rankOfChange(changeOf(sumsAt(sums, frame), whole));
      return sums[frame] + (total[frame] / whole[0]) * 1e-3;
    });
  }

  /**
   * @param {FunctionSums} sums
   * @param {View} view
   * @param {Uint8Array | undefined} matches
   */
  show(sums, view, matches) {
    const root = rootOfView(view);
    const whole = profile.sumsOf(root);
    const {indexes, all} = this.choose(sums, view, matches);
    const hasShares = !comparing || page.normalize === "share";
    element("functions-note").textContent = `${indexes.length} of ${all}` +
      `${matches ? " that match" : ""}` +
      `${hasShares ? `, in shares of ${baseName(root, isFiltered(view))}` : ""}`;
    element("more-functions").hidden = indexes.length === all;

    const parent = element("functions");
    const focused = parent.contains(document.activeElement) ? document.activeElement?.id : "";
    parent.replaceChildren();
    const measures = ["self", "total"].flatMap((title) =>
      (comparing ? numberColumns(title, "after", "change", "") : numberColumns(title, "")));
    const table = new TextTable(parent, [...measures, ...textColumns("function", "in")]);
    this.addSortButtons(table, view.sort);
    for (const frame of indexes) {
      const cells = [sums.self, sums.total].flatMap((column) => {
        const part = sumsAt(column, frame);
        return comparing ? changeCells(part, whole) : [formatShare(part[0], whole[0]), formatWeight(part[0])];
      });
      const named = profile.frames[frame];
      const row = table.add([...cells, named.brief, placeOfFrame(named)]);
      const button = makeButton(row.cells[cells.length], () => this.onChoose(frame));
      button.title = named.name;
      button.id = `function-${frame}`;
      row.classList.toggle("chosen", frame === view.chosen);
    }
    if (focused) document.getElementById(focused)?.focus({preventScroll: true});
  }

  /**
   * @param {TextTable} table
   * @param {string} present
   */
  addSortButtons(table, present) {
    for (const cell of table.head.cells) {
      const sort = cell.textContent ?? "";
      if (!["self", "total", "function"].includes(sort)) continue;
      if (comparing && sort !== "function") cell.textContent = `${sort} before`;
      makeButton(cell, () => this.onSort(sort)).id = `sort-${sort}`;
      if (sort === present) cell.setAttribute("aria-sort", sort === "function" ? "ascending" : "descending");
    }
  }
}
