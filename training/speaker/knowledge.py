"""What the speaker knows of objects: the entities in each view, and their facts as vectors."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from wayword.features.geometry import VIEWS
from wayword.features.store.detections import labels_by_view
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.devices import to_device
from wayword.features.support.errors import WaywordError
from wayword.knowledge.labels import entity_word, relation_words
from wayword.training.data.world import World
from wayword.training.speaker.settings import AlignedSettings, KnowledgeSettings, SpeakerSettings


class FactTable(NamedTuple):
    """Frozen GloVe vectors, G wide, and one more column: the share of words that have none."""

    objects: Tensor
    """(L, G + 1): each label's own vector."""
    pairs: Tensor
    """(L, K, 2, G + 1): the relation and the entity of each fact."""
    real: Tensor
    """(L, K): false where a label has fewer than K facts."""

    @property
    def width(self) -> int:
        return self.objects.shape[1] - 1


class KnowledgeSummary(nn.Module):
    """One vector for each step, from the facts of the objects in its action view.

    This is the Knowledge Refinement Module's summary (KEFA Eq. 4, and Table 3's alternatives).
    """

    def __init__(self, settings: AlignedSettings, width: int) -> None:
        super().__init__()
        self.kind, self.size = kind, size = settings.knowledge, settings.knowledge_size
        self.unknown = nn.Parameter(torch.zeros(width))
        if kind == "conv":
            self.convolution = nn.Linear(width, size)
        elif kind == "gru":
            self.gru = nn.GRUCell(width, size)
        else:
            self.query = nn.Linear(width, size)
            self.key_value = nn.Linear(2 * width, 2 * size)

    def _fill(self, vectors: Tensor) -> Tensor:
        return torch.addcmul(vectors[..., :-1], vectors[..., -1:], self.unknown)

    def forward(self, table: FactTable, labels: Tensor, present: Tensor) -> Tensor:
        """Return (S, size), which is zero at a step with no fact.

        ``labels`` (U,) are the batch's distinct labels, each encoded once, and ``present`` (S, U)
        says which of them each step sees.
        """
        pairs, real = self._fill(table.pairs[labels]), table.real[labels]
        weights = real.to(present.dtype)
        if self.kind == "conv":
            # A 1 x 1 convolution that both vectors share is affine, so it can follow their mean.
            facts = self.convolution(pairs.mean(dim=2))
        elif self.kind == "gru":
            relation, entity = pairs.flatten(0, 1).unbind(dim=1)
            facts = self.gru(entity, self.gru(relation)).view(*real.shape, self.size)
        else:
            keys, facts = self.key_value(pairs.flatten(2)).chunk(2, dim=-1)
            query = self.query(self._fill(table.objects[labels]))
            scores = (keys * query[:, None]).float().sum(dim=-1) / math.sqrt(self.size)
            weights = scores.masked_fill(~real, -math.inf).softmax(dim=1)
        share = present / (present * weights.sum(dim=1)).sum(dim=1, keepdim=True).clamp(min=1e-6)
        summary: Tensor = share @ (facts * weights[..., None]).sum(dim=1)
        return summary


class LabelFacts(NamedTuple):
    labels: list[str]
    """The rows of ``table``: each label that has any fact."""
    table: FactTable


@dataclass(frozen=True)
class Entities:
    """The objects in the views of a world, among those that have facts."""

    facts: FactTable
    labels: list[str]
    """The rows of ``facts``."""
    in_view: dict[int, list[int]]
    """Rows of ``facts``, by 36 x viewpoint row + view."""
    examined: np.ndarray
    """(N x 36,): whether a detector looked at the view."""


def _knowledge(settings: SpeakerSettings) -> KnowledgeSettings:
    if not isinstance(settings, KnowledgeSettings):
        raise WaywordError(
            f"{settings.name} reads facts, so its Settings must derive from "
            "wayword.KnowledgeSettings."
        )
    return settings


def load_facts(snapshot: Snapshot, settings: SpeakerSettings) -> LabelFacts:
    """Return the first ``settings.facts`` facts of each label, as vectors."""
    most = _knowledge(settings).facts
    if most > (keep := snapshot.partition("facts", "all").meta["keep"]):
        raise WaywordError(
            f"speaker.facts is {most}, and the store keeps {keep} for each label. Raise "
            "knowledge.keep and run `wayword build`."
        )
    stored = read_table(snapshot.open("facts", "all"), "facts").to_pylist()
    facts = [fact for fact in stored if fact["rank"] < most]
    if not facts:
        raise WaywordError(
            "No detected label has a ConceptNet fact. Check the labels, or train with "
            "--set speaker.knowledge=none."
        )
    table = read_table(snapshot.open("vectors", "all"), "vectors")
    known = pc.list_flatten(table["vector"]).to_numpy().reshape(len(table), -1)
    # The last column is the share of words with no vector, for which the model learns one.
    vectors = np.pad(known, ((0, 1), (0, 1)))
    vectors[-1, -1] = 1
    index = {word: i for i, word in enumerate(table["word"].to_pylist())}
    labels = {label: i for i, label in enumerate(dict.fromkeys(fact["label"] for fact in facts))}
    objects = np.zeros((len(labels), vectors.shape[1]), np.float32)
    pairs = np.zeros((len(labels), most, 2, vectors.shape[1]), np.float32)
    real = np.zeros((len(labels), most), bool)
    for fact in facts:
        row = labels[fact["label"]]
        objects[row] = vectors[index.get(entity_word(fact["concept"]), -1)]
        relation = vectors[[index.get(word, -1) for word in relation_words(fact["relation"])]]
        entity = vectors[index.get(entity_word(fact["entity"]), -1)]
        pairs[row, fact["rank"]] = relation.mean(axis=0), entity
        real[row, fact["rank"]] = True
    return LabelFacts(list(labels), FactTable(*map(torch.from_numpy, (objects, pairs, real))))


def _examined_views(snapshot: Snapshot, world: World) -> np.ndarray:
    examined = np.zeros((len(world.features), VIEWS), bool)
    for scan in world.graphs:
        if snapshot.partition("detections", scan).meta["examined"] == "all":
            examined[[row for (own, _), row in world.rows.items() if own == scan]] = True
            continue
        table = read_table(snapshot.open("detections", scan), "examined")
        for name, view in zip(*table.to_pydict().values(), strict=True):
            if (scan, name) in world.rows:
                examined[world.rows[scan, name], view] = True
    return examined.ravel()


def load_entities(
    snapshot: Snapshot, world: World, settings: SpeakerSettings, facts: LabelFacts
) -> Entities:
    """Find the facts' labels in each view. Of the store, this reads only the detections."""
    settings = _knowledge(settings)
    index = {label: i for i, label in enumerate(facts.labels)}
    in_view = {}
    for scan in world.graphs:
        for (name, view), seen in labels_by_view(snapshot, scan, settings.min_score).items():
            if (scan, name) in world.rows:
                best = list(seen)[: settings.max_entities]
                place = VIEWS * world.rows[scan, name] + view
                in_view[place] = [index[label] for label in best if label in index]
    table = to_device(facts.table, world.features.device)
    return Entities(table, facts.labels, in_view, _examined_views(snapshot, world))
