"""The ``wayword`` command."""

import gc
import logging
import sys
from collections.abc import Sequence

from typer import Typer

from wayword.features.errors import WaywordError
from wayword.workflows.commands import policies, recipes, scores, views


def make_app() -> Typer:
    app = Typer(
        help="Features, speakers and scores for vision-and-language navigation.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (
        recipes.demo,
        recipes.run,
        recipes.build,
        recipes.fit,
        recipes.generate,
        policies.navigate,
        policies.augment,
        policies.r4r,
        views.sample,
        views.views,
        views.export_features,
        scores.score,
        scores.compare,
        scores.sql,
        scores.export,
        scores.export_db,
    ):
        app.command()(command)
    app.command("recipe")(recipes.show_recipe)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Results go to standard output, and logs and progress to standard error."""
    # Reading files makes millions of small objects and no cycles. By default the collector
    # would walk them all again every 700.
    gc.set_threshold(200_000)
    log = logging.getLogger("wayword")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Beam adds a handler to the root logger, which would print each line again.
    log.propagate = False
    try:
        make_app()(arguments, prog_name="wayword")
    except (WaywordError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
        log.propagate = True
