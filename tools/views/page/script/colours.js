
// The colours on canvases. Each is hue, saturation and lightness.

const PALETTES = {
  light: {
    user: [30, 92, 72], kernel: [209, 72, 77], bpf: [152, 56, 62], title: [40, 10, 87],
    match: [268, 88, 78], grew: [5, 88, 68], shrank: [212, 84, 68], noise: [40, 8, 88],
    kernelMark: [222, 16, 60],
  },
  dark: {
    user: [22, 62, 40], kernel: [213, 48, 40], bpf: [158, 60, 29], title: [222, 11, 26],
    match: [268, 62, 54], grew: [3, 62, 46], shrank: [212, 66, 45], noise: [222, 9, 24],
    kernelMark: [222, 14, 56],
  },
};

const palette = () => PALETTES[document.documentElement.dataset.theme];
const hsl = ([hue, saturation, lightness]) => `hsl(${hue} ${saturation}% ${lightness}%)`;
const styleValue = (name) => getComputedStyle(document.body).getPropertyValue(name);

/** A hash of the name, from -1 to 1, so that neighbours differ and a function keeps its shade. */
function shadeOf(frame) {
  if (frame.shade === undefined) {
    let hash = 0;
    for (const letter of frame.brief) hash = Math.imul(hash ^ letter.codePointAt(0), 0x9e3779b1);
    frame.shade = hash / 2 ** 31;
  }
  return frame.shade;
}

function kindColour(colours, frame) {
  const [hue, saturation, lightness] = colours[frame.kind];
  const shade = frame.kind === "title" ? 0 : shadeOf(frame);
  return hsl([hue + 10 * shade, saturation, lightness + 2.5 * shade]);
}

/** The larger the change is relative to the box's own weight, the stronger the colour. */
function changeColour(colours, {before, after, noise}) {
  if (noise) return hsl(colours.noise);
  const [hue, saturation, lightness] = after > before ? colours.grew : colours.shrank;
  const strength = 0.25 + (0.75 * Math.abs(after - before)) / Math.max(before, after);
  const between = (from, to) => from + strength * (to - from);
  return hsl([hue, between(saturation / 2, saturation), between(colours.noise[2], lightness)]);
}
