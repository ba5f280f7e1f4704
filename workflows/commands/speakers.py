"""Commands that write instructions, and judge them by following them."""

from typing import Annotated

from typer import Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    SCORES,
    CheckpointWork,
    Dataset,
    Device,
    Json,
    Location,
    Objects,
    OtherRecipe,
    Policies,
    Replace,
    Rule,
    Scores,
    Sets,
    Split,
    place_argument,
    place_option,
)
from wayword.workflows.commands.outputs import sources_of, writing
from wayword.workflows.extras import require
from wayword.workflows.tabular import to_json


def generate(
    checkpoint: Annotated[Location, place_argument(help="The path that training printed.")],
    split: Split = "val_unseen",
    routes: Annotated[
        Location | None, place_option(help="Describe this file's routes, and not a split.")
    ] = None,
    out: Annotated[
        Location | None, place_option(help="By default, beside the checkpoint or the routes.")
    ] = None,
    recipe: OtherRecipe = None,
    follower: Annotated[
        Location | None, place_option(help="The policy of decoding.follow, if not the recipe's.")
    ] = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Write a speaker's instruction for each path of a split, and print the file's path.

    It decodes greedily, or as --recipe and options such as --set decoding.beams=5 say.
    """
    require("training")
    from wayword.workflows.recipe_files import load_decoding, load_recipe, recipe_file
    from wayword.workflows.run import steps
    from wayword.workflows.run.speaker_steps import Speaking

    beside = checkpoint if checkpoint.is_dir() else checkpoint.parent
    out = out or (
        routes.with_name(f"{routes.stem}.described.json") if routes else beside / f"{split}.json"
    )
    decoding, others = load_decoding(recipe, sets or ())
    snapshot = steps.snapshot_for(checkpoint, work, recipe, others)
    read = [routes, checkpoint, follower, recipe_file(recipe) if recipe else None]
    if decoding.follow and recipe and not follower:
        follower = steps.trained_follower(load_recipe(recipe, sets or ()), snapshot)
    if bool(decoding.follow) != bool(follower):
        raise WaywordError(
            "decoding.follow and --follower go together. Give both a weight and a trained "
            "policy's checkpoint, or else --set decoding.follow=0 and no checkpoint."
        )
    speaker = Speaking(checkpoint, snapshot, device, decoding, follower)
    with writing(out, "generate", [*read, *sources_of(snapshot.store.root)], replace):
        count = speaker.label(routes, out) if routes else speaker.generate(split, out)
    print(to_json({"predictions": out, "items": count}) if as_json else out)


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
    from wayword.training.policy.follower import score_by_following
    from wayword.workflows.run import steps
    from wayword.workflows.summaries import result_summary

    name = f"{plain_name(file)}-followed" if name is None else name
    scorer = Scorer(dataset, graphs=graphs, rule=rule, objects=objects).following(file)
    snapshot = steps.snapshot_for(checkpoints[0], work, recipe, sets or ())
    result = score_by_following(scorer, checkpoints, snapshot, device)
    name = publish(result, name, scores)
    print(to_json({**result.to_json(), "run": name}) if as_json else result_summary(result, name))
