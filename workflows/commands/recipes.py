"""Commands that follow a recipe."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    DATA,
    WORK,
    Data,
    Json,
    Location,
    RecipeName,
    Replace,
    Sets,
    Work,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.run.journal import Journal, recording
from wayword.workflows.tabular import to_json

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport
    from wayword.workflows.run.recipe_run import RecipeOutcome

BeamOptions = Annotated[
    list[str] | None,
    Option("--beam", metavar="OPTION", help="Passed to Beam, such as --beam=--runner=X."),
]


DryRun = Annotated[bool, Option("--dry-run", help="Say what is stale and why, and write nothing.")]
Workers = Annotated[
    int | None,
    Option(min=1, help="The most steps to take at once. By default, as the cores allow."),
]


def open_journal(
    command: str, recipe: str, sets: Sequence[str], data: Path, work: Path, note: str, dry_run: bool
) -> AbstractContextManager[Journal]:
    """Return the journal of a command, which a dry run does not save."""
    return (
        nullcontext(Journal(dry_run))
        if dry_run
        else recording(command, recipe, sets, data, work, note)
    )


def _steps_summary(report: "BuildReport", journal: Journal) -> str:
    from wayword.workflows.summaries import coverage_lines, steps_table

    work = [
        f"Work for {t}: {n['views']:,} views of {n['viewpoints']:,} viewpoints."
        for t, n in report.work.items()
    ]
    return "\n".join([steps_table(journal.to_json()), *work, *coverage_lines(report.coverage)])


def build(
    recipe: RecipeName,
    data: Data = DATA,
    work: Work = WORK,
    sets: Sets = None,
    dry_run: DryRun = False,
    beam: BeamOptions = None,
    as_json: Json = False,
) -> None:
    """Build the recipe's store with Beam. Partitions that are up to date are reused."""
    require("pipelines")
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.run import steps
    from wayword.workflows.run.recipe_run import raise_failures

    loaded = load_recipe(recipe, sets or ())
    with open_journal("build", recipe, sets or (), data, work, loaded.note, dry_run) as journal:
        report = steps.build(loaded, data, work, dry_run, beam or ())
        journal.add_build(report)
        print(to_json(report.to_json()) if as_json else _steps_summary(report, journal))
        raise_failures(report)


def fit(
    recipe: RecipeName,
    model: Annotated[str, Argument(help="A model's section in the recipe, such as speaker.")],
    data: Annotated[
        Location | None, place_option(help="Where the sources now are, to check the store by.")
    ] = None,
    work: Work = WORK,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Train or resume a model on the built store, and print its best checkpoint's path."""
    from wayword.training.engine import distributed
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.run import steps
    from wayword.workflows.run.job import Job

    loaded = load_recipe(recipe, sets or ())
    if model not in loaded.models:
        raise WaywordError(
            f"The recipe has no [{model}]. Its models are: {listing(loaded.models) or 'none'}."
        )
    job = Job(loaded, steps.built_snapshot(loaded, work), work, Journal(), data)
    with distributed.joined():
        checkpoint = steps.fit(job, loaded.models[model])
        if distributed.rank() == 0:
            print(to_json({"checkpoint": checkpoint}) if as_json else checkpoint)


def _print_outcome(
    outcome: "RecipeOutcome", journal: Journal, work: Path, note: str, as_json: bool
) -> None:
    from wayword.workflows.run.means import (
        means_tables,
        scored_falls,
        scored_summary,
        summary_notes,
    )

    scored, folder = outcome.scored, work / "scores"
    if as_json:
        scores = [
            {"run": s.run, "checkpoint": s.checkpoint, "predictions": s.predictions}
            | s.result.to_json()
            | {"breaches": s.breaches}
            for s in scored
        ]
        whole = {"build": outcome.build.to_json(), "steps": journal.to_json(), "scores": scores}
        whole |= {"ablation": outcome.ablation, "estimates": outcome.estimates, "note": note}
        print(to_json(whole))
        return
    print(_steps_summary(outcome.build, journal))
    for estimate in outcome.estimates:
        print(estimate["sentence"])
    if journal.dry_run or not scored:
        return
    for run, checkpoint in {s.run: s.checkpoint for s in scored}.items():
        print(f"{run}: {checkpoint}")
    if outcome.ablation:
        tables = [means_tables(outcome.ablation, "table", "preset"), *summary_notes(scored, folder)]
    else:
        tables = [scored_summary(scored, folder, scored_falls(scored, folder))]
    print("", *filter(None, [*tables, note]), sep="\n")


def run(
    recipe: RecipeName,
    data: Data = DATA,
    work: Work = WORK,
    sets: Sets = None,
    dry_run: DryRun = False,
    beam: BeamOptions = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Build, fit, predict and score whatever is not up to date."""
    from wayword.workflows.recipe_files import load_recipe

    loaded = load_recipe(recipe, sets or ())
    require(*loaded.extras)
    from wayword.workflows.run.estimates import estimate_costs
    from wayword.workflows.run.recipe_run import raise_breaches, raise_failures, run_recipes

    with open_journal("run", recipe, sets or (), data, work, loaded.note, dry_run) as journal:
        (outcome,) = run_recipes([(loaded, journal)], data, work, beam or (), workers)
        if dry_run and not outcome.build.errors:
            outcome.estimates = estimate_costs([(loaded, outcome.build.planned)], data, work)
        _print_outcome(outcome, journal, work, loaded.note, as_json)
        raise_failures(outcome.build)
        raise_breaches(outcome.scored)


_SMALL = "hidden_size=32", "batch_size=24", "optimizer=muon", "schedule=cosine", "warmup=10"
_DEMO_MODELS = [
    *(f"{model}.{key}" for model in ("map", "checker") for key in _SMALL),
    *("map.iterations=300", "map.learning_rate=0.01", "map.heads=2", "map.embedding_size=32"),
    *("map.dropout=0", "map.feature_dropout=0", "map.projection_size=16", "map.max_visits=6"),
    *("checker.iterations=200", "checker.learning_rate=0.02", "checker.feature_dropout=0"),
]
"""A follower and a checker, so that `wayword serve` has one of each kind."""


def demo(
    work: Annotated[Path, Option(help="Holds the generated data too.")] = WORK / "demo",
    sets: Sets = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Run the whole flow on small generated scans. Needs no dataset."""
    require("pipelines", "training", "vision")
    from wayword.workflows.demo.sources import write_sources
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.report.contents import write_report
    from wayword.workflows.run.models import run_models
    from wayword.workflows.run.recipe_run import raise_failures, run_recipe

    recipe = load_recipe("demo", sets or ())
    blank = load_recipe(
        "demo", [*(sets or ()), "speaker.name=blank-views", "speaker.feature_scale=0"]
    )
    to_try = load_recipe("demo", [*_DEMO_MODELS, *(sets or ()), "speaker=null"])
    write_sources(data := work / "demo-data")
    with recording("demo", "demo", sets or (), data, work, recipe.note) as journal:
        outcome = run_recipe(recipe, data, work, journal)
        raise_failures(outcome.build)
        assert outcome.build.snapshot is not None
        own = outcome.scored[-1:]
        for more in (blank, to_try):
            outcome.scored += run_models(more, outcome.build.snapshot, data, work, journal)
    page = write_report(work, replace=replace).report
    _print_outcome(outcome, journal, work, recipe.note, as_json)
    for scored in [] if as_json else own:
        print(f"\nSample instructions for {scored.result.split}:")
        for item in scored.result.items.slice(0, 3).to_pylist():
            print(f"  speaker:   {item['text']}\n  reference: {item['reference_texts'][0]}\n")
    command = shlex.join([sys.argv[0] if sys.argv[0].endswith("wayword") else "wayword", "serve"])
    ending = f"Open the report: {page}\nTry the models: {command} --work {shlex.quote(str(work))}"
    print(ending, file=sys.stderr if as_json else sys.stdout)


def show_recipe(
    name: Annotated[str | None, Argument(help="Leave out to list the packaged recipes.")] = None,
    as_written: Annotated[
        bool, Option("--as-written", help="Print its own file, without what it inherits.")
    ] = False,
) -> None:
    """Print a whole recipe, to read or to start your own from."""
    from wayword.features.support.files import read_text
    from wayword.workflows.recipe_inheritance import packaged_recipes, recipe_file, whole_text

    if name is None:
        print("\n".join(sorted(packaged_recipes())))
    else:
        path = recipe_file(name)
        print((read_text(path) if as_written else whole_text(path)).rstrip())
