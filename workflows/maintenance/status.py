"""What a work folder holds, what was last done there, and what is stale."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wayword.features.store.inventory import require_store
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, current_ids, read_snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.job_log import read_records
from wayword.features.support.locations import files_under, locate
from wayword.pipelines.build import coverage
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run.journal import Journal
from wayword.workflows.run.recipe_run import run_recipe
from wayword.workflows.summaries import coverage_lines, size_text, steps_table
from wayword.workflows.tabular import Format, render

_COUNTED = (
    "viewpoints",
    "moves",
    "paths",
    "instructions",
    "captions",
    "detections",
    "facts",
    "words",
    "chunks",
)
_RECENT = 5


def _tables(snapshot: Snapshot) -> list[dict[str, Any]]:
    rows = []
    for table, partitions in snapshot.tables.items():
        holds: Counter[str] = Counter()
        for partition in partitions.values():
            counts = {key: n for key, n in partition.meta.items() if isinstance(n, int)}
            holds.update({key: n for key, n in counts.items() if key in _COUNTED})
        rows.append(
            {
                "table": table,
                "partitions": len(partitions),
                "damaged": sum(not snapshot.store.active_version(p) for p in partitions.values()),
                "bytes": sum(size for p in partitions.values() for size, _ in p.files.values()),
                "holds": dict(holds),
            }
        )
    return rows


def _plan(name: str, sets: Sequence[str], data: Path, work: Path) -> dict[str, Any]:
    journal, key, errors = Journal(dry_run=True), None, []
    try:
        recipe = load_recipe(name, sets)
        key = recipe.store_key
        errors = run_recipe(recipe, data, work, journal).build.errors
    except WaywordError as error:
        errors.append(str(error))
    except (Exception, SystemExit) as error:
        # A user's plug-in may raise anything, and one recipe must not hide the folder's status.
        errors.append(f"{type(error).__name__}: {error}")
    stale = [step for step in journal.to_json() if step["stale"]]
    checked = {"recipe": name, "sets": list(sets), "data": str(data.absolute())}
    return checked | {"key": key, "stale": stale, "errors": errors}


def work_status(
    work: Path, recipe: str | None, sets: Sequence[str], data: Path | None
) -> dict[str, Any]:
    """Describe a work folder. With no ``recipe``, plan each that has run there, as it last did."""
    require_store(store := Store(work / "store"))
    records = read_records(work / "scores")
    last = {r["recipe"]: (r["sets"], data or locate(r["data"])) for r in records}
    if recipe:
        usual = locate(records[-1]["data"]) if records else Path("data")
        last = {recipe: (sets, data or usual)}
    snapshots = []
    for key, name in current_ids(store).items():
        found = read_snapshot(store, name) if name else None
        described = {"tables": _tables(found), "coverage": coverage(found)} if found else {}
        snapshots.append({"key": key, "snapshot": name, **described})
    shown = ("record", "command", "recipe", "started", "seconds", "status", "built", "error")
    return {
        "snapshots": snapshots,
        "recipes": [_plan(name, *given, work) for name, given in last.items()],
        "runs": [{key: record[key] for key in shown} for record in records[-_RECENT:]],
        "bytes": {
            folder: sum(status.size for status in files_under(work / folder).values())
            for folder in ("store", "runs", "scores")
        },
    }


def status_text(status: dict[str, Any]) -> str:
    parts = []
    for snapshot in status["snapshots"]:
        users = [plan["recipe"] for plan in status["recipes"] if plan["key"] == snapshot["key"]]
        title = f"Key {snapshot['key'][:8]}"
        if users:
            title += f", of {', '.join(users)}"
        if "tables" not in snapshot:
            parts.append(f"{title}: its snapshot is damaged. Run `wayword build`.")
            continue
        rows = [
            [
                *(t[name] for name in ("table", "partitions", "damaged")),
                size_text(t["bytes"]),
                ", ".join(f"{count:,} {what}" for what, count in t["holds"].items()),
            ]
            for t in snapshot["tables"]
        ]
        table = render(["table", "partitions", "damaged", "size", "holds"], rows, Format.text)
        parts.append("\n".join([f"{title}:", table, *coverage_lines(snapshot["coverage"])]))
    for plan in status["recipes"]:
        name = " --set ".join([plan["recipe"], *plan["sets"]])
        lines = [steps_table(plan["stale"]), *plan["errors"]] if plan["stale"] else plan["errors"]
        verdict = f"{name} is not up to date." if lines else f"{name} is up to date."
        checked = f"Its sources were checked in {plan['data']}; --data names another folder."
        parts.append("\n".join([f"{verdict} {checked}", *lines]))
    rows = [
        [
            f"{datetime.fromtimestamp(run['started'] / 1e6, UTC):%Y-%m-%d %H:%M:%S}",
            *(run[name] for name in ("command", "recipe", "status", "built")),
            round(run["seconds"]),
        ]
        for run in status["runs"]
    ]
    if rows:
        columns = ["started (UTC)", "command", "recipe", "status", "built", "seconds"]
        parts.append(render(columns, rows, Format.text))
    sizes = ", ".join(f"{name} {size_text(size)}" for name, size in status["bytes"].items())
    return "\n\n".join([*parts, f"In all: {sizes}."])
