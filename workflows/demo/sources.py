"""The demo's scans as source files, in the layouts that real data has."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from wayword.features.geometry import COLUMNS
from wayword.features.support.files import publish_json, publishing
from wayword.features.vision.images import SKYBOXES
from wayword.workflows.demo.drawing import draw_faces
from wayword.workflows.demo.scans import (
    OBJECTS,
    ROOMS,
    DemoScan,
    make_episode,
    make_scan,
    quarter,
)


def _write_skyboxes(folder: Path, demo: DemoScan) -> None:
    for cell in demo.rooms:
        for number, face in enumerate(draw_faces(demo, cell)):
            name = f"{demo.viewpoint(cell)}_skybox{number}_sami.jpg"
            with publishing(folder / demo.scan / SKYBOXES / name) as temporary:
                face.save(temporary, "JPEG")


def _detections(demo: DemoScan, rng: random.Random) -> Iterator[str]:
    """Like a real detector, this finds only some of the objects that show through the doors."""
    for cell in demo.rooms:
        for other in demo.doors[cell]:
            if rng.random() < 0.2:
                view = COLUMNS + 3 * quarter(cell, other)
                place = {"scan": demo.scan, "viewpoint": demo.viewpoint(cell), "view": view}
                yield json.dumps({**place, "label": demo.objects[other], "score": 0.9})


def _assertions() -> Iterator[str]:
    for room, names in ROOMS.items():
        for name in names:
            for relation, entity, weight in (("AtLocation", room, 2.0), ("IsA", "thing", 1.0)):
                edge = [f"/r/{relation}", f"/c/en/{name}", f"/c/en/{entity}"]
                yield "\t".join([f"/a/[{'/,'.join(edge)}/]", *edge, json.dumps({"weight": weight})])


def _vectors(rng: random.Random) -> Iterator[str]:
    for word in (*ROOMS, *OBJECTS, "at", "location", "is", "a", "thing"):
        yield " ".join([word, *(f"{rng.gauss(0, 0.4):.4f}" for _ in range(16))])


def _write_lines(path: Path, lines: Iterator[str]) -> None:
    with publishing(path) as temporary:
        temporary.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_sources(folder: Path, scans: int = 10, size: int = 4, routes: int = 60) -> None:
    """Write the same files at every call. The last two scans are kept for ``val_unseen``."""
    rng = random.Random(0)
    made = [make_scan(f"house{number}", size, rng) for number in range(scans)]
    for demo in made:
        _write_skyboxes(folder / "scans", demo)
        publish_json(
            folder / "connectivity" / f"{demo.scan}_connectivity.json", demo.connectivity(), None
        )
    splits = {
        "train": made[:-2] * routes,
        "val_seen": made[:-2] * max(1, routes // 12),
        "val_unseen": made[-2:] * max(1, routes // 3),
    }
    first = 0
    trained: set[tuple[str, ...]] = set()
    redraws = random.Random(1)
    for split, chosen in splits.items():
        episodes = [make_episode(demo, number, rng) for number, demo in enumerate(chosen, first)]
        if split == "train":
            trained = {tuple(episode["path"]) for episode in episodes}
        else:
            for place, demo in enumerate(chosen):
                while tuple(episodes[place]["path"]) in trained:
                    episodes[place] = make_episode(demo, first + place, redraws)
        publish_json(folder / f"Demo_{split}.json", episodes)
        first += len(chosen)
    _write_lines(
        folder / "detections.jsonl", (row for demo in made for row in _detections(demo, rng))
    )
    _write_lines(folder / "conceptnet.csv", _assertions())
    _write_lines(folder / "glove.txt", _vectors(rng))
