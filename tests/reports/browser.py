"""A headless Chromium, for pages on disk."""

import os
import shutil

_QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")


def start():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAMS[0]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_QUIET, *(["--no-sandbox"] if is_root else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(PROGRAMS[1]))


def show(browser, path, width, height=800):
    """A window cannot be as narrow as a phone, so the page is told that it is."""
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(path.as_uri())
