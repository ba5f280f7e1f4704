"""What the speaker knows of objects: the entities in each view, and their facts as vectors."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import torch

from wayword.features.geometry import VIEWS
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.errors import WaywordError
from wayword.knowledge.labels import entity_word, relation_words
from wayword.training.data.world import World
from wayword.training.layers.knowledge import FactTable
from wayword.training.speaker.settings import SpeakerSettings


@dataclass(frozen=True)
class Entities:
    facts: FactTable
    labels: list[str]
    """The rows of ``facts``: each label that has any."""
    in_view: dict[int, list[int]]
    """Rows of ``facts``, by 36 x viewpoint row + view."""
    examined: np.ndarray
    """(N x 36,): whether a detector looked at the view."""


def _fact_table(snapshot: Snapshot, most: int) -> tuple[list[str], FactTable]:
    if most > (keep := snapshot.partition("facts", "all").meta["keep"]):
        raise WaywordError(
            f"speaker.facts is {most}, and the store keeps {keep} for each label. Raise "
            "knowledge.keep and run `wayword build`."
        )
    facts = [
        f
        for f in read_table(snapshot.open("facts", "all"), "facts").to_pylist()
        if f["rank"] < most
    ]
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
        pairs[row, fact["rank"]] = (
            vectors[[index.get(word, -1) for word in relation_words(fact["relation"])]].mean(
                axis=0
            ),
            vectors[index.get(entity_word(fact["entity"]), -1)],
        )
        real[row, fact["rank"]] = True
    return list(labels), FactTable(*map(torch.from_numpy, (objects, pairs, real)))


def load_entities(snapshot: Snapshot, world: World, settings: SpeakerSettings) -> Entities | None:
    """Read the distinct labels above the score threshold in each view, best first."""
    if not settings.reads_facts:
        return None
    labels, facts = _fact_table(snapshot, settings.facts)
    found: dict[int, dict[str, None]] = {}
    examined = np.zeros((len(world.features), VIEWS), bool)
    for scan, graph in world.graphs.items():
        folder = snapshot.open("detections", scan)
        rows = {
            name: world.rows[scan, name] for name in graph.viewpoints if (scan, name) in world.rows
        }
        meta = snapshot.partition("detections", scan).meta
        if settings.min_score < meta.get("min_score", 0):
            raise WaywordError(
                f"speaker.min_score is {settings.min_score}, and the store keeps detections only "
                f"down to {meta['min_score']}. Lower detections.min_score and run `wayword build`."
            )
        if meta["examined"] == "all":
            examined[list(rows.values())] = True
        else:
            for name, view in zip(
                *read_table(folder, "examined").to_pydict().values(), strict=True
            ):
                if name in rows:
                    examined[rows[name], view] = True
        table = read_table(folder, "detections", ["viewpoint", "view", "label", "score"])
        table = table.filter(table["score"].to_numpy() > np.float32(settings.min_score))
        for name, view, label, _ in zip(*table.to_pydict().values(), strict=True):
            if name in rows:
                found.setdefault(VIEWS * rows[name] + view, {})[label] = None
    index = {label: i for i, label in enumerate(labels)}
    in_view = {
        place: [index[label] for label in list(names)[: settings.max_entities] if label in index]
        for place, names in found.items()
    }
    return Entities(facts.to(world.features.device), labels, in_view, examined.ravel())
