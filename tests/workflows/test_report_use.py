"""Ordinary jobs in the report, on real routes through several floors and on long curves."""

import json
import math
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from browser import choose_run, chromium, opened
from playwright.sync_api import expect
from toy import write_json, write_lines

from wayword.scoring import Scorer, compare, publish
from wayword.scoring.storage.traces import attach_traces, write_traces
from wayword.workflows.report.contents import write_report

RUNS = {
    "walker": "speaker_follower_greedy",
    "random": "random",
    "sf": "sf_origin",
    "sf2": "sf_BLEU300",
}
WALKER = "items?run=walker&item="
STAIRS = "932_2"
CROWDED = "items?run=sf2&item=3571_2", WALKER + "2787_0", WALKER + STAIRS
ROUTE_TURNS = '.turns dt:text-is("Route") + dd [data-steps]'
PHONE = {"width": 390, "height": 800}


def traced(result, folder):
    """Give one route the trace of a policy whose teacher would have gone back to the start."""
    rows = result.items.select(["item", "route", "instruction"]).to_pylist()
    for row in rows:
        row["decisions"] = []
    (row,) = (row for row in rows if row["item"] == STAIRS)
    route, row["tent_tokens"] = row["route"], row["instruction"].split() * 2
    row["decisions"] = [
        {"followed": "own", "step": step, "chosen": chosen, "teacher": route[min(step + 1, 1)]}
        for step, chosen in enumerate([*route[1:], "STOP"])
    ]
    shape = len(route), len(row["tent_tokens"])
    row["tent"] = np.random.default_rng(0).uniform(1 - result.metrics["sr"], 1, shape).tolist()
    write_traces(folder / "trace.parquet", rows)
    return attach_traces(result, folder / "trace.parquet")


@pytest.fixture(scope="module")
def scored(data, tmp_path_factory):
    scores, results = tmp_path_factory.mktemp("real"), {}
    for name, file in RUNS.items():
        metrics = "cider,bleu_4,turn_accuracy" if name.startswith("sf") else None
        scorer = Scorer(
            data / "r2r/R2R_val_unseen.json", graphs=data / "connectivity", metrics=metrics
        )
        results[name] = scorer(data / f"outputs/{file}_val_unseen.json.gz")
        publish(results[name] if metrics else traced(results[name], scores), name, scores)
        if not metrics:
            publish(replace(results[name], split="val_seen"), name, scores)
    publish(replace(results["walker"], split="val_seen"), "another", scores)
    return write_report(
        None, scores=scores, graphs=data / "connectivity", captions=data / "captions"
    ).report, results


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


@pytest.mark.slow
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
        for view in ("items?run=sf&item=774_2", WALKER + "1998_2", WALKER + "542_2", *CROWDED):
            go(page, view)
            expect(page.locator(".facing")).to_have_count(1)
            labels, dots = (
                [e.bounding_box() for e in page.locator(s).all()] for s in (".label", ".step text")
            )
            assert labels and not any(overlap(a, b) for a in labels for b in dots)
            for panel in page.locator(".detail .map").all():
                boxes = [dot.bounding_box() for dot in panel.locator(".step > :first-child").all()]
                middles = [(b["x"] + b["width"] / 2, b["y"] + b["height"] / 2) for b in boxes]
                assert all(math.dist(a, b) > 17 for a, b in combinations(middles, 2))


def test_the_map_stays_in_view_and_lights_both_ways(browser, scored):
    with opened(
        browser, scored[0], "items?run=sf&item=774_2", viewport={"width": 800, "height": 500}
    ) as page:
        page.locator(ROUTE_TURNS).first.hover()
        expect(page.locator(".step.lit")).to_be_in_viewport()
        page.locator(".step").first.hover()
        expect(page.locator(f"{ROUTE_TURNS}.lit")).to_have_count(1)


def test_on_a_phone_the_lit_steps_floor_stays_in_view(browser, scored):
    with opened(browser, scored[0], WALKER + "7306_0", viewport=PHONE) as page:
        expect(page.locator(".detail h2")).to_be_in_viewport()
        assert page.locator(".detail .map").count() == 3
        for step in page.locator(".steps li").all():
            step.click()
            assert len(step.locator("small").inner_text().split()) > 1
            expect(page.locator(".step.lit")).to_be_in_viewport(ratio=0.9)


def test_the_item_that_was_shown_stays_and_is_counted_only_if_it_matches(browser, scored):
    with opened(browser, scored[0], "items?run=walker") as page:
        heading = page.locator(".detail h2").first
        item = heading.text_content()
        visit(page, "Compare")
        expect(heading).to_contain_text(item)
        go(page, WALKER + "374_1")
        for run, item in ("sf", "374_2"), ("walker", "374_1"):
            choose_run(page, f"{run} · val_unseen")
            expect(heading).to_contain_text(item)
        go(page, WALKER + '2559_2&q="pool table"')
        texts = scored[1]["walker"].items["instruction"].to_pylist()
        count = sum("pool table" in text.lower() for text in texts)
        expect(page.locator(".pager span")).to_contain_text(f"1\u2013{count} of {count} found")
        expect(page.locator('[aria-selected="true"]')).to_contain_text("no match")


def test_links_hold_names_and_choices_are_kept(browser, scored):
    with opened(browser, scored[0], "items?run=walker") as page:
        heading, search = page.locator(".detail h2"), page.get_by_role("searchbox")
        search.fill("42_2")
        expect(page.locator(".summary b").first).to_have_text("42_2")
        assert page.locator(".summary b").count() > 1 and page.evaluate(
            "CSS.highlights.get('found').size"
        )
        search.fill("\u201cstop five steps\u201d")
        expect(heading).to_contain_text("2559_2")
        # `page.url` hears of a new address only some time after the page has set it.
        link = page.evaluate("location.hash").removeprefix("#")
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
            page.get_by_role("button", name=name, exact=True).first.press("Enter")
            expect(page.get_by_role("button", name=name, exact=True).first).to_be_focused()
        page.get_by_role("link", name="walker").first.press("Enter")
        expect(page.locator(".rows")).to_be_focused()
        page.get_by_role("button", name="Next").press("Enter")
        expect(page.get_by_role("button", name="Next")).to_be_focused()
        page.go_back()
        expect(page.locator(".board th[aria-sort]")).to_have_text(["cider", "spl", "sr"])
        page.reload()
        expect(page.locator(".board th[aria-sort]")).to_have_text(["cider", "spl", "sr"])


def test_a_phone_shows_the_ranked_value_and_the_paired_test_is_compares(browser, scored):
    report, results = scored
    with opened(browser, report, viewport=PHONE) as page:
        board = page.locator(".board").first
        title, value = board.locator("th[aria-sort]"), board.locator("tbody td").first
        expect(title).to_have_text(value.get_attribute("data-metric"))
        expect(value).to_be_in_viewport(ratio=1)
        assert title.bounding_box()["x"] == value.bounding_box()["x"]
        assert board.locator("[data-metric=bleu_4].best span").all_text_contents() == ["25.9"] * 2
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        expect(board.locator(".count")).to_have_text(
            [f"n = {results[name].counts['turn_accuracy']}" for name in ("sf2", "sf")]
        )
        board.get_by_text("within noise").click()

        for found in compare(results["sf2"], results["sf"]):
            verdict = page.locator(f".paired [data-metric={found.metric}] .verdict")
            wanted = f"{100 * found.low:+.1f} to {100 * found.high:+.1f}, p = {found.p:.3f}"
            expect(verdict).to_contain_text(wanted.replace("-", "\u2212"))
        cells = page.locator(".rows td.number").all_text_contents()
        gains = [float(text.replace("\u2212", "-")) for text in cells]
        assert gains == sorted(gains) and gains[0] < 0
        assert [h.split(":")[0] for h in page.locator(".detail h2").all_text_contents()] == [
            "sf2",
            "sf",
        ]


def visit(page, name):
    before = page.locator("main > *").last.element_handle()
    page.get_by_role("link", name=name, exact=True).click()
    before.wait_for_element_state("hidden")


@pytest.mark.slow
def test_items_and_compare_share_what_the_reader_chose(browser, scored):
    with opened(browser, scored[0], WALKER + STAIRS) as page:
        headings, pager = page.locator(".detail h2"), page.locator(".pager span")
        visit(page, "Compare")
        expect(headings).to_contain_text([f"walker: {STAIRS}", f"random: {STAIRS}"])
        verdicts = page.locator(".paired .chip")
        expect(verdicts.nth(1)).to_have_text("walker is better")  # of ne, where less is better
        expect(page.locator(".paired [data-metric=sr]")).to_contain_text("p < 0.001")
        page.get_by_label("Metric").select_option("ne")
        expect(pager).to_contain_text("1\u201350")
        expect(headings.first).to_contain_text(STAIRS)
        page.locator(".rows").focus()
        for _ in range(25):
            page.keyboard.press("ArrowDown")
        expect(chosen := page.locator('[aria-selected="true"]')).to_be_in_viewport(ratio=0.95)
        item = chosen.locator("b").text_content()
        choose_run(page, "walker · val_seen")
        expect(headings).to_contain_text([f"walker: {item}", f"random: {item}"])
        visit(page, "Items")
        expect(headings).to_contain_text([item])
        expect(page.get_by_label("Run", exact=True).locator(":checked")).to_have_text(
            "walker · val_seen"
        )

        # An item that merely came first is not followed.
        go(page, "compare?run=sf")
        choose_run(page, "random · val_unseen")
        expect(page.locator(".rows tbody tr").first).to_have_attribute("aria-selected", "true")
        expect(pager).to_contain_text("1\u201350")
        assert "\u22120.0 " not in page.locator("main").inner_text()


@pytest.mark.slow
def test_a_search_puts_the_phrase_first_and_nothing_is_dropped(browser, scored):
    with opened(browser, scored[0], "items?run=walker") as page:
        heading, search = page.locator(".detail h2"), page.get_by_role("searchbox")
        search.fill("pool table")
        held = ["pool table" in t.lower() for t in page.locator(".summary small").all_inner_texts()]
        assert held == sorted(held, reverse=True) and held[0]
        item = heading.text_content()
        page.get_by_role("button", name="scan").click()
        expect(heading).to_have_text(item)
        choose_run(page, "sf · val_unseen")
        expect(search).to_have_value("pool table")
        expect(heading).to_contain_text(item.partition("_")[0])
        item = heading.text_content()
        for query in ("no such words", ""):
            search.fill(query)
        expect(heading).to_have_text(item)


def test_turns_are_named_by_their_own_angles(browser, scored):
    with opened(browser, scored[0], "items?run=sf&item=2658_2") as page:
        expect(page.locator(ROUTE_TURNS)).to_have_text(
            [
                *("around 175° at 0", "right 39° at 2", "right 51° at 3"),
                "right 35° at 4, which ends a turn around",
            ]
        )


LEAST_TEXT = """texts => Math.min(...texts.map(
    text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


@pytest.mark.slow
def test_floors_verdicts_and_tent_fit_a_phone_and_compare(browser, scored):
    view = f"compare?run=walker&other=random&item={STAIRS}"
    with opened(browser, scored[0], view, has_touch=True) as page:
        for size in ({"width": 1200, "height": 800}, PHONE):
            page.set_viewport_size(size)
            assert page.locator(".detail .map").count() > 2
            assert page.locator(".floors text").evaluate_all(LEAST_TEXT) >= 11
            page.wait_for_function(
                """() => [...document.querySelectorAll('.strips')].every(
                    holder => holder.firstChild.width.baseVal.value === holder.clientWidth)"""
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        first, second = (
            plot.locator(".token").all_text_contents() for plot in page.locator(".tent").all()
        )
        assert first == second and len(first) == 2 * len(
            page.locator(".said").first.inner_text().split()
        )
        deltas = page.get_by_label("Delta")
        assert deltas.first.input_value() == deltas.last.input_value()
        deltas.first.select_option("1")
        expect(deltas.last).to_have_value("1")

        detail = page.locator(".detail").first
        detail.locator(".decisions .wrong").first.tap()
        expect(detail.locator(".map .teacher.lit")).to_have_count(1)
        detail.locator(".step").first.tap()
        expect(detail.locator(".decisions .lit")).to_have_text("0 move")
        page.keyboard.press("Tab")
        expect(detail.locator(":focus")).to_have_class(re.compile("lit"))

        go(page, "leaderboard")
        board = page.locator(".board").nth(1)
        board.get_by_role("button", name="sdtw").click()
        for part in (board.get_by_role("link", name="random"), board.locator("th[aria-sort]")):
            expect(part).to_be_in_viewport(ratio=1)


def test_curves_say_what_they_cannot_draw(browser, tmp_path):
    for name, every in (("often", 10), ("seldom", 25)):
        lines = (
            {"iteration": i, "split": "train", "loss": 50 - i} for i in range(every, 51, every)
        )
        write_json(tmp_path / f"runs/{name}/0/settings.json", {})
        write_lines(tmp_path / f"runs/{name}/0/metrics.jsonl", map(json.dumps, lines))
    with opened(browser, write_report(tmp_path).report, "training") as page:
        page.locator("figure > svg").press("Home")
        expect(page.locator("output")).to_have_text("At 10often: 40seldom: 25 at 25")
        page.get_by_label("Log scale").check()
        page.get_by_label("From iteration").fill("20")
        page.reload()
        expect(page.locator("figure")).to_contain_text("lie on the lower edge")
        assert len(page.locator("figure .curve").first.get_attribute("points").split()) == 4
        page.get_by_label("From iteration").fill("60")
        expect(page.locator("figure")).to_contain_text("Nothing was logged in this range")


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
