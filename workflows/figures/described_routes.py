"""Pictures of routes in a store, which need not have been scored."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from matplotlib.figure import Figure

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.features.support.files import publishing
from wayword.training.data.verbaliser import any_view_texts
from wayword.workflows.figures.route_plot import route_figure


def stored_route_figure(
    snapshot: Snapshot,
    route: Episode,
    walked: Mapping[str, Sequence[str]],
    images: Path | None = None,
    title: str = "A route",
) -> Figure:
    """Draw a route under its ``instructions``, with any others by name.

    Each step shows its view, from the panoramas in ``images``, and the store's words for it.
    """
    graph = load_graph(snapshot.open("graphs", route.scan), route.scan)
    texts = any_view_texts(snapshot, route.scan)
    return route_figure(
        graph, title, route.path, route.heading, route.instructions, walked, images, texts
    )


def picture_file(folder: Path, route: Episode) -> Path:
    """Name a route's picture by its id, which may hold any character."""
    return folder / f"{quote(route.path_id, safe='')}.png"


def draw_described_routes(
    snapshot: Snapshot, routes: Iterable[Episode], folder: Path, images: Path | None
) -> None:
    """Write each route's :func:`picture_file`."""
    for route in routes:
        figure = stored_route_figure(snapshot, route, {}, images, route.path_id)
        with publishing(picture_file(folder, route)) as temporary:
            figure.savefig(temporary, format="png", dpi=120)
