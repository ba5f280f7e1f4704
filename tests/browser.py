"""A report in headless Chromium, with no network.

``python tests/browser.py report.html`` times the opening of each of its views.
"""

import os
import shutil
import statistics
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@contextmanager
def chromium():
    names = os.environ.get("WAYWORD_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"
    program = next(filter(None, (shutil.which(name) for name in names if name)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH, and WAYWORD_CHROMIUM does not name it")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def opened(browser, file, view="", **options):
    """Yield a drawn page. It must log no error, open no dialog and ask for no other file."""
    options = {"viewport": {"width": 1360, "height": 860}, **options}
    with browser.new_context(offline=True, **options) as context:
        page, faults, address = context.new_page(), [], file.absolute().as_uri()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda ask: ask.url.startswith(address) or faults.append(ask.url))
        page.goto(f"{address}#{view}")
        page.locator('main[aria-busy="false"]').wait_for()
        yield page
        assert not faults, faults


def choose_run(page, label):
    """Show a run's items, by its label such as "speaker · val_unseen"."""
    before = page.locator(".browser").element_handle()
    page.get_by_label("Run", exact=True).select_option(label=label)
    before.wait_for_element_state("hidden")


def opening_seconds(browser, file, view):
    """From asking for the file, in a new browser context, until the view has been painted."""
    painted = "new Promise(r => requestAnimationFrame(() => setTimeout(r)))"
    with opened(browser, file, view) as page:
        return page.evaluate(f"{painted}.then(() => performance.now())") / 1000


def time_views(file, repeats=5):
    with chromium() as browser:
        with opened(browser, file) as page:
            runs = {
                a.get_attribute("href")[1:]: a.inner_text()
                for a in page.locator(".board th a").all()
            }
        for view in ("leaderboard", "training", "compare", *runs):
            times = [opening_seconds(browser, file, view) for _ in range(repeats)]
            median, name = statistics.median(times), f"{view} {runs.get(view, '')}"
            print(f"{name:40} median {median:.2f} s, slowest {max(times):.2f} s")


if __name__ == "__main__":
    time_views(Path(sys.argv[1]))
