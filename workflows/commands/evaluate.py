"""The command that scores a model on benchmarks, with no recipe."""

from typing import Annotated

from typer import Argument, Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.figures import FallsPicture, check_picture, draw_falls
from wayword.workflows.commands.options import (
    DATA,
    WORK,
    Data,
    Device,
    Json,
    Location,
    Metrics,
    OtherRecipe,
    Replace,
    Sets,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.tabular import to_json


def evaluate(
    model: Annotated[
        str, Argument(help="A checkpoint, a pack's or language model's folder, or hf://owner/name.")
    ],
    data: Data = DATA,
    on: Annotated[
        list[str] | None,
        Option(
            help="Among r2r (the default), r4r, reverie, cvdn, rxr, commands, map2seq and "
            "touchdown, or a file."
        ),
    ] = None,
    split: Annotated[
        list[str] | None, Option(help="Splits, joined by commas. By default, val_unseen.")
    ] = None,
    perturb: Annotated[
        list[str] | None,
        Option(help="Perturbations, joined by commas: names, module:Class or all."),
    ] = None,
    sample: Annotated[int | None, Option(min=1, help="Only this many paths of each split.")] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the sample and the perturbations.")] = 0,
    metrics: Metrics = None,
    rule: Annotated[str | None, Option(help="Another evaluation protocol, such as duet.")] = None,
    benchmark: Annotated[
        str | None, Option(help="Whose rules judge a file that leaves a doubt.")
    ] = None,
    name: Annotated[
        str | None, Option(help="The run's. By default the model's, or its pack's.")
    ] = None,
    plot: FallsPicture = None,
    work: Annotated[Location, place_option(help="Keeps the predictions and the scores.")] = WORK,
    scores: Annotated[Location | None, place_option(help="Another folder for the scores.")] = None,
    trust: Annotated[
        bool, Option("--trust", help="Accept a model that does not say which scans trained it.")
    ] = False,
    recipe: OtherRecipe = None,
    sets: Sets = None,
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Predict and score a follower or a speaker on benchmarks, plain and under perturbations.

    Each benchmark is scored by its own rule. What is up to date is not done again.
    """
    require("pipelines", "training")
    from wayword.scoring.metrics.interface import metric_names
    from wayword.workflows.run.given_model import evaluate_model
    from wayword.workflows.run.means import scored_falls, scored_summary

    if plot and not perturb:
        raise WaywordError("--plot draws the falls under perturbations. Name some with --perturb.")
    if plot:
        check_picture(plot)
    names, scores = metric_names(metrics) if metrics else None, scores or work / "scores"
    listed = {"on": on or ["r2r"], "splits": split or ["val_unseen"], "perturb": perturb or []}
    settings = {key: ",".join(given) for key, given in listed.items()}
    chosen: dict[str, object] = {**settings, "sample": sample, "seed": seed, "metrics": names}
    chosen |= {"rule": rule, "benchmark": benchmark}
    scored = evaluate_model(
        model, chosen, data, work, scores, name, recipe, sets or (), device, trust
    )
    falls = scored_falls(scored, scores, names or ()) if plot or not as_json else []
    if as_json:
        rows = [
            {"run": one.run, **one.result.to_json(), "predictions": one.predictions}
            | {"split": one.result.split.removesuffix(f"+{one.result.perturbation}")}
            for one in scored
        ]
        print(to_json(rows))
    else:
        print(scored_summary(scored, scores, falls))
    if plot:
        draw_falls(falls, plot, replace)
