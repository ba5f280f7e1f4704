"""SQL over a folder of scores. Each reader has its own in-memory DuckDB."""

import glob
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.job_log import VERSIONS, record_tables
from wayword.features.support.locations import Place, filesystem, is_remote, locate
from wayword.scoring.metrics.interface import families
from wayword.scoring.result import item_table
from wayword.scoring.storage.database import connect, packaged_sql
from wayword.scoring.storage.tables import LABELS, read_folder, standing
from wayword.scoring.storage.training_views import curve_files, settings_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

VIEWS = (
    "leaderboard",
    "scores",
    "items",
    "texts",
    "routes",
    "tuples",
    "phrases",
    "turns",
    "decisions",
    "action_precision",
    "policy_agreement",
    "tent",
    "scorings",
    "runs",
    "stages",
    "settings",
    "curves",
)

_LABELS = dict.fromkeys(LABELS, pa.string())
_CORPUS = pa.list_(pa.struct({"metric": pa.string(), "value": pa.float64(), "items": pa.int64()}))
_SCORINGS = pa.schema(
    _LABELS
    | {
        "scored_at": pa.timestamp("us"),
        "latest": pa.bool_(),
        "partial": pa.bool_(),
        "metrics": _CORPUS,
        "file": pa.string(),
        "name": pa.string(),
        "versions": VERSIONS,
    }
)


class Rows(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


def open_scores(folder: Place) -> "DuckDBPyConnection":
    """Return a connection that has the views, as the folder stands now."""
    root = locate(folder)
    scorings = read_folder(root)
    latest = standing(scorings)
    current = {scoring.file: scoring.run for scoring in latest}
    history = [
        {
            **{name: getattr(s, name) for name in LABELS},
            "run": current.get(s.file, s.run),
            "name": s.run,
            "versions": s.origin.get("versions"),
            "scored_at": s.time // 1000,
            "latest": s.file in current,
            "partial": s.missing > 0,
            "metrics": [(name, value, s.counts[name]) for name, value in s.metrics.items()],
            "file": s.file.name,
        }
        for s in scorings
    ]
    database = connect()
    database.from_arrow(pa.Table.from_pylist(history, _SCORINGS)).create("scorings")
    metrics = dict.fromkeys([*families(), *(name for s in scorings for name in s.metrics)])
    columns = item_table({"item": [], **metrics}).schema
    database.from_arrow(pa.schema([*pa.schema(_LABELS), *columns]).empty_table()).create("no_items")
    for name, table in record_tables(root).items():
        database.from_arrow(table).create(name)
    if is_remote(root):
        database.register_filesystem(filesystem(root))
    source = "FROM no_items"
    if current:
        files = _patterns(str(file.absolute()) for file in current)
        # DuckDB would read a folder such as run=3 as a column.
        options = "union_by_name = true, hive_partitioning = false, filename = true"
        # A file holds its run's name, and the label may have a tag as well.
        source += f"""
            UNION ALL BY NAME
            SELECT labels.run, items.* EXCLUDE (run, filename)
            FROM read_parquet([{files}], {options}) AS items
            JOIN scorings AS labels ON labels.file = parse_filename(items.filename)
        """
    database.execute(f"CREATE VIEW scored_items AS {source}")
    database.from_arrow(settings_table(latest)).create("settings")
    database.from_arrow(curves := curve_files(root, latest)).create("curve_files")
    lines = "SELECT NULL::JSON AS json, '' AS filename LIMIT 0"
    if files := _patterns(curves["file"].to_pylist()):
        # A model that is training may have written half a line.
        options = "filename = true, ignore_errors = true, hive_partitioning = false"
        lines = f"FROM read_ndjson_objects([{files}], {options})"
    database.execute(f"CREATE VIEW curve_lines AS {lines}")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in metrics)
    database.execute(packaged_sql(__file__, "views.sql").format(metrics=names))
    return database


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _patterns(files: Iterable[str]) -> str:
    """List files for DuckDB, which reads each name as a pattern."""
    return ", ".join(_literal(glob.escape(file)) for file in sorted(set(files)))


def _refuse_empty(database: "DuckDBPyConnection", folder: Path) -> None:
    if database.execute("FROM scorings LIMIT 1").fetchall():
        return
    if database.execute("FROM runs LIMIT 1").fetchall():
        log.warning("%s holds no scores yet, only the records of commands.", folder)
        return
    inner = folder / "scores"
    fix = f"Try --scores {inner}." if inner.is_dir() else "Name their folder with --scores."
    raise WaywordError(f"{folder} holds no scores. {fix}")


@contextmanager
def _reading(folder: Path) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    try:
        with open_scores(folder) as database:
            _refuse_empty(database, folder)
            yield database
    except duckdb.Error as error:
        raise WaywordError(f"{error}\nThe views are {', '.join(VIEWS)}.") from None


def query(folder: Path, sql: str) -> Rows:
    """Run statements, and return the rows of the last."""
    with _reading(folder) as database:
        result = database.sql(sql)
        if result is None:
            return Rows([], [])
        table = pa.table(result)
    names: list[str] = []
    for name in table.column_names:
        # A join can repeat a name, and a JSON object cannot.
        names.append(
            next(
                n
                for n in (name, *(f"{name}_{i}" for i in range(1, len(names) + 1)))
                if n not in names
            )
        )
    return Rows(names, list(zip(*(c.to_pylist() for c in table.columns), strict=True)))


def export_database(folder: Path, out: Path) -> None:
    """Write a DuckDB file that holds each view as a table, and needs nothing else."""
    with publishing(out) as temporary, _reading(folder) as database:
        database.execute(f"ATTACH {_literal(str(temporary.absolute()))} AS exported")
        for view in VIEWS:
            database.execute(f"CREATE TABLE exported.{view} AS FROM {view}")
        database.execute("DETACH exported")
