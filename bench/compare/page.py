"""How fast the page opens and answers with 500,000 stacks, in headless Chromium."""

import json
import os
import statistics
import sys
import tempfile

from running import timed

sys.path.append(os.path.abspath(f"{os.path.dirname(__file__)}/../../tests/tools"))

# Each is done and undone. Reading a pixel waits for the drawing.
ACTIONS = """
const time = (changes) => {
  const before = app.view;
  return [changes, before].map((view) => {
    const start = performance.now();
    app.change(view);
    document.body.offsetHeight;
    app.graph.canvas.getContext("2d").getImageData(0, 0, 1, 1);
    return performance.now() - start;
  }).reduce((a, b) => Math.max(a, b));
};
const {box} = app.graph.rows[2][0];
return JSON.stringify({
  "open": performance.getEntriesByType("navigation")[0].domComplete,
  "zoom": time({zoom: box.path, chosen: box.frame}),
  "search": time({query: "step_77"}),
  "sort": time({sort: "total"}),
  "label": time({filters: new Map([["route", "/3"]])}),
  "time": time({steps: [10, 90]}),
  "invert": time({inverted: true}),
});"""


def run(build: str) -> None:
    from browser import start_browser  # Only this part needs Debian's selenium.

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with open(f"{folder}/many.sband", "wb") as file:
            timed([f"{build}/bench/many_stacks"], stdout=file)
        page = f"{folder}/many.html"
        _, seconds, peak = timed([f"{build}/bin/sideband", "export", "-o", page, file.name])
        print(f"export: {seconds:.1f} s, {peak:.0f} MiB; page {os.path.getsize(page) >> 20} MiB")
        turns = []
        with start_browser(f"{folder}/browser") as browser:
            for _ in range(5):
                browser.get("about:blank")
                browser.get(f"file://{page}")
                turns.append(json.loads(browser.execute_script(ACTIONS)))
    print(", ".join(f"{action} {statistics.median(turn[action] for turn in turns):.0f} ms"
                    for action in turns[0]))
