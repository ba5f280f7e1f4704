"""Commands that write instructions, and judge them by following them."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError
from wayword.training.engine.packs import config_file, is_pack
from wayword.workflows.commands.options import (
    SCORES,
    CheckpointWork,
    Dataset,
    Device,
    Json,
    Location,
    Model,
    Objects,
    OtherRecipe,
    Policies,
    Replace,
    Rule,
    Scores,
    Sets,
    model_option,
    place_argument,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.outputs import sources_of, writing
from wayword.workflows.tabular import to_json

if TYPE_CHECKING:
    from wayword.features.store.snapshots import Snapshot
    from wayword.training.speaker.settings import DecodingSettings


FollowerModel = Annotated[
    Location | None, model_option(help="The policy of decoding.follow, if not the recipe's.")
]
CheckerModel = Annotated[
    Location | None, model_option(help="The checker of decoding.check, if not the recipe's.")
]


def named_helpers(
    decoding: "DecodingSettings", follower: Path | None, checker: Path | None
) -> dict[str, Path]:
    """Return the models that the options name, by role. The decoding must ask each."""
    if follower and not decoding.follow:
        raise WaywordError("--follower needs a weight, such as --set decoding.follow=1.")
    if checker and not decoding.check:
        raise WaywordError("--checker needs a weight, such as --set decoding.check=0.5.")
    named = {"follower": follower, "checker": checker}
    return {role: path for role, path in named.items() if path}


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
    from wayword.pipelines.standalone import image_folder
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

    A checkpoint decodes greedily, and a packed model as it was packed, unless --recipe or options
    such as --set decoding.beams=5 say otherwise.
    """
    require("training")
    from wayword.features.datasets.reading import read_episodes
    from wayword.features.store.tables import load_split
    from wayword.training.speaker.inference import LoadedSpeaker
    from wayword.workflows.model_source import snapshot_from_data
    from wayword.workflows.recipe_files import load_decoding, load_recipe, recipe_file
    from wayword.workflows.run import speakers, steps

    if data and (work or split):
        raise WaywordError("--data needs no store. Leave out --work and --split.")
    if count and (routes or not data):
        raise WaywordError("--count draws routes. Give it with --data, and without --routes.")
    if data and not (routes or out):
        raise WaywordError("Name the file for the routes that are drawn, with --out.")
    split = split or "val_unseen"
    out = out or _default_out(model, routes, split)
    loaded = load_recipe(recipe, sets or ()) if recipe else None
    speaker = LoadedSpeaker(model, device)
    decoding, others = load_decoding(recipe, sets or (), speaker.decoding)
    helpers = named_helpers(decoding, follower, checker)
    episodes = read_episodes(routes) if routes else None
    if data:
        scans = {episode.scan for episode in episodes} if episodes else None
        detections = speaker.settings.reads_facts or speaker.settings.reads_text
        snapshot = snapshot_from_data(speaker, data, scans, others, detections)
        episodes = episodes or speakers.some_routes(snapshot, count or 10)
    else:
        snapshot = steps.snapshot_for(model, work, recipe, others)
        episodes = episodes or load_split(snapshot, split)
    if loaded and not data and helpers.keys() < decoding.helpers.keys():
        helpers = steps.trained_helpers(loaded, snapshot) | helpers

    read = [routes, model, *helpers.values(), recipe_file(recipe) if recipe else None]
    read += sources_of(snapshot.store.root)
    if is_pack(model):
        read += config_file(model).parent.iterdir()
    with ExitStack() as guards:
        for file in out, *_picture_files(pictures, episodes):
            guards.enter_context(writing(file, "generate", read, replace))
        described = speakers.described(
            episodes, speaker.instructions(snapshot, episodes, decoding, helpers)
        )
        if routes or data:
            speakers.write_routes(out, described, routes)
        else:
            speakers.write_predictions(out, described)
        if pictures:
            _draw(snapshot, described, pictures, data)
    print(to_json({"predictions": out, "items": len(described)}) if as_json else out)


def follow(
    file: Annotated[Location, place_argument(help="Instructions, from any system.")],
    checkpoints: Policies,
    dataset: Dataset,
    graphs: Annotated[Location, place_option(help="The folder of connectivity files.")],
    name: Annotated[
        str | None, Option(help="The run's name. By default, the file's and -followed.")
    ] = None,
    scores: Scores = SCORES,
    rule: Rule = None,
    objects: Objects = None,
    recipe: OtherRecipe = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score instructions by the routes that a policy walks when it follows them."""
    require("training")
    from wayword.features.splits import plain_name
    from wayword.scoring import Scorer, publish
    from wayword.training.policy.inference import score_by_following
    from wayword.workflows.run import steps
    from wayword.workflows.summaries import result_summary

    name = f"{plain_name(file)}-followed" if name is None else name
    scorer = Scorer(dataset, graphs=graphs, rule=rule, objects=objects).following(file)
    snapshot = steps.snapshot_for(checkpoints[0], work, recipe, sets or ())
    result = score_by_following(scorer, checkpoints, snapshot, device)
    name = publish(result, name, scores)
    print(to_json({**result.to_json(), "run": name}) if as_json else result_summary(result, name))
