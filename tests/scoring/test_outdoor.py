import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph
from town import node, write, write_town

from wayword.features.navgraph import GraphFolder, level_pose
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.sight import rearranged
from wayword.features.support.errors import WaywordError
from wayword.scoring import Scorer
from wayword.scoring.benchmarks.outdoor import edit_distance


@pytest.fixture
def town(tmp_path):
    return write_town(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["map2seq", "touchdown"])
def test_every_item_equals_the_official_evaluators(data, name):
    folder = data / "outdoor"
    scorer = Scorer(folder / f"{name}_unseen/dev.json.gz", graphs=folder / "graph")
    result = scorer(folder / f"expected/{name}_dev.routes.json.gz", partial=True)
    with gzip.open(folder / f"expected/{name}_dev.metrics.json.gz") as file:
        expected = json.load(file)
    assert (result.dataset, result.split) == (f"{name}_unseen", "dev")
    assert list(result.metrics) == ["tc", "spd", "sed", "ndtw", "sdtw", "kpa"]
    assert len(result.items) == len(expected)
    for row in result.items.to_pylist():
        for metric in result.metrics:
            assert row[metric] == pytest.approx(expected[row["item"]][metric], rel=1e-9, abs=0)


def test_the_first_release_is_read(data):
    scorer = Scorer(data / "outdoor/first_release_sample.json.gz")
    assert scorer.benchmark == "Map2seq"
    assert scorer.references.episodes["1834"].heading == pytest.approx(math.radians(32))


@pytest.mark.parametrize("seed", range(30))
def test_distances_through_junctions_are_those_of_a_plain_search(seed):
    """Chains with a few chords give rings, loops, dead ends, parallel streets and islands."""
    random, count = np.random.default_rng(seed), 30
    pairs = {(a, a + 1) for a in range(20) if random.random() < 0.9}
    pairs |= {(a, 22 + (a - 21) % 8) for a in range(22, 30)}
    pairs |= {tuple(random.choice(count, 2, replace=False)) for _ in range(seed % 6)}
    source, target = np.array(sorted(pairs | {(b, a) for a, b in pairs})).T
    poses = np.stack([level_pose((n, 0, 0), 0) for n in range(count)])
    links = source, target, np.zeros(len(source))
    graph = StreetGraph("streets", list(map(str, range(count))), poses, links, None)
    plain = csgraph.shortest_path(coo_array((np.ones(len(source)), (source, target))).tocsr())
    np.testing.assert_array_equal(graph.distances[:, :], plain)
    for a, b in np.argwhere(np.isfinite(plain))[::17].tolist():
        assert len(graph.walk(list(map(str, graph.shortest_path(a, b))), "")) == plain[a, b] + 1
    with pytest.raises(WaywordError, match="indoors only"):
        np.asarray(graph.distances)


@pytest.mark.parametrize(
    ("a", "b", "edits"),
    [
        ("abc", "abc", 0),
        ("abcd", "acbd", 1),
        ("ca", "abc", 3),
        ("a", "bcd", 3),
        ("ababa", "aba", 2),
    ],
)
def test_edit_distance(a, b, edits):
    a, b = ([ord(letter) for letter in word] for word in (a, b))
    assert edit_distance(a, b) == edit_distance(b, a) == edits


def corner_route(town):
    path = [node(3, 5), node(4, 5), node(5, 5), node(5, 6), node(5, 7)]
    item = {"id": 7, "route_panoids": path, "navigation_text": "Turn left.", "start_heading": 90}
    write(town / "dev.json", [json.dumps(item)])
    return path, ("--dataset", town / "dev.json", "--graphs", town / "graph")


def test_velmas_file_is_scored_and_queried(cli, town):
    path, against = corner_route(town)
    for name, walked in (("short", path[:-1]), ("astray", [*path[:3], node(6, 5)])):
        item = {"idx": 7, "navigation_text": "Turn left.", "gold_pano_path": path}
        write(Path(name), [json.dumps({"instances": {"7": item | {"agent_pano_path": walked}}})])
    short, astray = (
        cli("score", name, *against, "--name", name, "--json").json for name in ("short", "astray")
    )
    ndtw = math.exp(-1 / (2 * math.sqrt(5)))
    wanted = {"tc": 1, "spd": 1, "sed": 0.8, "ndtw": ndtw, "sdtw": ndtw, "kpa": 1}
    assert short["metrics"] == pytest.approx(wanted)
    assert (short["dataset"], short["split"]) == ("Map2seq", "dev")
    assert [astray["metrics"][name] for name in ("tc", "spd", "kpa")] == [0, 3, 0.5]
    rows = cli("sql", "SELECT run, spd FROM items ORDER BY spd", "--json").json
    assert rows == [{"run": "short", "spd": 1}, {"run": "astray", "spd": 3}]


def test_runs_are_compared_and_tabled_in_links(cli, town):
    dev = town / "map2seq_unseen/dev.json"
    items = list(map(json.loads, dev.read_text().splitlines()))
    for short in (1, 3):
        write(Path("r.json"), [json.dumps({i["id"]: i["route_panoids"][:-short] for i in items})])
        cli("score", "r.json", "--dataset", dev, "--graphs", town / "graph", "--name", f"r{short}")
    for command in (("compare", "r1", "r3"), ("table",)):
        assert "SPD counts links" in (shown := cli(*command).out) and "metres" not in shown


def test_routes_and_rules_that_do_not_fit_are_refused(cli, town, line):
    path, against = corner_route(town)
    write(Path("jump.json"), [json.dumps({"7": path[::2]})])
    write(Path("whole.json"), [json.dumps({"7": path})])
    cli("score", "jump.json", *against).refused("no edge", path[2])
    cli("score", "whole.json", *against, "--benchmark", "R2R").refused("outdoors")
    cli("score", "whole.json", *against[:3], line.graphs).refused("nodes.txt")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "My map\nid,yaw,latitude,longitude\n" + text,
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " ; "),
    ],
)
def test_a_map_as_users_save_it_is_the_same(town, save):
    clean = GraphFolder(town / "graph")["streets"]
    for name in ("nodes.txt", "links.txt"):
        (town / "graph" / name).write_bytes(save((town / "graph" / name).read_text()).encode())
    saved = GraphFolder(town / "graph")["streets"]
    assert (saved.viewpoints, saved.edge_numbers) == (clean.viewpoints, clean.edge_numbers)
    np.testing.assert_array_equal(saved.poses, clean.poses)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("nodes", "x,0,140.7,-74", "line 386: expected id, yaw"),
        ("nodes", "n_0-0,0,40.7,-74", "twice"),
        ("links", "n_0-0,90,nowhere", "links nowhere"),
        ("links", "n_0-0,9", "expected from, heading, to"),
    ],
)
def test_a_broken_map_is_named(town, name, row, message):
    with (town / f"graph/{name}.txt").open("a") as file:
        file.write(row)
    with pytest.raises(WaywordError, match=message):
        GraphFolder(town / "graph")["streets"]


def test_places_around_are_those_of_a_plain_search(town):
    graph = GraphFolder(town / "graph")["streets"]
    found = graph.places.around(graph.positions, 35)
    metres = np.linalg.norm(graph.places.points - graph.positions[:, None, :2], axis=2)
    assert sorted(zip(found.position, found.place, strict=True)) == list(
        zip(*np.nonzero(metres <= 35), strict=True)
    )


def test_name_accuracy_counts_the_names_that_lie_on_the_route(town):
    corner_route(town)
    tags = [{"name": name, "shop": "bakery"} for name in ("Zed's Café", "Far & Away", "The Bakery")]
    where = "40.70045,-73.9995", "40.7025,-73.997", "40.7025,-73.997"
    write(town / "osm/pois.txt", (f"{n},{where[n]},{json.dumps(tags[n])}" for n in range(3)))
    scorer = Scorer(town / "dev.json", graphs=town / "graph", metrics="name_accuracy")
    texts = ["pass zeds cafe", "Pass Zed 's Café and Far and Away.", "stop at the bakery"]
    found = scorer.rewards(["7"] * 3, texts)["name_accuracy"]
    np.testing.assert_array_equal(found, [1, 0.5, np.nan])


def test_perturbed_directions_show_their_sources_places(town):
    graph = GraphFolder(town / "graph")["streets"]
    sight, own = graph.sight, np.arange(12 * len(graph.viewpoints)).reshape(-1, 12)
    same, blank = (rearranged(sight, graph.places, source) for source in (own, own * 0 - 1))
    np.testing.assert_array_equal(np.sort(same.place), np.sort(sight.place))
    assert (blank.place < 0).all() and sight.light.any() and not blank.light.any()
    # Each direction shows what lies a quarter turn to its left, so east comes to lie south.
    turned, here = rearranged(sight, graph.places, np.roll(own, 3, axis=1)), graph.index[node(4, 5)]
    light = sight.place[here, ~sight.landmark[here]][0]
    assert turned.offset[here, turned.place[here] == light][0] == pytest.approx([0, -10], abs=0.1)
