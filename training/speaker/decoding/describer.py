"""Instructions from a speaker's network: candidates for each route, and their reranking."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.support.devices import Hardware, to_device, upload
from wayword.features.support.files import fingerprint
from wayword.features.support.progress import progress
from wayword.features.text import Vocabulary
from wayword.training.data.world import World
from wayword.training.speaker.decoding.mbr import (
    MbrScorer,
    expected_spice,
    wrong_turns,
)
from wayword.training.speaker.decoding.search import beam_search, decode, until_eos
from wayword.training.speaker.interface import Speaker, State, repeated
from wayword.training.speaker.knowledge import Entities
from wayword.training.speaker.routes import Routes, Verbaliser, walk_routes
from wayword.training.speaker.settings import DecodingSettings
from wayword.training.speaker.texts import Codec

_ROWS = 512
"""Texts that are decoded together on a CPU, where more are no faster."""
_SAMPLED_ROWS = 1536
"""Samples share their routes' contexts, and the steps of the longest few are paid once a batch."""
_GPU_ROWS = 4096
_COMPARED = 8192
"""Texts, of several routes, that MBR decoding compares in one call."""
_CHECKED_FIRST = 4
"""A checker first reads so many of each route's best texts, or its whole shortlist."""
_GREEDY = DecodingSettings()

Texts = list[list[int]]
"""Token ids, without EOS."""


PerText = Callable[[Sequence[Episode], Sequence[Sequence[str]]], list[Floats]]
"""Gives a value for each of each route's texts."""


class Rerankers(NamedTuple):
    """The other models that ``decoding.follow`` and ``decoding.check`` need."""

    log_probabilities: PerText | None = None
    """Of the route, given the text."""
    errors: PerText | None = None
    """How many are expected in the text."""


class _Shortlist(NamedTuple):
    texts: list[str]
    """A route's best different candidates, best first."""
    values: Floats
    samples: list[str]
    """The first of the texts that they were compared with."""


def _grouped(texts: Texts, size: int) -> list[Texts]:
    return [texts[start : start + size] for start in range(0, len(texts), size)]


def _seeds(episodes: Sequence[Episode], seed: int) -> list[int]:
    return [int(fingerprint(seed, e.scan, e.path, e.heading), 16) for e in episodes]


def _leaders(scores: Mapping[str, float], size: int, margin: float) -> dict[str, float]:
    """Return the best ``size`` texts that are within ``margin`` of the best, in order."""
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)[:size]
    return {text: scores[text] for text in ranked if scores[text] >= scores[ranked[0]] - margin}


def _checked_leaders(
    episodes: Sequence[Episode],
    scores: Sequence[Mapping[str, float]],
    errors: PerText,
    weight: float,
    size: int,
    margin: float,
) -> list[dict[str, float]]:
    """Return each route's :func:`_leaders` once ``weight`` x errors are taken from the scores.

    Errors only lower a score, so a text that trails the checked leaders need not be checked.
    """
    checked: list[dict[str, float]] = [{} for _ in episodes]

    def check(texts: Sequence[list[str]]) -> None:
        if asked := [i for i, own in enumerate(texts) if own]:
            found = errors([episodes[i] for i in asked], [texts[i] for i in asked])
            for i, counts in zip(asked, found, strict=True):
                for text, count in zip(texts[i], counts, strict=True):
                    checked[i][text] = scores[i][text] - weight * count

    def contenders(own: Mapping[str, float], done: Mapping[str, float]) -> list[str]:
        best = sorted(done.values(), reverse=True)[:size]
        least = max(best[-1], best[0] - margin)
        return [text for text in own if text not in done and own[text] >= least]

    check([list(_leaders(own, max(size, _CHECKED_FIRST), math.inf)) for own in scores])
    check(list(map(contenders, scores, checked)))
    return [_leaders(own, size, margin) for own in checked]


class Describer:
    """A network, with the scans whose routes it can describe. It reads no store.

    Args:
        model: In evaluation mode, on the hardware's device.
        hardware: Its precision is that of sampling. Greedy texts and beams are found in float32.
        world: With its features standardised, if the model has a standardiser.
        entities: None for a model that reads no facts.
        mbr: Called only if candidates are compared with samples.
        verbaliser: Puts a route into words, for a model that reads text.
    """

    def __init__(
        self,
        model: Speaker,
        vocabulary: Vocabulary,
        hardware: Hardware,
        world: World,
        entities: Entities | None,
        mbr: Callable[[], MbrScorer],
        verbaliser: Verbaliser | None = None,
    ) -> None:
        self.model, self.vocabulary, self.world, self.entities = model, vocabulary, world, entities
        self.settings = model.settings
        self.codec = Codec(vocabulary, model.tokenizer)
        self._places = self.settings.place_reader(world)
        self._hardware, self._mbr, self._verbaliser = hardware, mbr, self._places or verbaliser
        on_cpu = hardware.device.type == "cpu"
        self._rows = model.texts_at_once or (_ROWS if on_cpu else _GPU_ROWS)
        self._sampled_rows = model.texts_at_once or (_SAMPLED_ROWS if on_cpu else _GPU_ROWS)

    def walk(self, episodes: Sequence[Episode]) -> Routes:
        return walk_routes(self.world, episodes, self.entities, self._verbaliser)

    @torch.no_grad()
    def encode(self, routes: Routes, chosen: Ints) -> State:
        """Return the context of some of the routes."""
        batch = to_device(routes.batch(chosen), self._hardware.device)
        facts = self.entities.facts if self.entities else None
        return self.model.encode(batch, self.world.features, facts)

    def _contexts(
        self, episodes: Sequence[Episode], size: int, quiet: bool
    ) -> Iterator[tuple[Ints, State]]:
        """Yield the numbers of up to ``size`` routes at a time, with their context."""
        routes = self.walk(episodes)
        # Routes that start near each other share viewpoints, which an encoder may read once.
        order = routes.row[routes.first].argsort(kind="stable")
        with progress("describing", len(episodes), "route", delay=2, disable=quiet) as bar:
            for chosen in np.split(order, range(size, len(order), size)):
                yield chosen, self.encode(routes, chosen)
                bar.update(len(chosen))

    def _sample(
        self, context: State, seeds: Sequence[int], count: int, temperature: float
    ) -> list[Texts]:
        """Draw ``count`` texts for each route."""
        hardware, steps = self._hardware, self.settings.max_generated
        context = tuple(t.to(hardware.dtype) if t.is_floating_point() else t for t in context)
        texts, size = [], max(1, self._sampled_rows // count)
        for start in range(0, len(seeds), size):
            some = slice(start, start + size)
            random = map(np.random.default_rng, seeds[some])
            draws = np.concatenate([r.random((count, steps), np.float32) for r in random])
            copies = repeated(tuple(part[some] for part in context), count)
            with hardware.autocast():
                words = decode(
                    self.model, copies, steps, upload(draws, hardware.device), temperature
                )
            texts += until_eos(words, self.model.eos)
        return _grouped(texts, count)

    def _search(self, context: State, decoding: DecodingSettings) -> list[Texts]:
        """Find each route's beams, best first."""
        steps = self.settings.max_generated
        if decoding.beams == 1:
            words = decode(self.model, context, steps)
        else:
            beams = beam_search(self.model, context, steps, decoding.beams, decoding.length_penalty)
            words = beams.flatten(0, 1)
        return _grouped(until_eos(words, self.model.eos), decoding.beams)

    def _propose(
        self, context: State, episodes: Sequence[Episode], decoding: DecodingSettings
    ) -> tuple[list[Texts], list[Texts]]:
        """Return each route's candidates, beams first, and the samples to compare them with."""
        nothing: list[Texts] = [[] for _ in episodes]
        beams = self._search(context, decoding) if decoding.beams else nothing
        if not (decoding.samples or decoding.references):
            return beams, nothing
        seeds = _seeds(episodes, decoding.seed)
        samples = references = nothing
        if decoding.samples:
            samples = self._sample(context, seeds, decoding.samples, decoding.temperature)
        if decoding.references:
            references = self._sample(context, [seed + 1 for seed in seeds], decoding.references, 1)
        return [found + drawn for found, drawn in zip(beams, samples, strict=True)], references

    def _said(self, episode: Episode, texts: Texts) -> list[str]:
        said = list(map(self.codec.decode, texts))
        return self._places.with_names(episode, said) if self._places else said

    def _shortlists(
        self,
        episodes: Sequence[Episode],
        candidates: list[Texts],
        references: list[Texts],
        decoding: DecodingSettings,
        rerankers: Rerankers,
    ) -> Iterator[_Shortlist]:
        said = list(map(self._said, episodes, candidates))
        values = np.zeros((len(episodes), len(candidates[0])))
        if decoding.references:
            compared = self.codec.as_words(candidates), self.codec.as_words(references)
            values = self._mbr()(*compared).weighted(decoding.weights)
        scores = []
        for episode, texts, value in zip(episodes, said, values, strict=True):
            if decoding.turns:
                tokenised, graph = map(self.codec.tokenised, texts), self.world.graphs[episode.scan]
                value -= decoding.turns * wrong_turns(tokenised, episode, graph)
            scores.append(dict(zip(texts, value.tolist(), strict=True)))
        size = decoding.shortlist if decoding.follow or decoding.spice else 1
        margin = math.inf if decoding.margin is None else decoding.margin
        if decoding.check:
            assert rerankers.errors is not None
            best = _checked_leaders(
                episodes, scores, rerankers.errors, decoding.check, size, margin
            )
        else:
            best = [_leaders(own, size, margin) for own in scores]
        for episode, own, drawn in zip(episodes, best, references, strict=True):
            samples = self._said(episode, drawn[: decoding.spice_references])
            yield _Shortlist(list(own), np.array(list(own.values())), samples)

    def _choose(
        self,
        episodes: Sequence[Episode],
        shortlists: Sequence[_Shortlist],
        decoding: DecodingSettings,
        rerankers: Rerankers,
    ) -> list[str]:
        """Weigh in the slow rerankers, each of which is asked once about all the routes."""
        texts = [shortlist.texts for shortlist in shortlists]
        values = [shortlist.values for shortlist in shortlists]
        if decoding.spice:
            said = [[self.codec.tokenised(text) for text in own] for own in texts]
            drawn = [[self.codec.tokenised(text) for text in own.samples] for own in shortlists]
            spice = expected_spice(said, drawn)
            values = [own + decoding.spice * more for own, more in zip(values, spice, strict=True)]
        if decoding.follow:
            assert rerankers.log_probabilities is not None
            logs = rerankers.log_probabilities(episodes, texts)
            values = [own + decoding.follow * more for own, more in zip(values, logs, strict=True)]
        return [own[value.argmax()] for own, value in zip(texts, values, strict=True)]

    def sample(
        self, episodes: Sequence[Episode], count: int, temperature: float, seed: int
    ) -> list[list[str]]:
        """Return ``count`` sampled instructions for each route, which is encoded once for all."""
        seeds, said = _seeds(episodes, seed), dict[int, Texts]()
        size = max(1, min(self._rows, self._sampled_rows // count))
        for chosen, context in self._contexts(episodes, size, quiet=True):
            drawn = self._sample(context, [seeds[i] for i in chosen], count, temperature)
            said.update(zip(chosen.tolist(), drawn, strict=True))
        return [self._said(episode, said[i]) for i, episode in enumerate(episodes)]

    def describe(
        self,
        episodes: Sequence[Episode],
        decoding: DecodingSettings = _GREEDY,
        rerankers: Rerankers | None = None,
        quiet: bool = False,
    ) -> list[str]:
        """Return an instruction for each route."""
        rerankers = rerankers or Rerankers()
        texts_each = decoding.beams + decoding.samples + decoding.references
        size = max(1, min(self._rows // max(decoding.beams, 1), _COMPARED // texts_each))
        shortlists: dict[int, _Shortlist] = {}
        for chosen, context in self._contexts(episodes, size, quiet):
            some = [episodes[i] for i in chosen]
            candidates, references = self._propose(context, some, decoding)
            found = self._shortlists(some, candidates, references, decoding, rerankers)
            shortlists.update(zip(chosen.tolist(), found, strict=True))
        texts = [shortlists[i].texts[0] for i in range(len(episodes))]
        if undecided := [i for i in range(len(episodes)) if len(shortlists[i].texts) > 1]:
            some, listed = [episodes[i] for i in undecided], [shortlists[i] for i in undecided]
            for i, text in zip(
                undecided, self._choose(some, listed, decoding, rerankers), strict=True
            ):
                texts[i] = text
        return texts
