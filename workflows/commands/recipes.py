"""Commands that follow a recipe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wayword.features.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    DATA,
    WORK,
    CheckpointWork,
    Data,
    Device,
    Json,
    OtherRecipe,
    RecipeName,
    Sets,
    Split,
    Work,
    refuse_input,
)
from wayword.workflows.extras import require
from wayword.workflows.tabular import Format, render, to_json

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport
    from wayword.workflows.evaluation import Scored

BeamOptions = Annotated[
    list[str] | None,
    Option("--beam", metavar="OPTION", help="Passed to Beam, such as --beam=--runner=X."),
]


def _coverage_lines(coverage: dict[str, Any]) -> list[str]:
    lines = []
    if views := coverage.get("views"):
        lines.append(
            "View features: " + ", ".join(f"{key} {value}" for key, value in views.items()) + "."
        )
    for whole, what in (("labels", "facts"), ("words", "vectors")):
        if whole in coverage:
            lost = coverage[f"{whole}_without_{what}"]
            examples = f": {listing(lost, 5)}" if lost else ""
            lines.append(f"{len(lost):,} of {coverage[whole]:,} {whole} have no {what}{examples}.")
    return lines


def _build_summary(report: "BuildReport") -> str:
    from wayword.pipelines.build import STATES

    work = [
        f"Work for {t}: {n['views']:,} views of {n['viewpoints']:,} viewpoints."
        for t, n in report.work.items()
    ]
    rows = [
        [table, *(counts[state] for state in STATES)] for table, counts in report.counts.items()
    ]
    return "\n".join(
        [render(["table", *STATES], rows, Format.text), *work, *_coverage_lines(report.coverage)]
    )


def _raise_failures(report: "BuildReport") -> None:
    if report.errors:
        more = [f"{len(report.errors) - 10} more failed."] if len(report.errors) > 10 else []
        lines = "".join(f"\n  {line}" for line in report.errors[:10] + more)
        raise WaywordError(f"The build failed, and no snapshot was published.{lines}")


def build(
    recipe: RecipeName,
    data: Data = DATA,
    work: Work = WORK,
    sets: Sets = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what is stale, and write nothing.")
    ] = False,
    beam: BeamOptions = None,
    as_json: Json = False,
) -> None:
    """Build the recipe's store with Beam. Partitions that are up to date are reused."""
    from wayword.workflows import steps
    from wayword.workflows.recipe import load_recipe

    report = steps.build(load_recipe(recipe, sets or ()), data, work, dry_run, beam or ())
    print(to_json(report.to_json()) if as_json else _build_summary(report))
    _raise_failures(report)


def fit(
    recipe: RecipeName,
    model: Annotated[str, Argument(help="speaker, discriminative or generative")],
    data: Annotated[Path, Option("--data", help="Not read: training needs only the store.")] = DATA,
    work: Work = WORK,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Train or resume a model on the built store, and print its best checkpoint's path."""
    from wayword.workflows import steps
    from wayword.workflows.recipe import load_recipe

    loaded = load_recipe(recipe, sets or ())
    checkpoint = steps.fit(loaded, model, steps.built_snapshot(loaded, work), work)
    print(to_json({"checkpoint": checkpoint}) if as_json else checkpoint)


def generate(
    checkpoint: Annotated[Path, Argument(help="The path that training printed.")],
    split: Split = "val_unseen",
    routes: Annotated[
        Path | None, Option(help="Describe this file's routes, and not a split.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="By default, beside the checkpoint or the routes.")
    ] = None,
    recipe: OtherRecipe = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write a speaker's instruction for each path of a split, and print the file's path."""
    require("training")
    from wayword.workflows import steps

    beside = checkpoint if checkpoint.is_dir() else checkpoint.parent
    out = out or (
        routes.with_name(f"{routes.stem}.described.json") if routes else beside / f"{split}.json"
    )
    refuse_input(out, routes, checkpoint)
    snapshot = steps.snapshot_for(checkpoint, work, recipe, sets or ())
    if routes:
        count = steps.label_routes(checkpoint, snapshot, routes, out, device)
    else:
        count = steps.generate(checkpoint, snapshot, split, out, device)
    print(to_json({"predictions": out, "items": count}) if as_json else out)


def _report_run(report: "BuildReport", scored: list["Scored"], note: str, as_json: bool) -> None:
    from wayword.workflows.summaries import results_tables

    if as_json:
        scores = [
            {
                "run": s.run,
                "checkpoint": s.checkpoint,
                "predictions": s.predictions,
                **s.result.to_json(),
            }
            for s in scored
        ]
        print(to_json({"build": report.to_json(), "scores": scores, "note": note}))
        return
    print(_build_summary(report))
    for run, checkpoint in {s.run: s.checkpoint for s in scored}.items():
        print(f"{run}: {checkpoint}")
    if scored:
        print("\n" + results_tables([(s.run, s.result) for s in scored]))
        print(note, end="\n" * bool(note))


def run(
    recipe: RecipeName,
    data: Data = DATA,
    work: Work = WORK,
    sets: Sets = None,
    beam: BeamOptions = None,
    as_json: Json = False,
) -> None:
    """Build, fit, predict and score whatever is not up to date."""
    from wayword.workflows import steps
    from wayword.workflows.evaluation import run_models
    from wayword.workflows.recipe import load_recipe

    loaded = load_recipe(recipe, sets or ())
    require("pipelines", *(["training"] if loaded.models else []))
    report = steps.build(loaded, data, work, beam_options=beam or ())
    if report.snapshot is None:
        _report_run(report, [], "", as_json)
        return _raise_failures(report)
    _report_run(report, run_models(loaded, report.snapshot, data, work), loaded.note, as_json)


def demo(
    work: Annotated[Path, Option(help="Holds the generated data too.")] = WORK / "demo",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Run the whole flow on small generated houses. Needs no data set."""
    require("pipelines", "training", "vision")
    from wayword.workflows import steps
    from wayword.workflows.demo.sources import write_sources
    from wayword.workflows.evaluation import run_models
    from wayword.workflows.recipe import load_recipe

    recipe = load_recipe("demo", sets or ())
    data = work / "demo-data"
    write_sources(data)
    report = steps.build(recipe, data, work)
    _raise_failures(report)
    assert report.snapshot is not None
    scored = run_models(recipe, report.snapshot, data, work)
    blank = load_recipe(
        "demo", [*(sets or ()), "speaker.name=blank-views", "speaker.feature_scale=0"]
    )
    control = run_models(blank, report.snapshot, data, work)
    _report_run(report, scored + control, recipe.note, as_json)
    if scored and not as_json:
        print(f"\nSample instructions for {scored[-1].result.split}:")
        for item in scored[-1].result.items.slice(0, 3).to_pylist():
            print(f"  speaker:   {item['text']}\n  reference: {item['reference_texts'][0]}\n")


def show_recipe(
    name: Annotated[str | None, Argument(help="Leave out to list the packaged recipes.")] = None,
) -> None:
    """Print a packaged recipe, to read or to start your own from."""
    from wayword.features.files import read_text
    from wayword.workflows.recipe import PACKAGED, recipe_file

    names = "\n".join(sorted(path.stem for path in PACKAGED.glob("*.toml")))
    print(read_text(recipe_file(name)).rstrip() if name else names)
