"""The captions table outdoors, where a view shows the map's places that lie in its direction."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.geometry import COLUMNS, STEP, VIEWS
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import load_graph, write_table
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.places import FAR_METRES, NEAR_METRES
from wayword.features.support.errors import WaywordError
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage

_ROWS = (0, 15), (0, NEAR_METRES), (NEAR_METRES, FAR_METRES)
"""The metres between which places are seen, looking down, level and up."""


def place_captions(graph: StreetGraph) -> pa.Table:
    """List each view's places, nearest first. A view is 60 degrees wide, so two show each."""
    places = graph.known_places("captions.places")
    node, place, offset = places.around(graph.positions, FAR_METRES)
    metres, left = np.hypot(*offset.T), (np.arctan2(*offset.T) // STEP).astype(np.int64)
    views, seen = [], []
    for row, (least, most) in enumerate(_ROWS):
        some = np.flatnonzero((least <= metres) & (metres <= most))
        views += [VIEWS * node[some] + COLUMNS * row + (left[some] + k) % COLUMNS for k in (0, 1)]
        seen += [some, some]
    view, sighting = np.concatenate(views), np.concatenate(seen)
    order, count = np.lexsort((sighting, view)), len(graph.viewpoints)
    starts, shown = (
        np.searchsorted(view[order], np.arange(VIEWS * count + 1)),
        place[sighting[order]],
    )
    named = zip(places.names, places.kinds, strict=True)
    texts = pa.array([f"{name} ({kind})" if name else kind for name, kind in named], pa.string())
    captions = pc.binary_join(pa.ListArray.from_arrays(starts, texts.take(shown)), ", ")
    boxes = pa.array([{"label": kind, "score": 1, "box": None} for kind in places.kinds])
    return pa.table(
        {
            "viewpoint": pa.array(graph.viewpoints).take(np.arange(count).repeat(VIEWS)),
            "view": np.tile(np.arange(VIEWS), count),
            "caption": pc.if_else(np.diff(starts) > 0, captions, "the street"),
            "boxes": pa.ListArray.from_arrays(starts, boxes.take(shown)),
        }
    )


def _write(scan: str, stored: Path, folder: Path) -> Meta:
    if not isinstance(graph := load_graph(stored, scan), StreetGraph):
        raise WaywordError("captions.places needs streets. Name their folder in graphs.folder.")
    write_table(folder, "captions", place_captions(graph))
    return {"captions": VIEWS * len(graph.viewpoints)}


class PlaceCaptions(Stage):
    """A place's name and kind go into the caption, and its kind is also a detected object."""

    kind, table, rank, needs = "place_captions", "captions", 2, ("graphs",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.captions and settings.captions.places)

    def jobs(self, build: Context) -> Iterator[Job]:
        for scan, graph in build.tables["graphs"].items():
            writer = partial(_write, scan, build.folder("graphs", scan))
            yield self.job(scan, {"the streets and places": graph.digest}, writer)
