"""Perturbations, as the readers of a store give them."""

from itertools import pairwise
from random import Random

import numpy as np
import pytest
from five_models import unpack_five
from hypothesis import given
from hypothesis import strategies as st

from wayword import WaywordError, open_store
from wayword.features.episodes import BlockedEpisode, Episode
from wayword.features.navgraph import NavGraph, level_pose
from wayword.features.perturbations.interface import (
    PERTURBATIONS,
    TextPerturbation,
    ViewPerturbation,
    perturbation_named,
)
from wayword.features.store.detections import labels_by_view
from wayword.features.store.perturbed import perturbed
from wayword.features.store.reader import StoreReader
from wayword.features.store.scan_views import read_views
from wayword.features.store.tables import load_split
from wayword.training.data.verbaliser import view_texts

SAID = "Turn Left at the bright sofa, and walk 1.5 m.Go up the stairs. Stop by the rightmost door."
OF_TEXT = [kind.kind for kind in PERTURBATIONS if issubclass(kind, TextPerturbation)]


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    unpack_five(folder := tmp_path_factory.mktemp("five"))
    return open_store(folder / "work").snapshot


def changed(name, text=SAID, seed=0):
    return perturbation_named(name).change(text, [], Random(seed))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("swap-sides", SAID.replace("Left", "right").replace("rightmost", "leftmost")),
        ("first-sentence", "Turn Left at the bright sofa, and walk 1.5 m."),
        ("No_Landmarks", "Turn Left at the , and walk 1.5 .Go up the . Stop by the rightmost ."),
        (
            "no-directions",
            "Turn at the bright sofa, and walk 1.5 m.Go the stairs. Stop by the door.",
        ),
    ],
)
def test_texts_that_need_no_draw(name, expected):
    assert changed(name) == expected


@given(st.integers(0, 1000))
def test_texts_that_are_drawn_keep_what_they_should(seed):
    shuffled = changed("shuffle-words", seed=seed)
    assert shuffled != SAID and sorted(shuffled.split()) == sorted(SAID.split())
    for typed, word in zip(changed("typos", seed=seed).split(), SAID.split(), strict=True):
        assert typed[0] == word[0] and abs(len(typed) - len(word)) <= 1
    longer = iter(changed("added-sentence", seed=seed).replace(" ", ""))
    assert all(letter in longer for letter in SAID.replace(" ", ""))


@pytest.mark.parametrize("name", OF_TEXT)
def test_a_draw_depends_on_its_item_and_the_seed_alone(name):
    episodes = [
        Episode(str(n), f"scan{n % 2}", ("a", f"goal{n}"), 0, (f"{SAID} Wait {n}.", SAID * 2))
        for n in range(12)
    ]
    whole = perturbation_named(name).episodes(episodes, None)
    assert whole != episodes
    assert perturbation_named(name).episodes(episodes[::-2], None) == whole[::-2]
    draws = name in ("shuffle-words", "typos", "other-route", "added-sentence")
    assert (perturbation_named(name, seed=1).episodes(episodes, None) != whole) == draws


def test_another_routes_instruction_is_of_another_goal_in_the_scan():
    places = [("x", "b"), ("x", "b"), ("x", "c"), ("y", "d")]
    episodes = [Episode(str(n), s, ("a", g), 0, (g,)) for n, (s, g) in enumerate(places)]
    found = perturbation_named("other-route").episodes(episodes, None)
    assert [episode.instructions for episode in found] == [("c",), ("c",), ("b",), ("d",)]


def test_english_words_are_not_looked_for_in_hindi():
    with pytest.raises(WaywordError, match="changes English"):
        episode = Episode("1", "x", ("a",), 0, ("बाएं मुड़ें और रुकें",))
        perturbation_named("no-landmarks").episodes([episode], None)


def test_only_an_edge_with_a_way_round_is_blocked():
    # A triangle a, b, c with a tail from b to d.
    poses = np.stack([level_pose(at, 0) for at in [(0, 0, 0), (4, 0, 0), (2, 3, 0), (8, 0, 0)]])
    adjacent = np.zeros((4, 4), bool)
    adjacent[[0, 1, 2, 1], [1, 2, 0, 3]] = True
    graph = NavGraph("x", tuple("abcd"), poses, np.ones(4, bool), adjacent | adjacent.T)
    episodes = [Episode(path, "x", tuple(path), 0, ()) for path in ("abd", "bd", "dbab", "a")]
    found = perturbation_named("block-edges").episodes(episodes, lambda _: graph)
    assert ["".join(episode.path) for episode in found] == ["acbd", "bd", "dbcacb", "a"]
    assert [isinstance(episode, BlockedEpisode) for episode in found] == [True, False, True, False]
    assert found[0].blocked in pairwise("abd")
    assert graph.without("a", "b").shortest_path(1, 0) == [1, 2, 0]
    assert graph.shortest_path(1, 0) == [1, 0]


@pytest.mark.parametrize("name", ["blank-views", "other-house", "noisy-views"])
def test_features_captions_and_objects_show_the_same_views(snapshot, name):
    def seen(snapshot, scan):
        texts, labels = view_texts(snapshot, scan), labels_by_view(snapshot, scan, 0.5)
        return {
            (at, n): (texts[at][n], tuple(panorama[n]), tuple(labels.get((at, n), ())))
            for at, panorama in zip(*read_views(snapshot, scan), strict=True)
            for n in range(36)
        }

    scans = sorted(snapshot.scans_of("train"))
    plain = {scan: seen(snapshot, scan) for scan in scans}
    other = perturbed(snapshot, "train", perturbation_named(name))
    blank, sources = ("nothing", (0,) * 8, ()), other.shown(scans[0])
    assert seen(other, scans[0]) != plain[scans[0]]
    assert seen(other, scans[0]) == {
        view[1:]: plain[source.scan][source[1:]] if source else blank
        for view, source in sources.items()
    }
    store, (_, at, _) = StoreReader(other), next(iter(sources))
    assert [text or "nothing" for text in store.captions(scans[0], at)] == view_texts(
        other, scans[0]
    )[at]
    labels = labels_by_view(other, scans[0], 0.5)
    assert {(d.view, d.label) for d in store.detections(scans[0], at)} == {
        (view, label) for (name, view), own in labels.items() if name == at for label in own
    }
    donors = {"blank-views": None, "other-house": scans[1], "noisy-views": scans[0]}
    assert {source and source.scan for source in sources.values()} == {donors[name]}
    assert load_split(other, "train") == load_split(snapshot, "train")
    assert (
        other.partition("episodes", "train").digest
        != snapshot.partition("episodes", "train").digest
    )


def test_a_change_of_features_is_refused_to_a_reader_of_words(snapshot):
    class Halved(ViewPerturbation):
        kind = "halved"

        def features(self, values, random):
            return values / 2

    other = perturbed(snapshot, "train", Halved())
    assert (2 * read_views(other, "house0")[1] == read_views(snapshot, "house0")[1]).all()
    with pytest.raises(WaywordError, match="halved changes view features"):
        view_texts(other, "house0")
