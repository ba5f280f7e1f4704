"""The command that checks instructions against their routes."""

from contextlib import nullcontext
from typing import Annotated

from typer import Option

from wayword.features.support.errors import WaywordError, listing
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
from wayword.workflows.commands.scores import IdColumn, TextColumn, Verbatim, Vocab
from wayword.workflows.outputs import writing


def check(
    file: Annotated[Location, place_argument(help="A dataset, or any system's instructions.")],
    checker: Annotated[
        Location, model_option(help="A checker's checkpoint, packed folder or hf://owner/name.")
    ],
    dataset: Annotated[
        Location | None, place_option(help="The routes, if the file has only ids and texts.")
    ] = None,
    keep: Annotated[
        Location | None, place_option(help="Write what passes here, in the file's own layout.")
    ] = None,
    cut: Annotated[
        str | None,
        Option(help="For --keep, the lists with an entry for each instruction, joined by commas."),
    ] = None,
    min_faithfulness: Annotated[
        float | None,
        Option(min=0, max=1, help="Pass by this score. By default, any flagged span fails."),
    ] = None,
    data: Annotated[
        Location | None, place_option(help="Build what it reads from these sources, with no store.")
    ] = None,
    recipe: OtherRecipe = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    benchmark: Annotated[
        str | None, Option(help="Whose kind of instructions they are, if the layout misleads.")
    ] = None,
    id_column: IdColumn = None,
    text_column: TextColumn = None,
    vocab: Vocab = None,
    verbatim: Verbatim = False,
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Detect hallucinations: flag the spans of instructions that do not match their routes."""
    from wayword.features.support.files import file_digest
    from wayword.scoring import ReadOptions
    from wayword.training.checker.settings import CheckerSettings
    from wayword.workflows.checking import printing
    from wayword.workflows.checking.files import check_benchmark, check_file
    from wayword.workflows.checking.keeping import Keeper
    from wayword.workflows.model_source import ModelSource

    if keep and file.is_dir():
        raise WaywordError(f"--keep writes one file, and {file} is a folder. Check each by itself.")
    if cut is not None and not keep:
        raise WaywordError("--cut says how a file is written, so it goes with --keep.")
    source = ModelSource([checker], CheckerSettings, data, work, recipe, sets or (), device)
    read = [file, dataset, vocab, checker, *source.inputs()]
    options, keeper = ReadOptions(id_column, text_column, vocab, verbatim), None
    with writing(keep, "check", read, replace) if keep else nullcontext():
        digest = file_digest(file) if keep and file.exists() else ""
        checked = check_file(file, dataset, options, source)
        check_benchmark(file, benchmark or checked.benchmark, source, filters=keep is not None)
        if keep:
            lists = None if cut is None else [name for name in cut.split(",") if name.strip()]
            keeper = Keeper(file, digest, checked.field, id_column, keep, lists)
        tally = printing.print_verdicts(checked.verdicts, min_faithfulness, as_json)
        if not tally.passed:
            raise WaywordError(f"{file} holds routes, and no instruction to check.")
        notes, written = [checked.reading()], None
        try:
            if keeper:
                keeper.write(tally.passed)
                written = keep
                if keeper.cut:
                    notes.append(f"These lists were cut alike: {listing(keeper.cut)}.")
        finally:  # the verdicts stand even if no file can be written
            printing.print_summary(tally, notes, written, as_json)
