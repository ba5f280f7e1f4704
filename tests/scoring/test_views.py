"""The SQL views of routes, of policies' decisions and of a store."""

import io
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode, write_json

from wayword.scoring import Result, Scorer, open_scores, publish
from wayword.scoring.result import item_table
from wayword.scoring.storage.traces import attach_traces, write_traces
from wayword.workflows.cli import main

PLACES = st.lists(st.sampled_from("ABC"), max_size=4)


def rows(folder, query):
    return open_scores(folder).execute(query).fetchall()


def without_repeats(names):
    return [name for i, name in enumerate(names) if i == 0 or name != names[i - 1]]


@settings(max_examples=5, deadline=None)
@given(st.lists(st.tuples(PLACES, PLACES), min_size=20, max_size=30))
def test_the_first_error_equals_a_plain_loop(tmp_path_factory, walks):
    paths = [["A", *path] for path, _ in [*walks, ("B", "")]]
    routes = [without_repeats(["A", *route]) for _, route in [*walks, ("B", "")]]
    ids = [f"{number:02}" for number in range(len(paths))]
    columns = {
        "item": ids,
        "path_id": ids,
        "weight": [1] * len(ids),
        "path": paths,
        "route": routes,
    }
    folder = tmp_path_factory.mktemp("walks")
    publish(Result("Toy", "val", "routes", "", item_table(columns)), "a", folder)
    wanted = []
    for path, route in zip(paths, routes, strict=True):
        moves = zip([*without_repeats(path)[1:], "STOP"], [*route[1:], "STOP"], strict=False)
        wanted.append(next(((step,) for step, (a, b) in enumerate(moves) if a != b), (None,)))
    assert rows(folder, "SELECT first_error FROM items ORDER BY item") == wanted


def test_steps_and_words_of_a_route(line, tmp_path):
    told = "Don't turn , go on .  Stop"
    scorer = Scorer(line.write_split(episode(1, "BCD", told)), graphs=line.graphs)
    publish(scorer({"1_0": list("BCBA")}), "a", tmp_path / "s")
    assert rows(tmp_path / "s", "SELECT instruction, words, first_error FROM items") == [
        (told, 5, 1)
    ]
    query = "SELECT step, viewpoint, chosen, expected, on_path, revisit FROM steps ORDER BY step"
    assert rows(tmp_path / "s", query) == [
        (0, "B", "C", "C", True, False),
        (1, "C", "B", "D", True, False),
        (2, "B", "A", None, True, True),
        (3, "A", "STOP", None, False, False),
    ]


def test_a_users_metric_named_words_keeps_its_column(tmp_path):
    columns = {"item": ["1"], "path_id": ["1"], "weight": [1], "text": ["go on"], "words": [7]}
    publish(Result("Toy", "val", "", "", item_table(columns), recorded={"words": 7}), "a", tmp_path)
    assert rows(tmp_path, "SELECT words, words_1 FROM items") == [(7, 2)]


def test_climb_and_turns_of_a_route_and_its_references(line, tmp_path):
    line.write_graph("s", {"A": (0, 0, 0), "B": (0, 4, 1), "C": (4, 4, 3)}, ["AB", "BC"])
    scorer = Scorer(line.write_split(episode(1, "ABC", "Go up.")), graphs=line.graphs)
    result = scorer({"1_0": ["A"]})
    before = {n: result.items[n] for n in result.items.column_names if n not in ("climb", "turns")}
    # Scoring again adds what an earlier version did not record.
    for each in (replace(result, items=item_table(before), references=None), result):
        publish(each, "a", tmp_path / "s")
    assert rows(tmp_path / "s", "SELECT climb FROM items") == [(3,)]
    assert rows(tmp_path / "s", "SELECT step, round(degrees) FROM turns") == [(1, 90)]
    about = "SELECT benchmark, reference_status, instructions, in_training_houses FROM scorings"
    assert rows(tmp_path / "s", about) == [(None,) * 4, ("R2R", "unknown", 1, 0)]


@pytest.mark.slow
def test_the_store_is_queried_beside_the_scores(cli, line):
    line.write_split(episode(1, "ABC", "Go."), episode(2, "CB", "Stop."))
    box = {"obj_class": "sofa", "coordinates": "1 2 3 4", "confidence": "0.7", "caption": "a sofa"}
    views = {str(n): {"global_cap": f"room {n}", "dense_cap": [box]} for n in range(36)}
    for scan in "st":
        write_json(line.folder / f"captions/{scan}.json", dict.fromkeys("ABCD", views))
    recipe = '[episodes]\ntrain = "Toy_train.json"\n[captions]\n[detections]\ncaptions = "both"\n'
    line.recipe.write_text(recipe)
    assert cli(*line.command("build")).status == 0
    work = "--work", line.work, "--json"
    query = """
        SELECT split, path_id, caption, label FROM episodes
        JOIN captions USING (scan) JOIN detections USING (scan, viewpoint, view)
        WHERE viewpoint = path[1] AND view = 3 AND label = 'sofa' GROUP BY ALL ORDER BY path_id
    """
    assert [list(row.values()) for row in cli("sql", query, *work).json] == [
        ["train", name, "room 3", "sofa"] for name in "12"
    ]
    cli("sql", "FROM facts", *work).refused("This store has episodes, captions, detections.")
    cli("sql", "FROM episodes", "--scores", line.work / "scores").refused("With --work")

    line.write_split(episode(3, "AB", "Go."), split="more")
    other = "episodes.train=Toy_more.json"
    assert cli(*line.command("build", other)).status == 0
    cli("sql", "FROM episodes", *work).refused("2 builds", "--recipe")
    assert len(cli("sql", "FROM runs", *work).json) == 2
    named = "--recipe", line.recipe, "--set", other
    assert cli("sql", "SELECT path_id FROM episodes", *work, *named).json == [{"path_id": "3"}]


def test_a_split_that_hides_its_paths_shows_no_error(line, tmp_path):
    scorer = Scorer(line.write_split(episode(1, "A", "Go."), split="test"), graphs=line.graphs)
    publish(scorer({"1_0": list("AB")}), "a", tmp_path / "s")
    assert rows(tmp_path / "s", "SELECT first_error FROM items") == [(None,)]
    assert rows(tmp_path / "s", "SELECT DISTINCT expected, on_path FROM steps") == [(None, None)]


def test_each_kind_of_policy_gets_a_column(line, tmp_path):
    scorer = Scorer(line.write_split(episode(1, "AB", "Go.")), graphs=line.graphs)
    result, odd = scorer({"1_0": ["A"]}), 'my "own"'
    made = {"followed": "own", "step": 0, "viewpoint": "A", "teacher": "B", "chosen": "STOP"}
    for run, preferred in (("alone", {"map": "STOP"}), ("pair", {"map": "STOP", odd: "B"})):
        row = {"item": "1_0", "route": ["A"], "decisions": [made | preferred]}
        write_traces(tmp_path / "trace.parquet", [row])
        publish(attach_traces(result, tmp_path / "trace.parquet"), run, tmp_path / "s")
    # Adding to a scoring reads its trace back.
    publish(result, "pair", tmp_path / "s", {"file": "elsewhere"})
    columns = 'run, "map", "my ""own"""'
    assert rows(tmp_path / "s", f"SELECT {columns} FROM decisions ORDER BY run") == [
        ("alone", "STOP", None),
        ("pair", "STOP", "B"),
    ]
    precision = f"SELECT {columns} FROM action_precision WHERE run = 'pair'"
    assert rows(tmp_path / "s", precision) == [("pair", 0, 1)]
    assert rows(tmp_path / "s", "SELECT run, agreement FROM policy_agreement") == [("pair", 0)]


def test_a_stream_of_another_encoding_takes_any_text(line, tmp_path, monkeypatch):
    scorer = Scorer(line.write_split(episode(1, "AB", "Go.")), graphs=line.graphs)
    publish(scorer({"1_0": ["A"]}), "बाएँ", tmp_path / "s")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["sql", "SELECT run FROM items", "--scores", str(tmp_path / "s"), "--format=csv"])
    stream.flush()
    assert stream.buffer.getvalue().decode() == "run\nबाएँ\n"
