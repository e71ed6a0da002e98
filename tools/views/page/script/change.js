// @ts-check

// How a weight differs between the sides of a comparison, as `sideband diff` computes it.

/** @typedef {{before: number, after: number, noise: boolean}} Change */

/**
 * Both arguments are sums.
 * @param {number[]} part
 * @param {number[]} whole
 * @returns {Change}
 */
function changeOf(part, whole) {
  const [[before, beforeVariance], [after, afterVariance]] = [0, 1].map((side) => {
    const base = {share: whole[side], time: data.seconds[side], none: 1}[page.normalize ?? "none"];
    if (!(base > 0)) return [0, 0];
    const value = part[side] / base;
    if (page.normalize !== "share") return [value, part[side + 2] / base ** 2];
    const rest = Math.max(whole[side + 2] - part[side + 2], 0);
    return [value, (part[side + 2] * (1 - value) ** 2 + rest * value ** 2) / base ** 2];
  });
  const error = Math.sqrt(beforeVariance + afterVariance);
  return {before, after, noise: before === after || Math.abs(after - before) < 3 * error};
}

/**
 * Larger for a larger change, and smaller for one within noise than for any other.
 * @param {Change} change
 * @returns {number}
 */
function rankOfChange({before, after, noise}) {
  const size = Math.abs(after - before);
  return noise ? -1 / (1 + size) : size;
}

/**
 * @param {number} value
 * @returns {string}
 */
function formatNormalized(value) {
  if (page.normalize === "share") return formatShare(value, 1);
  return formatWeight(value) + (page.normalize === "time" ? "/s" : "");
}

/**
 * Before, after, the change, and a note.
 * @param {number[]} part
 * @param {number[]} whole
 * @returns {string[]}
 */
function changeCells(part, whole) {
  const {before, after, noise} = changeOf(part, whole);
  const change = `${after < before ? "-" : "+"}${formatNormalized(Math.abs(after - before))}`;
  const fate = (part[0] === 0 && "new") || (part[1] === 0 && "gone") || "";
  return [formatNormalized(before), formatNormalized(after), change, noise ? "noise" : fate];
}
