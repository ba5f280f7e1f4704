"""Routes from above, with a panel for each floor that they reach."""

import io
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Wedge

from wayword.features.floors import Floors, find_floors
from wayword.features.geometry import Floats
from wayword.features.navgraph import GraphFolder, NavGraph
from wayword.features.streets.places import NEAR_METRES
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import Place, locate
from wayword.features.vision.images import Camera, find_pictures
from wayword.scoring import Scorer
from wayword.scoring.inputs.references import read_references
from wayword.scoring.storage.names import called
from wayword.scoring.storage.tables import active, read_folder
from wayword.training.data.verbaliser import WordedStep, worded_steps
from wayword.workflows.extras import require
from wayword.workflows.figures.charts import COLOURS
from wayword.workflows.sights import (
    PlaceMark,
    ViewTexts,
    captions_in,
    drawn_edges,
    place_marks,
    whole_id,
)

_REFERENCE, _GOAL = "#b5c9e8", "#2b5797"
MAX_PICTURES = 24
_ACROSS = 4
"""Pictures in a row."""
_MOST_NUMBERS = 16
"""Of a longer route, only some steps are numbered."""


class RouteFigure(Figure):
    """A figure that a notebook shows, whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def _rows(
    scores: Path, runs: Sequence[str], item: str, split: str | None
) -> dict[str, dict[str, Any]]:
    """Return each run's row of an item. A speaker's is that of the item's path."""
    scorings, found = active(read_folder(scores)), {}
    for run in runs:
        own = [s for s in called(run, scorings) if split in (None, s.split)]
        if not own:
            known = listing(sorted({s.run for s in scorings}), 30) or "none"
            raise WaywordError(
                f"{scores} has no run named {run} on that split. Its runs are: {known}."
            )
        rows: list[dict[str, Any]] = []
        for scoring in own:
            items = scoring.load().items
            ids, paths = items["item"].to_pylist(), items["path_id"].to_pylist()
            wanted = [(item, ids)]
            if scoring.kind == "instructions":
                wanted += [(item, paths), (item.rpartition("_")[0], paths)]
            first = next((column.index(name) for name, column in wanted if name in column), None)
            rows += [] if first is None else items.slice(first, 1).to_pylist()
        if len(rows) != 1:
            fix = (
                "Choose a split with --split." if rows else f"Its items have ids such as {ids[0]}."
            )
            raise WaywordError(f"{run} has {len(rows)} items named {item}. {fix}")
        found[run] = rows[0]
    if len({(row["scan"], tuple(row["path"] or ())) for row in found.values()}) > 1:
        raise WaywordError(
            f"These runs' items named {item} are on different paths. Plot them apart."
        )
    return found


def _unscored_rows(
    dataset: Path, graphs: Path, files: Sequence[str], item: str
) -> dict[str, dict[str, Any]]:
    """Return what :func:`_rows` would of files of routes, or with none the dataset's own item."""
    found = {}
    for file in files:
        rows = Scorer(dataset, graphs=graphs)(file, partial=True).items.to_pylist()
        if (row := next((row for row in rows if row["item"] == item), None)) is None:
            raise WaywordError(f"{file} has no item {item}. It has ids such as {rows[0]['item']}.")
        found[file] = row
    if files:
        return found
    references = read_references(dataset)
    if (route := references.episodes.get(references.instruction_paths.get(item, item))) is None:
        raise WaywordError(f"{dataset} has no route {item}. It has {listing(references.episodes)}.")
    text = references.instruction_texts.get(item, "\n".join(route.instructions[:1]))
    return {"": vars(route) | {"instruction": text, "text": None, "route": None}}


def _arrow(axes: Any, a: Floats, b: Floats, colour: str, stairs: bool, width: float) -> None:
    axes.plot(*np.transpose([a, b]), color=colour, lw=width, ls=":" if stairs else "-")
    head = {
        "arrowstyle": "-|>",
        "color": _GOAL if colour == _REFERENCE else colour,
        "lw": 0,
        "mutation_scale": 14,
    }
    axes.annotate(
        "", 0.4 * a + 0.6 * b, 0.5 * (a + b), arrowprops=head | {"shrinkA": 0, "shrinkB": 0}
    )


def _draw_route(
    panels: Mapping[int, Axes], graph: NavGraph, floors: Floors, nodes: Sequence[int], number: int
) -> None:
    """Draw the reference, which is number -1, or a run's route. Runs are set a little apart."""
    colour = _REFERENCE if number < 0 else COLOURS[number % len(COLOURS)]
    places, floor = graph.positions[:, :2] + 0.14 * max(number, 0), floors.nearest
    for a, b in pairwise(nodes):
        for level in {floor[a], floor[b]}:
            _arrow(
                panels[level],
                places[a],
                places[b],
                colour,
                floor[a] != floor[b],
                6 if number < 0 else 1.6,
            )
        if floor[a] != floor[b]:
            way = "up" if floor[b] > floor[a] else "down"
            panels[floor[a]].annotate(way, places[b], (4, 4), textcoords="offset points", size=8)
    ring: dict[str, Any] = (
        {"marker": "o", "ms": 15, "mfc": "none", "mew": 2}
        if number < 0
        else {"marker": "X", "ms": 9}
    )
    if len(nodes) > 1 or number >= 0:
        panels[floor[nodes[-1]]].plot(
            *places[nodes[-1]], color=_GOAL if number < 0 else colour, **ring
        )


def _draw_places(
    axes: Axes, marks: Sequence[PlaceMark], route: Floats, middle: Floats, half: float
) -> None:
    """Mark the places in view. Those nearest to the route are named, while there is room."""
    shown = (mark for mark in marks if max(abs(mark.x - middle[0]), abs(mark.y - middle[1])) < half)
    away = {mark: float(np.linalg.norm(route - mark[:2], axis=1).min()) for mark in shown}
    for lights, colour in ((True, "#c5302a"), (False, "#0b7285")):
        if points := [mark[:2] for mark in away if lights != bool(mark.label)]:
            x, y = np.transpose(points)
            axes.scatter(x, y, s=6, color=colour, zorder=4)
    named: list[PlaceMark] = []
    letter, line = half / 38, half / 17  # in metres, at the size of these labels
    for mark in sorted(
        (m for m in away if m.label and away[m] < NEAR_METRES), key=away.__getitem__
    ):
        ends = (sorted((mark, other)) for other in named if abs(other.y - mark.y) < line)
        if all(left.x + letter * (len(left.label) + 2) < right.x for left, right in ends):
            named.append(mark)
            axes.text(mark.x + letter, mark.y, mark.label, size=6, va="center", color="#0b7285")


def _draw_map(
    figure: Any, graph: NavGraph, routes: Sequence[Sequence[int]], heading: float | None
) -> dict[int, Axes]:
    floors, places = find_floors(graph), graph.positions[:, :2]
    visited = sorted({node for route in routes for node in route})
    levels = sorted(set(floors.nearest[visited].tolist()))
    panels = dict(zip(levels, figure.subplots(1, len(levels), squeeze=False)[0], strict=True))
    low, high = places[visited].min(axis=0), places[visited].max(axis=0)
    middle, half = (low + high) / 2, max((high - low).max() / 2 + 1.5, 3)
    if (marks := place_marks(graph)) is not None:
        half += NEAR_METRES
    edges = drawn_edges(graph)
    edges = edges[(abs(places[edges] - middle).max(axis=2) < 2 * half).any(axis=1)]
    for level, axes in panels.items():
        here = edges[(floors.nearest[edges] == level).all(axis=1)]
        axes.add_collection(LineCollection(list(places[here]), colors="#d9d9d9", lw=0.7, zorder=0))
        axes.set(
            xlim=middle[0] + half * np.array([-1, 1]), ylim=middle[1] + half * np.array([-1, 1])
        )
        axes.set(aspect="equal", xlabel="metres")
        axes.tick_params(labelsize=8)
        if len(floors.heights) > 1:
            axes.set_title(f"Floor {level + 1} of {len(floors.heights)}", size=10)
        _draw_places(axes, marks or [], places[visited], middle, half)
    for number, route in enumerate(routes, -1):
        _draw_route(panels, graph, floors, route, number)
    start = panels[floors.nearest[routes[0][0]]]
    start.plot(*places[routes[0][0]], "ko", ms=7, zorder=5)
    if heading is not None:
        # A heading turns clockwise from +y, and matplotlib's angles the other way from +x.
        ahead = 90 - math.degrees(heading)
        wedge = Wedge(
            places[routes[0][0]], half / 6, ahead - 25, ahead + 25, color="k", alpha=0.25, lw=0
        )
        start.add_patch(wedge)
    return panels


def _pictures(
    images: Path, graph: NavGraph, nodes: Sequence[int], views: Sequence[int]
) -> list[Any]:
    require("vision")
    import torch

    from wayword.features.vision.skybox import render_views

    names, camera, found = [graph.viewpoints[node] for node in nodes], Camera(480, 360), []
    pictures = find_pictures(images, graph.scan, names)
    for node, name, view in zip(nodes, names, views, strict=True):
        loaded = pictures[name].load(camera), pictures[name].kind, graph.poses[node]
        found.append(
            render_views(*loaded, [view], camera, torch.device("cpu"))[0].permute(1, 2, 0).numpy()
        )
    return found


def _draw_steps(
    figure: Any,
    graph: NavGraph,
    nodes: Sequence[int],
    steps: Sequence[WordedStep],
    images: Path | None,
) -> None:
    pictures = _pictures(images, graph, nodes, [step.view for step in steps]) if images else []
    grid = figure.subplots(math.ceil(len(nodes) / _ACROSS), _ACROSS, squeeze=False).ravel()
    for axes in grid:
        axes.set_axis_off()
    for number, (axes, step) in enumerate(zip(grid, steps, strict=False)):
        words = textwrap.fill(f"{number}. {step.sight or ''}", 34, max_lines=3)
        if pictures:
            axes.imshow(pictures[number])
            axes.set_title(words, size=8, loc="left")
        else:
            axes.text(0, 1, words, size=8, va="top")


def _legend(figure: Any, runs: Iterable[str], facing: bool, has_goal: bool) -> None:
    keys = [Line2D([], [], color=_REFERENCE, lw=6), Line2D([], [], color="k", marker="o", ls="")]
    keys.append(Line2D([], [], color=_GOAL, marker="o", ms=11, mfc="none", mew=2, ls=""))
    names = ["reference", "start, facing the wedge" if facing else "start", "goal"]
    if not has_goal:
        keys, names = keys[1:2], names[1:2]
    for number, run in enumerate(runs):
        keys.append(Line2D([], [], color=COLOURS[number % len(COLOURS)], marker="X"))
        names.append(run)
    figure.legend(keys, names, loc="center", ncols=3, frameon=False, fontsize=9)


@rc_context({"text.parse_math": False})  # so that a dollar in a user's text stays one
def route_figure(
    graph: NavGraph,
    item: str,
    path: Sequence[str],
    heading: float | None,
    texts: Sequence[str],
    walked: Mapping[str, Sequence[str]],
    images: Path | None,
    captions: ViewTexts,
) -> Figure:
    """Draw a path under its texts, with any routes by run."""
    routes = [[graph.walk([name], item)[0] for name in r] for r in (path, *walked.values())]
    title = "\n".join(textwrap.fill(" ".join(text.split()), 100, max_lines=6) for text in texts)

    nodes = routes[min(1, len(routes) - 1)]
    steps = worded_steps(graph, nodes, heading or 0, captions)[:MAX_PICTURES]
    lines = math.ceil(len(steps) / _ACROSS) if images or captions else 0
    # In inches: the title, the map, the legend and the steps.
    heights = [0.5 + 0.18 * title.count("\n"), 4.7, 0.25 * (2 + len(walked) // 3)]
    if lines:
        heights.append(lines * (2.1 if images else 0.45))
    figure = RouteFigure((8.5, sum(heights)), layout="constrained")
    above, middle, key, *below = cast(Any, figure.subfigures(len(heights), height_ratios=heights))
    panels = _draw_map(middle, graph, routes, heading)
    floor = find_floors(graph).nearest
    different = list(dict.fromkeys(nodes))
    for node in different[:: math.ceil(len(different) / _MOST_NUMBERS)]:
        visits = ",".join(str(step) for step, there in enumerate(nodes) if there == node)
        label = visits if len(visits) < 9 else f"{visits.partition(',')[0]}+"
        panels[floor[node]].annotate(
            label,
            tuple(graph.positions[node, :2]),
            (-7, 7),
            textcoords="offset points",
            size=8,
            ha="right",
        )
    _legend(key, walked, heading is not None, len(path) > 1)
    cut = ""
    if lines and len(nodes) > MAX_PICTURES:
        cut = f" The first {MAX_PICTURES} steps are shown below."
    above.text(0.5, 0.5, f"{item} in {graph.scan}.{cut}\n{title}".strip(), ha="center", va="center")
    if lines:
        _draw_steps(below[0], graph, nodes[:MAX_PICTURES], steps, images)
    return figure


def plot_routes(
    runs: str | Sequence[str],
    item: str,
    *,
    scores: Place = "work/scores",
    graphs: Place = "data/connectivity",
    split: str | None = None,
    images: Place | None = None,
    captions: Place | None = None,
    labels: Mapping[str, str] | None = None,
    dataset: Place | None = None,
) -> Figure:
    """Draw an item's reference path and each run's route, and return the matplotlib figure.

    Args:
        runs: Names of scored runs. For a speaker, its instruction is shown with the reference.
        item: The item's id, such as ``4332_0``.
        images: A folder of skyboxes, to add the view at each step of the first run's route.
        captions: A folder of captions, to add what each of those views shows.
        labels: The names to show, by run.
        dataset: A split's file. ``runs`` are then files of routes, which need not have been
            scored. With none, the reference alone is drawn.
    """
    runs, item = [runs] if isinstance(runs, str) else runs, str(item)
    if dataset:
        found = _unscored_rows(locate(dataset), locate(graphs), runs, item)
    else:
        found = _rows(locate(scores), runs, item, split)
    rows = {(labels or {}).get(run, run): row for run, row in found.items()}
    if len(rows) < len(found):
        raise WaywordError("Two runs would be shown under one name. Give each its own.")
    first = next(iter(rows.values()))
    if not first["path"]:
        raise WaywordError(f"Item {item} has no path through a navigation graph to draw.")
    graph = GraphFolder(locate(graphs))[first["scan"]]
    walked = {run: row["route"] for run, row in rows.items() if row["route"]}
    heading = next((row["heading"] for row in rows.values() if row["heading"] is not None), None)
    texts = [f"{run}: {row['text']}" for run, row in rows.items() if row["text"] is not None]
    texts = [
        *dict.fromkeys(row["instruction"] for row in rows.values() if row["instruction"]),
        *texts,
    ]
    said = captions_in(locate(captions), graph) if captions else {}
    pictures = locate(images) if images else None
    return route_figure(graph, item, first["path"], heading, texts, walked, pictures, said)


def plot_path(
    scan: str,
    path: Sequence[str],
    heading: float | None,
    graphs: Path,
    images: Path | None = None,
    captions: Path | None = None,
) -> Figure:
    """Draw viewpoints that are each named by an id, or by its beginning."""
    graph = GraphFolder(graphs)[scan]
    graph.walk(path := [whole_id(graph, name) for name in path], "--path")
    said = captions_in(captions, graph) if captions else {}
    return route_figure(graph, "A route", path, heading, [], {}, images, said)
