"""Ordinary jobs in the report, on real routes through several floors and on long curves."""

import json
import math

import pytest
from browser import choose_run, chromium, opened
from playwright.sync_api import expect
from toy import write_json, write_lines

from wayword.scoring import Scorer, compare, publish
from wayword.workflows.report.contents import write_report

RUNS = {
    "walker": "speaker_follower_greedy",
    "random": "random",
    "sf": "sf_origin",
    "sf2": "sf_BLEU300",
}
WALKER = "items?run=walker&item="


@pytest.fixture(scope="module")
def scored(data, tmp_path_factory):
    scores, results = tmp_path_factory.mktemp("real"), {}
    for name, file in RUNS.items():
        metrics = "cider,bleu_4,turn_accuracy" if name.startswith("sf") else None
        scorer = Scorer(
            data / "r2r/R2R_val_unseen.json", graphs=data / "connectivity", metrics=metrics
        )
        results[name] = scorer(data / f"outputs/{file}_val_unseen.json.gz")
        publish(results[name], name, scores)
    return write_report(None, scores=scores, graphs=data / "connectivity").report, results


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def go(page, view):
    before = page.locator("main > *").first.element_handle()
    page.evaluate("view => { location.hash = view }", view)
    before.wait_for_element_state("hidden")


def overlap(a, b):
    sides = ("x", "width"), ("y", "height")
    return all(a[p] < b[p] + b[size] - 2 and b[p] < a[p] + a[size] - 2 for p, size in sides)


def test_the_map_tells_floors_direction_and_heading(browser, scored):
    with opened(browser, scored[0]) as page:
        for item in ("2559_2", "7158_1", "374_1"):
            go(page, WALKER + item)
            (ended,) = page.locator(".detail .map:has(.label.end)").all()
            assert ended.locator(".goal").count() == 0 and page.locator(".goal").count() == 1
            assert page.locator(".detail .stairs").count() >= 2
        go(page, WALKER + "6620_1")
        (steps,) = (
            len(r["path"]) - 1
            for r in scored[1]["walker"].items.to_pylist()
            if r["item"] == "6620_1"
        )
        assert page.locator(".reference-arrow").count() >= steps
        for view in ("items?run=sf&item=774_2", WALKER + "1998_2", WALKER + "542_2"):
            go(page, view)
            expect(page.locator(".facing")).to_have_count(1)
            labels, dots = (
                [e.bounding_box() for e in page.locator(s).all()] for s in (".label", ".step text")
            )
            assert labels and not any(overlap(a, b) for a in labels for b in dots)


def test_the_map_stays_in_view_and_lights_both_ways(browser, scored):
    with opened(
        browser, scored[0], "items?run=sf&item=774_2", viewport={"width": 800, "height": 500}
    ) as page:
        page.locator(".turns [data-steps]").first.hover()
        expect(page.locator(".step.lit")).to_be_in_viewport()
        page.locator(".step").first.hover()
        expect(page.locator(".turns .lit")).to_have_count(1)


def test_links_hold_names_and_choices_are_kept(browser, scored):
    with opened(browser, scored[0], "items?run=walker") as page:
        heading, search = page.locator(".detail h2"), page.get_by_role("searchbox")
        search.fill("42_2")
        expect(page.locator(".summary b").first).to_have_text("42_2")
        assert page.locator(".summary b").count() > 1 and page.evaluate(
            "CSS.highlights.get('found').size"
        )
        search.fill("\u201cstop five steps\u201d")
        link = page.url.partition("#")[2]
        search.fill("")
        page.get_by_label("Metric").select_option("spl")
        expect(heading).to_contain_text("2559_2")
        choose_run(page, "random · val_unseen")
        expect(heading).to_contain_text("2559_2")
        page.go_back()
        expect(page.get_by_label("Run", exact=True).locator(":checked")).to_contain_text("walker")
        expect(page.get_by_label("Metric")).to_have_value("spl")
        go(page, "items?run=walker&item=1998_2&q=no+such+words")
        expect(heading).to_contain_text("1998_2")
        for view, notice in (
            ("items?run=gone", "no run named gone"),
            ("items/0/1_0", "no such page"),
        ):
            go(page, view)
            expect(page.locator("main")).to_contain_text(notice)
    with opened(browser, scored[0], link) as page:
        expect(page.locator(".detail h2")).to_contain_text("2559_2")


def test_the_keyboard_keeps_its_place(browser, scored):
    with opened(browser, scored[0]) as page:
        for name in ("spl", "cider"):
            page.get_by_role("button", name=name, exact=True).press("Enter")
            expect(page.get_by_role("button", name=name, exact=True)).to_be_focused()
        page.get_by_role("link", name="walker").press("Enter")
        expect(page.locator(".rows")).to_be_focused()
        page.get_by_role("button", name="Next").press("Enter")
        expect(page.get_by_role("button", name="Next")).to_be_focused()
        page.go_back()
        expect(page.locator(".board th[aria-sort]")).to_have_text(["cider", "spl"])


def test_a_phone_shows_the_ranked_value_and_the_paired_test_is_compares(browser, scored):
    report, results = scored
    with opened(browser, report, viewport={"width": 390, "height": 800}) as page:
        board = page.locator(".board").first
        title, value = board.locator("th[aria-sort]"), board.locator("tbody td").first
        expect(title).to_have_text(value.get_attribute("data-metric"))
        expect(value).to_be_in_viewport(ratio=1)
        assert title.bounding_box()["x"] == value.bounding_box()["x"]
        assert board.locator("[data-metric=bleu_4].best span").all_text_contents() == ["25.9"] * 2
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        board.get_by_text("within noise").click()

        for found in compare(results["sf2"], results["sf"]):
            text = page.locator(f".paired [data-metric={found.metric}] small").text_content()
            low, _, high, *_ = text.replace("\u2212", "-").replace(",", "").split()
            assert (float(low), float(high)) == pytest.approx(
                (100 * found.low, 100 * found.high), abs=0.3
            )
        cells = page.locator(".rows td.number").all_text_contents()
        gains = [float(text.replace("\u2212", "-")) for text in cells]
        assert gains == sorted(gains) and gains[0] < 0
        assert [h.split(":")[0] for h in page.locator(".detail h2").all_text_contents()] == [
            "sf2",
            "sf",
        ]


def test_any_value_of_a_long_curve_can_be_read(browser, tmp_path):
    for rate, seed in ((1, 0), (1, 1), (2, 0)):
        folder = tmp_path / f"runs/speaker{'-seed' + str(seed) if rate == 1 else ''}/{rate}{seed}"
        write_json(
            folder / "settings.json",
            {"facts": 3, "clip": rate, "seed": seed, "select_metric": "cider"},
        )
        lines = [
            {"iteration": i, "split": "train", "loss": (1 + seed) * rate * 8e4 / i}
            for i in range(100, 80_001, 100)
        ]
        lines += [
            {"iteration": i, "split": "val", "cider": math.sin(i / 2e4)}
            for i in range(1000, 80_001, 1000)
        ]
        write_lines(folder / "metrics.jsonl", map(json.dumps, lines))
    with opened(browser, write_report(tmp_path).report, "training", has_touch=True) as page:
        labels = page.locator(".legend label > span:has(b)")
        expect(labels).to_have_text(["speaker clip=1", "speaker clip=2"])
        expect(page.locator(".kept title").first).to_contain_text("31,000")
        loss = page.locator("figure", has_text="loss")
        picture, shown = loss.locator("svg"), loss.locator("output")
        expect(loss.locator(".band")).to_have_count(1)
        for key in ("Home", "ArrowRight"):
            picture.press(key)
        expect(shown).to_have_text("At 200speaker (clip=1): 600 (400 to 800)speaker (clip=2): 800")
        for point in (picture.tap, picture.hover):
            picture.press("Home")
            point()
            expect(shown).to_contain_text("At 35,")
        page.get_by_label("Log scale").check()
        expect(picture.get_by_text("100", exact=True)).to_have_count(1)
        page.get_by_label("From iteration").fill("79900")
        assert len(picture.locator(".curve").first.get_attribute("points").split()) == 2
        labels.first.click()
        page.get_by_role("link", name="Leaderboard").click()
        page.go_back()
        expect(page.locator(".legend input:checked")).to_have_count(1)
