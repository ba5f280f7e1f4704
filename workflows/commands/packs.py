"""The command that makes a trained model into a folder of its own."""

from typing import Annotated

from typer import Option

from wayword.features.store.partitions import Store
from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    CheckpointWork,
    Json,
    Location,
    Replace,
    Sets,
    place_argument,
    place_option,
)
from wayword.workflows.commands.speakers import CheckerModel, FollowerModel
from wayword.workflows.extras import require
from wayword.workflows.outputs import writing_folder
from wayword.workflows.tabular import to_json


def pack(
    checkpoint: Annotated[Location, place_argument(help="The path that training printed.")],
    out: Annotated[Location, place_option(help="The folder to write.")],
    recipe: Annotated[
        str | None, Option(help="Gives a speaker's decoding, and the class of your own model.")
    ] = None,
    follower: FollowerModel = None,
    checker: CheckerModel = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Export a model as a folder that needs no work folder, to keep, share or upload.

    A speaker is packed to decode as it was scored, or as --recipe and --set decoding.KEY say.
    """
    require("training")
    from wayword.training.engine.packs import is_pack
    from wayword.training.engine.settings import ModelSettings
    from wayword.workflows import packing
    from wayword.workflows.model_source import ModelSource

    if out.is_file() or (out / "best.pt").exists():
        raise WaywordError(f"{out} is a file, or a run's folder. Name a new folder with --out.")
    if is_pack(checkpoint):
        raise WaywordError(f"{checkpoint} is packed already. Copy the folder.")
    source = ModelSource([checkpoint], ModelSettings, None, work, recipe, sets or (), "cpu")
    snapshot = packing.training_snapshot(source.model, Store(source.work / "store"))
    helpers, sources = source.helpers(snapshot, follower, checker), source.sources()
    with writing_folder(out, "pack", [checkpoint], replace, prune=True) as staged:
        packing.pack(source.model, snapshot, staged, source.decoding, helpers, sources)
    print(to_json({"model": out}) if as_json else out)
