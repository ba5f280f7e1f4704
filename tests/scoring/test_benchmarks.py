"""Each benchmark by its own rules: against its official evaluator, and on small cases."""

import gzip
import json
import math
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.scoring import ReadOptions, Scorer
from wayword.scoring.benchmarks.soon import strictly_inside
from wayword.scoring.benchmarks.warping import exact_dtw, fast_dtw
from wayword.workflows.fetch.catalogue import public_files
from wayword.workflows.fetch.checks import check_download

REVERIE = "reverie/REVERIE_val_unseen", {"objects": "reverie/BBox.tar.gz"}
CVDN = "cvdn/val_unseen", {}
CE = "r2r_ce/val_unseen", {"ground_truth": "r2r_ce/val_unseen_gt.json.gz"}


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


@pytest.mark.parametrize(
    ("benchmark", "name", "rule", "variant", "metrics"),
    [
        (REVERIE, "reverie", None, "official", "pl sr osr spl rgs rgspl"),
        (REVERIE, "reverie", "duet", "duet", "pl sr osr spl rgs rgspl"),
        (CVDN, "cvdn", None, "trusted_path", "gp pl ne sr osr spl opsr"),
        (CVDN, "cvdn", "planner", "planner_path", "gp pl ne sr osr spl opsr"),
        (CVDN, "cvdn", "player", "player_path", "gp pl ne sr osr spl opsr"),
        (CVDN, "cvdn", "hamt", "hamt", "gp pl sr osr spl"),
        (CE, "r2r_ce", None, "official", "pl ndtw"),
        (CE, "r2r_ce", "exact", "official", "pl ndtw"),
    ],
)
def test_every_item_equals_the_official_evaluators(data, benchmark, name, rule, variant, metrics):
    root, (split, files) = data / "benchmarks", benchmark
    files = {key: root / file for key, file in files.items()}
    scorer = Scorer(root / f"{split}.json.gz", graphs=data / "connectivity", rule=rule, **files)
    result = scorer(
        root / f"expected/{name}_val_unseen_predictions.json.gz", partial=name == "r2r_ce"
    )
    expected = load(root / f"expected/{name}_val_unseen_metrics.json.gz")["items"]
    assert list(result.metrics) == metrics.split() and len(result.items) == len(expected)
    for row in result.items.to_pylist():
        theirs = expected[row["item"]][variant]
        theirs["ndtw"] = theirs.get("ndtw_exact" if rule == "exact" else "ndtw")
        assert [row[m] for m in result.metrics] == pytest.approx(
            [theirs[m] for m in result.metrics], abs=1e-9
        )


def test_real_rxr_items_under_either_id(data):
    file = data / "samples/rxr_val_train_seen_enc.jsonl.gz"
    items = list(map(json.loads, gzip.decompress(file.read_bytes()).splitlines()))
    scorer = Scorer(file, graphs=data / "connectivity")
    for name in ("{instruction_id}", "{path_id}_{instruction_id}"):
        result = scorer({name.format(**item): item["path"] for item in items})
        assert (len(result.items), result.references.benchmark) == (162, "RxR")
        # Its paths need not be shortest.
        assert result.metrics["ndtw"] == 1 > result.metrics["spl"]
    assert Scorer(file, metrics="rouge_l")(file).metrics == {"rouge_l": pytest.approx(1)}


def test_real_rxr_ce_episodes_by_either_id_and_as_a_submission(data):
    file, truth = (data / f"samples/rxr_ce_rand100_guide{end}.json.gz" for end in ("", "_gt"))
    scorer = Scorer(file, ground_truth=truth)
    routes = {episode: known["locations"] for episode, known in load(truth).items()}
    by_episode, submitted = scorer(routes), scorer(scorer.submission(routes))
    assert (len(by_episode.items), by_episode.metrics["ndtw"]) == (100, 1)
    assert submitted.predictions == by_episode.predictions


def test_ha_r2r_is_neither_r2rs_task_nor_its_official_split(data):
    file, graphs = data / "samples/HA_val_unseen.json.gz", data / "connectivity"
    routes = {f"{item['path_id']}_{k}": item["path"] for item in load(file) for k in range(3)}
    with pytest.raises(WaywordError, match="the field human"):
        Scorer(file, graphs=graphs)(routes)
    result = Scorer(file, graphs=graphs, benchmark="R2R")(routes)
    assert (result.metrics["sr"], result.references.status) == (1, "altered")
    # One of its texts holds a chat's "ASSISTANT:", which must not cost the other 2,348.
    scorer = Scorer(data / "r2r/R2R_val_unseen.json", metrics="bleu_1")
    assert "5643_0" in str(scorer(file, options=ReadOptions(text_column="instructions")).remarks)


@pytest.mark.slow
def test_the_2022_release_is_not_judged_by_the_first_ones_rule_unasked(data):
    root = data / "benchmarks/reverie"
    split, where = root / "v2/REVERIE_val_seen.json.gz", {"graphs": data / "connectivity"}
    routes = {
        f"{i['id']}_{k}": i["path"] for i in load(split) for k in range(len(i["instructions"]))
    }
    plain = Scorer(split, objects=root / "BBox.tar.gz", **where)(routes)
    assert list(plain.metrics) == ["pl"] and "2022" in plain.skipped["sr"]
    asked = Scorer(split, objects=root / "BBox.tar.gz", rule="first-release", **where)(routes)
    assert asked.metrics["sr"] > 0.95 and "rule:first-release" in asked.signature
    (pinned,) = (file for file in public_files() if file.objects)
    check_download(pinned, root / "BBox.tar.gz", None, ended=True)


def test_real_test_splits_are_checked_and_exported(cli, data):
    root = data / "benchmarks"
    items = load(split := root / "reverie/REVERIE_test.json.gz")
    duet = [
        {"instr_id": f"{i['id']}_{k}", "trajectory": [i["path"]], "pred_objid": "7" if k else None}
        for i in items
        for k in range(len(i["instructions"]))
    ]
    options = "--graphs", data / "connectivity", "--out=out.json", "--replace", "--json"
    assert cli("export", write_json(Path("p.json"), duet), "--dataset", split, *options).json
    first, second = json.loads(Path("out.json").read_text())[:2]
    assert (first["predObjId"], second["predObjId"]) == (None, 7)
    assert first["trajectory"] == [[items[0]["path"][0], items[0]["heading"], 0]]

    episodes = load(split := root / "r2r_ce/test.json.gz")["episodes"]
    stay = {
        str(e["episode_id"]): [{"position": e["start_position"], "heading": 0, "stop": True}]
        for e in episodes
    }
    assert cli("export", write_json(Path("p.json"), stay), "--dataset", split, *options[2:]).json
    assert json.loads(Path("out.json").read_text()) == stay
    stay["1"][0]["position"] = [0, 0, 0]
    cli("score", write_json(Path("p.json"), stay), "--dataset", split).refused("must begin at")


@pytest.fixture
def reverie(line):
    """Object 5 is seen from B and D, and listed but hidden at C."""
    items = [episode(n, "ABCD") | {"id": f"{n}_5", "objId": 5, "ix": 0} for n in (1, 2)]
    seen = {"A": None, "B": [3], "C": [], "D": [1]}
    boxes = {v: {} if views is None else {"5": {"visible_pos": views}} for v, views in seen.items()}
    for name, objects in boxes.items():
        write_json(line.folder / f"BBox/s_{name}.json", {name: objects})
    write_json(line.folder / "BBoxes.json", {f"s_{name}": own for name, own in boxes.items()})
    with tarfile.open(line.folder / "BBox.tgz", "w:gz") as archive:
        archive.add(line.folder / "BBox", "repository/data/BBox")
    shutil.make_archive(line.folder / "BBox", "zip", line.folder, "BBox")
    return write_json(line.folder / "REVERIE_val.json", items)


def walks(*routes):
    return [
        {"instr_id": f"{n}_5_0", "trajectory": list(route), "predObjId": name}
        for n, (route, name) in enumerate(routes, 1)
    ]


@pytest.mark.parametrize("objects", ["BBox", ".", "BBoxes.json", "BBox.tgz", "BBox.zip"])
def test_reverie_in_each_form_of_its_objects(line, reverie, objects):
    scorer = Scorer(reverie, graphs=line.graphs, objects=line.folder / objects)
    # The second jumps, as the evaluator allows, and names the object from where it is hidden.
    result = scorer(walks(("AB", "None"), ("ADC", "5")))
    assert result.metrics == {"pl": 5, "sr": 0.5, "osr": 1, "spl": 0.5, "rgs": 0.5, "rgspl": 0.375}
    assert scorer(walks(("AB", 5), ("ADC", 5))).predictions != result.predictions


def test_reverie_says_what_it_lacks(line, reverie):
    routes, where = walks(("AB", 5), ("ABCD", 5)), {"graphs": line.graphs, "objects": line.folder}
    bare = Scorer(reverie, **where)({r["instr_id"]: r["trajectory"] for r in routes})
    assert "rgs" not in bare.metrics and "predObjId" in bare.skipped["rgs"]
    for options, message in (({"metrics": "ndtw"}, "REVERIE has no ndtw"), ({"rule": "x"}, "duet")):
        with pytest.raises(WaywordError, match=message):
            Scorer(reverie, **where, **options)(routes)
    with pytest.raises(WaywordError, match="takes no --objects"):
        Scorer(line.dataset, **where)({"1_0": ["A"]})
    later = [
        {k: v for k, v in i.items() if k not in ("ix", "distance")}
        for i in json.loads(reverie.read_text())
    ]
    places = write_json(line.folder / "objpos.json", {"s": {"5": [7, 0, 0]}})
    near = Scorer(write_json(reverie, later), **where, object_positions=places)(routes)
    assert near.items["sr"].to_pylist() == [0, 1]
    for file in (line.folder / "BBox").iterdir():
        file.unlink()
    with pytest.raises(WaywordError, match="2 targets"):
        Scorer(reverie, **where, rule="first-release")(routes)


def test_compare_sql_and_the_report_read_other_benchmarks(cli, line, reverie):
    options = "--dataset", reverie, "--graphs", line.graphs, "--objects", line.folder, "--json"
    for name, chosen in (("a", None), ("b", 5)):
        assert cli(
            "score", write_json(Path(f"{name}.json"), walks(*[("AB", chosen)] * 2)), *options
        ).json
    episodes = [
        {
            "episode_id": n,
            "trajectory_id": n,
            "scene_id": "mp3d/s/s.glb",
            "start_position": [0, 0, 0],
        }
        | {
            "instruction": {
                "instruction_text": "Go.",
                "instruction_id": 10 + n,
                "language": "hi-IN",
            }
        }
        for n in (1, 2)
    ]
    split = write_json(Path("val_guide.json"), {"episodes": episodes})
    truth = write_json(Path("gt.json"), {n: {"locations": [[0, 0, 0], [3, 0, 0]]} for n in "12"})
    lines = [{"instruction_id": 10 + n, "path": [[0, 0, 0], [0, 0, 0], [3, 0, 4]]} for n in (1, 2)]
    routes = write_lines(Path("ce.jsonl"), map(json.dumps, lines))
    scored = cli("score", routes, "--dataset", split, "--ground-truth", truth, "--json").json
    assert scored["metrics"] == pytest.approx({"pl": 5, "ndtw": math.exp(-4 / 6)})
    assert "mesh" in scored["skipped"]["sr"]
    assert cli("export", routes, "--dataset", split, "--out=o.jsonl").status == 0
    assert list(map(json.loads, Path("o.jsonl").read_text().splitlines())) == lines

    assert cli("compare", "a", "b", "--metrics=rgs", "--json").json[0]["difference"] == 1
    rows = cli(
        "sql", "SELECT DISTINCT run, language, answer FROM routes ORDER BY ALL", "--json"
    ).json
    assert [tuple(row.values()) for row in rows] == [
        ("a", "en", None),
        ("b", "en", "5"),
        ("ce", "hi", None),
    ]
    assert (
        cli("report", "--scores=work/scores", "--graphs", line.graphs, "--json").json["scorings"]
        == 3
    )


def test_cvdn_in_hamts_layout_and_its_test_split(cli, line):
    item = {
        "instr_id": 4,
        "scan": "s",
        "start_pano": "A",
        "start_heading": 0,
        "end_panos": ["C", "D"],
    }
    split, routes = (
        write_json(Path("val_enc.json"), [item]),
        [{"instr_id": 4, "trajectory": list("ABC")}],
    )
    assert Scorer(split, graphs=line.graphs)(routes).metrics == {"gp": 4, "pl": 4}
    assert Scorer(split, graphs=line.graphs, rule="hamt")(routes).metrics["spl"] == 1
    hidden = {
        "inst_idx": 4,
        "scan": "s",
        "start_pano": {"pano": "A", "heading": 1},
        "target": "rug",
    }
    scorer = Scorer(write_json(Path("test_cleaned.json"), [hidden]), graphs=line.graphs)
    assert list(scorer(routes).metrics) == ["pl"]
    assert [list(entry) for entry in scorer.submission(routes)] == [["inst_idx", "trajectory"]]


TEXTS = {"en": ("Walk to the sofa.", "Stop by the door."), "hi": ("सोफ़े तक जाएँ।", "दरवाज़े पर रुकें।")}


def test_rxr_scores_routes_together_and_texts_by_language(cli, line):
    guides = [
        {"path_id": n, "instruction_id": 10 * n + k, "language": f"{language}-IN", "scan": "s"}
        | {"path": list("ABCB"), "heading": 0, "instruction": texts[n - 1]}
        for k, (language, texts) in enumerate(TEXTS.items())
        for n in (1, 2)
    ]
    split = write_lines(Path("rxr_val_seen_guide.jsonl"), map(json.dumps, guides))
    said = [{"instruction_id": g["instruction_id"], "text": g["instruction"]} for g in guides]
    options = "--dataset", split, "--metrics=bleu_1,rouge_l", "--json"
    both = cli("score", write_json(Path("said.json"), said), *options).json["languages"]
    assert [(one["split"], one["metrics"]["rouge_l"]) for one in both] == [
        ("val_seen", 1),
        ("val_seen-hi", 1),
    ]

    routes = {f"{g['path_id']}_{g['instruction_id']}": list("AABCB") for g in guides}
    ours, hamts = (Scorer(split, graphs=line.graphs, rule=rule) for rule in (None, "hamt"))
    assert ours(routes).items["language"].to_pylist() == ["en", "en", "hi", "hi"]
    assert (ours(routes).metrics["spl"], hamts(routes).metrics["spl"]) == (pytest.approx(1 / 3), 1)
    turning = {item: list("ABCDDCB") for item in routes}
    assert hamts(turning).metrics["ndtw"] < ours(turning).metrics["ndtw"]
    assert ours.submission(routes)[0] == {"instruction_id": 10, "path": list("ABCB")}


def test_soon(line):
    corners = {
        "left_top": (1, 0.5),
        "right_top": (2, 0.5),
        "right_bottom": (2, -0.5),
        "left_bottom": (1, -0.5),
    }
    target = {name: {"heading": h, "elevation": e} for name, (h, e) in corners.items()}
    boxes = [{"scan": "s", "image_id": name, "target": target} for name in "CD"]
    item = {"instr_id": 3, "path": [list("ABCD"), list("BCD")], "bboxes": boxes}
    split = write_json(
        line.folder / "val_unseen_house.json", [item | {"instructions": [list("abcdef")]}]
    )

    def walk(route, heading):
        return {
            "path": [[v, 0, 0] for v in route],
            "obj_heading": [heading / math.tau],
            "obj_elevation": [0.5],
        }

    given = [{"instr_id": 3, "trajectory": [walk("BABC", 1.5), walk("A", 1.5)]}]
    scorer = Scorer(split, graphs=line.graphs)
    rows = scorer(given).items.select(["item", "ne", "sr", "spl", "det_sr", "det_spl"]).to_pylist()
    third = pytest.approx(1 / 3)
    assert [tuple(row.values()) for row in rows] == [
        ("3_1", 0, 1, third, 1, third),
        ("3_0", 6, 0, 0, 0, 0),
    ]
    assert scorer.submission(given) == given

    duet = {
        "path_id": "3-0",
        "path": list("ABCD"),
        "bboxes": boxes,
        "instructions": [{"full": "Go."}],
    }
    scorer = Scorer(write_json(split, [duet]), graphs=line.graphs)
    given = [
        {"instr_id": "3-0_0", "trajectory": walk("ABCD", 2) | {"path": [["A"], ["B", "C", "D"]]}}
    ]
    assert (scorer(given).metrics["spl"], scorer(given).metrics["det_sr"]) == (1, 0)
    assert scorer.submission(given)[0]["instr_id"] == 3


@given(st.integers(-1, 5), st.integers(-1, 5))
def test_inside_is_strict(x, y):
    diamond = [(2, 0), (4, 2), (2, 4), (0, 2)]
    inside = abs(x - 2) + abs(y - 2) < 2
    assert strictly_inside((x, y), diamond) == strictly_inside((x, y), diamond[::-1]) == inside


LINES = st.lists(st.tuples(*[st.floats(-9, 9)] * 3), min_size=1, max_size=25)


@given(LINES, LINES)
def test_warping_equals_the_recurrence_and_bounds_fastdtw(a, b):
    least = {(-1, -1): 0}
    for i, p in enumerate(a):
        for j, q in enumerate(b):
            before = (least.get(at, math.inf) for at in ((i - 1, j), (i, j - 1), (i - 1, j - 1)))
            least[i, j] = math.dist(p, q) + min(before)
    assert exact_dtw(a, b) == least[len(a) - 1, len(b) - 1] <= fast_dtw(a, b) < math.inf


def test_reverie_refuses_damaged_objects_and_answers(line, reverie):
    scorer = Scorer(reverie, graphs=line.graphs, objects=line.folder)
    assert scorer(walks(("AB", 5), ("AB", 6))).metrics["rgs"] == 0.5
    for answer in ("tensor(5)", "lamp"):
        with pytest.raises(WaywordError, match="no object's id"):
            scorer(walks(("AB", answer), ("AB", 5)))
    (line.folder / "BBox/s_B.json").unlink()
    with pytest.raises(WaywordError, match="lacks the files of 1 viewpoints: s_B"):
        Scorer(reverie, graphs=line.graphs, objects=line.folder)(walks(("AB", 5), ("AB", 5)))


def test_a_target_with_no_goal_within_3_m_is_a_failure(line, reverie):
    later = [episode(n, "ABCD") | {"id": f"{n}_5", "objId": 5} for n in (1, 2)]
    places = write_json(line.folder / "objpos.json", {"s": {"5": [20, 0, 0]}})
    options = {"graphs": line.graphs, "objects": line.folder, "object_positions": places}
    metrics = Scorer(write_json(reverie, later), **options)(walks(("AB", 5), ("ABCD", 5))).metrics
    assert (metrics["sr"], metrics["rgs"]) == (0, 1)


SOON_TEXT = ["tall", "by a door", "a study", "near a hall", "Find the tall lamp in the study."]
SOON_BOXES = [
    {
        "scan": "s",
        "image_id": "D",
        "target": {
            f"{side}_{edge}": {"heading": heading, "elevation": elevation}
            for side, heading in (("left", 1), ("right", 2))
            for edge, elevation in (("top", 0.5), ("bottom", -0.5))
        },
    }
]
SOON_PATHS = [list("ABCD"), list("BCD")]
SOON_ITEM = {"path": SOON_PATHS, "bboxes": SOON_BOXES, "instructions": [SOON_TEXT]}
SOON_FILES = {
    "leaderboard": [SOON_ITEM | {"instr_id": 0}],
    "evaluator": {"gt": [SOON_ITEM], "connectivity": {"s": []}},
    "flat": [SOON_ITEM | {"instr_id": 0, "instructions": SOON_TEXT}],
    "duet": [
        SOON_ITEM | {"path_id": f"0-{n}", "path": path, "instructions": [{"full": SOON_TEXT[4]}]}
        for n, path in enumerate(SOON_PATHS)
    ],
}


@pytest.mark.parametrize("layout", SOON_FILES)
def test_soons_layouts_meet_each_other(line, layout):
    scorer = Scorer(write_json(line.dataset, SOON_FILES[layout]), graphs=line.graphs)
    assert set(scorer.references.texts.values()) == {(SOON_TEXT[4],)}
    own = [{"path": path, "obj_heading": [0.25], "obj_elevation": [0.5]} for path in SOON_PATHS]
    duet = [{"instr_id": f"0-{n}_0", "trajectory": walk} for n, walk in enumerate(own)]
    for routes in ([{"instr_id": 0, "trajectory": own}], duet, scorer.submission(duet)):
        metrics = scorer(routes).metrics
        assert (metrics["pl"], metrics["sr"], metrics["det_sr"]) == (5, 1, 1)
    own[0]["obj_heading"] = [1.5]
    with pytest.raises(WaywordError, match="from 0 to 1"):
        scorer(duet)


def test_continuous_predictions_take_the_same_options(line):
    item = {"episode_id": 1, "scene_id": "s.glb", "start_position": [0, 0, 0]}
    said = {"instruction_text": "Go.", "instruction_id": 50}
    scorer = Scorer(write_json(line.dataset, {"episodes": [item | {"instruction": said}]}))
    both = [{"episode_id": 1, "path": [[0, 0, 0], [0, 0, 6]], "pred_path": [[0, 0, 0]]}]
    with pytest.raises(WaywordError, match="both path and pred_path"):
        scorer(both)
    result = scorer(both, options=ReadOptions(text_column="pred_path"))
    assert (result.items["item"].to_pylist(), result.metrics) == (["50"], {"pl": 0})


def test_episode_ids_that_are_also_instruction_ids_are_not_guessed(line):
    shared = {"trajectory_id": 9, "scene_id": "s.glb", "start_position": [0, 0, 0]}
    episodes = [
        shared
        | {"episode_id": n + 1, "instruction": {"instruction_text": "Go.", "instruction_id": n}}
        for n in range(3)
    ]
    scorer, stay = Scorer(write_json(line.dataset, {"episodes": episodes})), [[0, 0, 0]]
    with pytest.raises(WaywordError, match=r"ambiguous.*episode_id or instruction_id"):
        scorer({1: stay, 2: stay}, partial=True)
    for field, items in (("episode_id", ["0", "1"]), ("instruction_id", ["1", "2"])):
        result = scorer([{field: n, "trajectory": stay} for n in (1, 2)], partial=True)
        assert result.items["item"].to_pylist() == items
    with pytest.raises(WaywordError, match="an episode and another's instruction"):
        scorer.rewards([1], [stay])
    assert scorer.rewards(["9_1"], [stay])["pl"] == [0]


def test_no_object_may_be_null_in_one_field_and_0_in_another(line, reverie):
    scorer = Scorer(reverie, graphs=line.graphs, objects=line.folder)
    routes = walks(("AB", 5), ("AB", 0))
    both = [route | {"pred_objid": own} for route, own in zip(routes, ("5", None), strict=True)]
    assert scorer(both).metrics["rgs"] == 0.5
    assert [entry["predObjId"] for entry in scorer.submission(both)] == [5, None]
    with pytest.raises(WaywordError, match="5 in predobjid and 6 in pred_objid"):
        scorer([both[0] | {"pred_objid": 6}, both[1]])


def test_messages_name_the_cause(line):
    scorer = Scorer(line.write_split(episode(1, "ABCD"), episode(2, "DCB")), graphs=line.graphs)
    with pytest.raises(WaywordError, match="Those are paths' ids"):
        scorer({1: list("AB"), 2: list("DC")})
    assert (
        "No text says to turn"
        in Scorer(line.dataset, graphs=line.graphs, metrics="bleu_1,turn_accuracy")(
            {1: "Walk on.", 2: "Stop."}
        ).skipped["turn_accuracy"]
    )
    for metrics, tokens in (("cider", ["go", "on"]), (None, ["go", "on"]), ("cider", [4, 7])):
        with pytest.raises(WaywordError, match="each text as one string"):
            Scorer(line.dataset, metrics=metrics).rewards([1], [tokens])
    street = {"route_id": 1, "start_pano": "p", "navigation_text": "Go on."}
    with pytest.raises(WaywordError, match="no known dataset: it has route_id, start_pano"):
        Scorer(write_json(line.dataset, [street]))


def test_followed_texts_label_the_score_of_their_routes(line):
    dataset = line.write_split(episode(1, "ABCD", "Go.", "Go on."), episode(2, "DCB"))
    texts, route = [{"id": 1, "said": "<s> Walk on. </s>"}], {"1_0": list("ABCD")}
    scorer = Scorer(dataset, graphs=line.graphs)
    with pytest.raises(WaywordError, match="--partial"):
        scorer.following(texts)
    following = scorer.following(texts, partial=True)
    assert following.references.texts == {"1": ("Walk on.",)}
    partial = following(route)
    assert (partial.missing, partial.cleaned, partial.fields["prediction"]) == (1, 1, "said")
    subset = Scorer(dataset, graphs=line.graphs, subset=[1]).following(texts)(route)
    assert "partial:" in partial.signature and "subset:" in subset.signature and not subset.missing


def test_turns_need_no_instructions(line):
    bare = {name: value for name, value in episode(1, "ABCD").items() if name != "instructions"}
    scorer = Scorer(line.write_split(bare), graphs=line.graphs)
    assert scorer({1: "Turn right, then turn left."}).metrics == {"turn_accuracy": 0.5}
    with pytest.raises(WaywordError, match="cider needs a dataset with reference instructions"):
        Scorer(line.dataset, metrics="cider")({1: "Go."})
    walked = Scorer(line.write_split(episode(1, "ABCD")), graphs=line.graphs)({"1_0": ["A"]})
    assert [turn["directions"] for turn in walked.items["turns"][0].as_py()] == [["right"]]
