"""The command that makes a trained model into a folder of its own."""

from contextlib import ExitStack
from typing import Annotated

from typer import Option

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
from wayword.workflows.commands.speakers import CheckerModel, FollowerModel, named_helpers
from wayword.workflows.extras import require
from wayword.workflows.outputs import writing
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
    """Write a model as a folder that needs no work folder, to keep, share or upload.

    A speaker is packed to decode greedily, or as --recipe and --set decoding.KEY=VALUE say.
    """
    require("training")
    from wayword.pipelines.standalone import portable
    from wayword.training.engine.packs import is_pack
    from wayword.training.loaded import load_model
    from wayword.training.speaker.inference import missing_helper
    from wayword.training.speaker.settings import SpeakerSettings
    from wayword.workflows import packing
    from wayword.workflows.recipe_files import load_decoding, load_recipe
    from wayword.workflows.run import steps

    if out.is_file() or (out / "best.pt").exists():
        raise WaywordError(f"{out} is a file, or a run's folder. Name a new folder with --out.")
    if is_pack(checkpoint):
        raise WaywordError(f"{checkpoint} is packed already. Copy the folder.")
    decoding, others = load_decoding(recipe, sets or ())
    loaded = load_recipe(recipe, sets or ()) if recipe else None
    snapshot = steps.snapshot_for(checkpoint, work, None, () if recipe else others)
    model = load_model(checkpoint, "cpu")
    speaks = isinstance(model.settings, SpeakerSettings)
    if not speaks and len(others) < len(sets or ()):
        raise WaywordError(f"{checkpoint} holds a {model.settings.role}, which has no decoding.")
    helpers = named_helpers(decoding, follower, checker)
    if speaks and loaded and helpers.keys() < decoding.helpers.keys():
        helpers = steps.trained_helpers(loaded, snapshot) | helpers
    for role in decoding.helpers.keys() - helpers.keys() if speaks else ():
        raise missing_helper(role)
    sources = portable(loaded.model_dump(mode="json", exclude_unset=True)) if loaded else None
    with ExitStack() as guards:
        for file in packing.pack_files(out, helpers):
            guards.enter_context(writing(file, "pack", [checkpoint], replace))
        packing.pack(model, snapshot, out, decoding if speaks else None, helpers, sources)
    print(to_json({"model": out}) if as_json else out)
