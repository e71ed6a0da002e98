"""Headless Chromium, which talks to no one."""

import os
import shutil
import sys

from selenium import webdriver
from selenium.webdriver.chrome.service import Service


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
