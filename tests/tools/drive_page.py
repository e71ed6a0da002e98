"""Uses the pages that page_test.cpp and kinds_test.cpp made, in headless Chromium.

    drive_page.py FOLDER [CLASS]
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import unittest

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from browser import start_browser

HOSTILE = "</script><img src=x onerror=alert(1)>;\\x0a\\x1b[2J"
ROW = 21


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
        self.browser.get("about:blank")
        self.browser.get((pathlib.Path(sys.argv[1]).resolve() / f"{name}.html").as_uri())

    def choose(self, key, value):
        Select(self.find(f"select[data-key='{key}']")).select_by_visible_text(value)

    def rows(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0] + ' tr')].slice(1)"
            ".map((row) => [...row.cells].map((cell) => cell.textContent))", selector)

    def follow(self, selector, text):
        self.find(selector).find_element(By.XPATH, f".//button[.='{text}']").click()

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
        area = self.browser.execute_script(
            "arguments[0].scrollIntoView({block: 'nearest'});"
            "return arguments[0].getBoundingClientRect().toJSON()", self.find(selector))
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
        self.open("shop")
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
        self.choose("route", "/find")
        self.assertEqual(self.name_at(0.1, 2), "find")
        self.shows("#frame-facts", "100.0% of the selection", "20.0% of the service")
        self.shows("#heading", "Selected: 2.00 s, 20.0% of the 10.00 s of the service")

    def test_keyboard(self):
        self.open("shop")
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
        for page in ("shop", "diff"):
            self.open(page)
            self.press(Keys.DOWN, Keys.RIGHT)
            self.assertEqual(self.find("#frame-name").text, HOSTILE)
            self.shows("#filters", HOSTILE)
            self.assertEqual(self.browser.find_elements(By.TAG_NAME, "img"), [])
        self.shows("h1", HOSTILE)
        self.shows("#functions", HOSTILE)

    def test_diff_shows_what_vanished(self):
        self.open("diff")
        self.press("/", "find", Keys.ENTER)
        self.shows("#matched", "20.0% (2.00 s) → 0.0%")
        self.shows("#details", "find", "20.0% → 0.0%", "-20.0%")
        self.assertEqual(self.name_at(0.73, 1), HOSTILE)
        self.shows("#frame-facts", "within noise")

    def test_diff_tables_follow_the_filter(self):
        self.open("diff")
        self.choose("route", "/pay")
        self.find("#search").send_keys("add", Keys.ENTER)
        self.shows("#frame-facts", "71.4% → 88.9% of the selection")
        self.assertEqual(self.rows("#functions")[0][:2], ["71.4%", "88.9%"])

    def test_all_kinds_and_the_longest_wait(self):
        self.open("shop")
        self.find("[data-type=off_cpu]").click()
        self.drag(0.001, 0.497)
        self.shows("#heading", "Selected: 3.00 s")
        self.follow("#waits", "500 ms")
        self.shows("#details", "nap", "500 ms")
        self.find("[data-type=probe]").click()
        self.shows("#frame-facts", "7 hits")

    def test_bpf_source(self):
        self.open("demo")
        self.follow("#programs", "request_firewall")
        self.shows("#calls", "of other processes")
        self.follow("#calls", "bpf:request_firewall/is_denied")
        self.shows("#source", "rule * rule", "imul")
        self.shows("#health", "of stacks whole")

    def test_view_survives_reload_and_back_undoes_one_step(self):
        def view():
            return [self.name_at(0.5, 2), self.find("#matched").text, self.find("#heading").text]

        self.open("shop")
        views = [view()]
        for step in (lambda: self.point("#graph", 0.6, 2.5 * ROW).click().perform(),
                     lambda: self.find("#search").send_keys("add"),
                     lambda: self.choose("route", "/find")):
            step()
            self.assertNotEqual(view(), views[-1])
            views.append(view())
        self.browser.refresh()
        for earlier in reversed(views[1:]):
            self.assertEqual(view(), earlier)
            self.browser.back()
        self.assertEqual(view(), views[0])

    def test_wrong_address_shows_the_first_view(self):
        self.open("shop")
        self.browser.get(self.browser.current_url + "#type=x&zoom=999&steps=5-9999&function=999")
        self.shows("#frame-facts", "10.00 s")

    def test_narrow_window(self):
        self.addCleanup(self.browser.set_window_size, 1280, 1000)
        self.browser.set_window_size(500, 900)
        for page in ("demo", "diff"):
            self.open(page)
            self.assertFalse(self.browser.execute_script(
                "const all = document.documentElement; return all.scrollWidth > all.clientWidth"))

    def test_search(self):
        self.open("mixed")
        self.press("/", "/(/")
        self.shows("#matched", "Invalid regular expression")
        self.press(Keys.ESCAPE, "/", "Basket")
        self.shows("#matched", "No match")
        self.press(Keys.ESCAPE, "/", "(Basket")
        self.shows("#matched", "62.5%")
        self.press(Keys.ESCAPE, "/", "needle", Keys.ENTER)
        self.shows("#details", "needle", "20 ms")
        self.press("n")
        self.shows("#details", "needle", "10 ms")
        self.shows("#match-number", "place 2 of 2")

    def test_zoom_stays_on_its_function(self):
        self.open("mixed")
        self.press(Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER)
        self.drag(0.6, 0.99)  # Here it is the widest.
        self.assertEqual([self.name_at(at, 2) for at in (0.02, 0.98)], ["late(int)"] * 2)

    def test_escape_returns_to_the_frame(self):
        self.open("mixed")
        self.press(Keys.DOWN, Keys.DOWN, "f")
        self.shows("#function-name", "early")
        self.press(Keys.ESCAPE)
        self.assertEqual(self.browser.switch_to.active_element, self.find("#graph"))
        self.shows("#frame-name", "early")
        details = self.find("#details").rect
        self.assertLessEqual(details["y"] + details["height"], self.find("#graph").rect["y"])

    def test_samples_without_a_label(self):
        self.open("mixed")
        self.choose("route", "(none)")
        self.shows("#heading", "Selected: 120 s, 37.5%")

    def test_host_has_a_timeline(self):
        self.open("shop")
        self.choose("scope", "host")
        self.assertRegex(self.find("#range").text, "highest bar is [1-9]")

    def test_tables_agree_with_the_report(self):
        def report(*flags):
            return json.loads(subprocess.check_output(
                [os.environ["TOOL"], "report", "--json", *flags, f"{sys.argv[1]}/mixed.sband"]))

        def share(amount, whole):
            return f"{100 * amount['cpu_ns'] / whole['cpu']['total']['cpu_ns']:.1f}%"

        for key, value, flags in (("route", "all", []), ("[pid]", "2", ["--pid", "2"]),
                                  ("thread_name", "io", ["--thread", "io"])):
            self.open("mixed")
            self.choose(key, value)
            self.drag(0.2, 0.7)
            whole = report(*flags, *self.find("#range").text.split()[-4:])
            self.assertEqual(
                {row[4]: (row[0], row[2]) for row in self.rows("#functions")},
                {row["name"].split("(")[0]: (share(row["self"], whole), share(row["total"], whole))
                 for row in whole["functions"]})

        self.open("mixed")
        self.follow("#functions", "total")
        self.assertEqual([row[4] for row in self.rows("#functions")][:3], ["main", "early", "late"])
        self.follow("#functions", "copy")
        self.assertEqual([row[:2] + row[3:4] for row in self.rows("#calls")][:3], [
            ["caller", "28.1%", "walk"], ["caller", "9.4%", "late"], ["total", "37.5%", "copy"]])


class Real(PageTest):
    def test_slowest_request(self):
        self.open("tail")
        self.find("#requests button").click()
        self.assertIn("span_id", self.browser.current_url)
        self.find("#search").send_keys("refresh_cache")
        self.shows("#matched", "of the selection")

    def test_native_source(self):
        self.open("inlined")
        self.follow("#functions", "workload::innermost")
        self.shows("#source", "value = value * value + round;", "mul")


class Sizes(PageTest):
    def test_sum_and_snapshot(self):
        self.open("alloc")
        self.shows("h1", "allocated memory")
        self.shows("#frame-facts", "10.0 MiB")
        self.shows("#range", "MiB a second")
        self.open("heap")
        self.shows("#frame-facts", "3.0 MiB")
        self.assertFalse(self.find("#time-section").is_displayed())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[2:])
