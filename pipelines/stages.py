"""The stages of a build: what each depends on, and the jobs that it needs.

A fingerprint hashes the stage's version, the settings that change its output, and the content of
its sources and upstream partitions. Raise a version when a stage's output changes.
"""

from collections.abc import Iterable
from dataclasses import astuple
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np

from wayword.features.extract.parsers import parser_identity
from wayword.features.files import fingerprint
from wayword.pipelines import vision, writers
from wayword.pipelines.context import Context, Stage
from wayword.pipelines.jobs import ImportJob, Job, PartitionJob
from wayword.pipelines.settings import StoreSettings


def _graphs(build: Context) -> Iterable[Job]:
    for scan, origin in build.scans.items():
        if isinstance(origin, Path):
            source = build.sources.get(origin)
            writer = partial(writers.graph, origin, scan)
            yield PartitionJob(
                "graphs", scan, fingerprint(1, scan, source.digest), writer, (source,)
            )
        else:
            graph = build.graph(scan)
            content = (
                graph.viewpoints,
                graph.poses.tolist(),
                np.flatnonzero(graph.adjacent).tolist(),
            )
            yield PartitionJob(
                "graphs", scan, fingerprint(1, scan, content), partial(writers.known_graph, graph)
            )


def _episodes(build: Context) -> Iterable[Job]:
    for split, streets in build.streets.items():
        sampled = [episode for street in streets for episode in street.episodes()]
        inputs = fingerprint(1, split, [astuple(episode) for episode in sampled])
        yield PartitionJob("episodes", split, inputs, partial(writers.known_episodes, sampled))
    for split, name in build.settings.episodes.items():
        source = build.sources.get(name)
        writer = partial(writers.episodes, source.path)
        yield PartitionJob(
            "episodes", split, fingerprint(1, split, source.digest), writer, (source,)
        )


def _imported_views(build: Context) -> Iterable[Job]:
    settings = build.settings.views
    assert settings and settings.file
    source = build.sources.get(settings.file)
    spool = partial(writers.imported_views, source.path, settings.columns)
    scans = tuple(build.scans)
    yield ImportJob("views", fingerprint(1, settings.columns), "", source, spool, scans)


def _imported_detections(build: Context) -> Iterable[Job]:
    settings = build.settings.detections
    assert settings and settings.file
    source = build.sources.get(settings.file)
    graphs = build.tables["graphs"]
    folders = {scan: build.folder("graphs", scan) for scan in graphs}
    spool = partial(writers.imported_detections, source.path, folders, settings.examined == "all")
    context = fingerprint({scan: partition.digest for scan, partition in graphs.items()})
    shape = fingerprint(1, settings.examined)
    yield ImportJob("detections", shape, context, source, spool, tuple(graphs))


def _facts(build: Context) -> Iterable[Job]:
    settings = build.settings.knowledge
    assert settings is not None
    source = build.sources.get(settings.conceptnet)
    labels = sorted(
        {name for p in build.tables["detections"].values() for name in p.meta["labels"]}
    )
    inputs = fingerprint(1, source.digest, labels, settings.keep)
    writer = partial(writers.facts, source.path, labels, settings.keep)
    yield PartitionJob("facts", "all", inputs, writer, (source,))


def _vectors(build: Context) -> Iterable[Job]:
    settings = build.settings.knowledge
    assert settings is not None
    source = build.sources.get(settings.glove)
    inputs = fingerprint(1, source.digest, build.tables["facts"]["all"].digest)
    writer = partial(writers.vectors, source.path, build.folder("facts", "all"))
    yield PartitionJob("vectors", "all", inputs, writer, (source,))


def _words(build: Context) -> Iterable[Job]:
    settings = build.settings.words
    assert settings is not None
    source = build.sources.get(settings.glove)
    for split in settings.splits:
        inputs = fingerprint(1, source.digest, build.tables["episodes"][split].digest)
        writer = partial(writers.instruction_words, source.path, build.folder("episodes", split))
        yield PartitionJob("words", split, inputs, writer, (source,))


def _subinstructions(build: Context) -> Iterable[Job]:
    settings = build.settings.subinstructions
    assert settings is not None
    parser = parser_identity(settings.parser)
    for split in settings.splits:
        inputs = fingerprint(1, split, parser, build.tables["episodes"][split].digest)
        writer = partial(writers.subinstructions, build.folder("episodes", split), settings.parser)
        yield PartitionJob("subinstructions", split, inputs, writer)


def stages(settings: StoreSettings) -> list[Stage]:
    """Return the stages that a recipe asks for, each after those that it needs."""
    scans = attrgetter("scans")
    chosen = [
        Stage("graphs", _graphs, scans),
        Stage("episodes", _episodes, lambda _: settings.splits),
    ]
    if settings.views:
        chosen.append(
            Stage("views", _imported_views if settings.views.file else vision.view_jobs, scans)
        )
    if settings.detections and settings.detections.file:
        chosen.append(Stage("detections", _imported_detections, scans, ("graphs",)))
    elif settings.detections:
        chosen.append(Stage("detections", vision.detection_jobs, scans))
    if settings.knowledge:
        chosen.append(Stage("facts", _facts, lambda _: ["all"], ("detections",)))
        chosen.append(Stage("vectors", _vectors, lambda _: ["all"], ("facts",)))
    if words := settings.words:
        chosen.append(Stage("words", _words, lambda _: words.splits, ("episodes",)))
    if text := settings.subinstructions:
        chosen.append(
            Stage("subinstructions", _subinstructions, lambda _: text.splits, ("episodes",))
        )
    return chosen
