"""A dataset is known by what it holds, however its records are grouped, named or saved."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import official_splits
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.features.datasets import official
from wayword.features.datasets.reading import read_episodes
from wayword.scoring import Benchmark, Scorer
from wayword.scoring.benchmarks.interface import BENCHMARKS
from wayword.scoring.signatures import agree

ITEMS = [
    episode(1, "ABCD", "Turn right and pass the sofa.", "Go to the far door.", "Walk to the end."),
    episode(2, "DCB", "Turn left, then stop by the lamp.", "Wait at the lamp."),
]
TEXTS = ["turn right and go to the door .", "turn left and wait ."]


def rows(items, key="path_id"):
    return [
        {name: value for name, value in item.items() if name != "instructions"}
        | {"instr_id": f"{item[key]}_{k}", "instruction": text}
        for item in items
        for k, text in enumerate(item["instructions"])
    ]


def walks(items, key="path_id"):
    """Each stops one viewpoint short, which R2R's rule forgives and REVERIE's does not."""
    return [
        {"instr_id": row["instr_id"], "trajectory": row["path"][:-1], "predObjId": 5}
        for row in rows(items, key)
    ]


def benchmark(line, name):
    """Return a benchmark's items, the field that names them, and its scorer's options."""
    options = {"graphs": line.graphs}
    if name == "REVERIE":
        seen = {f"s_{viewpoint}": {"5": {"visible_pos": [0]}} for viewpoint in "DA"}
        options["objects"] = write_json(line.folder / "BBoxes.json", seen)
        return [i | {"id": f"{i['path_id']}_5", "objId": 5, "ix": 0} for i in ITEMS], "id", options
    more = {"R4R": {"first_path_id": 7, "second_path_id": 8}, "R2R-Back": {"midstop": "C"}}
    return [item | more.get(name, {}) for item in ITEMS], "path_id", options


def outcome(result):
    return result.metrics, result.signature, result.predictions, result.references


@pytest.mark.parametrize("name", ["R2R", "R4R", "R2R-Back", "REVERIE"])
@settings(max_examples=10)
@given(order=st.permutations(range(5)), as_lines=st.booleans(), listed=st.booleans())
def test_regrouping_rows_never_changes_a_score(line, name, order, as_lines, listed):
    items, key, options = benchmark(line, name)
    flat = [rows(items, key)[number] for number in order]
    for row in flat if listed else ():
        row["instructions"] = [row.pop("instruction")]
    file = line.folder / "rows" / "Toy_val.json"
    write_json(file, flat)
    if as_lines:
        write_lines(file, map(json.dumps, flat))
    grouped = line.write_split(*items, split="val")
    texts = {item[key]: text for item, text in zip(items, TEXTS, strict=True)}
    for given_, metrics in ((walks(items, key), None), (texts, "bleu_4,cider,turn_accuracy")):
        ours, theirs = (Scorer(f, metrics=metrics, **options)(given_) for f in (file, grouped))
        assert outcome(ours) == outcome(theirs) and ours.references.benchmark == name
    assert set(read_episodes(file)) == set(read_episodes(grouped))


def test_rows_keep_their_benchmarks_rule_and_submission(line):
    items, key, options = benchmark(line, "REVERIE")
    result = Scorer(line.write_split(*rows(items, key)), **options)(walks(items, key))
    assert (result.metrics["sr"], result.metrics["rgs"], result.dataset) == (0, 1, "Toy (REVERIE)")
    entries = Scorer(line.write_split(*rows(ITEMS)), graphs=line.graphs).submission(walks(ITEMS))
    assert entries[0].keys() == {"instr_id", "trajectory"}
    bare = [{n: v for n, v in row.items() if n != "objId"} for row in rows(items, key)]
    with pytest.raises(WaywordError, match="as REVERIE does, and no objId"):
        Scorer(line.write_split(*bare), graphs=line.graphs)(walks(items, key))
    with pytest.raises(WaywordError, match="item 2: the file has rows"):
        Scorer(line.write_split(rows(ITEMS)[0], ITEMS[1]))


FIELDS = st.sampled_from(
    [
        *("objId", "obj_id", "midstop", "mid_stop", "goals", "end_panos", "success_radius", "id"),
        *("instruction", "instruction_id", "language", "image_id", "episode_id", "bboxes", "note"),
        *("start_pano", "first_path_id", "target", "annotator_id", "distance"),
    ]
)
VALUES = st.sampled_from([None, 1, 2.5, "en-US", "C", "D", ["C", "D"], [], {"at": "C"}, "Go on."])


@given(FIELDS, VALUES, st.sampled_from([(0,), (1,), (0, 1)]), st.booleans())
def test_a_new_field_of_a_data_set_never_changes_a_score_silently(line, name, value, at, flat):
    items = [item | {name: value} if n in at else item for n, item in enumerate(ITEMS)]
    plain = Scorer(line.write_split(*ITEMS), graphs=line.graphs)(walks(ITEMS))
    try:
        result = Scorer(line.write_split(*(rows(items) if flat else items)), graphs=line.graphs)(
            walks(ITEMS)
        )
    except WaywordError:
        return
    assert result.metrics == plain.metrics or result.references.benchmark != "R2R"


@pytest.mark.parametrize(
    "field",
    [
        {"waypoint": "C"},
        {"goals": ["D"]},
        {"via": {"viewpoint": "C"}},
        {"goal_radius": 1},
        {"lamp_xyz": [1, 5, 0]},
        {"obj_center": [1.0, 5.0, 0.5]},
        {"target": "lamp_3"},
    ],
    ids=str,
)
def test_a_field_that_could_change_the_task_needs_a_benchmark(cli, line, field):
    dataset = line.write_split(ITEMS[1], ITEMS[0] | field)
    routes = write_json(Path("routes.json"), walks(ITEMS))
    command = "score", routes, "--dataset", dataset, "--graphs", line.graphs, "--json"
    cli(*command).refused(f"the field {next(iter(field))}", "--benchmark R2R")
    assert cli(*command, "--benchmark", "r2r").json["metrics"]["sr"] == 1
    assert Scorer(dataset, metrics="bleu_4")(dict(enumerate(TEXTS, 1))).metrics


def test_fields_that_repeat_the_path_raise_no_doubt(line):
    items = [i | {"start": i["path"][0], "goal": i["path"][-1], "gt": i["path"]} for i in ITEMS]
    assert Scorer(line.write_split(*items), graphs=line.graphs)(walks(ITEMS)).metrics["sr"] == 1


@pytest.mark.parametrize(
    ("field", "changes"),
    [
        ({"subgoals": [["Pass the sofa.", "Stop by door 2."]]}, False),
        ({"target": "lamp"}, False),
        ({"speaker_scores": [0.2, 0.5, 0.9]}, False),
        ({"aim": {"x": 1.0, "y": 5.0}}, True),
    ],
    ids=str,
)
def test_a_field_is_judged_by_its_values(line, field, changes):
    items = [episode(1, "ABCDC", "Go.", "Go on.") | field]
    if not changes:
        items[0]["instructions"].append("Walk.")
    scorer = Scorer(line.write_split(*items), graphs=line.graphs)
    with pytest.raises(WaywordError, match="change the task") if changes else nullcontext():
        assert scorer(walks(items)).metrics["sr"] == 1


def test_a_return_trip_needs_its_midstop_and_then_the_start(line):
    scorer = Scorer(line.write_split(episode(1, "ABCDCBA") | {"midstop": "D"}), graphs=line.graphs)

    def judged(route, **answer):
        return scorer([{"instr_id": "1_0", "trajectory": list(route), **answer}])

    for route, midstop, sr, spl in (
        ("A", None, 0, 0),
        ("ABCDCBA", "D", 1, 1),
        ("ABCBA", "C", 1, 1),
        ("ABCDCBA", "B", 0, 0),
        ("ABCD", "D", 0, 0),
        ("ABCDCDCBA", "D", 1, 0.75),
    ):
        metrics = judged(route, midstop=midstop).metrics
        assert (metrics["sr"], metrics["spl"]) == (sr, spl)
    assert "midstop" in judged("A").skipped["sr"] and scorer.main_metric == "ndtw"
    with pytest.raises(WaywordError, match="does not pass"):
        judged("A", midstop="D")


def test_a_heading_is_needed_only_where_it_is_read(line):
    row = {"instr_id": "4_0_0", "scan": "s", "path": list("ABCD"), "instruction": "Turn left."}
    dataset = line.write_split(row | {"objid": 0, "pos_vps": ["D"]})
    assert Scorer(dataset, graphs=line.graphs)({"4_0_0": list("ABC")}).metrics == {"pl": 4}
    with pytest.raises(WaywordError, match="turn_accuracy needs the heading"):
        Scorer(dataset, graphs=line.graphs, metrics="turn_accuracy")({"4_0": "Turn left."})
    with pytest.raises(WaywordError, match="lacks heading"):
        read_episodes(dataset)


@pytest.mark.parametrize(("rule", "spl"), [(None, 0.5), ("hamt", 1), ("duet", 1)])
def test_spl_of_a_detour(line, rule, spl):
    scorer = Scorer(line.write_split(episode(1, "ABCDC")), graphs=line.graphs, rule=rule)
    assert scorer({"1_0": list("ABCDC")}).metrics["spl"] == spl


def test_files_of_one_name_do_not_pass_for_each_other(line):
    dialogue = {"inst_idx": 5, "scan": "s", "start_pano": "A", "start_heading": 0}
    results = [
        Scorer(write_json(line.folder / "val_seen.json", [item]), graphs=line.graphs)({key: ["A"]})
        for item, key in (
            (dialogue | {"end_panos": ["D"]}, 5),
            (episode(1, "ABCD", "Pass the sofa. Stop at the door."), "1_0"),
            (episode(1, "ABCD", "Stop at the door."), "1_0"),
        )
    ]
    assert [result.dataset for result in results] == ["CVDN", "R2R", "R2R"]
    whole, last = (result.signature for result in results[1:])
    # A score from before signatures named the instructions is still comparable.
    assert not agree(whole, last) and agree(whole, whole.partition("|of.")[0])


@pytest.mark.slow
def test_the_digests_are_those_of_the_published_files(data):
    text, items = official_splits.digests(data)
    assert text == official.SPLITS_FILE.read_text()
    with np.load(official.ITEMS_FILE) as kept:
        assert all(np.array_equal(kept[name], items[name]) for name in items.keys() | set(kept))
    assert list(map(len, official.scans_by_split().values())) == [61, 11, 18]


def test_real_references_are_official_a_subset_or_altered(cli, data):
    items = json.loads((data / "r2r/R2R_val_unseen.json").read_text())
    resaved = [item | {"heading": float(np.float32(item["heading"]))} for item in items[::-1]]
    last = [i | {"instructions": [t.split(". ")[-1] for t in i["instructions"]]} for i in items]
    for content, name, status, dataset in (
        (rows(resaved), "mine.json", "official", "R2R"),
        (items[1:], "R2R_val_unseen.json", "subset", "R2R (subset)"),
        (last, "R2R_val_unseen.json", "altered", "R2R (altered)"),
    ):
        scorer = Scorer(write_json(Path(name), content), graphs=data / "connectivity")
        result = scorer({f"{items[1]['path_id']}_0": items[1]["path"]}, partial=True)
        assert (result.dataset, result.split) == (dataset, "val_unseen")
        assert (result.references.status, result.references.official) == (status, "R2R val_unseen")
        assert ("|instructions:" in result.signature) == (status == "altered")

    agents = data / "subsets/SpatialGPT_72_scenes_processed.json"
    command = "score", agents, "--dataset", agents, "--metrics=bleu_1"
    assert "216 instructions, of which 183 are in training scans" in cli(*command).out
    assert cli(*command, "--json").json["references"]["official"] == "R2R train and val_unseen"


def test_hears_generated_text_is_scored_against_its_peoples(line):
    labels = {
        "id2label": {"0": 1},
        "numbered_instruction": "go (0) on (1)",
        "success_locations": ["C"],
    }
    hear = {
        f"{item['path_id']}_{k}": item | labels | {"original_instr": text}
        for item, text in zip(ITEMS, TEXTS, strict=True)
        for k in (0, 1)
    }
    file = write_json(line.folder / "hear.json", hear)
    expected = Scorer(line.write_split(*ITEMS), metrics="rouge_l")(dict(enumerate(TEXTS, 1)))
    assert Scorer(file, metrics="rouge_l")(file).metrics == pytest.approx(expected.metrics)
    assert read_episodes(file) == read_episodes(line.dataset)


class Visits(Benchmark):
    names = ("visited", "detour")
    metres = lower_is_better = ("detour",)
    fields = ("stops",)

    def judge(self, batch, number):
        path, route = batch.paths[number], batch.routes[number]
        stops = self.nodes(path, self.extras[path]["stops"])
        return {"visited": set(stops) <= set(route), "detour": len(route) - 1}


@pytest.fixture
def own_benchmarks(monkeypatch):
    monkeypatch.setattr(BENCHMARKS, "_members", dict(BENCHMARKS._members))


def test_a_users_benchmark_and_its_new_metrics(cli, line, own_benchmarks):
    dataset = line.write_split(*(item | {"stops": ["C"]} for item in ITEMS))
    routes = write_json(Path("p.json"), walks(ITEMS))
    command = "score", routes, "--dataset", dataset, "--graphs", line.graphs, "--json"
    cli(*command).refused("the field stops")
    scored = cli(*command, "--benchmark", f"{__name__}:Visits").json
    assert scored["metrics"] == {"visited": 1, "detour": 1.6}
    assert "benchmark:Visits" in scored["signature"] and "edition:1." in scored["signature"]
    query = "SELECT value FROM leaderboard WHERE metric = 'detour'"
    assert cli("sql", query, "--json").json == [{"value": 1.6}]
    # Once it is loaded, as an installed one is, its field is enough.
    assert Scorer(dataset, graphs=line.graphs).main_metric == "visited"
