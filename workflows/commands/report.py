"""The command that writes the HTML report."""

from typing import Annotated

from typer import Context, Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    SCORES,
    WORK,
    Json,
    Location,
    Replace,
    Scores,
    Work,
    place_option,
)
from wayword.workflows.tabular import to_json


def _given(context: Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name != "DEFAULT"


def report(
    context: Context,
    work: Work = WORK,
    scores: Scores = SCORES,
    graphs: Annotated[
        Location | None, place_option(help="Connectivity files, for maps. By default, the store's.")
    ] = None,
    captions: Annotated[
        Location | None,
        place_option(help="By default, the store's, or any in captions beside the graphs."),
    ] = None,
    out: Annotated[
        Location | None, place_option(help="By default, report.html in the folder.")
    ] = None,
    runs: Annotated[
        list[str] | None,
        Option("--run", "--runs", metavar="NAME", help="Show only this run, or such as 'row*'."),
    ] = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page of a work folder, or with --scores alone of scored files."""
    from wayword.workflows.report.contents import write_report

    if captions and not captions.is_dir():
        raise WaywordError(f"{captions} is no folder. Name the folder of captions.")
    own_scores = scores if _given(context, "scores") else None
    alone = own_scores is not None and not _given(context, "work")
    written = write_report(
        None if alone else work,
        scores=own_scores,
        graphs=graphs,
        captions=captions or (graphs and graphs.parent / "captions"),
        out=out,
        runs=runs or (),
        replace=replace,
    )
    print(to_json(vars(written)) if as_json else written.report)
