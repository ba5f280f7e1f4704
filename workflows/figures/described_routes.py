"""A picture of each route that a speaker described: its map, its instruction and its views."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from urllib.parse import quote

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, read_table
from wayword.features.support.files import publishing
from wayword.workflows.figures.route_plot import route_figure


def picture_file(folder: Path, route: Episode) -> Path:
    """Name a route's picture by its id, which may hold any character."""
    return folder / f"{quote(route.path_id, safe='')}.png"


def draw_described_routes(
    snapshot: Snapshot, routes: Iterable[Episode], folder: Path, images: Path | None
) -> None:
    """Write each route's :func:`picture_file`, with its ``instructions`` as the title.

    Each step shows its view, from the panoramas in ``images``, and the store's caption of it.
    """

    @cache
    def captions(scan: str) -> dict[tuple[str, int], str]:
        if "captions" not in snapshot.tables:
            return {}
        columns = ["viewpoint", "view", "caption"]
        rows = read_table(snapshot.open("captions", scan), "captions", columns).to_pylist()
        return {(row["viewpoint"], row["view"]): row["caption"] for row in rows}

    for route in routes:
        figure = route_figure(
            load_graph(snapshot.open("graphs", route.scan), route.scan),
            route.path_id,
            route.path,
            route.heading,
            route.instructions,
            walked={},
            images=images,
            captions=captions(route.scan),
        )
        with publishing(picture_file(folder, route)) as temporary:
            figure.savefig(temporary, format="png", dpi=120)
