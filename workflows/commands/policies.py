"""Commands for the navigation policies and their data."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wayword.features.support.errors import WaywordError
from wayword.training.engine.packs import is_pack
from wayword.workflows.commands.figures import check_picture, save_picture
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

if TYPE_CHECKING:
    from wayword.features.episodes import Episode
    from wayword.features.store.reader import StoreReader


def _print_route(store: "StoreReader", asked: "Episode", route: list[str], as_json: bool) -> None:
    from wayword.training.data.verbaliser import any_view_texts, worded_steps

    graph, texts = store.graph(asked.scan), any_view_texts(store.snapshot, asked.scan)
    steps = worded_steps(graph, graph.walk(route, "The route"), asked.heading, texts)
    if as_json:
        worded = [{"move": step.move, "sight": step.sight} for step in steps]
        print(to_json({"route": route, "steps": worded}))
    else:
        for name, step in zip(route, steps, strict=True):
            # A terminal would obey the control characters of a caption.
            print(name, step.move, "".join(filter(str.isprintable, step.sight or "")), sep="\t")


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
    start: Annotated[
        str | None, Option(help="Its first viewpoint's id, or how that begins.")
    ] = None,
    heading: Annotated[float, Option(help="The way that it starts out facing, in radians.")] = 0,
    plot: Annotated[
        Location | None, place_option(help="Also draw its route, as .pdf, .svg or .png.")
    ] = None,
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

    With --instruction, --scan and --start, print one route's steps in place of that.
    """
    require("training")
    from wayword.features.store.reader import StoreReader
    from wayword.features.store.tables import load_split, own_ids
    from wayword.training.loaded import given_episodes
    from wayword.training.policy.inference import ITEM, Navigator
    from wayword.training.policy.settings import BasePolicySettings
    from wayword.workflows.model_source import ModelSource
    from wayword.workflows.run.policies import write_walks
    from wayword.workflows.sights import whole_id

    if beta is not None and len(checkpoints) < 2:
        raise WaywordError("--beta weighs two policies. Name a second one, or leave it out.")
    if instruction is None and (scan or start or heading or data or plot):
        raise WaywordError("--scan, --start, --heading, --plot and --data go with --instruction.")
    if plot:
        check_picture(plot)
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
        store = StoreReader(snapshot)
        start = whole_id(store.graph(str(scan)), str(start))
        episodes = given_episodes(store, [(scan, start, heading, instruction)], ITEM)
        navigator = Navigator(source.models, snapshot, episodes)
        (entry,) = navigator.submission(navigator.walk(second, backtrack))
        route = [viewpoint for viewpoint, _, _ in entry["trajectory"]]
        _print_route(store, episodes[0], route, as_json)
        if plot:
            from wayword.workflows.figures.described_routes import stored_route_figure

            figure = stored_route_figure(snapshot, episodes[0], {"walked": route})
            save_picture(figure, plot, "navigate --plot", source.inputs(), replace)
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
