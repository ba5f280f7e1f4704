"""New training routes, with instructions from the speaker."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from wayword.features.episodes import Episode, is_held_out
from wayword.features.files import file_digest, fingerprint
from wayword.features.progress import progress
from wayword.features.sampling import sample_routes
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_episodes, load_graph, write_episodes
from wayword.training.settings import AugmentationSettings, DecodingSettings

log = logging.getLogger(__name__)

_SHARD = 8_192


def _routes(
    snapshot: Snapshot, settings: AugmentationSettings, source: Partition
) -> Sequence[Episode]:
    if settings.routes:
        return load_episodes(snapshot.store.open(source))
    # Val seen shares the training houses, and its routes must stay new to the policy.
    others = (
        p
        for split, p in snapshot.table("episodes").items()
        if split.startswith("val") and not is_held_out(split)
    )
    taken = {
        (e.scan, e.path[0], e.path[-1])
        for p in others
        for e in load_episodes(snapshot.store.open(p))
    }
    graphs = [load_graph(snapshot.open("graphs", scan), scan) for scan in source.meta["scans"]]
    steps = settings.min_steps, settings.max_steps
    drawn = sample_routes(
        graphs, settings.count + len(taken), steps, settings.min_metres, settings.seed
    )
    return [e for e in drawn if (e.scan, e.path[0], e.path[-1]) not in taken][: settings.count]


def label_routes(
    snapshot: Snapshot, settings: AugmentationSettings, speaker: Path, train_split: str, device: str
) -> list[Partition]:
    """Return the labelled routes as partitions of the store. Finished ones are not made again."""
    source = snapshot.partition("episodes", settings.routes or train_split)
    seen = [
        partition.digest
        for table in ("graphs", "views", "detections", "facts", "vectors", "episodes")
        for key, partition in sorted(snapshot.tables.get(table, {}).items())
        if key in source.meta["scans"] or key == "all" or key.startswith("val")
    ]
    inputs = fingerprint(
        1, file_digest(speaker), settings.model_dump(exclude_defaults=True), source.digest, seen
    )
    store = snapshot.store
    if first := store.find("labelled", "0", inputs):
        found = [
            store.find("labelled", str(number), inputs) for number in range(first.meta["shards"])
        ]
        if all(found):
            return [partition for partition in found if partition]

    from wayword.training.speaker.generation import TrainedSpeaker
    from wayword.training.world import refuse_leak

    routes = _routes(snapshot, settings, source)
    refuse_leak(snapshot, routes, "The augmentation")
    model = TrainedSpeaker(speaker, snapshot, {route.scan for route in routes}, device)
    decoding = DecodingSettings()
    if settings.temperature:
        heat = max(settings.temperature, 0.01)
        decoding = DecodingSettings(beams=0, samples=1, temperature=heat, seed=settings.seed)
    starts = range(0, len(routes), _SHARD)
    log.info("Labelling %d routes with the speaker.", len(routes))

    def write(shard: Sequence[Episode], folder: Path) -> dict[str, object]:
        labelled = [
            replace(e, instructions=(text,))
            for e, text in zip(shard, model.describe(shard, decoding), strict=True)
        ]
        return write_episodes(folder, labelled) | {"shards": len(starts)}

    return [
        store.find("labelled", str(number), inputs)
        or store.write(
            "labelled", str(number), inputs, partial(write, routes[start : start + _SHARD])
        )
        for number, start in enumerate(progress("labelling", unit="shard", iterable=starts))
    ]
