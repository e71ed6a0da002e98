"use strict";

// Text from a recording must reach the page only as textContent or on a canvas, never as markup.

const byId = (id) => document.getElementById(id);

function addElement(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; bytes >= 1023.5 && unit + 1 < units.length; ++unit) bytes /= 1024;
  return `${bytes.toFixed(unit === 0 ? 0 : 1)} ${units[unit]}`;
}

function formatWeight(weight) {
  if (data.unit === "count") return `${Number(weight.toFixed(weight < 10 ? 1 : 0))} ${data.noun}`;
  if (data.unit === "bytes") return formatBytes(weight);
  const seconds = weight / 1e9;
  if (seconds < 0.9995) return `${(weight / 1e6).toFixed(weight > 0 && weight < 1e7 ? 1 : 0)} ms`;
  if (seconds < 600) return `${seconds.toFixed(seconds < 100 ? 2 : 0)} s`;
  return seconds < 36000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** `rate` is a weight per second. */
function formatRate(rate) {
  if (data.unit !== "nanoseconds") return `${formatWeight(rate)} a second`;
  if (data.isCpu) return `${formatShare(rate, 1e9)} of a core`;
  return `${(rate / 1e9).toFixed(1)} threads waiting`;
}

function formatShare(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/** Sizes a canvas for the screen's pixels and clears it. The context counts in CSS pixels. */
function prepareCanvas(canvas, width, height) {
  const context = canvas.getContext("2d");
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}
