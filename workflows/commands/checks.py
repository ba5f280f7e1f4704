"""The command that checks instructions against their routes."""

from contextlib import nullcontext
from typing import Annotated

from typer import Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    CheckpointWork,
    Device,
    Json,
    Location,
    OtherRecipe,
    Replace,
    Sets,
    model_option,
    place_argument,
    place_option,
)
from wayword.workflows.commands.scores import IdColumn, TextColumn
from wayword.workflows.outputs import writing


def check(
    file: Annotated[Location, place_argument(help="A data set, or any system's instructions.")],
    checker: Annotated[
        Location, model_option(help="A checker's checkpoint, packed folder or hf://owner/name.")
    ],
    dataset: Annotated[
        Location | None, place_option(help="The routes, if the file has only ids and texts.")
    ] = None,
    keep: Annotated[
        Location | None, place_option(help="Write what passes here, in the file's own layout.")
    ] = None,
    min_faithfulness: Annotated[
        float | None,
        Option(min=0, max=1, help="Pass by this score. By default, any doubt fails."),
    ] = None,
    data: Annotated[
        Location | None, place_option(help="Build what it reads from these sources, with no store.")
    ] = None,
    recipe: OtherRecipe = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    id_column: IdColumn = None,
    text_column: TextColumn = None,
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Print the words of instructions that their routes do not bear out."""
    from wayword.scoring import ReadOptions
    from wayword.workflows.checking import printing
    from wayword.workflows.checking.files import check_file
    from wayword.workflows.checking.keeping import write_kept
    from wayword.workflows.model_source import CheckerSource

    if keep and file.is_dir():
        raise WaywordError(f"--keep writes one file, and {file} is a folder. Check each by itself.")
    source = CheckerSource(checker, data, work, recipe, sets or (), device)
    read = [file, dataset, checker, *source.inputs()]
    with writing(keep, "check", read, replace) if keep else nullcontext():
        checked = check_file(file, dataset, ReadOptions(id_column, text_column), source)
        tally = printing.print_verdicts(checked.verdicts, min_faithfulness, as_json)
        if not tally.passed:
            raise WaywordError(f"{file} holds routes, and no instruction to check.")
        if keep:
            write_kept(file, checked.field, id_column, tally.passed, keep)
    printing.print_summary(tally, keep, as_json)
