"""Instructions from a trained speaker."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.devices import choose_hardware, to_device
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.features.support.progress import progress
from wayword.features.text import EOS, Vocabulary
from wayword.training.data.world import World, load_world
from wayword.training.engine.checkpoints import check_inputs, load_checkpoint, load_state
from wayword.training.registry import stored_model
from wayword.training.speaker.decoding.consensus import Consensus
from wayword.training.speaker.decoding.expected_spice import SAMPLES, expected_spice
from wayword.training.speaker.decoding.search import beam_search, write
from wayword.training.speaker.entities import load_entities
from wayword.training.speaker.interface import Speaker, State, repeated
from wayword.training.speaker.routes import Routes, walk_routes
from wayword.training.speaker.settings import DecodingSettings, SpeakerSettings
from wayword.training.speaker.turn_check import wrong_turns

if TYPE_CHECKING:
    from wayword.training.policy.follower import Follower

_ROWS = 1024
"""Texts that are decoded together."""
_GREEDY = DecodingSettings()


@torch.no_grad()
def contexts(
    model: Speaker, world: World, routes: Routes, size: int
) -> Iterator[tuple[Ints, State]]:
    """Yield ``size`` routes at a time: their numbers, and their context."""
    facts = routes.entities.facts if routes.entities else None
    for start in range(0, len(routes.first), size):
        chosen = np.arange(start, min(start + size, len(routes.first)))
        batch = to_device(routes.batch(chosen), world.features.device)
        yield chosen, model.encode(batch, world.features, facts)


def describe(
    model: Speaker, world: World, routes: Routes, vocabulary: Vocabulary, most: int
) -> list[str]:
    """Decode each route greedily, in float32. A text that reaches ``most`` tokens is cut there."""
    return [
        vocabulary.decode(row)
        for _, context in contexts(model, world, routes, _ROWS)
        for row in write(model, context, most).tolist()
    ]


class TrainedSpeaker:
    """A checkpoint, ready to describe routes in some scans of a snapshot."""

    def __init__(
        self, checkpoint: Path, snapshot: Snapshot, scans: set[str], device: str = "auto"
    ) -> None:
        card, state = load_checkpoint(checkpoint)
        self.settings = stored_model(card.kind, card.settings, SpeakerSettings, checkpoint)
        self._snapshot = snapshot
        self.vocabulary = Vocabulary(tuple(card.vocabulary))
        self._hardware = choose_hardware(device, self.settings.precision)
        self.world = load_world(snapshot, scans, self._hardware.device, torch.float16)
        self.entities = load_entities(snapshot, self.world, self.settings)
        glove_width = self.entities.facts.width if self.entities else 0
        check_inputs(checkpoint, card, snapshot.feature_kind(), glove_width)
        sizes = len(self.vocabulary), card.features["width"], glove_width
        self.model: Speaker = self.settings.build(*sizes)
        load_state(checkpoint, self.model, state)
        self.model.to(self._hardware.device).eval()
        if self.model.standardiser is not None:
            self.model.standardiser.apply_to(self.world.features)

    @cached_property
    def consensus(self) -> Consensus:
        split = self.settings.train_split
        if split not in self._snapshot.tables.get("episodes", {}):
            raise WaywordError(
                f"Choosing by consensus needs the instructions of {split}, which this store lacks. "
                "Add that split to [episodes], or decode with beams alone."
            )
        return Consensus(load_split(self._snapshot, split), self.vocabulary)

    def _padded(self, words: Tensor, routes: int) -> Ints:
        missing = self.settings.max_generated - words.shape[-1]
        padded = torch.nn.functional.pad(words, (0, missing), value=EOS)
        return padded.view(routes, -1, padded.shape[-1]).cpu().numpy()

    def _sample(self, context: State, seeds: Sequence[int], count: int, temperature: float) -> Ints:
        steps = self.settings.max_generated
        draws = [np.random.default_rng(seed).random((count, steps), np.float32) for seed in seeds]
        numbers = torch.from_numpy(np.concatenate(draws)).to(self._hardware.device)
        cast = tuple(t.to(self._hardware.dtype) if t.is_floating_point() else t for t in context)
        with self._hardware.autocast():
            words = write(self.model, repeated(cast, count), steps, numbers, temperature)
        return self._padded(words, len(seeds))

    def propose(
        self, episodes: Sequence[Episode], decoding: DecodingSettings
    ) -> Iterator[tuple[Ints, Ints | None]]:
        """Yield each route's candidates (C, W), beams first, and its drawn references (R, W)."""
        routes = walk_routes(self.world, episodes, self.entities)
        size = max(1, _ROWS // max(decoding.beams, decoding.samples, decoding.references))
        for chosen, context in contexts(self.model, self.world, routes, size):
            seeds = [
                int(fingerprint(decoding.seed, e.scan, e.path, e.heading), 16)
                for e in (episodes[i] for i in chosen)
            ]
            parts = []
            if decoding.beams:
                limits = self.settings.max_generated, decoding.beams, decoding.length_penalty
                words = beam_search(self.model, context, *limits)
                parts.append(self._padded(words, len(chosen)))
            if decoding.samples:
                parts.append(self._sample(context, seeds, decoding.samples, decoding.temperature))
            references: Sequence[Ints | None] | Ints = [None] * len(chosen)
            if decoding.references:
                others = [seed + 1 for seed in seeds]
                references = self._sample(context, others, decoding.references, 1)
            yield from zip(np.concatenate(parts, axis=1), references, strict=True)

    def _shortlist(
        self,
        episode: Episode,
        candidates: Ints,
        references: Ints | None,
        decoding: DecodingSettings,
    ) -> tuple[list[str], Floats]:
        """Return a route's best different texts, best first, with what each is worth."""
        worth = np.zeros(len(candidates))
        if references is not None:
            worth = self.consensus(candidates, references).weighted(decoding.weights)
        texts = [self.vocabulary.decode(row) for row in candidates.tolist()]
        if decoding.turns:
            wrong = wrong_turns(texts, episode, self.world.graphs[episode.scan])
            worth = worth - decoding.turns * wrong
        best: dict[str, float] = {}
        for i in np.argsort(-worth, kind="stable"):
            best.setdefault(texts[i], worth[i])
            if len(best) == (decoding.shortlist if decoding.follow or decoding.spice else 1):
                break
        return list(best), np.array(list(best.values()))

    def describe(
        self,
        episodes: Sequence[Episode],
        decoding: DecodingSettings = _GREEDY,
        follower: "Follower | None" = None,
    ) -> list[str]:
        """Return an instruction for each route. ``decoding.follow`` needs a ``follower``."""
        if decoding.greedy:
            routes = walk_routes(self.world, episodes, self.entities)
            return describe(
                self.model, self.world, routes, self.vocabulary, self.settings.max_generated
            )
        proposed = progress(
            "describing", len(episodes), "route", iterable=self.propose(episodes, decoding)
        )
        lists, worths, samples = [], [], []
        for episode, (own, drawn) in zip(episodes, proposed, strict=True):
            texts, worth = self._shortlist(episode, own, drawn, decoding)
            lists.append(texts)
            worths.append(worth)
            if decoding.spice and drawn is not None:
                samples.append([self.vocabulary.decode(row) for row in drawn[:SAMPLES].tolist()])
        judged = []
        if decoding.spice:
            judged.append((decoding.spice, expected_spice(lists, samples)))
        if decoding.follow:
            assert follower is not None
            judged.append((decoding.follow, follower.log_probabilities(episodes, lists)))
        for weight, values in judged:
            worths = [worth + weight * own for worth, own in zip(worths, values, strict=True)]
        return [texts[int(worth.argmax())] for texts, worth in zip(lists, worths, strict=True)]
