"""The ``wayword`` command."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup

from wayword.features.support.errors import StorageError, Terminated, WaywordError
from wayword.workflows.commands import (
    agents,
    checks,
    evaluate,
    fetch,
    figures,
    gpu,
    maintenance,
    packs,
    policies,
    queries,
    ratings,
    recipes,
    report,
    scores,
    serve,
    speakers,
    store,
    sweep,
)


def _show_version(asked: bool) -> None:
    if asked:
        from wayword.features.support.versions import versions

        print(", ".join(f"{name} {number}" for name, number in versions().items()))
        raise Exit


def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print versions.")
    ] = False,
) -> None:
    """Train, score and analyse models for vision-and-language navigation (VLN).

    To start, run `wayword fetch r2r-quick` and then `wayword run r2r-quick`.
    """


# Each summary fits on one line of an 80-column terminal.
_COMMANDS: dict[str, dict[str, tuple[Callable[..., None], str]]] = {
    "Start": {
        "fetch": (fetch.fetch, "Download the public files that a recipe reads."),
        "run": (recipes.run, "Build, train, predict and score what is out of date."),
        "recipe": (recipes.show_recipe, "List the packaged recipes, or print one."),
        "demo": (recipes.demo, "Run the whole flow on small generated scans."),
    },
    "Score any system": {
        "score": (scores.score, "Score routes or instructions against a split."),
        "check": (checks.check, "Detect hallucinations in instructions, or filter them."),
        "export": (scores.export, "Write routes as a leaderboard's submission."),
    },
    "Analyse results": {
        "table": (figures.table, "Print a paper's table, with means over seeds."),
        "compare": (queries.compare, "Test the difference between two runs."),
        "falls": (figures.falls, "Print how far systems fall under perturbations."),
        "correlate": (ratings.correlate, "Set runs and metrics against human ratings."),
        "study": (serve.study, "Analyse the walks of a study that `serve` ran."),
        "sql": (queries.sql, "Query scores and the store in SQL."),
        "report": (report.report, "Write an HTML page of runs and their items."),
        "plot": (figures.plot, "Draw routes from above."),
        "plot-curves": (figures.plot_curves, "Draw training curves."),
        "plot-sweep": (figures.plot_sweep, "Draw metrics against a setting."),
        "export-db": (queries.export_db, "Write the scores as a DuckDB file."),
    },
    "Train, one step at a time": {
        "build": (recipes.build, "Build a recipe's feature store with Beam."),
        "fit": (recipes.fit, "Train or resume one of a recipe's models."),
        "augment": (policies.augment, "Make back-translated training data with a speaker."),
        "export-chats": (agents.export_chats, "Write chats to tune a language model on."),
        "sweep": (sweep.sweep, "Run a recipe for each setting and seed."),
        "gpu": (gpu.gpu, "Check and time training on your GPU."),
    },
    "Use a model": {
        "evaluate": (evaluate.evaluate, "Score a model on benchmarks, and under perturbations."),
        "serve": (serve.serve, "Try models on a local page, or run a study."),
        "navigate": (policies.navigate, "Follow instructions with a trained policy."),
        "generate": (speakers.generate, "Write instructions with a trained speaker."),
        "pack": (packs.pack, "Export a model as a folder to keep or share."),
        "template": (agents.template, "Print an LLM agent's prompt template."),
    },
    "Work with data and other code": {
        "simulator": (store.simulator, "Print the folder of the drop-in MatterSim module."),
        "export-features": (
            store.export_features,
            "Write view features for DUET, HAMT or EnvDrop.",
        ),
        "views": (store.views, "Render a viewpoint's 36 views."),
        "sample": (store.sample, "Sample shortest routes in the training scans."),
        "commands": (store.commands, "Generate the benchmark of short commands."),
        "r4r": (policies.r4r, "Build a split of R4R from R2R."),
    },
    "Maintain a work folder": {
        "status": (maintenance.status, "Show what is built, what is stale, and the last runs."),
        "verify": (maintenance.verify, "Check the store, checkpoints and scores for damage."),
        "gc": (maintenance.gc, "Find or delete what nothing needs any more."),
    },
}


class _GroupedByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, commands in _COMMANDS.items():
            with formatter.section(task):
                rows = [(name.ljust(width), summary) for name, (_, summary) in commands.items()]
                formatter.write_dl(rows)


def make_app() -> Typer:
    app = Typer(
        cls=_GroupedByTask,
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for commands in _COMMANDS.values():
        for name, (command, _) in commands.items():
            app.command(name)(command)
    return app


@contextmanager
def _logging() -> Iterator[None]:
    log, handler = logging.getLogger("wayword"), logging.StreamHandler(sys.stderr)
    if not sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Beam adds a handler to the root logger, which would print each line again.
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


@contextmanager
def _obeying_sigterm() -> Iterator[None]:
    """Treat a scheduler's SIGTERM as Ctrl-C, but exit with the code that a shell gives it."""
    received = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise Terminated

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        if received:
            sys.exit(128 + signal.SIGTERM)


def _exit_code(error: Exception) -> int | None:
    """Return None for an error that is a fault of Wayword's, and so deserves its traceback."""
    if isinstance(error, WaywordError):
        return error.exit_code
    from_cloud = type(error).__module__.startswith(("botocore", "aiobotocore", "gcsfs"))
    return StorageError.exit_code if from_cloud or isinstance(error, OSError) else None


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Results go to standard output, and logs and progress to standard error."""
    # Reading files makes millions of small objects and no cycles. By default the collector
    # would walk them all again every 700.
    gc.set_threshold(200_000)
    # By default torch's threads spin for milliseconds while they wait for each other. Beside other
    # busy processes that takes the core from the thread that they are waiting for.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the platform's default
    with _obeying_sigterm(), _logging():
        try:
            make_app()(arguments, prog_name="wayword")
        except Exception as error:
            if (code := _exit_code(error)) is None:
                raise
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(code)
