"""A built store, read by the field's own ids."""

from collections import OrderedDict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from wayword.features.episodes import Episode
from wayword.features.geometry import VIEWS
from wayword.features.navgraph import NavGraph
from wayword.features.perturbations.interface import View
from wayword.features.store.perturbed import shown_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, load_split, read_table
from wayword.features.support.errors import WaywordError

if TYPE_CHECKING:
    from wayword.features.store.views import Halves

_KEPT_SCANS = 8
"""How many scans' features are kept in memory. One of R2R's is about 17 MB."""


class Detection(NamedTuple):
    """An object that was seen in one view."""

    view: int
    label: str
    score: float
    box: list[float] | None
    """As its source gave it, if it gave one."""


class ObjectBox(NamedTuple):
    """One of REVERIE's candidate objects, in one view."""

    object: str
    name: str
    """The true one. A run that reads it must say so."""
    view: int
    box: list[float]


class Fact(NamedTuple):
    """An edge of ConceptNet that starts at a detected label."""

    relation: str
    entity: str
    weight: float


class StoreReader:
    """One snapshot of a store. Later builds and `wayword gc` leave it as it is while it is open."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._graphs: dict[str, NavGraph] = {}
        self._views: OrderedDict[str, dict[str, Halves]] = OrderedDict()
        self._rows: dict[tuple[str, str], dict[str, list[dict[str, Any]]]] = {}

    @property
    def splits(self) -> list[str]:
        return list(self.snapshot.table("episodes"))

    @property
    def scans(self) -> list[str]:
        return list(self.snapshot.table("graphs"))

    @property
    def tables(self) -> list[str]:
        return list(self.snapshot.tables)

    @property
    def feature_width(self) -> int:
        """The number of features of one view."""
        return int(self.snapshot.feature_kind()["width"])

    def episodes(self, split: str) -> list[Episode]:
        """Return a split's routes, each with its instructions."""
        return load_split(self.snapshot, split)

    def graph(self, scan: str) -> NavGraph:
        """Return a scan's viewpoints, with their positions, edges and shortest paths."""
        if scan not in self._graphs:
            self._graphs[scan] = load_graph(self.snapshot.open("graphs", scan), scan)
        return self._graphs[scan]

    def views(self, scan: str, viewpoint: str) -> "Halves":
        """Return a viewpoint's features as float16 (36, width)."""
        from wayword.features.store.scan_views import read_views

        if scan not in self._views:
            names, values = read_views(self.snapshot, scan)
            self._views[scan] = dict(zip(names, values, strict=True))
        self._views.move_to_end(scan)
        if len(self._views) > _KEPT_SCANS:
            self._views.popitem(last=False)
        if viewpoint not in self._views[scan]:
            raise WaywordError(f"The store has no features of {scan}/{viewpoint}. Check the id.")
        return self._views[scan][viewpoint].copy()

    def table(self, name: str, key: str = "all") -> pa.Table:
        """Return one partition of a Parquet table, such as one that a stage of your own made."""
        file = {"graphs": "viewpoints", "words": "vectors"}.get(name, name)
        if name == "views":
            raise WaywordError("The views are arrays, and not a table. Use views().")
        if self.snapshot.perturbation and name in ("episodes", "captions", "detections"):
            raise WaywordError(f"A table is not perturbed. Use {name}().")
        return read_table(self.snapshot.open(name, key), file)

    def _grouped(self, table: str, key: str, by: str) -> dict[str, list[dict[str, Any]]]:
        if (table, key) not in self._rows:
            groups: dict[str, list[dict[str, Any]]] = {}
            for row in read_table(self.snapshot.open(table, key), table).to_pylist():
                groups.setdefault(row[by], []).append(row)
            self._rows[table, key] = groups
        return self._rows[table, key]

    def _at(self, table: str, scan: str, viewpoint: str) -> list[dict[str, Any]]:
        self.graph(scan).walk([viewpoint], f"The {table}")
        if self.snapshot.shown:
            shown, rows = shown_views(self.snapshot, scan), []
            for view in range(VIEWS):
                if source := shown.get(View(scan, viewpoint, view)):
                    there = self._grouped(table, source.scan, "viewpoint").get(source.viewpoint, [])
                    rows += [row | {"view": view} for row in there if row["view"] == source.number]
            return rows
        return self._grouped(table, scan, "viewpoint").get(viewpoint, [])

    def captions(self, scan: str, viewpoint: str) -> list[str]:
        """Return the captions of a viewpoint's 36 views."""
        texts = {row["view"]: row["caption"] for row in self._at("captions", scan, viewpoint)}
        return [texts.get(view, "") for view in (range(VIEWS) if self.snapshot.shown else texts)]

    def detections(self, scan: str, viewpoint: str, min_score: float = 0) -> list[Detection]:
        """Return the objects in a viewpoint's views that score at least ``min_score``."""
        rows = self._at("detections", scan, viewpoint)
        found = (Detection(*(row[name] for name in Detection._fields)) for row in rows)
        return [detection for detection in found if detection.score >= np.float32(min_score)]

    def objects(self, scan: str, viewpoint: str) -> list[ObjectBox]:
        """Return a viewpoint's candidate objects, once for each view that shows them."""
        self.graph(scan).walk([viewpoint], "The objects")
        rows = self._grouped("objects", "all", "viewpoint").get(viewpoint, [])
        own = (row for row in rows if row["scan"] == scan)
        return [ObjectBox(*(row[name] for name in ObjectBox._fields)) for row in own]

    def facts(self, label: str) -> list[Fact]:
        """Return what is stored about a detected label, weightiest first."""
        rows = self._grouped("facts", "all", "label").get(label, [])
        ranked = sorted(rows, key=lambda row: row["rank"])
        return [Fact(*(row[name] for name in Fact._fields)) for row in ranked]
