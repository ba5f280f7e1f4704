"""Commands for the navigation policies and their data."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from wayword.features.support.errors import WaywordError
from wayword.training.engine.packs import is_pack
from wayword.workflows.commands.options import (
    WORK,
    CheckpointWork,
    Device,
    Json,
    Location,
    OtherRecipe,
    Policies,
    RecipeName,
    Replace,
    Sets,
    Work,
    place_argument,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.outputs import sources_of, writing
from wayword.workflows.run.journal import Journal
from wayword.workflows.tabular import to_json


def navigate(
    checkpoints: Policies,
    split: Annotated[
        str | None, Option(help="A split of the store. By default, val_unseen.")
    ] = None,
    out: Annotated[
        Location | None, place_option(help="By default beside a checkpoint, or for a pack here.")
    ] = None,
    beta: Annotated[
        float | None,
        Option(min=0, max=1, help="Of two policies, the generative one's weight, or the second's."),
    ] = None,
    backtrack: Annotated[bool, Option("--backtrack", help="Go back, and never in a loop.")] = False,
    trace: Annotated[
        Location | None, place_option(help="Also write each decision, for `score --trace`.")
    ] = None,
    instruction: Annotated[
        str | None, Option(help="Follow this one instruction, and print the route.")
    ] = None,
    scan: Annotated[str | None, Option(help="The instruction's scan.")] = None,
    start: Annotated[str | None, Option(help="The viewpoint that it starts at.")] = None,
    heading: Annotated[float, Option(help="The way that it starts out facing, in radians.")] = 0,
    data: Annotated[
        Location | None, place_option(help="Build that scan from these sources, with no store.")
    ] = None,
    recipe: OtherRecipe = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Follow each instruction of a split, write a leaderboard file, and print its path.

    With --instruction, --scan and --start, print one route in place of that.
    """
    require("training")
    from wayword.features.store.reader import StoreReader
    from wayword.features.store.tables import load_split, own_ids
    from wayword.training.loaded import given_episodes
    from wayword.training.policy.inference import ITEM, Navigator
    from wayword.training.policy.settings import BasePolicySettings
    from wayword.workflows.model_source import ModelSource
    from wayword.workflows.run.policies import write_walks

    if beta is not None and len(checkpoints) < 2:
        raise WaywordError("--beta weighs two policies. Name a second one, or leave it out.")
    if instruction is None and (scan or start or heading or data):
        raise WaywordError("--scan, --start, --heading and --data go with --instruction.")
    if instruction is not None and (scan is None or start is None):
        raise WaywordError("Say where the instruction begins, with --scan and --start.")
    if instruction is not None and (out or trace or split):
        raise WaywordError(
            "One instruction's route is printed. Leave out --out, --trace and --split."
        )
    source = ModelSource(checkpoints, BasePolicySettings, data, work, recipe, sets or (), device)
    snapshot, beta = source.snapshot(lambda: [str(scan)]), 0.5 if beta is None else beta
    second = 1 - beta if source.model.card.kind == "generative" else beta
    if instruction is not None:
        episodes = given_episodes(
            StoreReader(snapshot), [(scan, start, heading, instruction)], ITEM
        )
        navigator = Navigator(source.models, snapshot, episodes)
        (entry,) = navigator.submission(navigator.walk(second, backtrack))
        route = [viewpoint for viewpoint, _, _ in entry["trajectory"]]
        print(to_json({"route": route}) if as_json else "\n".join(route))
        return
    first, split = checkpoints[0], split or "val_unseen"
    name = f"{split}-beta{beta:g}" if len(checkpoints) > 1 else split
    name += "-backtracking.json" if backtrack else ".json"
    if out is None and is_pack(first):
        out = Path(name)
    out, read = out or (first if first.is_dir() else first.parent) / name, source.inputs()
    with writing(out, "navigate", read, replace), ExitStack() as traced:
        if trace:
            traced.enter_context(writing(trace, "navigate --trace", [*read, out], replace))
        episodes = load_split(snapshot, split)
        navigator = Navigator(source.models, snapshot, episodes, own_ids(snapshot, split))
        write_walks(navigator, out, trace, second, backtrack)
    print(to_json({"predictions": out, "items": len(navigator.items)}) if as_json else out)


def augment(
    recipe: RecipeName,
    out: Annotated[Location | None, place_option(help="Also export them, in R2R's layout.")] = None,
    work: Work = WORK,
    sets: Sets = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Back-translation: sample routes in the training scans, and have the speaker describe them."""
    from wayword.features.support.files import publish_json_list
    from wayword.workflows.recipe_files import load_recipe, recipe_file
    from wayword.workflows.run import steps

    loaded = load_recipe(recipe, sets or ())
    if loaded.augmentation is None:
        raise WaywordError(
            f"The recipe {recipe} has no [augmentation]. Add one, as in --set "
            "augmentation.count=1000."
        )
    snapshot = steps.built_snapshot(loaded, work)
    shards = steps.back_translated_routes(loaded, snapshot, work, Journal())
    if out:
        with writing(out, "augment", [recipe_file(recipe), *sources_of(work / "store")], replace):
            publish_json_list(out, steps.r2r_items(snapshot, shards))
    count = sum(shard.meta["paths"] for shard in shards)
    print(
        to_json({"routes": out, "items": count})
        if as_json
        else out or f"{count:,} routes are back-translated."
    )


def r4r(
    file: Annotated[Location, place_argument(metavar="R2R_FILE", help="A split of R2R.")],
    graphs: Annotated[Location, place_option(help="The folder of connectivity files.")],
    out: Annotated[Location, place_option(help="The R4R file to write.")],
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Build a split of R4R by joining R2R's paths."""
    from wayword.features.datasets.r4r import join_paths
    from wayword.features.datasets.reading import read_episodes
    from wayword.features.navgraph import GraphFolder
    from wayword.features.support.files import publish_json_list

    items = list(join_paths(read_episodes(file), GraphFolder(graphs)))
    if not items:
        raise WaywordError(
            f"No path of {file} starts within 3 metres of the end of one, so none can be joined."
        )
    with writing(out, "r4r", [file, graphs], replace):
        publish_json_list(out, items)
    counts = {"paths": len(items), "instructions": sum(len(item["instructions"]) for item in items)}
    print(
        to_json(counts | {"out": out})
        if as_json
        else f"{out}: {counts['paths']:,} paths, {counts['instructions']:,} instructions"
    )
