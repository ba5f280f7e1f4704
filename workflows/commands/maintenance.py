"""Commands that look after a work folder."""

from collections import Counter
from typing import Annotated

from typer import Argument, Option

from wayword.features.support.errors import DamageError, WaywordError
from wayword.workflows.commands.options import WORK, Json, Location, Sets, Work, place_option
from wayword.workflows.extras import require
from wayword.workflows.tabular import Format, render, to_json


def status(
    recipe: Annotated[
        str | None, Argument(help="By default, each that has run there, as it last did.")
    ] = None,
    work: Work = WORK,
    data: Annotated[Location | None, place_option(help="If the sources have moved.")] = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Show each table's coverage and size, what is stale and why, and the last runs."""
    require("pipelines")
    from wayword.workflows.maintenance.status import status_text, work_status

    if sets and not recipe:
        raise WaywordError("--set changes a recipe. Name one.")
    found = work_status(work, recipe, sets or (), data)
    print(to_json(found) if as_json else status_text(found))


def verify(work: Work = WORK, as_json: Json = False) -> None:
    """Check every byte of the store, checkpoints and scores. The next build mends the store."""
    from wayword.workflows.maintenance import checks as maintenance

    count, faults = maintenance.verify(work)
    if as_json:
        print(to_json({"files": count, "faults": [fault._asdict() for fault in faults]}))
    else:
        for fault in faults:
            print(f"{fault.file} {fault.problem}. To mend it, {fault.fix}.")
        print(f"Checked {count:,} files.")
    if faults:
        raise DamageError(f"{work} has {len(faults):,} damaged or missing files.")


def gc(
    work: Work = WORK,
    delete: Annotated[
        bool, Option("--delete", help="Remove it. By default, only list it.")
    ] = False,
    forget: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Also give up the current snapshot under this key of `status`."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find what no current snapshot, checkpoint, reader or running build needs."""
    from wayword.workflows.maintenance import checks as maintenance
    from wayword.workflows.summaries import size_text

    garbage, busy = maintenance.collect(work, delete, forget or ())
    total = sum(item.size for item in garbage)
    if as_json:
        items = [item._asdict() for item in garbage]
        print(to_json({"deleted": delete, "bytes": total, "busy": busy, "garbage": items}))
        return
    rows = [
        [kind, count, size_text(sum(item.size for item in garbage if item.kind == kind))]
        for kind, count in Counter(item.kind for item in garbage).items()
    ]
    if rows:
        print(render(["what", "count", "size"], rows, Format.text))
        print(f"Freed {size_text(total)}." if delete else "Nothing was removed. Add --delete.")
    if busy:
        print("A build or a check is running, so the store is left alone.")
    elif not rows:
        print("There is nothing to remove.")
