"""The checker's parts: claims, corruptions, routes and the alignment."""

import copy
import itertools
import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from wayword.features.episodes import Episode
from wayword.features.store.tables import load_split
from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError
from wayword.features.text import tokenize
from wayword.scoring.verdicts import Span, Verdict
from wayword.training.checker import aligner, claims
from wayword.training.checker.corruptions import INVENTED, REPLACED, RIGHT, UNKNOWN, Corrupter
from wayword.training.checker.cues import WordCues
from wayword.training.checker.inference import SpanFlagger
from wayword.training.checker.routes import MAX_VIEWPOINTS, RouteFeatures, Steps, route_batch
from wayword.training.checker.settings import CheckerSettings, CorruptionSettings
from wayword.training.checker.task import CheckerTask, macro_f1
from wayword.training.engine.shapes import forcing_fixed_shapes

CPU = Hardware(torch.device("cpu"), torch.float32)
STILL = {"hidden_size": 16, "batch_size": 6, "dropout": 0, "feature_dropout": 0, "word_dropout": 0}
TEXTS = [
    (
        "Walk past the couch and turn left. Go up the stairs. Stop by the bed.",
        "Walk past the piano, climb the stairs and wait near the bed.",
    ),
    ("Walk past the sofa and turn right. Go down the stairs. Stop by the sink.",),
    ("Walk past the statue. Walk into the kitchen. Stop by the oven.",),
]


def stated(text):
    found = claims.pieces(tokenize(text))
    return [" ".join(piece.words) for piece in found if piece.kind != "filler"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Walk out of the living room.", ["walk out of", "living room"]),
        ("Take a left, then turn to the right", ["take a left", "turn to the right"]),
        ("Enter the door on your left side.", ["enter", "door", "on your left side"]),
        ("Turn left stop at the top of the stairs", ["turn left", "stop at", "top", "stairs"]),
        ("Wait by the exit sign.", ["wait by", "exit sign"]),
        ("... and then", []),
    ],
)
def test_claims_are_motions_and_landmarks(text, expected):
    assert stated(text) == expected


@given(
    st.lists(
        st.sampled_from(
            ["walk", "the", "left", "of", ",", "and", "sofa", "room", "exit", "a", "side", "stop"]
        )
    )
)
def test_pieces_and_clauses_hold_every_token_once(tokens):
    found = claims.clauses(claims.pieces(tokens))
    assert [word for clause in found for piece in clause for word in piece.words] == tokens


def test_plurals_and_synonyms_have_one_sense():
    for group in ("couches sofa", "stairs staircase steps", "shelves bookcase"):
        assert len(set(map(claims.sense, group.split()))) == 1
    assert claims.sense("bedroom") != claims.sense("bathroom")


def errors_of(kind):
    """Return the different drafts that one kind of corruption makes of the first instruction."""
    episodes = [Episode(str(i), "house", ("a",), 0, texts) for i, texts in enumerate(TEXTS)]
    corrupter, drafts = Corrupter(episodes, {}), {}
    for seed in range(200):
        draft = corrupter.clean(0)
        if corrupter.apply(kind, draft, Random(seed)):
            drafts[" ".join(draft.tokens())] = draft
    return drafts


def labelled(kind, label):
    return {
        " ".join(piece.words)
        for draft in errors_of(kind).values()
        for piece, own in draft.marked()
        if own == label and piece.kind != "filler"
    }


def test_a_swapped_turn_is_the_only_error():
    assert list(errors_of("turn")) == [
        "walk past the couch and turn right . go up the stairs . stop by the bed ."
    ]
    assert labelled("turn", REPLACED) == {"turn right"}


def test_no_synonym_and_no_word_of_another_reference_becomes_an_error():
    assert labelled("landmark", REPLACED) == {"statue", "sink", "oven"}
    assert labelled("motion", REPLACED) == {"go down"}
    invented = labelled("insertion", INVENTED)
    assert {"statue", "kitchen", "turn right"} <= invented
    assert not invented & {"sofa", "piano", "stairs"}
    assert {"sofa", "piano", "stairs"} & labelled("mismatch", UNKNOWN) == {"sofa", "stairs"}


def test_a_rare_noun_replaces_a_landmark_and_is_none_that_the_route_has():
    assert labelled("rare_noun", REPLACED) >= {"statue", "sink"}
    assert not labelled("rare_noun", REPLACED) & {"sofa", "piano", "stairs"}


def test_forbidding_is_an_error_only_of_what_the_route_does():
    errors = set()
    for text, draft in errors_of("negation").items():
        forbidden = " ".join(draft.tokens()[i] for i in claims.negated(draft.tokens()))
        is_error = any(label.wrong for _, label in draft.marked())
        own = "past the couch", "turn left", "up the stairs", "by the bed"
        assert forbidden and is_error == forbidden.endswith(own), text
        errors.add(is_error)
    assert errors == {True, False}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't enter the den, but pass it.", "t enter the den"),
        ("Never turn left and stop", "never turn left"),
        ("Do not go up but down", "not go up"),
        ("Turn left.", ""),
    ],
)
def test_a_negation_lasts_to_the_end_of_its_clause(text, expected):
    tokens = tokenize(text)
    assert [tokens[i] for i in claims.negated(tokens)] == expected.split()


def test_cues_find_any_word_in_the_captions_by_its_sense_or_its_meaning():
    routes = [Steps(None, None, [claims.mentioned("two violins"), claims.mentioned("a sofa")])]
    text = ["never", "pass", "violin", "couch", "fiddle", "tractor"]
    plain = WordCues(CheckerSettings())(routes, [text], 8)[0]
    assert plain.T.tolist() == [
        [1, 1, 1, 1, 1, 1, 0, 0],
        [0, 0, 1, 1, 1, 1, 0, 0],
        [0, 0, 1, 1, 0, 0, 0, 0],
    ]
    cues = WordCues(CheckerSettings(text_encoder={"layers": 6}))(routes, [text], 8)[0]
    assert cues[:, :3].equal(plain)
    violin, _, fiddle, tractor = cues[2:6, 3].tolist()
    assert pytest.approx(1, abs=1e-4) == violin > fiddle > tractor + 0.1


def test_of_a_repeated_clause_the_second_is_invented():
    for draft in errors_of("repetition").values():
        said = set()
        for clause in draft.clauses:
            words = tuple(piece for piece, _ in clause)
            assert {label for _, label in clause} == {INVENTED if words in said else RIGHT}
            said.add(words)


def test_a_truncated_instruction_may_end_as_a_whole_one_does():
    drafts = errors_of("truncation")
    assert {"", "stop .", "walk past the couch and stop by the bed ."} <= drafts.keys()
    assert all(draft.short for draft in drafts.values())
    with pytest.raises(ValidationError, match="saying nothing"):
        CorruptionSettings(truncation=0)


def test_the_alignment_equals_a_sum_over_every_sequence_of_states():
    torch.manual_seed(0)
    moves = torch.rand(1, 4, 3, 3).triu()
    moves, fits = moves / moves.sum(dim=3, keepdim=True), torch.rand(1, 4, 3)
    plain = torch.zeros(4, 3)
    for states in itertools.product(range(3), repeat=4):
        steps = enumerate(itertools.pairwise((0, *states)))
        plain[range(4), states] += math.prod(
            moves[0, i, a, b] * fits[0, i, b] for i, (a, b) in steps
        )
    moves, fits = moves.movedim(0, -1), fits.movedim(0, -1)
    before = aligner.forwards(moves, fits)
    found = (before * fits * aligner.backwards(moves, fits))[..., 0]
    torch.testing.assert_close(found / found.sum(dim=1, keepdim=True), plain / plain[0].sum())
    torch.testing.assert_close((before * fits).sum(dim=1).prod(), plain[0].sum())


@pytest.fixture(scope="module")
def task(generated):
    return CheckerTask(generated, CheckerSettings(**STILL), CPU)


def test_fixed_shapes_change_no_loss(task):
    exact = task.losses(*task.batch(0))["loss"].value()
    with forcing_fixed_shapes():
        batch = task.batch(0)
    assert batch[1].shape != task.batch(0)[1].shape
    torch.testing.assert_close(task.losses(*batch)["loss"].value(), exact)


def test_a_verdict_does_not_depend_on_the_rest_of_its_batch(generated, task):
    episodes, features = load_split(generated, "val_seen")[:4], RouteFeatures(generated)
    episodes[0] = replace(episodes[0], path=episodes[0].path[:1])
    routes = features.steps(episodes)
    texts = [[tokenize(text) for text in (*e.instructions, "", "stop " * 70)] for e in episodes]
    judge = SpanFlagger(task.model.eval(), task.vocabulary)
    for route, own, together in zip(routes, texts, judge(routes, texts), strict=True):
        for text, found in list(zip(own, together, strict=True))[::2]:
            [[alone]] = judge([route], [[text]])
            assert found.tokens == text
            assert [*found.wrong, found.short] == pytest.approx(
                [*alone.wrong, alone.short], abs=1e-5
            )


def test_calibration_scales_the_log_odds_of_claims_and_not_those_of_stopping_short(generated, task):
    routes = RouteFeatures(generated).steps(load_split(generated, "val_seen")[:1])
    plain = copy.deepcopy(task.model.eval())
    plain.calibration.copy_(torch.tensor([1, 0]))
    scaled, raw = (
        SpanFlagger(model, task.vocabulary)(routes, [[["left"]]])[0][0]
        for model in (task.model, plain)
    )
    slope, offset = task.settings.calibration
    expected = (slope * torch.tensor(raw.wrong).logit() + offset).sigmoid()
    assert raw.wrong != scaled.wrong == pytest.approx(expected.tolist(), abs=1e-5)
    assert scaled.short == raw.short


def test_routes_that_are_read_together_equal_each_alone(generated):
    episodes, features = load_split(generated, "train")[:20], RouteFeatures(generated)
    episodes += [replace(e, heading=1.0, path=e.path[:n]) for e in episodes[:3] for n in (1, None)]
    for episode, together in zip(episodes, features.steps(episodes), strict=True):
        (alone,) = features.steps([episode])
        np.testing.assert_allclose(together.geometry, alone.geometry, atol=1e-6)
        np.testing.assert_allclose(together.sights, alone.sights, atol=2e-3)


def test_verdicts_in_bf16_are_near_those_in_float32(generated, task):
    episodes = load_split(generated, "val_seen")[:8]
    routes = RouteFeatures(generated).steps(episodes)
    texts = [list(map(tokenize, episode.instructions)) for episode in episodes]

    def chances():
        verdicts = SpanFlagger(task.model.eval(), task.vocabulary)(routes, texts)
        return [span.wrong for own in verdicts for verdict in own for span in verdict.claims]

    exact = chances()
    with torch.autocast("cpu", torch.bfloat16):
        assert exact != chances() == pytest.approx(exact, abs=0.005)


def test_a_mirrored_route_equals_the_route_in_a_mirrored_scan(generated):
    episode, features = load_split(generated, "train")[0], RouteFeatures(generated)
    mirrored = route_batch(features.steps([episode]), [True])
    graph, rows, columns = features._scan(episode.scan)
    poses = graph.poses.copy()
    poses[:, 0, 3] *= -1
    features._scan = lambda _: (replace(graph, poses=poses), rows, columns[:, -np.arange(12)])
    plain = route_batch(features.steps([replace(episode, heading=-episode.heading)]))
    torch.testing.assert_close(mirrored.geometry, plain.geometry, atol=1e-4, rtol=0)
    torch.testing.assert_close(mirrored.sights, plain.sights, atol=2e-3, rtol=0)


def test_a_route_past_the_limit_or_with_no_heading_is_refused(generated):
    episode = load_split(generated, "train")[0]
    with pytest.raises(WaywordError, match=f"at most {MAX_VIEWPOINTS}"):
        RouteFeatures(generated).steps([replace(episode, path=episode.path[:2] * MAX_VIEWPOINTS)])
    with pytest.raises(WaywordError, match="no heading"):
        RouteFeatures(generated).steps([replace(episode, heading=math.nan)])


def test_faithfulness_is_the_share_that_is_right_unless_the_text_stops_short():
    spans = [Span(0, 2, "turn left", 0.9, "turn right"), Span(3, 4, "stop", 0.1, None)]
    verdict = Verdict(["turn", "left", "and", "stop"], spans, short=0.4)
    assert verdict.wrong == [0.9, 0.9, 0, 0.1]
    assert verdict.spans == spans[:1]
    assert verdict.faithfulness == pytest.approx(0.5)
    assert replace(verdict, short=0.9).faithfulness == pytest.approx(0.1)
    assert Verdict(["."], [], 0).faithfulness == 0


def test_macro_f1_is_the_mean_over_wrong_and_right():
    flagged, wrong = np.array([[1, 1, 0, 0, 0], [1, 0, 0, 0, 0]], bool)
    assert macro_f1(flagged, wrong) == pytest.approx((2 / 3 + 6 / 7) / 2)
