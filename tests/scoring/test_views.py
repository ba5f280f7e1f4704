"""The SQL views of routes, of policies' decisions and of a store."""

import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode

from wayword.scoring import Result, Scorer, open_scores, publish
from wayword.scoring.result import item_table
from wayword.workflows.cli import main

PLACES = st.lists(st.sampled_from("ABC"), max_size=4)


def rows(folder, query):
    return open_scores(folder).sql(query).fetchall()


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


def test_a_split_that_hides_its_paths_shows_no_error(line, tmp_path):
    scorer = Scorer(line.write_split(episode(1, "A", "Go."), split="test"), graphs=line.graphs)
    publish(scorer({"1_0": list("AB")}), "a", tmp_path / "s")
    assert rows(tmp_path / "s", "SELECT first_error FROM items") == [(None,)]
    assert rows(tmp_path / "s", "SELECT DISTINCT expected, on_path FROM steps") == [(None, None)]


def test_a_stream_of_another_encoding_takes_any_text(line, tmp_path, monkeypatch):
    scorer = Scorer(line.write_split(episode(1, "AB", "Go.")), graphs=line.graphs)
    publish(scorer({"1_0": ["A"]}), "बाएँ", tmp_path / "s")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["sql", "SELECT run FROM items", "--scores", str(tmp_path / "s"), "--format=csv"])
    stream.flush()
    assert stream.buffer.getvalue().decode() == "run\nबाएँ\n"
