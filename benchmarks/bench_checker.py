"""The checker against people's labels, and against errors that are made by rule on val unseen.

These errors are not made by the code that it trains on. It trains r2r-captions-checker, unless
``WAYWORD_WORK`` names a folder that holds that run.
"""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import torch
from measure import Figure, real_data

from wayword.features.datasets.hear import GENERATED
from wayword.features.episodes import Episode, parse_episode
from wayword.features.store.tables import load_split
from wayword.features.support.records import read_json
from wayword.features.text import tokenize
from wayword.scoring.directions import load_lexicon
from wayword.scoring.verdicts import FLAG_THRESHOLD
from wayword.training.checker.claims import SIDES, VERBS, kind_of, sense
from wayword.training.checker.inference import StoreChecker, TrainedChecker
from wayword.training.checker.task import macro_f1
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import steps
from wayword.workflows.run.job import Job
from wayword.workflows.run.journal import Journal

OBJECTS = (
    *("bed", "couch", "table", "chair", "sink", "fireplace", "pool", "desk", "mirror", "piano"),
    *("refrigerator", "toilet", "bathtub", "statue", "television", "bench", "plant", "painting"),
)
RARE = (
    *("elephant", "canoe", "motorcycle", "harp", "telescope", "tractor", "giraffe", "trampoline"),
    *("jukebox", "totem", "surfboard", "anvil", "cactus", "saddle", "kiosk", "windmill"),
)
LEXICON = load_lexicon("r2r", "r2r")

Change = Callable[[list[str], list[str], Random], list[str] | None]
"""Given tokens and the objects that no reference names, returns other tokens if it can."""


def _swapped(tokens: list[str], places: list[int], random: Random) -> list[str] | None:
    if not places:
        return None
    place = random.choice(places)
    return [*tokens[:place], SIDES[tokens[place]], *tokens[place + 1 :]]


def swapped_turn(tokens, absent, random):
    phrases = [p for p in LEXICON.find(" ".join(tokens)) if p.direction in SIDES]
    return _swapped(tokens, [p.position + p.text.count(" ") for p in phrases], random)


def swapped_side(tokens, absent, random):
    return _swapped(tokens, [i for i, word in enumerate(tokens) if word in SIDES], random)


def _sentence_starts(tokens: list[str]) -> list[int]:
    return [0, *(i + 1 for i, word in enumerate(tokens[:-1]) if word == ".")]


def added_landmark(tokens, absent, random):
    place = random.choice(_sentence_starts(tokens))
    return [*tokens[:place], "walk", "past", "the", random.choice(absent), ".", *tokens[place:]]


def replaced_landmark(tokens, absent, random):
    if not (places := [i for i, word in enumerate(tokens) if word in OBJECTS]):
        return None
    place = random.choice(places)
    return [*tokens[:place], random.choice(absent), *tokens[place + 1 :]]


def added_rare_noun(tokens, absent, random):
    return added_landmark(tokens, RARE, random)


def replaced_by_rare_noun(tokens, absent, random):
    return replaced_landmark(tokens, RARE, random)


def negated_sentence(tokens, absent, random):
    if not (starts := [i for i in _sentence_starts(tokens) if tokens[i] in VERBS]):
        return None
    place = random.choice(starts)
    return [*tokens[:place], "do", "not", *tokens[place:]]


def first_sentence(tokens, absent, random):
    starts = _sentence_starts(tokens)
    return [*tokens[: starts[1]], "stop", "."] if len(starts) >= 3 else None


def _changed(episodes: list[Episode], change: Change) -> list[list[str]]:
    random, texts = Random(0), []
    for episode in episodes:
        own = [tokenize(text) for text in episode.instructions]
        named = {sense(word) for tokens in own for word in tokens}
        absent = [word for word in OBJECTS if sense(word) not in named]
        texts.append([" ".join(new) for t in own if (new := change(t, absent, random))])
    return texts


def _verdicts(checker: StoreChecker, routes, texts):
    return [verdict for group in checker(routes, texts) for verdict in group]


def _flag_scores(checker: StoreChecker, routes, texts) -> np.ndarray:
    """An instruction is flagged by its word that is likeliest to be wrong."""
    return np.array([max(verdict.wrong) for verdict in _verdicts(checker, routes, texts)])


def _by_rule(checker: StoreChecker, episodes: list[Episode]):
    clean = [episode.instructions for episode in episodes]
    others = Random(0).sample(episodes, len(episodes))
    limit, blind_limit = (
        np.quantile(_flag_scores(checker, r, clean), 0.9) for r in (episodes, others)
    )
    targets = {
        swapped_turn: ">= 0.85",
        swapped_side: "",
        added_landmark: ">= 0.5",
        replaced_landmark: ">= 0.5",
        negated_sentence: "",
    }
    for change, target in targets.items():
        texts = _changed(episodes, change)
        found = _flag_scores(checker, episodes, texts) > limit
        blind = _flag_scores(checker, others, texts) > blind_limit
        detail = f"of {len(found):,}; {blind.mean():.3f} with the routes shuffled"
        yield Figure(f"found_{change.__name__}", found.mean(), target, detail)
    for name, routes, texts in (
        ("people", episodes, clean),
        ("other_route", others, clean),
        ("first_sentence", episodes, _changed(episodes, first_sentence)),
        ("stop_alone", episodes, [["stop ."]] * len(episodes)),
    ):
        verdicts = _verdicts(checker, routes, texts)
        spans, short = np.mean([(len(v.spans), v.stops_short) for v in verdicts], axis=0)
        detail = f"{spans:.2f} flagged spans each; {short:.3f} stop short"
        yield Figure(
            f"faithfulness_{name}", np.mean([v.faithfulness for v in verdicts]), "", detail
        )


def _rare_nouns(checker: StoreChecker, episodes: list[Episode], known: set[str]):
    """Count the words themselves as flagged, at the default threshold."""

    def flagged(texts, wanted):
        return [
            wrong > FLAG_THRESHOLD
            for verdict in _verdicts(checker, episodes, texts)
            for word, wrong in zip(verdict.tokens, verdict.wrong, strict=True)
            if wanted(word)
        ]

    for change in (added_rare_noun, replaced_by_rare_noun):
        found = flagged(_changed(episodes, change), RARE.__contains__)
        yield Figure(f"flagged_{change.__name__}", np.mean(found), ">= 0.8", f"of {len(found):,}")
    clean = [episode.instructions for episode in episodes]
    found = flagged(clean, lambda word: word not in known and kind_of(word) == "landmark")
    yield Figure("flagged_unknown_words_of_people", np.mean(found), "", f"of {len(found):,}")


def _one_of_five(checker: StoreChecker, episodes: list[Episode]) -> Figure:
    """The four wrong instructions are of other routes in the same scan."""
    random, choices = Random(0), []
    for episode in episodes:
        others = [e for e in episodes if e.scan == episode.scan and e is not episode]
        choices.append([e.instructions[0] for e in (*random.sample(others, 4), episode)])
    found = [np.argmax([v.faithfulness for v in own]) == 4 for own in checker(episodes, choices)]
    return Figure("right_one_of_five", np.mean(found), "", f"of {len(found):,}")


def _by_people(checker: StoreChecker, file: Path):
    records = list(read_json(file).values())
    routes = [parse_episode(record, file) for record in records]
    verdicts = _verdicts(checker, routes, [[record[GENERATED]] for record in records])
    chances, wrong, shares = [], [], []
    for record, verdict in zip(records, verdicts, strict=True):
        assert verdict.tokens == record[GENERATED].split()
        for span, label in record["id2label"].items():
            places = [int(place) for place in span.split("-")]
            chances.append(max(verdict.wrong[places[0] : places[-1] + 1]))
            wrong.append(label != 1)
        shares.append(np.mean([label == 1 for label in record["id2label"].values()]))
    chances, wrong = np.array(chances), np.array(wrong)
    f1 = {t: macro_f1(chances > t, wrong) for t in np.arange(1, 20) / 20}
    best = max(f1, key=f1.get)
    yield Figure(
        "hear_dev_macro_f1",
        f1[FLAG_THRESHOLD],
        "",
        f"{len(wrong)} spans, flagged above {FLAG_THRESHOLD}",
    )
    yield Figure("hear_dev_macro_f1_tuned", f1[best], "> 0.634", f"flagged above {best}")
    doubted = wrong[chances > FLAG_THRESHOLD]
    detail = f"{doubted.sum()} of {len(doubted)} flagged spans are wrong, of {sum(wrong)} in all"
    yield Figure("hear_dev_precision", doubted.mean(), "", detail)
    of_wrong, of_right = chances[wrong], chances[~wrong]
    yield Figure("hear_dev_auc", np.mean(np.sign(of_wrong[:, None] - of_right) + 1) / 2, "")
    detail = f"{np.mean(wrong):.3f} of the spans are wrong"
    yield Figure("hear_dev_mean_chance", np.mean(chances), "", detail)
    pearson = np.corrcoef(shares, [verdict.faithfulness for verdict in verdicts])[0, 1]
    yield Figure("hear_dev_pearson", pearson, ">= 0.45", f"{len(shares)} instructions")


def _speed(checker: StoreChecker, episodes: list[Episode]) -> Figure:
    """Each text comes with a route of its own. The scans have been read already."""
    single = [replace(e, instructions=(text,)) for e in episodes for text in e.instructions]
    began = time.process_time()
    checker(single, [episode.instructions for episode in single])
    return Figure("instructions_a_second", len(single) / (time.process_time() - began), ">= 200")


def figures(scratch: Path):
    data, work = real_data(), Path(os.environ.get("WAYWORD_WORK", scratch))
    recipe = load_recipe("r2r-captions-checker")
    snapshot = steps.build(recipe, data, work).snapshot
    checkpoint = steps.fit(Job(recipe, snapshot, work, Journal()), recipe.models["checker"])
    torch.set_num_threads(1)
    trained, episodes = TrainedChecker(checkpoint, "cpu"), load_split(snapshot, "val_unseen")
    checker = trained.on(snapshot)
    yield from _by_people(checker, data / "hear/t5_dev40_gold_highlights_corrected.json")
    yield from _by_rule(checker, episodes)
    yield from _rare_nouns(checker, episodes, set(trained.vocabulary.words))
    yield _one_of_five(checker, episodes)
    yield _speed(checker, episodes)
