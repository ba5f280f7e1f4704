"""The served page in a real browser: by mouse, by keyboard, and by touch at a phone's width."""

from contextlib import contextmanager

import pytest
from browser import chromium
from playwright.sync_api import expect
from serving import serving, three_models

from wayword.workflows.report import marks
from wayword.workflows.serve.study import read_participants

pytestmark = pytest.mark.slow

HOSTILE = "Turn left and enter the kitchen. Stop by the sink. </textarea><img src=x>"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return three_models(tmp_path_factory.mktemp("three")) / "work"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def server(work):
    with serving("--work", work) as client:
        yield client


@contextmanager
def visiting(browser, root, view="", **options):
    """Yield a page that throws no error, fits its window, and asks only its own server."""
    with browser.new_context(**{"reduced_motion": "reduce"} | options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Security" in line.text and faults.append(line.text))
        page.on("request", lambda ask: ask.url.startswith(root) or faults.append(ask.url))
        page.goto(f"{root}#{view}")
        settled(page)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not faults and page.locator("img").count() == 0


def settled(page):
    page.locator('main[aria-busy="false"] .card').wait_for()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def in_address(page, name):
    return page.evaluate("name => new URLSearchParams(location.hash.split('?')[1]).get(name)", name)


def test_follow_by_keyboard_and_its_address(browser, server):
    view = "follow?scan=house2&stops=0"
    with visiting(browser, server.root, view, reduced_motion="no-preference") as page:
        page.get_by_role("application").focus()
        press(page, "ArrowRight", "ArrowUp", "Enter")
        assert in_address(page, "stops") == "4"
        expect(page.get_by_role("application")).to_be_focused()
        page.get_by_label("Instruction").fill(HOSTILE)
        press(page, "Enter")
        heading = float(in_address(page, "heading"))
        asked = {"scan": "house2", "stops": [4], "heading": heading, "text": HOSTILE}
        walked = server("follow", model="map", **asked)
        for _ in range(2):
            expect(page.locator(".steps small")).to_have_text([s for _, s in walked["steps"]])
            expect(page.locator(".sure")).to_have_text([f"{c:.0%}" for c in walked["chances"]])
            expect(page.locator(".step")).to_have_count(len(set(walked["nodes"])))
            expect(page.get_by_label("Instruction")).to_have_value(HOSTILE)
            page.reload()
        page.get_by_label("Instruction").fill("Gehen Sie nach links.")
        press(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text("does not know most of the words")
        page.go_back()
        expect(page.get_by_label("Instruction")).to_have_value(HOSTILE)


def test_describe_a_clicked_route_and_then_walk_it(browser, server, monkeypatch):
    monkeypatch.setattr(marks, "FLAG_THRESHOLD", 0)  # this checker has hardly been trained
    with visiting(browser, server.root, "describe?scan=house2&stops=0") as page:
        page.locator(".pick").last.click()
        settled(page)
        state = {"scan": "house2", "stops": list(map(int, in_address(page, "stops").split(".")))}
        nodes, box = server("route", **state)["nodes"], page.get_by_label("Instruction")
        expect(box).to_have_value(server("describe", model="transformer", **state))
        expect(page.locator(".steps li")).to_have_count(len(nodes))
        box.fill(HOSTILE)
        expect(page.locator(".checked > p").first).to_have_text(HOSTILE)
        (doubt, *_) = server("check", model="checker", text=HOSTILE, **state)["doubts"]
        page.locator(".checked mark").first.hover()
        expect(page.locator(".step.lit text")).to_have_text(list(map(str, doubt["steps"])))

        page.get_by_role("link", name="Walk").click()
        expect(page.locator(".said")).to_have_text(HOSTILE)
        assert page.locator(".map").count() == 0
        for step, node in enumerate(nodes[1:], 1):
            # Look round until the way ahead is the right one.
            for turns in range(4):
                press(page, *["ArrowRight"] * 3 * turns, "ArrowUp")
                if (trail := in_address(page, "trail")) == ".".join(map(str, nodes[: step + 1])):
                    break
                if trail and trail.count(".") == step:
                    page.go_back()
                page.reload()
                settled(page)
            assert in_address(page, "trail").endswith(f".{node}")
        press(page, "0")
        expect(page.get_by_role("status")).to_have_text("You arrived: 0.0 m from the goal")


def test_a_study_on_a_phone_goes_on_after_a_reload(browser, work, tmp_path):
    options = "--study", tmp_path, "--runs=transformer,people", "--each=2", "--url=http://lab.test"
    with (
        serving("--work", work, *options) as server,
        visiting(browser, server.root, **PHONE) as page,
    ):
        page.get_by_role("button", name="Begin").tap()
        page.locator(".ways button").first.tap()
        settled(page)
        shown = page.locator(".walker").inner_text()
        page.reload()
        expect(page.locator(".walker")).to_have_text(shown, use_inner_text=True)
        sizes = [button.bounding_box() for button in page.get_by_role("button").all()]
        assert min(min(box["width"], box["height"]) for box in sizes) >= 36
        for name in ("Stop here", "6", "Stop here", "Skip"):
            page.get_by_role("button", name=name, exact=True).tap()
            settled(page)
        expect(page.locator("main")).to_contain_text("You are participant 1")
    (own,) = read_participants(tmp_path)
    assert [(len(walk.trail), walk.rating) for walk in own.walks] == [(2, 6), (1, None)]
    assert all(walk.seconds > 0 for walk in own.walks)
