"""The benchmark's items, from the field's files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.datasets.commands import COUNT, KINDS, PEOPLES
from wayword.features.datasets.commands.generator import Command, generate_commands
from wayword.features.datasets.commands.legs import NEAR_METRES, House
from wayword.features.datasets.fgr2r import Chunked, read_fgr2r, reference_spans
from wayword.features.datasets.parts import chunk_words, part_text
from wayword.features.datasets.reading import read_episodes, read_records
from wayword.features.episodes import MAX_STEPS
from wayword.features.language.captions import caption_file, read_captions
from wayword.features.language.route_alignment import is_standing
from wayword.features.navgraph import GraphFolder
from wayword.features.support.records import read_json


def first_moves(instructions: Sequence[Chunked], graphs: GraphFolder) -> Iterator[dict[str, Any]]:
    """Cut each instruction after its first chunk that moves, and add "and stop".

    Those are left out whose chunk makes more than three moves, or ends the route.
    """
    for number, one in enumerate(instructions):
        episode, graph, spans = one.episode, graphs[one.episode.scan], reference_spans(one)
        chunks = zip(spans, one.ranges, chunk_words(one.text, spans), strict=True)
        # Some labels give "turn around" a move or two, which its words alone do not ask for.
        moving = ((s[1], r[1]) for s, r, words in chunks if r[1] > 1 and not is_standing(words))
        end, last = next(moving, (0, 0))
        if 1 < last <= 4 and last < len(episode.path):
            path = graph.walk(episode.path[:last], f"Path {episode.path_id}")
            goals = np.flatnonzero(graph.distances[:, path[-1]] <= NEAR_METRES).tolist()
            command = Command(
                f"{part_text(one.text, (0, end))}, and stop.", path, [goals], MAX_STEPS
            )
            yield command.item(f"{PEOPLES}-{number}", PEOPLES, graph, episode.heading)


def command_items(
    split: Path, graphs: Path, captions: Path, count: int = COUNT, seed: int = 0
) -> list[dict[str, Any]]:
    """Return commands in the scans of a split's file. FGR2R's also gives people's first moves."""
    folder, houses = GraphFolder(graphs), []
    for scan in sorted({episode.scan for episode in read_episodes(split)}):
        views = read_captions(caption_file(captions, scan), scan, folder[scan].index)
        houses.append(House(folder[scan], views))
    items = generate_commands(houses, KINDS, count, "test", seed)
    (_, first), _ = read_records(read_json(split), split)
    if "chunk_view" in first:
        items += first_moves(read_fgr2r(split, with_ranges=True), folder)
    return items
