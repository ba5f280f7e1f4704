"""The demo's houses as source files, in the layouts that real data has."""

import base64
import json
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wayword.features.files import publish_json, publishing
from wayword.features.geometry import COLUMNS, VIEWS
from wayword.workflows.demo.houses import (
    OBJECTS,
    ROOMS,
    Cell,
    House,
    make_episode,
    make_house,
    quarter,
)

_COLUMNS = (*ROOMS, *OBJECTS)


def _doors(house: House, cell: Cell) -> Iterator[tuple[int, Cell]]:
    """Yield the level view that faces each of a room's doors, and the room behind it."""
    for other in house.doors[cell]:
        yield COLUMNS + 3 * quarter(cell, other), other


def _view_rows(house: House) -> Iterator[str]:
    """A view says which room and object are here, and which are through its door."""
    for cell in house.rooms:
        features = np.zeros((VIEWS, 2, len(_COLUMNS)), "<f4")
        features[:, 0] = np.isin(_COLUMNS, (house.rooms[cell], house.objects[cell]))
        for view, other in _doors(house, cell):
            features[view, 1] = np.isin(_COLUMNS, (house.rooms[other], house.objects[other]))
        encoded = base64.b64encode(features.tobytes()).decode()
        yield "\t".join([house.scan, house.viewpoint(cell), "640", "480", "60", encoded])


def _detections(house: House) -> Iterator[str]:
    for cell in house.rooms:
        for view, other in _doors(house, cell):
            place = {"scan": house.scan, "viewpoint": house.viewpoint(cell), "view": view}
            yield json.dumps({**place, "label": house.objects[other], "score": 0.9})


def _assertions() -> Iterator[str]:
    for room, names in ROOMS.items():
        for name in names:
            for relation, entity, weight in (("AtLocation", room, 2.0), ("IsA", "thing", 1.0)):
                edge = [f"/r/{relation}", f"/c/en/{name}", f"/c/en/{entity}"]
                yield "\t".join([f"/a/[{'/,'.join(edge)}/]", *edge, json.dumps({"weight": weight})])


def _vectors(rng: random.Random) -> Iterator[str]:
    for word in (*_COLUMNS, "at", "location", "is", "a", "thing"):
        yield " ".join([word, *(f"{rng.gauss(0, 0.4):.4f}" for _ in range(16))])


def _write_lines(path: Path, lines: Iterator[str]) -> None:
    with publishing(path) as temporary:
        temporary.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_sources(folder: Path, houses: int = 10, size: int = 4, routes: int = 60) -> None:
    """Write the same files at every call. The last two houses are kept for ``val_unseen``."""
    rng = random.Random(0)
    made = [make_house(f"house{number}", size, rng) for number in range(houses)]
    for house in made:
        publish_json(
            folder / "connectivity" / f"{house.scan}_connectivity.json", house.connectivity(), None
        )
    splits = {
        "train": made[:-2] * routes,
        "val_seen": made[:-2] * max(1, routes // 12),
        "val_unseen": made[-2:] * max(1, routes // 3),
    }
    first = 0
    for split, chosen in splits.items():
        episodes = [make_episode(house, number, rng) for number, house in enumerate(chosen, first)]
        publish_json(folder / f"Demo_{split}.json", episodes)
        first += len(chosen)
    _write_lines(folder / "views.tsv", (row for house in made for row in _view_rows(house)))
    _write_lines(folder / "detections.jsonl", (row for house in made for row in _detections(house)))
    _write_lines(folder / "conceptnet.csv", _assertions())
    _write_lines(folder / "glove.txt", _vectors(rng))
