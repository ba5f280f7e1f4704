"""A report in headless Chromium, with no network."""

import os
import shutil
from contextlib import contextmanager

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
