"""Hallucination detection with a checker, on any store with its kind of views."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import to_device
from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import EOS, PAD, UNK, Vocabulary, is_word, tokenize
from wayword.scoring.verdicts import FLAG_THRESHOLD, Span, Verdict
from wayword.training.checker import claims
from wayword.training.checker.aligner import Scene
from wayword.training.checker.claims import RELATIONS, SIDES, Piece
from wayword.training.checker.evidence import Evidence, likely_steps
from wayword.training.checker.model import Checker, Findings
from wayword.training.checker.routes import RouteFeatures, Steps, route_batch
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.shapes import round_up
from wayword.training.layers.basic import without_autocast
from wayword.training.loaded import LoadedModel, given_episodes

_SORTED = 256
"""Routes whose texts are sorted into batches together."""
_SURVEYED = 32
"""Routes that are surveyed together. The tensors of more would not stay in a CPU's cache."""
_BUDGET = 4096
"""The most that a batch's texts, times their width and their steps over 8, may come to."""
_ROWS = 16
"""A batch of more texts has a multiple of this, so that a CPU meets its compiled kernels again."""
_PREPOSITIONS = ("past", "into", "out", "up", "down", "towards", "through", "around")
_ROOMS = ("living", "dining", "laundry")
"""These are suggested with "room" after them."""
_ROUTES = 1024
"""The most routes whose views are held at once."""


def padded_tokens(texts: Sequence[Sequence[int]], width: int) -> Ints:
    """Return (texts, width): each text, EOS, and then PAD."""
    tokens = np.full((len(texts), width), PAD)
    for row, text in zip(tokens, texts, strict=True):
        row[: len(text) + 1] = *text, EOS
    return tokens


def _batches(lengths: Sequence[int], steps: int) -> Iterator[list[int]]:
    """Group texts by length, so that memory is bounded however long they or their routes are."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    while order:
        size = max(1, _BUDGET // ((round_up(lengths[order[-1]] + 1, 4) + 8) * max(1, steps // 8)))
        size -= size % _ROWS if size > _ROWS else 0
        yield order[-size:]
        del order[-size:]


class SpanFlagger:
    """A checker's network with its vocabulary. It turns the network's numbers into verdicts."""

    def __init__(self, model: Checker, vocabulary: Vocabulary) -> None:
        self._model, self._vocabulary = model, vocabulary
        known = set(vocabulary.words)
        self._prepositions = [word for word in _PREPOSITIONS if word in known]
        nouns = compress(vocabulary.words, model.nouns.tolist())
        self._nouns = [*nouns, *(word for word in _ROOMS if word in known)]

    def _likeliest(self, words: Sequence[str], chances: Tensor) -> str:
        return words[int(chances[self._vocabulary.encode(words)].argmax())]

    def _replacement(self, piece: Piece, chances: Tensor) -> str:
        """Say what should stand for a wrong claim, from the chances (words, V) at its tokens."""
        if piece.kind == "landmark":
            said = claims.senses([piece]) | {"room"}
            if not (others := [word for word in self._nouns if claims.sense(word) not in said]):
                return ""
            word = self._likeliest(others, chances[0])
            return f"{word} room" if word in _ROOMS else word
        place = claims.relation(piece)
        if place is None:
            return ""
        if piece.words[place] in SIDES:
            return " ".join(SIDES.get(word, word) for word in piece.words)
        others = [word for word in self._prepositions if word != RELATIONS[piece.words[place]]]
        if piece.words[place] in claims.VERBS or not others:
            return ""
        word = self._likeliest(others, chances[place])
        return " ".join([*piece.words[:place], "out of" if word == "out" else word])

    def _chances(self, scene: Scene, found: Findings, row: int, start: int, end: int) -> Tensor:
        """Return (end - start, V): which word each token should be, given all the others."""
        reading, apart = found.aligned.reading, found.aligned.apart
        weights = apart[row, start:end, :, None] * reading.weights[row, start:end]
        return reading.fluency[row, start:end] * (weights.flatten(1) @ scene.support[row])

    def _verdicts(
        self, scene: Scene, routes: Sequence[Steps], texts: list[list[str]], suggest: bool
    ) -> Iterator[Verdict]:
        encoded = [self._vocabulary.encode(text) for text in texts]
        tokens = torch.from_numpy(padded_tokens(encoded, round_up(max(map(len, texts)) + 1, 4)))
        cues = self._model.cues(routes, texts, tokens.shape[1])
        found = self._model.find(scene, *to_device((tokens, cues), scene.entry.device))
        short, invented = found.logits.sigmoid().permute(2, 0, 1).tolist()
        slope, offset = self._model.calibration
        wrong = (slope * found.logits[..., 0] + offset).sigmoid().tolist()
        # A token is placed by all the others, since a wrong one would go wherever it is true.
        by_step = found.aligned.apart.unflatten(2, (scene.sights.shape[1], -1)).sum(dim=3)
        places = by_step.cpu().numpy()
        for row, text in enumerate(texts):
            spans = []
            for kind, start, end in claims.runs(text):
                if kind == "filler":
                    continue
                chance, suggestion = sum(wrong[row][start:end]) / (end - start), None
                if suggest and chance > FLAG_THRESHOLD:
                    suggestion = ""
                    if sum(invented[row][start:end]) / (end - start) < 0.5:
                        chances = self._chances(scene, found, row, start, end)
                        suggestion = self._replacement(Piece(kind, (*text[start:end],)), chances)
                steps = likely_steps(places[row, start:end].sum(axis=0).tolist()) if suggest else ()
                spans.append(Span(start, end, " ".join(text[start:end]), chance, suggestion, steps))
            # Words that the checker does not know say nothing to it, as in another language.
            unknown = UNK in encoded[row] and 2 * encoded[row].count(UNK) > sum(map(is_word, text))
            yield Verdict(text, spans, 1.0 if unknown or not spans else short[row][len(text)])

    def _survey(self, routes: Sequence[Steps]) -> Scene:
        device, steps = self._model.senses.device, max(len(route.sights) for route in routes)
        size = _SURVEYED if device.type == "cpu" else len(routes)
        batches = (
            route_batch(routes[i : i + size], None, steps) for i in range(0, len(routes), size)
        )
        parts = [self._model.narrator.survey(to_device(batch, device)) for batch in batches]
        with without_autocast(device):  # which refuses to join the views' float16
            return Scene(*map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def __call__(
        self, routes: Sequence[Steps], texts: Sequence[Sequence[list[str]]], suggest: bool = True
    ) -> list[list[Verdict]]:
        """Check the tokenised texts of each route. A route is surveyed once for all of them."""
        device = self._model.senses.device
        verdicts: dict[int, list[Verdict]] = {}
        size = max(1, _SORTED * 8 // max([8, *(len(route.sights) for route in routes)]))
        order = sorted(range(len(routes)), key=lambda i: len(routes[i].sights))
        for first in range(0, len(routes), size):
            some = order[first : first + size]
            scene, groups = self._survey([routes[i] for i in some]), [texts[i] for i in some]
            flat = [text for group in groups for text in group]
            owner = torch.tensor([i for i, group in enumerate(groups) for _ in group])
            found: dict[int, Verdict] = {}
            for chosen in _batches([len(text) for text in flat], scene.sights.shape[1]):
                own = scene.rows(owner[chosen].to(device))
                walked = [routes[some[i]] for i in owner[chosen].tolist()]
                checked = self._verdicts(own, walked, [flat[i] for i in chosen], suggest)
                found.update(zip(chosen, checked, strict=True))
            in_order = (found[i] for i in range(len(flat)))
            verdicts |= {i: [next(in_order) for _ in texts[i]] for i in some}
        return [verdicts[i] for i in range(len(routes))]


class StoreChecker:
    """A checker with the store that it reads. It is the scorer's ``Checking``."""

    def __init__(self, checker: "TrainedChecker", snapshot: Snapshot) -> None:
        self._checker, self._snapshot = checker, checker.reads(snapshot)
        self._features = RouteFeatures(self._snapshot, checker.settings.open_vocabulary)
        self._evidence = Evidence(self._snapshot)
        self._detector = SpanFlagger(checker.model, checker.vocabulary)

    def identity(self, scans: Collection[str]) -> str:
        return self._checker.identity(self._snapshot, sorted(scans))

    def __call__(
        self,
        routes: Sequence[Episode],
        texts: Sequence[Sequence[str]],
        suggest: bool = True,
        rough: bool = False,
    ) -> list[list[Verdict]]:
        """Check each route's texts. A route is read once, and so is each different text.

        With ``rough``, it computes in the precision that it was trained in, which is enough to
        choose among samples. Without ``suggest``, a claim has no correction, steps or evidence.
        """
        if len(texts) != len(routes) or any(isinstance(group, str) for group in texts):
            raise WaywordError('Give a list of texts for each route, as in [["Turn left."]].')
        if routes and all(len(route.path) == 1 for route in routes):
            raise WaywordError(
                f"Paths {listing(route.path_id for route in routes)} have only their starts, as in "
                "a test split. Give whole routes to check instructions against."
            )
        verdicts, order = {}, sorted(range(len(routes)), key=lambda i: routes[i].scan)
        for first in range(0, len(routes), _ROUTES):
            some = order[first : first + _ROUTES]
            steps = self._features.steps([routes[i] for i in some])
            distinct = [list(dict.fromkeys(texts[i])) for i in some]
            tokens = [list(map(tokenize, own)) for own in distinct]
            with self._checker.hardware.autocast() if rough else nullcontext():
                checked = self._detector(steps, tokens, suggest)
            if suggest:
                checked = list(map(self._evidence, (routes[i] for i in some), checked))
            for i, own, found in zip(some, distinct, checked, strict=True):
                of_text = dict(zip(own, found, strict=True))
                verdicts[i] = [of_text[text] for text in texts[i]]
        return [verdicts[i] for i in range(len(routes))]


class TrainedChecker(LoadedModel[CheckerSettings]):
    """What ``wayword.load`` gives for a checker. It computes in float32."""

    settings_type = CheckerSettings

    @cached_property
    def _on(self) -> dict[tuple[str, str], StoreChecker]:
        return {}

    def on(self, store: StoreReader | Snapshot) -> StoreChecker:
        """Return what a ``Scorer`` takes as its checker. It also checks many texts of a route."""
        snapshot = store.snapshot if isinstance(store, StoreReader) else store
        key = str(snapshot.store.root), snapshot.id
        if key not in self._on:
            self._on[key] = StoreChecker(self, snapshot)
        return self._on[key]

    def check_many(self, store: StoreReader, items: Iterable[Any]) -> list[Verdict]:
        """Check items that are each a tuple of :meth:`check`'s arguments, or a mapping of them."""
        names = "scan", "path", "heading", "instruction"
        episodes = given_episodes(store, items, names, empty=True)
        return [found for (found,) in self.on(store)(episodes, [e.instructions for e in episodes])]

    def check(
        self, store: StoreReader, scan: str, path: Sequence[str], heading: float, instruction: str
    ) -> Verdict:
        """Detect hallucinations in an instruction. ``heading`` is the first one, in radians."""
        return self.check_many(store, [(scan, path, heading, instruction)])[0]
