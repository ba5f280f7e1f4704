"""Reports of scored files alone, on a house small enough to check by eye."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from browser import choose_run, chromium, opened
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from scipy import stats
from toy import connectivity, episode, write_json, write_lines

from wayword.features.support.job_log import write_record
from wayword.features.text import tokenize
from wayword.scoring import Result, Scorer, compare, open_scores, publish
from wayword.scoring.columns import SCHEMA
from wayword.scoring.directions import load_lexicon
from wayword.scoring.result import item_table
from wayword.scoring.significance import intervals, resample
from wayword.scoring.storage.tables import list_scorings
from wayword.scoring.storage.traces import attach_traces
from wayword.workflows.report.contents import write_report
from wayword.workflows.report.marks import checked_text, pieces, reference_pieces
from wayword.workflows.run.journal import RecipeStep

HOSTILE = '</script><img src=x onerror="alert(1)"><!-- {{ 7*7 }} & \u2028 é'
# North from A to B, then east to C or west to D.
HOUSE = {"A": (0, 0, 0), "B": (0, 4, 0), "C": (4, 4, 0), "D": (-4, 4, 0)}
RIGHT, LEFT = "Walk on, then Turn Right at the sofa.", "Go ahead and turn left by the piano."
TEXTS = {"1": RIGHT, "2": f"Turn right. {HOSTILE}", "3": "", "4": "Go ahead and turn left."}
METRICS = ["bleu_1", "rouge_l", "turn_accuracy"]


def record_note(scores, note, scorings):
    stages = [vars(RecipeStep("score", f"{s.run} {s.split}")) for s in scorings]
    write_record(scores, {"record": "1", "status": "done", "stages": stages, "note": note})


def with_columns(result, **columns):
    return replace(
        result, items=item_table({n: result.items[n] for n in result.items.column_names} | columns)
    )


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    folder = tmp_path_factory.mktemp("house")
    graphs, scores = folder / "graphs", folder / "scores"
    write_json(graphs / "s_connectivity.json", connectivity(HOUSE, ["AB", "BC", "BD"]))
    episodes = [
        episode(1, "ABC", RIGHT),
        episode(2, "ABD", LEFT),
        episode(3, "ABC", HOSTILE),
        episode(4, "ABD", LEFT),
    ]
    dataset = write_json(folder / "Toy_val_unseen.json", episodes)
    scorer = Scorer(dataset, graphs=graphs, metrics=METRICS)
    sofa, piano, door = ({"words": [w], "matched": w == "sofa"} for w in ("sofa", "piano", "door"))
    tuples = {"candidate_tuples": [[sofa, door]] * 4, "reference_tuples": [[sofa, piano]] * 4}
    claims = [
        {"start": 0, "end": 2, "text": "walk on", "wrong": 0.1},
        {"start": 8, "end": 9, "text": "sofa", "wrong": 0.9, "suggestion": "<b>bed"}
        | {"steps": [1], "evidence": "Step 1: a <i>bed."},
    ]
    checked = {"spans": [claims, [], [], []], "stops_short": [0.7, 0, 0, 0]}
    publish(with_columns(scorer(TEXTS), **tuples, **checked), HOSTILE, scores)
    publish(scorer({str(e["path_id"]): e["instructions"][0] for e in episodes}), "people", scores)
    publish(scorer({"1": RIGHT}, partial=True), "one-path", scores)

    walker = Scorer(dataset, graphs=graphs)
    for name, route in (("east", "ABC"), ("still", "A")):
        steps = [[viewpoint, 0, 0] for viewpoint in route]
        result = walker([{"instr_id": f"{k}_0", "trajectory": steps} for k in TEXTS])
        if name == "east":
            made = [
                {"followed": "own", "step": t, "chosen": chosen, "teacher": teacher}
                for t, (chosen, teacher) in enumerate([("B", "B"), ("C", "D"), ("STOP", "B")])
            ]
            tent = [[1, 0.95, 1], [0.9, 1, 1], [np.nan] * 3]
            result = with_columns(
                result,
                decisions=[made] * 4,
                tent=pa.array([tent] * 4, SCHEMA.field("tent").type),
                tent_tokens=[["go", "</script>", "<EOS>"]] * 4,
            )
        publish(result, name, scores)
    record_note(scores, HOSTILE, list_scorings(scores))
    write_report(None, scores=scores, graphs=graphs)
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, house):
    with opened(browser, house / "scores/report.html") as drawn:
        yield drawn


def test_past_the_limit_earlier_runs_keep_their_scores(browser, house, tmp_path, monkeypatch):
    monkeypatch.setattr("wayword.workflows.report.contents.MAX_DETAILED", 2)
    written = write_report(None, scores=house / "scores", out=tmp_path / "r.html")
    assert written.scorings == 5 and sum(gap["part"] == "items" for gap in written.gaps) == 3
    with opened(browser, written.report) as page:
        page.get_by_role("link", name="people").click()
        expect(page.locator("main")).to_contain_text("Choose it with --run")


def test_a_perturbed_result_stands_apart_and_says_so(browser, house, tmp_path):
    scorer = Scorer(house / "Toy_val_unseen.json", graphs=house / "graphs", metrics="sr")
    for own, route in (scorer.perturbed("swap-sides"), "A"), (scorer, "ABC"):
        publish(own({f"{k}_0": list(route) for k in TEXTS}), "map", tmp_path)
    with opened(browser, write_report(None, scores=tmp_path).report) as page:
        assert page.locator(".board [data-metric=sr] span").all_text_contents() == ["50.0", "0.0"]
        expect(page.locator(".board").last).to_contain_text("perturbed, by swap-sides")
        page.get_by_role("link", name="map").last.click()
        expect(page.locator(".detail")).to_contain_text("perturbed, by swap-sides")


def open_run(page, name):
    page.get_by_role("link", name=name).click()
    page.locator(".detail h2").wait_for()


def listed(page):
    return page.locator(".summary b").all_text_contents()


def points(line):
    return np.array([p.split(",") for p in line.get_attribute("points").split()], float)


def test_leaderboard_ranks_within_a_signature(page):
    whole, partial, routes = page.locator(".board").all()
    assert whole.locator("tbody th a").all_text_contents() == ["people", HOSTILE]
    assert whole.locator("[data-metric=bleu_1]").first.text_content() == "100.0100.0\u2013100.0"
    assert partial.locator("tbody a").all_text_contents() == ["one-path"]
    for words in ("ranked apart", "partial: 3 missing", "no interval"):
        expect(partial).to_contain_text(words)
    expect(routes).not_to_contain_text("ranked apart")
    assert routes.locator("[data-metric=sr] span").all_text_contents() == ["50.0", "0.0"]
    routes.get_by_role("button", name="ne", exact=True).click()
    assert routes.locator("[data-metric=ne] span").all_text_contents() == ["4.00", "8.00"]


def test_seeds_make_one_row_and_a_note_stays_with_its_run(browser, line, tmp_path):
    paths = [episode(n, "ABCD", "Go.") for n in range(10)]
    scorer = Scorer(line.write_split(*paths), graphs=line.graphs, metrics="sr")
    results = {}
    for name, arrived in {"map-seed0": 8, "map-seed1": 9, "agent": 1}.items():
        results[name] = scorer({f"{n}_0": list("ABCD" if n < arrived else "A") for n in range(10)})
        publish(results[name], name, scores := tmp_path / "scores")
    record_note(scores, "It sees no image.", list_scorings(scores)[-1:])
    (test,) = compare([results["map-seed0"], results["map-seed1"]], results["agent"])
    with opened(browser, write_report(None, scores=scores).report) as page:
        assert page.locator("[data-metric=sr] span").all_text_contents() == ["85.0", "10.0"]
        expect(page.locator(".against").last).to_contain_text(f"{-100 * test.high:.1f}, p <")
        arrow = "heading => getComputedStyle(heading, '::after').content"
        assert "↑" in page.locator("th[aria-sort]").evaluate(arrow)
        expect(page.locator(".board")).to_contain_text("agent: It sees no image.")
        page.get_by_role("link", name="seed1").click()
        page.locator(".detail h2").wait_for()
        expect(page.locator("body")).not_to_contain_text("no image")


def test_items_come_worst_first_and_can_be_sorted_and_searched(page):
    open_run(page, "onerror")
    assert listed(page) == ["3", "2", "4", "1"]
    page.get_by_role("button", name="bleu_1").click()
    assert listed(page) == ["1", "4", "2", "3"]
    page.get_by_label("Metric").select_option("turn_accuracy")
    # The empty text has no turn to judge: it is kept, and is not ranked as a zero.
    assert page.locator(".rows td.number").all_text_contents() == [
        "0.0",
        "100.0",
        "100.0",
        "\u2013",
    ]
    for query, found in (("PIANO", ["2", "4"]), ('"turn right" piano', ["2"]), (".*", [])):
        page.get_by_role("searchbox").fill(query)
        assert listed(page) == found
    expect(page.locator(".detail")).to_contain_text("No item matches")


def test_turns_and_tuples_are_marked_and_text_stays_text(page):
    open_run(page, "onerror")
    assert page.locator(".references li").text_content() == HOSTILE
    page.locator(".rows").press("ArrowDown")
    assert page.locator(".said").text_content() == TEXTS["2"]
    assert page.locator(".said mark.wrong").all_text_contents() == ["Turn right"]
    assert page.locator(".references mark.missed").all_text_contents() == ["turn left"]
    assert page.locator(".map .label.missed").all_text_contents() == ["left 90°"]
    for kind, word in (
        ("right", "sofa"),
        ("found", "sofa"),
        ("wrong", "door"),
        ("missed", "piano"),
    ):
        assert page.locator(f".tuples .{kind}").all_text_contents() == [word]
    page.locator(".rows tbody tr").last.click()
    assert page.locator(".said mark.right").all_text_contents() == ["Turn Right"]
    assert page.locator(".map .label.right").all_text_contents() == ["right 90°"]
    expect(page.locator(".checked mark")).to_have_text(["sofa"])
    for words in ("chance of 90%. Try “<b>bed”.Step 1: a <i>bed", "1 of 2", "a chance of 70%"):
        expect(page.locator(".checked")).to_contain_text(words)
    expect(page.locator(".checked")).to_contain_text("claims. It can miss wrong words and doubt")
    signs = "marks => marks.map(mark => getComputedStyle(mark, '::before').content[1])"
    assert page.locator(".detail mark").evaluate_all(signs) == ["✓", "?", "="]
    for pointed in (".checked mark", ".said mark"):
        page.locator("h1").hover()
        page.locator(pointed).hover()
        expect(page.locator(".step.lit text")).to_have_text("1")
    assert page.locator(".banner").text_content() == HOSTILE
    assert page.locator("img").count() == 0

    page.reload()
    expect(page.locator(".said")).to_have_text(RIGHT)
    choose_run(page, "people · val_unseen")
    expect(page.locator(".detail h2")).to_have_text("1 s · 8.0 m")
    expect(page.locator(".tuples")).to_contain_text("SPICE was not computed")
    expect(page.locator(".speaker")).to_contain_text("--work")


def test_a_checkers_claims_are_a_view(house):
    query = """SELECT item, "end", text, doubtful, steps FROM spans ORDER BY start"""
    found = open_scores(house / "scores").sql(query).fetchall()
    assert found == [("1", 2, "walk on", False, None), ("1", 9, "sofa", True, [1])]


def test_doubts_can_be_followed_together():
    text = "Pass the bed. Pass the bed. Pass the bed. Turn left and stop at the sofa."
    wrong = {4: "", 6: "", 8: "", 10: "", 15: "", 18: "piano"}
    claims = [
        {"start": start, "end": start + 1 + (start in (12, 15)), "wrong": 0.9 * (start in wrong)}
        | {"suggestion": wrong.get(start), "steps": [start // 8], "evidence": None}
        for start in (0, 2, 4, 6, 8, 10, 12, 15, 18)
    ]
    checked = checked_text(text, claims, 0)
    doubted = [piece for piece, number in checked["pieces"] if number is not None]
    assert doubted == ["Pass the bed. Pass the bed", "stop at", "sofa"]
    advice = [(doubt["suggestion"], doubt["steps"]) for doubt in checked["doubts"]]
    assert advice == [("", [0, 1]), (None, [1]), ("piano", [2])]


CONTRASTS = """elements => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of colours) (pen.fillStyle = colour), pen.fillRect(0, 0, 1, 1);
        const linear = (c) => (c < 11 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(linear);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const ground = (e) => getComputedStyle(e).backgroundColor;
    const behind = (e) => (e ? [...behind(e.parentElement), ground(e)] : []);
    return elements.map((e) => {
        const ratio = luminance(behind(e)) / luminance([getComputedStyle(e).color]);
        return Math.max(ratio, 1 / ratio);
    });
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_from_its_ground(browser, house, scheme):
    with opened(browser, house / "scores/report.html", color_scheme=scheme) as page:
        texts = page.locator("main :is(.chip, mark, small, .hint, a, h3)")
        assert min(texts.evaluate_all(CONTRASTS)) >= 4.5
        open_run(page, "onerror")
        for row in page.locator(".rows tbody tr").all():
            row.click()
            assert min(texts.evaluate_all(CONTRASTS)) >= 4.5


def test_map_and_tent_plot(page):
    open_run(page, "east")
    assert listed(page) == ["2_0", "4_0", "1_0", "3_0"]
    # On the screen y grows downwards: both go up, then the reference left and the agent right.
    for kind, across in (("reference", -1), ("walked", 1)):
        moves = np.diff(points(page.locator(f".detail polyline.{kind}")), axis=0)
        assert np.sign(moves).tolist() == [[0, -1], [across, 0]]
    assert page.locator(".decisions .wrong").all_text_contents() == [
        "1 move; the teacher would go to the reference's step 2",
        "2 stop; the teacher would go to the reference's step 1",
    ]

    assert page.locator(".tent .token").all_text_contents() == ["go", "</script>", "<EOS>"]
    expect(page.locator(".tent")).to_contain_text("only one action")
    for delta, wanted in (("0.05", [[0, 1, 0], [3, 1, 1]]), ("0.1", [[0, 0.5, 0], [2, 1, 1]])):
        page.get_by_label("Delta").select_option(delta)
        y = np.array([points(line)[:, 1] for line in page.locator(".tent polyline").all()])
        np.testing.assert_allclose((y - y[0, 0]) / (y[1, 2] - y[0, 0]), wanted, atol=1e-6)

    choose_run(page, "still · val_unseen")
    expect(page.locator(".decisions")).to_contain_text("no TENT plot")
    expect(page.locator(".followed")).to_contain_text(LEFT)
    page.get_by_role("link", name="Training").click()
    expect(page.locator("main")).to_contain_text("no training curves")


def test_an_agents_replies_stand_beside_the_map_as_text(browser, house, tmp_path):
    scorer = Scorer(house / "Toy_val_unseen.json", graphs=house / "graphs")
    replies = [
        {
            "item": "1_0",
            "step": step,
            "viewpoint": at,
            "prompt": HOSTILE,
            "reply": "<b>",
            "action": act,
        }
        for step, (at, act) in enumerate([("A", 2), ("C", 1), ("B", None)])
    ]
    result = scorer({"1_0": list("ABCB")}, partial=True)
    publish(attach_traces(result, write_json(tmp_path / "t.json", replies)), "agent", tmp_path)
    written = write_report(None, scores=tmp_path, graphs=house / "graphs")
    assert not written.gaps
    with opened(browser, written.report, "items") as page:
        assert page.locator(".prompt").all_text_contents() == [HOSTILE] * 3
        assert page.locator(".reply").all_text_contents() == ["<b>"] * 3
        last = page.locator(".exchange").last
        expect(last).to_contain_text("at 1+ on the mapunreadable, which ended the episode")
        last.click()
        expect(page.locator(".step.lit text")).to_have_text("1+")


def test_an_agents_endings_wrong_steps_and_costs_can_be_found(browser, house, tmp_path):
    scorer = Scorer(house / "Toy_val_unseen.json", graphs=house / "graphs")
    routes = {"1_0": "ABC", "2_0": "ABC", "3_0": "AB", "4_0": "AB"}
    prompt = "Ahead: [image]\n" + "a wall\n" * 40
    replies = [
        {"item": item, "step": step, "viewpoint": at, "prompt": prompt, "reply": "Go.", "action": 1}
        | {"cost": 0.25}
        for item, route in routes.items()
        for step, at in enumerate(route[: 1 if item == "4_0" else None])
    ]
    replies[-2] |= {"reply": "I wonder whether", "action": None, "cut": True}
    result = scorer({item: list(route) for item, route in routes.items()})
    for name, own in ("priced", replies), ("unpriced", [r | {"cost": None} for r in replies]):
        publish(attach_traces(result, write_json(tmp_path / "t.json", own)), name, tmp_path)
    said = [
        {"item": k, "step": 0, "prompt": "Describe.", "reply": text} for k, text in TEXTS.items()
    ]
    texts = Scorer(house / "Toy_val_unseen.json", metrics="bleu_1")(TEXTS)
    publish(attach_traces(texts, write_json(tmp_path / "t.json", said)), "writer", tmp_path)
    report = write_report(None, scores=tmp_path, graphs=house / "graphs").report
    with opened(browser, report, viewport={"width": 1200, "height": 600}) as page:
        costs = ["unknown0 gave up", "2.251 gave up", "unknown1 gave up"]
        expect(page.locator("td.cost")).to_have_text(costs)
        page.get_by_role("link", name="priced", exact=True).click()
        for ending, item in ("limit", "4_0"), ("unreadable", "3_0"):
            page.get_by_label("Ending").select_option(ending)
            assert listed(page) == [item] and ending in page.locator(".ending").inner_text()
        expect(page.locator(".transcript")).to_contain_text("cut off at the token limit")
        page.get_by_label("Ending").select_option("")
        page.get_by_role("searchbox").fill("wonder")
        assert listed(page) == ["3_0"]
        page.get_by_role("searchbox").fill("2_0")
        expect(page.locator(".values")).to_contain_text("cost0.7500")
        wrong = page.locator(".exchange:has(.departure)")
        expect(wrong).to_contain_text("The reference: turn left 90 degrees and walk 4.0 m")
        expect(wrong.locator("b")).to_have_text("Step 1")

        for summary in page.locator("summary").all():
            summary.press("Enter")
        page.locator(".step").first.click()
        expect(page.locator(".exchange b").first).to_be_in_viewport()
        page.locator(".step").last.click()
        expect(page.locator(".exchange b").last).to_be_in_viewport()
        (first := page.locator("summary").first).press("Enter")
        expect(page.locator("details[open]")).to_have_count(2)
        place = page.locator(".place").bounding_box()
        assert first.bounding_box()["y"] >= place["y"] + place["height"]
        page.get_by_role("searchbox").fill("")
        page.locator(".step").last.click()
        page.locator(".rows").press("ArrowDown")
        expect(page.locator(".detail h2")).to_be_in_viewport()
        choose_run(page, "writer · val_unseen")
        expect(page.locator(".prompt")).to_have_text("Describe.")


def test_long_list_is_drawn_a_page_at_a_time(browser, tmp_path):
    words = [f"w{i}" for i in range(120)]
    dataset = write_json(
        tmp_path / "Toy_val.json", [episode(w, "A", " ".join(words)) for w in words]
    )
    texts = {word: " ".join(words[: i + 1]) for i, word in enumerate(words)}
    publish(Scorer(dataset, metrics=["rouge_l"])(texts), "growing", tmp_path)
    with opened(
        browser, write_report(None, scores=tmp_path).report, "items?run=growing&item=w70"
    ) as page:
        assert listed(page) == words[50:100]
        page.get_by_role("button", name="Next").click()
        assert listed(page) == words[100:]
        expect(page.get_by_role("button", name="Next")).to_be_disabled()


def test_base_install_without_graphs(browser, house, tmp_path):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'zarr', 'apache_beam']));"
        "from wayword.workflows.cli import main; main()"
    )
    out = tmp_path / "new folder/scores.html"
    options = ["report", "--scores", house / "scores", "--out", out, "--json"]
    done = subprocess.run([sys.executable, "-c", code, *options], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["scorings"] == 5
    with opened(browser, out, "items") as page:
        expect(page.locator(".place")).to_contain_text("--graphs")
        assert len(listed(page)) == 4


def test_graph_that_was_not_scored_is_not_drawn(cli, house, tmp_path):
    def unmapped(graphs):
        written = cli("report", "--scores", house / "scores", "--graphs", graphs, *out).json
        return sum(gap["part"] == "map" for gap in written["gaps"])

    out = "--out", "report.html", "--json"
    moved = connectivity(HOUSE | {"A": (0, -3, 0)}, ["AB", "BC", "BD"])
    write_json(tmp_path / "moved/s_connectivity.json", moved)
    assert (unmapped(house / "graphs"), unmapped(tmp_path / "moved")) == (0, 5)


def test_run_that_is_still_training(cli, browser, tmp_path):
    log = tmp_path / "work/runs/young/0123/metrics.jsonl"
    log.parent.mkdir(parents=True)
    lines = [json.dumps({"iteration": i, "split": "train", "loss": 6 / i}) for i in (1, 2, 3)]
    log.write_text("\n".join([*lines, '{"iteration": 4, "sp']))
    assert cli("report", "--json").json["curves"] == 1
    with opened(browser, tmp_path / "work/report.html") as page:
        expect(page.locator("main")).to_contain_text("Nothing has been scored")
        page.get_by_role("link", name="Training").click()
        expect(page.locator(".legend")).to_have_text("youngunfinished")
        falls = np.diff(points(page.locator(".charts polyline"))[:, 1])
        assert falls[0] == pytest.approx(3 * falls[1])
        page.locator(".legend input").uncheck()
        expect(page.locator(".charts polyline")).to_have_count(0)
    write_lines(log, [lines[0], "[1, 2]"])
    cli("report").refused("metrics.jsonl, line 2")


def test_bad_input(cli, house, tmp_path):
    scores = "--scores", house / "scores"
    cli("report").refused("work does not exist", "--scores")
    cli("report", "--scores", "absent").refused("absent does not exist")
    cli("report", "--work", house / "scores").refused("nothing to report", "--scores")
    cli("report", *scores, "--graphs", tmp_path).refused("_connectivity.json")
    cli("report", *scores, "--out", house / "Toy_val_unseen.json").refused(".html")


def test_interval_is_scipys_and_resamples_whole_paths():
    values = np.random.default_rng(0).exponential(size=200)

    def interval(copies):
        paths = np.repeat(np.arange(200), copies).astype(str).tolist()
        columns = {"item": paths, "path_id": paths, "weight": np.ones(len(paths))}
        table = item_table(columns | {"ne": np.repeat(values, copies)})
        return intervals(resample(Result("Toy", "val", "", "", table), 2_000))["ne"]

    wanted = stats.bootstrap((values,), np.mean, method="percentile", random_state=0)
    assert interval(1) == pytest.approx(list(wanted.confidence_interval), abs=0.015)
    assert interval(3) == pytest.approx(interval(1))


def phrases_of(text):
    found = load_lexicon("r2r", "r2r").find(" ".join(tokenize(text)))
    return [{"position": phrase.position, "phrase": phrase.text} for phrase in found]


@given(st.lists(st.sampled_from(["Turn", "LEFT", "right", "turn", "İ", "?!", "\n", "😀", "..."])))
def test_pieces_join_to_the_text_and_cover_their_phrases(words):
    text = " ".join(words)
    phrases = phrases_of(text)
    cut = pieces(text, " ".join(tokenize(text)).split(), phrases)
    assert "".join(piece for piece, _ in cut) == text
    marks = [(piece, phrases[number]) for piece, number in cut if number is not None]
    assert bool(marks) == bool(phrases)
    assert all(p["phrase"].endswith(" ".join(tokenize(piece))) for piece, p in marks)


def test_reference_is_marked_only_when_it_is_known():
    text = "Go. ) Turn left"
    phrases = phrases_of(text)
    assert reference_pieces(["Stop.", text], phrases)[1] == [("Go. ) ", None), ("Turn left", 0)]
    assert reference_pieces([text, text.lower()], phrases)[0] == [(text, None)]
