"""The ``wayword`` command."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from typer import Exit, Option, Typer

from wayword.features.support.errors import StorageError, Terminated, WaywordError
from wayword.workflows.commands import (
    agents,
    checks,
    fetch,
    figures,
    gpu,
    packs,
    policies,
    queries,
    ratings,
    recipes,
    report,
    scores,
    speakers,
    store,
    sweep,
    upkeep,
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
    """Features, speakers and scores for vision-and-language navigation."""


def make_app() -> Typer:
    app = Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (
        recipes.demo,
        fetch.fetch,
        recipes.run,
        sweep.sweep,
        recipes.build,
        recipes.fit,
        speakers.generate,
        policies.navigate,
        packs.pack,
        policies.augment,
        policies.r4r,
        store.sample,
        store.views,
        store.export_features,
        store.simulator,
        scores.score,
        checks.check,
        queries.compare,
        ratings.correlate,
        queries.sql,
        scores.export,
        queries.export_db,
        upkeep.status,
        upkeep.verify,
        upkeep.gc,
        report.report,
        figures.table,
        figures.plot,
        figures.plot_curves,
        figures.plot_sweep,
        gpu.gpu,
        agents.template,
    ):
        app.command()(command)
    app.command("recipe")(recipes.show_recipe)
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
