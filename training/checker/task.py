"""The checker with its training data."""

import logging
from collections import Counter
from collections.abc import Sequence
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wayword.features.episodes import Episode
from wayword.features.language.caption_words import commonest_words
from wayword.features.store.scan_views import caption_words
from wayword.features.store.snapshots import BAG, Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError
from wayword.features.text import tokenize
from wayword.scoring.verdicts import FLAG_THRESHOLD
from wayword.training.checker import claims
from wayword.training.checker.corruptions import Corrupter, Draft
from wayword.training.checker.inference import SpanFlagger, padded_tokens
from wayword.training.checker.model import Checker, Drafts
from wayword.training.checker.routes import RouteFeatures, StepBatch, route_batch
from wayword.training.checker.settings import CheckerSettings
from wayword.training.data.texts import mirrored_words
from wayword.training.engine import distributed
from wayword.training.engine.losses import Losses
from wayword.training.engine.shapes import fixed_shapes, round_up
from wayword.training.engine.task import Arguments, LengthBatches, Task

log = logging.getLogger(__name__)


def macro_f1(flagged: NDArray[np.bool_], wrong: NDArray[np.bool_]) -> float:
    """Return the mean of the F1 of finding wrong items and the F1 of finding right ones."""
    mistakes = (flagged != wrong).sum()
    hits = (flagged & wrong).sum(), (~flagged & ~wrong).sum()
    return float(np.mean([2 * hit / max(1, 2 * hit + mistakes) for hit in hits]))


_FIXED_WIDTHS = 6
"""With an epoch's short last batch, these make at most 12 sets of shapes."""


def _nouns(episodes: Sequence[Episode], captioned: Sequence[str]) -> set[str]:
    """Return the words that end landmarks more often than not, and that any captions also use."""
    balance: Counter[str] = Counter()
    for text in (text for episode in episodes for text in episode.instructions):
        for piece in claims.pieces(tokenize(text)):
            if piece.kind == "landmark":
                balance.subtract(piece.words[:-1])
                balance[piece.words[-1]] += 1
    seen = set(map(claims.sense, captioned))
    return {word for word in +balance if not seen or claims.sense(word) in seen}


class CheckerTask(Task):
    settings: CheckerSettings
    model: Checker
    replayable = True

    def __init__(
        self, snapshot: Snapshot, settings: CheckerSettings, hardware: Hardware | None = None
    ) -> None:
        super().__init__(snapshot, settings, hardware)
        training, checking = self.training, self.checking
        for name, split in ((settings.train_split, training), (settings.select_split, checking)):
            if not any(episode.instructions for episode in split):
                raise WaywordError(f"The split {name} has no instruction to learn from.")
        if not settings.init and snapshot.feature_kind().get("captions") == BAG:
            self._choose_caption_words()
        features = RouteFeatures(self.snapshot, settings.open_vocabulary)
        kinds = settings.corruptions.model_dump()
        self._routes = features.steps(training)
        self._corrupter = Corrupter(training, kinds)
        self._texts = [
            self._encode(self._corrupter.clean(i)) for i in range(len(self._corrupter.routes))
        ]
        lengths = np.array([len(text) for text in self._texts])
        self._batches = LengthBatches(lengths, settings.batch_size, settings.seed)
        self._images = np.array(mirrored_words(self.vocabulary)) if settings.mirror else None

        self._check_routes = features.steps(checking)
        self._check_drafts: list[list[Draft]] = [[] for _ in checking]
        corrupter, random = Corrupter(checking, kinds), Random(0)
        for instruction, route in enumerate(corrupter.routes):
            self._check_drafts[route].append(corrupter.corrupt(instruction, random))

        self.build(glove_width=0)
        captioned = caption_words(self.snapshot) or ()
        self.model.prepare(self.vocabulary, captioned, _nouns(training, captioned))
        self.start()
        log.info(
            "Training the checker on %d instructions and %d words (%s, %s).",
            len(self._texts), len(self.vocabulary), self.device, self.hardware.dtype,
        )  # fmt: skip

    def _choose_caption_words(self) -> None:
        """Read captions by their commonest words, and by all that instructions also use."""
        tables = (
            read_table(self.snapshot.open("captions", scan), "captions", ["caption"])
            for scan in sorted({episode.scan for episode in self.training})
        )
        words = commonest_words((text for t in tables for text in t["caption"].to_pylist()), 10_000)
        said = {claims.sense(w) for w in self.vocabulary.words if claims.kind_of(w) == "landmark"}
        count = self.settings.caption_words
        self.snapshot = self.snapshot.under_words(
            word for rank, word in enumerate(words) if rank < count or claims.sense(word) in said
        )

    @property
    def parts(self) -> list[nn.Module]:
        return [self.model.narrator, self.model.critic]

    def _encode(self, draft: Draft) -> list[int]:
        return self.vocabulary.encode(draft.tokens())[: self.settings.max_length - 1]

    def _tokens(self, texts: Sequence[Sequence[int]], width: int, mirrored: list[bool]) -> Tensor:
        tokens = padded_tokens(texts, width)
        if self._images is not None:
            tokens[mirrored] = self._images[tokens[mirrored]]
        return torch.from_numpy(tokens)

    def batch(self, iteration: int) -> Arguments:
        random = Random(f"{self.settings.seed} {iteration} {distributed.share()[0]}")
        chosen = self._batches[iteration].tolist()
        mirrored = [self.settings.mirror and random.random() < 0.5 for _ in chosen]
        drafts = [self._corrupter.corrupt(i, random) for i in chosen]
        true, corrupted = [self._texts[i] for i in chosen], list(map(self._encode, drafts))
        widths = [round_up(max(map(len, texts)) + 1, 4) for texts in (true, corrupted)]
        steps = None
        if fixed_shapes(self.device):
            multiple = -(-round_up(self.settings.max_length, 4) // _FIXED_WIDTHS)
            widths = [round_up(max(widths), multiple)] * 2
            steps = max(len(route.sights) for route in self._routes)
        labels = np.zeros((len(chosen), widths[1], 3), np.float32)
        for row, draft, text in zip(labels, drafts, corrupted, strict=True):
            marks = [(p.kind != "filler", *label) for p, label in draft.marked() for _ in p.words]
            row[: len(text) + 1] = *marks[: len(text)], (True, draft.short, 0)
        routes = [self._routes[draft.route] for draft in drafts]
        words = [draft.tokens()[: self.settings.max_length - 1] for draft in drafts]
        return (
            route_batch(routes, mirrored, steps),
            self._tokens(true, widths[0], mirrored),
            Drafts(
                self._tokens(corrupted, widths[1], mirrored),
                self.model.cues(routes, words, widths[1]),
                *(torch.from_numpy(labels[..., i].copy()) for i in range(3)),
            ),
        )

    def losses(self, routes: StepBatch, tokens: Tensor, drafts: Drafts) -> Losses:
        losses: Losses = self.model(routes, tokens, drafts)
        return losses

    def validate(self, model: Checker) -> dict[str, float]:
        """Score the tokens of claims in corrupted instructions, where their labels are sure."""
        texts = [[draft.tokens() for draft in drafts] for drafts in self._check_drafts]
        verdicts = SpanFlagger(model, self.vocabulary)(self._check_routes, texts, suggest=False)
        pairs = [
            (chance, label.wrong)
            for drafts, found in zip(self._check_drafts, verdicts, strict=True)
            for draft, verdict in zip(drafts, found, strict=True)
            for chance, (piece, label) in zip(
                verdict.wrong, ((p, k) for p, k in draft.marked() for _ in p.words), strict=True
            )
            if piece.kind != "filler" and label.wrong in (0, 1)
        ]
        chances, wrong = np.array(pairs).reshape(-1, 2).T
        return {"macro_f1": macro_f1(chances > FLAG_THRESHOLD, wrong > 0)}
