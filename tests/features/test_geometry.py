import gzip
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import connectivity, write_json

from wayword import WaywordError
from wayword.features.geometry import adjacent_views, snap, view_angles, wrap
from wayword.features.navgraph import GraphFolder, graph_files, read_graph


@pytest.mark.parametrize(
    ("heading", "elevation", "view"),
    [(90, 0, 15), (359, 0, 12), (15, 0, 13), (-90, 0, 21), (0, 15, 12), (0, 16, 24), (30, -40, 1)],
)
def test_snap(heading, elevation, view):
    assert snap(math.radians(heading), math.radians(elevation)) == view


@given(st.floats(-20, 20), st.floats(-0.78, 0.78))
def test_snapped_view_is_within_half_a_step(heading, elevation):
    centre, pitch = view_angles(snap(heading, elevation))
    assert max(abs(wrap(centre - heading)), abs(pitch - elevation)) <= math.pi / 12 + 1e-9


def test_adjacent_views_wrap_in_heading_and_clip_in_elevation():
    assert np.flatnonzero(adjacent_views()[0]).tolist() == [0, 1, 11, 12, 13, 23]
    assert adjacent_views()[17].sum() == 9


def test_neighbours_share_a_view_and_an_excluded_one_is_not_offered(tmp_path):
    def at(degrees):
        return 3 * math.sin(math.radians(degrees)), 3 * math.cos(math.radians(degrees)), 0

    places = {"A": (0, 0, 0), "B": at(1), "C": at(4), "D": at(90)}
    graph = read_graph(
        write_json(tmp_path / "g", connectivity(places, ["AB", "AC", "AD"], "D")), "s"
    )
    from_a = graph.moves.source == 0
    assert graph.moves.target[from_a].tolist() == [1, 2]
    assert graph.moves.view[from_a].tolist() == [12, 12]
    with pytest.raises(WaywordError, match="D is not included"):
        graph.walk("AD", "here")


@pytest.mark.parametrize(
    ("key", "value"),
    [("pose", [1, 2]), ("pose", [None] * 16), ("unobstructed", [True]), ("included", "false")],
)
def test_bad_viewpoint_is_named(tmp_path, key, value):
    entries = connectivity({"A": (0, 0, 0), "B": (1, 0, 0)}, ["AB"])
    entries[1][key] = value
    with pytest.raises(WaywordError, match=r"g\.json, viewpoint 2"):
        read_graph(write_json(tmp_path / "g.json", entries), "s")


def test_snaps_equal_the_simulator(data):
    cases = json.loads((data / "expected/heading_snap.json").read_text())
    assert len(cases) == 40
    assert [snap(c["heading"], c["elevation"]) for c in cases] == [c["view_index"] for c in cases]


def test_every_move_equals_the_simulator(data):
    graphs = GraphFolder(data / "connectivity")
    ours = {
        (scan, graphs[scan].viewpoints[a], graphs[scan].viewpoints[b]): rest
        for scan in graph_files(data / "connectivity")
        for a, b, *rest in zip(*graphs[scan].moves, strict=True)
    }
    with gzip.open(data / "expected/candidates.jsonl.gz") as lines:
        expected = [json.loads(line) for line in lines]
    assert len(ours) == len(expected) == 42_936
    for edge in expected:
        view, heading, elevation, _ = ours[edge["scan"], edge["viewpoint"], edge["neighbour"]]
        assert view == edge["view_index"]
        assert max(abs(wrap(heading - edge["heading"])), abs(elevation - edge["elevation"])) < 2e-6
