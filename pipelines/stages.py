"""The stages of a build: what each depends on, and the jobs that it needs.

A fingerprint hashes the stage's version, the settings that change its output, and the content of
its sources and upstream partitions. Raise a version when a stage's output changes.
"""

from collections.abc import Iterable
from dataclasses import astuple
from functools import partial
from operator import attrgetter

import numpy as np

from wayword.features.extract.parsers import parser_identity
from wayword.features.files import fingerprint
from wayword.features.navgraph import NavGraph
from wayword.features.urbanwalk import Street
from wayword.pipelines import captions, vision, writers
from wayword.pipelines.context import Context, Stage
from wayword.pipelines.jobs import ImportJob, Job, partition_job
from wayword.pipelines.settings import StoreSettings


def _graphs(build: Context) -> Iterable[Job]:
    for scan, place in build.scans.items():
        if isinstance(place, Street | NavGraph):
            graph = build.graph(scan)
            content = (
                graph.viewpoints,
                graph.poses.tolist(),
                np.flatnonzero(graph.adjacent).tolist(),
            )
            yield partition_job(
                "graphs", scan, {"the graph": content}, partial(writers.known_graph, graph)
            )
        else:
            source = build.sources.get(place)
            origin = {"the connectivity file": source.digest}
            yield partition_job("graphs", scan, origin, partial(writers.graph, place, scan), source)


def _episodes(build: Context) -> Iterable[Job]:
    for split, streets in build.streets.items():
        sampled = [episode for street in streets for episode in street.episodes()]
        routes = {"the sampled routes": [astuple(episode) for episode in sampled]}
        yield partition_job("episodes", split, routes, partial(writers.known_episodes, sampled))
    for split, name in build.settings.episodes.items():
        source = build.sources.get(name)
        origin = {f"the file of episodes.{split}": source.digest}
        yield partition_job(
            "episodes", split, origin, partial(writers.episodes, source.path), source
        )


def _imported_views(build: Context) -> Iterable[Job]:
    settings = build.settings.views
    assert settings and settings.file
    source = build.sources.get(settings.file)
    spool = partial(writers.imported_views, source.path, settings.columns)
    origin = {"views.file": source.digest, "views.columns": settings.columns}
    shape = fingerprint(1, settings.columns)
    yield ImportJob("views", shape, "", source, spool, tuple(build.scans), origin)


def _imported_detections(build: Context) -> Iterable[Job]:
    settings = build.settings.detections
    assert settings and settings.file
    source = build.sources.get(settings.file)
    graphs = build.tables["graphs"]
    folders = {scan: build.folder("graphs", scan) for scan in graphs}
    spool = partial(writers.imported_detections, source.path, folders, settings.examined == "all")
    context = fingerprint(2, {scan: partition.digest for scan, partition in graphs.items()})
    origin = {
        "detections.file": source.digest,
        "detections.examined": settings.examined,
        "the graphs": context,
    }
    shape = fingerprint(1, settings.examined)
    yield ImportJob("detections", shape, context, source, spool, tuple(graphs), origin)


def _facts(build: Context) -> Iterable[Job]:
    settings = build.settings.knowledge
    assert settings is not None
    source = build.sources.get(settings.conceptnet)
    labels = sorted(
        {name for p in build.tables["detections"].values() for name in p.meta["labels"]}
    )
    origin = {
        "knowledge.conceptnet": source.digest,
        "the detected labels": labels,
        "knowledge.keep": settings.keep,
    }
    writer = partial(writers.facts, source.path, labels, settings.keep)
    yield partition_job("facts", "all", origin, writer, source, keyed=False)


def _vectors(build: Context) -> Iterable[Job]:
    settings = build.settings.knowledge
    assert settings is not None
    source = build.sources.get(settings.glove)
    origin = {"knowledge.glove": source.digest, "the facts": build.tables["facts"]["all"].digest}
    writer = partial(writers.vectors, source.path, build.folder("facts", "all"))
    yield partition_job("vectors", "all", origin, writer, source, keyed=False)


def _words(build: Context) -> Iterable[Job]:
    settings = build.settings.words
    assert settings is not None
    source = build.sources.get(settings.glove)
    for split in settings.splits:
        episodes = build.tables["episodes"][split].digest
        origin = {"words.glove": source.digest, "the episodes": episodes}
        writer = partial(writers.instruction_words, source.path, build.folder("episodes", split))
        yield partition_job("words", split, origin, writer, source, keyed=False)


def _subinstructions(build: Context) -> Iterable[Job]:
    settings = build.settings.subinstructions
    assert settings is not None
    parser = parser_identity(settings.parser)
    for split in settings.splits:
        origin = {"the parser": parser, "the episodes": build.tables["episodes"][split].digest}
        writer = partial(writers.subinstructions, build.folder("episodes", split), settings.parser)
        yield partition_job("subinstructions", split, origin, writer)


def stages(settings: StoreSettings) -> list[Stage]:
    """Return the stages that a recipe asks for, each after those that it needs."""
    scans = attrgetter("scans")
    chosen = [
        Stage("graphs", _graphs, scans),
        Stage("episodes", _episodes, lambda _: settings.splits),
    ]
    if settings.captions:
        chosen.append(Stage("captions", captions.text_jobs, scans, ("graphs",)))
    if settings.views and settings.views.encoder:
        chosen.append(Stage("views", captions.view_jobs, scans, ("captions",)))
    elif settings.views and settings.views.captions:
        counted = "captions", "episodes"
        chosen.append(Stage("terms", captions.term_jobs, lambda _: ["all"], counted))
        chosen.append(Stage("views", captions.view_jobs, scans, ("terms",)))
    elif settings.views:
        chosen.append(
            Stage("views", _imported_views if settings.views.file else vision.view_jobs, scans)
        )
    if settings.detections and settings.detections.file:
        chosen.append(Stage("detections", _imported_detections, scans, ("graphs",)))
    elif settings.detections and settings.detections.captions:
        chosen.append(Stage("detections", captions.detection_jobs, scans, ("captions",)))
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
