"""The command that writes a speaker's instructions."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError
from wayword.training.engine.packs import is_pack
from wayword.workflows.commands.options import (
    CheckpointWork,
    Device,
    Json,
    Location,
    Model,
    OtherRecipe,
    Replace,
    Sets,
    model_option,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.outputs import sources_of, writing
from wayword.workflows.tabular import to_json

if TYPE_CHECKING:
    from wayword.features.store.snapshots import Snapshot


FollowerModel = Annotated[
    Location | None, model_option(help="The reranker of decoding.follow, if not its own.")
]
CheckerModel = Annotated[
    Location | None, model_option(help="The reranker of decoding.check, if not its own.")
]


def _default_out(model: Path, routes: Path | None, split: str) -> Path:
    if routes:
        return routes.with_name(f"{routes.stem}.described.json")
    if is_pack(model):  # which is for sharing, or lies in the hub's cache
        return Path(f"{split}.json")
    return (model if model.is_dir() else model.parent) / f"{split}.json"


def _picture_files(folder: Path | None, routes: Sequence[Episode]) -> list[Path]:
    if folder is None:
        return []
    from wayword.workflows.figures.described_routes import picture_file

    return [picture_file(folder, route) for route in routes]


def _draw(snapshot: "Snapshot", routes: Sequence[Episode], folder: Path, data: Path | None) -> None:
    """Draw described routes, with their views if the data folder has panoramas."""
    from wayword.pipelines.provenance import built_with
    from wayword.pipelines.raw_data import image_folder
    from wayword.workflows.figures.described_routes import draw_described_routes

    images = image_folder(built_with(snapshot), data) if data else None
    draw_described_routes(snapshot, routes, folder, images)


def generate(
    model: Model,
    split: Annotated[
        str | None, Option(help="A split of the store. By default, val_unseen.")
    ] = None,
    routes: Annotated[
        Location | None, place_option(help="Describe this file's routes, and not a split.")
    ] = None,
    data: Annotated[
        Location | None, place_option(help="Build the scans from these sources, with no store.")
    ] = None,
    count: Annotated[
        int | None,
        Option(min=1, help="With --data and no --routes, draw this many. 10 by default."),
    ] = None,
    out: Annotated[
        Location | None, place_option(help="By default, beside the checkpoint or the routes.")
    ] = None,
    pictures: Annotated[
        Location | None, place_option(help="A folder for a picture of each route.")
    ] = None,
    recipe: OtherRecipe = None,
    follower: FollowerModel = None,
    checker: CheckerModel = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Write a speaker's instruction for each route, and print the file's path.

    A speaker decodes as it was scored or packed, unless --recipe or options such as
    --set decoding.beams=5 say otherwise.
    """
    require("training")
    from wayword.features.datasets.reading import read_episodes
    from wayword.features.store.tables import load_split
    from wayword.training.speaker.settings import SpeakerSettings
    from wayword.workflows.model_source import ModelSource
    from wayword.workflows.run import speakers

    if split and (data or routes):
        raise WaywordError("--split names a store's routes. Leave it out with --data or --routes.")
    if count and (routes or not data):
        raise WaywordError("--count draws routes. Give it with --data, and without --routes.")
    if data and not (routes or out):
        raise WaywordError("Name the file for the routes that are drawn, with --out.")
    split = split or "val_unseen"
    out = out or _default_out(model, routes, split)
    source = ModelSource([model], SpeakerSettings, data, work, recipe, sets or (), device)
    episodes = read_episodes(routes) if routes else None
    snapshot = source.snapshot(lambda: {episode.scan for episode in episodes or ()} or None)
    if episodes is None:
        episodes = (
            speakers.some_routes(snapshot, count or 10) if data else load_split(snapshot, split)
        )
    helpers = source.helpers(snapshot, follower, checker)
    read = [routes, *helpers.values(), *source.inputs(), *sources_of(snapshot.store.root)]
    with ExitStack() as guards:
        for file in out, *_picture_files(pictures, episodes):
            guards.enter_context(writing(file, "generate", read, replace))
        described = speakers.described(
            episodes, source.model.instructions(snapshot, episodes, source.decoding, helpers)
        )
        if routes or data:
            speakers.write_routes(out, described, routes)
        else:
            speakers.write_predictions(out, described)
        if pictures:
            _draw(snapshot, described, pictures, data)
    print(to_json({"predictions": out, "items": len(described)}) if as_json else out)
