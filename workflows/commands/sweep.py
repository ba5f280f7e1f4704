"""The command that runs a recipe under many settings."""

import logging
import re
from contextlib import ExitStack
from typing import Annotated

from typer import Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import DATA, WORK, Data, Json, RecipeName, Sets, Work
from wayword.workflows.commands.recipes import BeamOptions, DryRun, Workers, open_journal
from wayword.workflows.extras import require
from wayword.workflows.tabular import to_json

log = logging.getLogger(__name__)


def _seeds(text: str) -> list[int]:
    parts = re.findall(r"[^\s,;\[\]]+", text)
    if not all(part.isdecimal() for part in parts):
        raise WaywordError(f"--seeds takes whole numbers, such as 0,1,2, not {text!r}.")
    return list(dict.fromkeys(map(int, parts)))


def sweep(
    recipe: RecipeName,
    over: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A setting and its values. Repeatable.")
    ] = None,
    seeds: Annotated[str, Option(help="Such as 0,1,2. By default, the recipe's own.")] = "",
    data: Data = DATA,
    work: Work = WORK,
    sets: Sets = None,
    dry_run: DryRun = False,
    beam: BeamOptions = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Run a recipe for each combination of settings and seed. Run it again to resume."""
    require("pipelines", "training")
    from wayword.scoring.storage.names import stem
    from wayword.workflows.run.estimates import estimate_costs
    from wayword.workflows.run.means import seed_means, sweep_tables
    from wayword.workflows.run.recipe_run import raise_failures, run_recipes
    from wayword.workflows.run.side_by_side import default_workers
    from wayword.workflows.run.trials import plan_sweep
    from wayword.workflows.summaries import steps_table

    trials = plan_sweep(recipe, sets or (), over or (), _seeds(seeds))
    note = trials[0].recipe.note
    require(*dict.fromkeys(extra for trial in trials for extra in trial.recipe.extras))
    scored, steps, plans = {}, {}, []
    models = (model for trial in trials for model in trial.recipe.models.values())
    at_once = 1 if dry_run else workers or default_workers(models)
    for first in range(0, len(trials), at_once):
        with ExitStack() as records:
            begun = []
            for number, trial in enumerate(trials[first : first + at_once], first + 1):
                log.info("Sweep %d of %d: %s", number, len(trials), " ".join(trial.sets))
                own = [*(sets or ()), *trial.sets]
                record = open_journal("sweep", recipe, own, data, work, note, dry_run)
                begun.append((trial.recipe, records.enter_context(record)))
            outcomes = run_recipes(begun, data, work, beam or (), workers)
            for outcome in outcomes:
                raise_failures(outcome.build)
        for (loaded, journal), outcome in zip(begun, outcomes, strict=True):
            if dry_run:
                plans.append((loaded, outcome.build.planned))
            scored.update({(s.split, s.run): s for s in outcome.scored})
            steps.update({at: vars(step) for at, step in journal.steps.items() if not step.reused})
    estimates = estimate_costs(plans, data, work)
    values = ((s.split, stem(s.run), s.result.metrics) for s in scored.values())
    means = seed_means(values, "split", "group")
    if as_json:
        scores = [
            {"run": s.run, "checkpoint": s.checkpoint} | s.result.to_json() for s in scored.values()
        ]
        whole = {"scores": scores, "groups": means, "steps": [*steps.values()]}
        print(to_json(whole | {"estimates": estimates}))
    elif dry_run:
        print(steps_table([*steps.values()]) if steps else "Every run is up to date.")
        for estimate in estimates:
            print(estimate["sentence"])
    else:
        print(f"{sweep_tables(scored.values(), work)}\n{note}".rstrip())
