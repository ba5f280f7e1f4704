"""The answers of the modes Follow, Describe and Walk."""

import math
import random
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from threading import Lock
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, BackgroundTasks, Response
from pydantic import BaseModel, Field

from wayword.features.episodes import Episode, group_by_scan
from wayword.features.store.reader import StoreReader
from wayword.features.support.errors import WaywordError, excerpt
from wayword.training.data.verbaliser import worded_steps
from wayword.workflows.report.maps import plan_of
from wayword.workflows.report.marks import checked_text
from wayword.workflows.serve.scenery import Scenery
from wayword.workflows.serve.walks import score_walks
from wayword.workflows.tabular import to_json

MAX_TEXT = 2_000
"""Characters."""
MAX_ROUTE = 500
"""Viewpoints."""
_KEPT_SCANS = 8

Nodes = Annotated[list[int], Field(max_length=MAX_ROUTE)]


class Served(NamedTuple):
    """A loaded model, with the store that it reads."""

    model: Any
    store: StoreReader


class Asked(BaseModel):
    """What the page's address holds. Viewpoints are named by their positions in the graph."""

    scan: str
    stops: Nodes = []
    """The viewpoints that were clicked. The route takes the shortest way between them."""
    heading: float = Field(0, ge=-360, le=360)
    """Degrees."""
    text: str = Field("", max_length=MAX_TEXT)
    model: str = ""
    trail: Nodes = []
    """The viewpoints that a person has walked through."""


class Playground:
    """Each public method but :meth:`api` answers the request of its name."""

    def __init__(self, store: StoreReader, models: Mapping[str, Served]) -> None:
        self._store, self._models, self._scenery = store, models, Scenery(store)
        self._plans = lru_cache(_KEPT_SCANS)(lambda scan: to_json(plan_of(store.graph(scan))))
        self._episodes = cache(lambda split: group_by_scan(store.episodes(split)))
        self._one_model = Lock()  # whose caches are not made for threads
        # A scan's examples come from a split that did not train, if one has it.
        splits = store.snapshot.tables.get("episodes", {})
        self._split_of: dict[str, str] = {}
        for split in sorted(splits, key=lambda s: ("unseen" not in s, "train" in s, "test" in s)):
            for scan in splits[split].meta["scans"]:
                self._split_of.setdefault(scan, split)

    def _names(self, scan: str, nodes: Sequence[int]) -> list[str]:
        graph = self._store.graph(scan)
        if not nodes or not all(0 <= n < len(graph.included) and graph.included[n] for n in nodes):
            raise WaywordError(f"Choose viewpoints on the map of {scan}.")
        return [graph.viewpoints[node] for node in nodes]

    def _episode(self, asked: Asked) -> Episode:
        self._names(asked.scan, asked.stops)
        graph, path = self._store.graph(asked.scan), asked.stops[:1]
        for start, goal in pairwise(asked.stops):
            while path[-1] != goal and len(path) <= MAX_ROUTE:
                hop = goal if graph.adjacent[start, goal] else int(graph.next_hop[path[-1], goal])
                if hop < 0:
                    raise WaywordError("No way leads there. Undo it, and choose another viewpoint.")
                path.append(hop)
        if len(path) > MAX_ROUTE:
            raise WaywordError(f"The route has over {MAX_ROUTE} viewpoints. Choose a shorter one.")
        names = tuple(self._names(asked.scan, path))
        return Episode("clicked", asked.scan, names, math.radians(asked.heading), (asked.text,))

    def _served(self, name: str, role: str) -> Served:
        if name not in self._models or self._models[name].model.settings.role != role:
            raise WaywordError(f"No {role} is named {excerpt(name)} here. Choose another.")
        return self._models[name]

    def _worded(self, scan: str, path: Sequence[str], heading: float) -> dict[str, Any]:
        graph = self._store.graph(scan)
        nodes = graph.walk(path, "The route")
        steps = worded_steps(graph, nodes, heading, self._scenery.texts(scan))
        return {
            "nodes": nodes,
            "steps": [(step.move, step.sight) for step in steps],
            "headings": [step.heading for step in steps],
            "pictured": bool(self._scenery.pictures(scan)),
        }

    def index(self) -> dict[str, Any]:
        scans = self._split_of | {s: "" for s in self._store.scans if s not in self._split_of}
        return {
            "scans": list(scans.items()),
            "models": [(name, own.model.settings.role) for name, own in self._models.items()],
        }

    def plan(self, asked: Asked, later: BackgroundTasks) -> Response:
        """Also have the scan's captions read, while the map is drawn."""
        later.add_task(self._scenery.texts, asked.scan)
        return Response(self._plans(asked.scan), media_type="application/json")

    def example(self, asked: Asked) -> dict[str, Any]:
        """Draw one of the scan's routes, with a person's instruction. It may have none."""
        graph, split = self._store.graph(asked.scan), self._split_of.get(asked.scan)
        if split is None:
            return {"stops": [int(graph.moves.source[0]) if len(graph.moves.source) else 0]}
        route = random.choice(self._episodes(split)[asked.scan])
        return {
            "stops": [graph.index[name] for name in route.path],
            "heading": round(math.degrees(route.heading)) % 360,
            "text": random.choice(route.instructions or [""]).strip()[:MAX_TEXT],
        }

    def route(self, asked: Asked) -> dict[str, Any]:
        route = self._episode(asked)
        return self._worded(route.scan, route.path, route.heading)

    def follow(self, asked: Asked) -> dict[str, Any]:
        """Give each step the chance of the action that was taken."""
        (follower, store), route = self._served(asked.model, "policy"), self._episode(asked)
        with self._one_model:
            path, chances = follower.follow_with_chances(
                store, route.scan, route.path[0], route.heading, asked.text
            )
        return self._worded(route.scan, path, route.heading) | {"chances": chances}

    def describe(self, asked: Asked) -> str:
        (speaker, store), route = self._served(asked.model, "speaker"), self._episode(asked)
        with self._one_model:
            return str(speaker.describe(store, route.scan, route.path, route.heading, decoding={}))

    def check(self, asked: Asked) -> dict[str, Any]:
        (checker, store), route = self._served(asked.model, "checker"), self._episode(asked)
        with self._one_model:
            verdict = checker.check(store, route.scan, route.path, route.heading, asked.text)
        judged = [claim._asdict() for claim in verdict.claims]
        return checked_text(asked.text, judged, verdict.short)

    def sight(self, asked: Asked) -> dict[str, Any]:
        """Give what is seen at the end of the trail, with where each exit leads."""
        self._names(asked.scan, asked.trail)
        sight = self._scenery.sight(asked.scan, asked.trail, math.radians(asked.heading))
        return sight | {"neighbours": self._scenery.neighbours(asked.scan, asked.trail[-1])}

    def score(self, asked: Asked) -> dict[str, float]:
        route, graphs = self._episode(asked), {asked.scan: self._store.graph(asked.scan)}
        return score_walks([(route, self._names(asked.scan, asked.trail))], graphs).metrics

    def panorama(self, scan: str, node: int) -> Response:
        self._names(scan, [node])
        return Response(self._scenery.panorama(scan, node), media_type="image/jpeg")

    def api(self) -> APIRouter:
        router = APIRouter()
        router.get("/panorama")(self.panorama)
        of_routes = self.index, self.plan, self.example, self.route, self.sight, self.score
        for answer in (*of_routes, self.follow, self.describe, self.check):
            router.post(f"/{answer.__name__}")(answer)
        return router
