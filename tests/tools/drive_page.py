"""Uses the pages that page_test.cpp and kinds_test.cpp made, in headless Chromium.

    drive_page.py FOLDER [CLASS]
"""

import os
import pathlib
import shutil
import sys
import tempfile
import unittest

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

HOSTILE = "</script><img src=x onerror=alert(1)>;\\x0a\\x1b[2J"
ROW = 21


def program(name):
    return shutil.which(name) or sys.exit(f"{name} is not on PATH")


def start_browser(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync",
             "disable-background-networking", "disable-component-update",
             f"user-data-dir={profile}", "window-size=1280,1000"]
    for flag in flags + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(service=Service(program("chromedriver")), options=options)


class PageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        cls.addClassCleanup(profile.cleanup)
        cls.browser = start_browser(profile.name)
        cls.addClassCleanup(cls.browser.quit)

    def tearDown(self):
        # Exceptions and breaches of the page's policy end up here.
        self.assertEqual(self.browser.get_log("browser"), [])

    def open(self, name):
        self.browser.get((pathlib.Path(sys.argv[1]).resolve() / f"{name}.html").as_uri())

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def shows(self, selector, *parts):
        text = self.find(selector).text
        for part in parts:
            self.assertIn(part, text)

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def point(self, selector, across, down, actions=None):
        """An action that moves to a fraction of an element's width, and `down` pixels."""
        area = self.find(selector).rect
        actions = actions or ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            int(area["x"] + across * area["width"]), int(area["y"] + down))
        return actions

    def name_at(self, across, row):
        self.point("#graph", across, (row + 0.5) * ROW).perform()
        return self.find("#frame-name").text

    def drag(self, start, end):
        held = self.point("#timeline", start, 20).click_and_hold()
        self.point("#timeline", end, 20, held).release().perform()


class Use(PageTest):
    def test_mouse(self):
        self.open("cpu")
        self.shows("#programs", f"{HOSTILE} (pid 42) /sbin/loader")
        self.assertEqual(self.name_at(0.9, 0), "[host]")
        self.assertEqual(self.name_at(0.6, 2), "find")
        self.shows("#frame-facts", "2.00 s", "20.0% of the service")
        self.point("#graph", 0.6, 2.5 * ROW).click().perform()
        self.assertEqual([self.name_at(at, 2) for at in (0.02, 0.98)], ["find", "find"])
        self.find("#reset").click()
        self.assertEqual(self.name_at(0.02, 2), "pay")

        self.drag(0.001, 0.497)
        self.shows("#range", "--from 2023-11-14T22:13:20.000Z --to 2023-11-14T22:13:25.000Z")
        self.assertEqual(self.name_at(0.1, 0), "shop")
        self.shows("#frame-facts", "4.00 s")
        self.find("#all-time").click()
        Select(self.find("select[data-key=route]")).select_by_visible_text("/find")
        self.assertEqual(self.name_at(0.1, 2), "find")
        self.shows("#frame-facts", "100.0% of the service")

    def test_keyboard(self):
        self.open("cpu")
        self.press(Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER, Keys.LEFT, Keys.DOWN)
        self.shows("#details", "add", "2.00 s", "inlined")
        self.press(Keys.ESCAPE, "i", Keys.DOWN)
        self.shows("#details", "add", "70.0% of the service")
        self.press(Keys.DOWN)
        self.shows("#details", "pay", "50.0%")
        self.press("/", "FILTER")
        self.shows("#matched", "20.0% (2.00 s) of the service", "(3.00 s) of other processes")
        self.press(Keys.ENTER)
        self.shows("#frame-name", "bpf:filter")
        self.press("/", "/^(pay|add)$/")
        self.shows("#matched", "90.0%")
        self.find("#timeline").send_keys(Keys.END, Keys.SHIFT, Keys.PAGE_UP, Keys.NULL)
        self.shows("#range", "0.69 s selected")
        colour = self.find("body").value_of_css_property("background-color")
        self.press("t")
        self.assertNotEqual(self.find("body").value_of_css_property("background-color"), colour)

    def test_hostile_names_stay_text(self):
        for page in ("cpu", "diff"):
            self.open(page)
            self.press(Keys.DOWN, Keys.RIGHT)
            self.assertEqual(self.find("#frame-name").text, HOSTILE)
            self.shows("#filters", HOSTILE)
            self.assertEqual(self.browser.find_elements(By.TAG_NAME, "img"), [])
        self.shows("h1", HOSTILE)
        self.shows("#tables", HOSTILE)

    def test_diff_shows_what_vanished(self):
        self.open("diff")
        self.press("/", "find", Keys.ENTER)
        self.shows("#matched", "No match")
        self.press("b", "n")
        self.shows("#details", "find", "20.0% → 0.0%", "-20.0%")
        self.assertEqual(self.name_at(0.73, 1), HOSTILE)
        self.shows("#frame-facts", "within noise")

    def test_waits_hits_and_programs(self):
        self.open("off_cpu")
        self.drag(0.001, 0.497)
        self.shows("#frame-facts", "3.00 s")
        self.open("probe")
        self.shows("#frame-facts", "7 hits")
        self.open("demo")
        self.shows("#programs", "request_firewall", "filters.bpf.c:25")
        self.shows("#health", "of stacks whole")


class Sizes(PageTest):
    def test_sum_and_snapshot(self):
        self.open("alloc")
        self.shows("h1", "allocated memory")
        self.shows("#frame-facts", "10.0 MiB")
        self.shows("#range", "MiB a second")
        self.open("heap")
        self.shows("#frame-facts", "3.0 MiB")
        self.assertFalse(self.find("#time-section").is_displayed())


class Speed(PageTest):
    def test_load_and_redraw(self):
        self.open("large")
        self.shows("#frame-facts", "16.7 min")
        millis = self.browser.execute_script("""
            const time = (action) => {
              const start = performance.now();
              action();
              // Reading a pixel waits for the drawing.
              graph.canvas.getContext("2d").getImageData(0, 0, 1, 1);
              return performance.now() - start;
            };
            byId("search").value = "step_7";
            return {
              load: performance.getEntriesByType("navigation")[0].domComplete,
              zoom: time(() => graph.zoomTo(graph.rows[1][0].box)),
              search: time(search),
              range: time(() => timeline.select(10, 90)),
              invert: time(invert),
            };""")
        print({action: round(time) for action, time in millis.items()}, "ms")
        self.assertLess(millis.pop("load"), 10000)
        self.assertLess(max(millis.values()), 2000)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[2:])
