"use strict";

// What a recording says reaches the page only as textContent, or as text on a canvas.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function addElement(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function formatWeight(weight) {
  if (data.type === "probe") return `${Number(weight.toFixed(weight < 10 ? 1 : 0))} hits`;
  const seconds = weight / 1e9;
  if (seconds < 0.9995) return `${(weight / 1e6).toFixed(weight > 0 && weight < 1e7 ? 1 : 0)} ms`;
  if (seconds < 600) return `${seconds.toFixed(seconds < 100 ? 2 : 0)} s`;
  return seconds < 36000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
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
