"""The episodes table: each split's routes and their instructions."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

from wayword.features.datasets.reading import by_path, episodes_of, joined
from wayword.features.episodes import Episode
from wayword.features.holdout import HoldoutSettings, keep_aside
from wayword.features.navgraph import STREETS
from wayword.features.sampling import sample_routes
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import write_columns, write_episodes
from wayword.features.streets import templates
from wayword.features.streets.outline import outline
from wayword.features.streets.regions import SEEN, StreetMap
from wayword.features.support.errors import WaywordError, listing
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import TEMPLATES, StoreSettings, TemplateSettings, TextSettings
from wayword.pipelines.stages.interface import Stage
from wayword.scoring.inputs.predictions import ReadOptions
from wayword.scoring.routed_texts import RoutedTexts


def _write_sampled(episodes: list[Episode], folder: Path) -> Meta:
    return write_episodes(folder, episodes)


def _write_templates(streets: StreetMap, settings: TemplateSettings, folder: Path) -> Meta:
    graph = streets.graph(SEEN if SEEN in streets.scans else STREETS)
    places = graph.known_places("[templates]")

    def described(route: Episode) -> Episode:
        outlined = outline(graph, [graph.index[name] for name in route.path], route.heading)
        text = templates.write_instruction(outlined, places, f"{settings.seed} {route.path_id}")
        return replace(route, instructions=(text,))

    routes = sample_routes([graph], settings.count, settings.steps, 0, settings.seed)
    return write_episodes(folder, map(described, routes))


def _in_languages(
    texts: RoutedTexts, languages: Collection[str]
) -> tuple[list[Episode], dict[str, list[str]]]:
    """Return a file's routes with their instructions in some languages, and the ids of those."""
    path, entries = texts.file, list(texts)
    held = {entry.language for entry in entries}
    if lacking := sorted(set(languages) - held):
        raise WaywordError(
            f"{path} has nothing in {listing(lacking)}. Its languages are {listing(sorted(held))}."
        )
    groups = by_path(entry for entry in entries if entry.language in languages)
    episodes = [joined(group, path) for group in groups.values()]
    ids = {
        name: [e.instruction_id for e in group if e.instruction_id]
        or [f"{name}_{k}" for k in range(len(episode.instructions))]
        for (name, group), episode in zip(groups.items(), episodes, strict=True)
    }
    return episodes, ids


def _write_split(
    split: str,
    files: Mapping[str, Path],
    settings: Mapping[str, TextSettings],
    scans: Collection[str] | None,
    holdout: HoldoutSettings,
    languages: Collection[str] | None,
    streets: StreetMap | None,
    folder: Path,
) -> Meta:
    """Write a split's paths in ``scans``. With some aside, ``files`` has the training one too."""
    left_out = 0
    ids: dict[str, dict[str, list[str]]] = {}
    texts: dict[str, RoutedTexts] = {}

    def chosen(name: str) -> Iterator[Episode]:
        nonlocal left_out
        asked = settings.get(name, TextSettings())
        options = ReadOptions(text_column=asked.field, verbatim=asked.verbatim)
        # A file with both may be meant for its references, so a system's texts are never assumed.
        texts[name] = RoutedTexts(files[name], options, f"texts.{name}.", prefer_systems=False)
        episodes: Iterable[Episode]
        if languages:
            episodes, ids[name] = _in_languages(texts[name], languages)
        else:
            episodes = episodes_of(texts[name].layout, texts[name], files[name])
        for episode in map(streets.placed, episodes) if streets else episodes:
            if scans is None or episode.scan in scans:
                yield episode
            elif name == split:
                left_out += 1

    if holdout.aside:
        read = {name: list(chosen(name)) for name in files}
        # A split that has no path in the chosen scans stays empty.
        filled = {name: found for name, found in read.items() if found or name == holdout.train}
        meta = write_episodes(folder, keep_aside(filled, holdout).get(split, []))
    else:
        meta = write_episodes(folder, chosen(split))
    if ids:
        own = ids[split if split in ids else holdout.train]
        write_columns(folder, "instruction_ids", path_id=list(own), ids=list(own.values()))
    source = texts[split if split in texts else holdout.train]
    meta |= {"benchmark": source.layout.instructions_of, "reading": source.reading}
    return meta | {"left_out": left_out} if left_out else meta


class EpisodesStage(Stage):
    """Reads each split's file, or stores the routes that were sampled along streets."""

    kind, rank = "episodes", 1
    version = 2

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return True

    def keys(self, build: Context) -> Iterable[str]:
        return build.settings.source_splits

    def jobs(self, build: Context) -> Iterable[Job]:
        for split, streets in build.streets.items():
            sampled = [episode for street in streets for episode in street.episodes()]
            routes = {"the sampled routes": [astuple(episode) for episode in sampled]}
            yield self.job(split, routes, partial(_write_sampled, sampled))
        for split in () if build.settings.urbanwalk else self.keys(build):
            if split == TEMPLATES and build.street_map and (rules := build.settings.templates):
                origin, sources = build.map_origin()
                origin["[templates]"] = rules.model_dump(), templates.VERSION
                writer = partial(_write_templates, build.street_map, rules)
                yield self.job(split, origin, writer, *sources)
            else:
                yield self._split_job(build, split)

    def _split_job(self, build: Context, split: str) -> Job:
        files, holdout = build.settings.episodes, build.settings.holdout
        read = (split, holdout.train) if holdout.aside else (split,)
        sources = {name: build.sources.get(files[name]) for name in read if name in files}
        origin: dict[str, Any] = {
            f"the file of episodes.{name}": source.digest for name, source in sources.items()
        }
        if holdout.aside:
            origin["holdout.aside or holdout.seed"] = holdout.aside, holdout.seed
        texts = {name: own for name, own in build.settings.texts.items() if name in sources}
        origin["[texts]"] = {name: own.model_dump() for name, own in texts.items()}
        if languages := build.settings.languages:
            origin["languages"] = languages
        regions, map_files = build.map_origin()
        origin |= regions
        scans = None if build.settings.graphs.scans is None else frozenset(build.scans)
        if scans is not None:
            # Where the choice cuts nothing, the whole split serves.
            whole = build.store.find(self.table, split, self.fingerprint(split, origin))
            if holdout.aside or not (whole and scans.issuperset(whole.meta["scans"])):
                origin["graphs.scans"] = sorted(scans)
        paths = {name: source.path for name, source in sources.items()}
        writer = partial(
            _write_split, split, paths, texts, scans, holdout, languages, build.street_map
        )
        return self.job(split, origin, writer, *sources.values(), *map_files)
