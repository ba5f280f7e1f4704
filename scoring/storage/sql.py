"""SQL over a folder of scores. Each reader has its own in-memory DuckDB."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.job_log import VERSIONS, record_tables
from wayword.features.support.locations import Place, filesystem, is_remote, locate
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.provenance import Provenance
from wayword.scoring.result import item_table
from wayword.scoring.storage.database import (
    WITH_FILENAMES,
    connect,
    identifier,
    literal,
    packaged_sql,
    patterns,
)
from wayword.scoring.storage.tables import LABELS, Scoring, active, read_folder
from wayword.scoring.storage.traces import policies_in
from wayword.scoring.storage.training_views import curve_files, settings_table
from wayword.scoring.verdicts import FLAG_THRESHOLD

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

VIEWS = (
    "leaderboard",
    "scores",
    "items",
    "texts",
    "routes",
    "steps",
    "tuples",
    "phrases",
    "spans",
    "turns",
    "decisions",
    "action_precision",
    "policy_agreement",
    "tent",
    "transcripts",
    "costs",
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
        "stands": pa.bool_(),
        "benchmark": pa.string(),
        "reference_status": pa.string(),
        "official_split": pa.string(),
        "instructions": pa.int64(),
        "in_training_houses": pa.int64(),
        "perturbation": pa.string(),
    }
)


class Rows(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


def _about(references: Provenance | None) -> dict[str, Any]:
    if references is None:
        return {}
    official = references.official or None
    return vars(references) | {"reference_status": references.status, "official_split": official}


def _history(scorings: Sequence[Scoring], current: Sequence[Scoring]) -> pa.Table:
    labels = {scoring.file: scoring.run for scoring in current}
    rows = [
        {
            **{name: getattr(s, name) for name in LABELS},
            "run": labels.get(s.file, s.run),
            "name": s.run,
            "versions": s.origin.get("versions"),
            "scored_at": s.time // 1000,
            "latest": labels.get(s.file) == s.run,
            "stands": s.file in labels,
            "partial": s.missing > 0,
            "metrics": [(name, value, s.counts[name]) for name, value in s.metrics.items()],
            "file": s.file.name,
            "perturbation": s.perturbation,
            **_about(s.references),
        }
        for s in scorings
    ]
    return pa.Table.from_pylist(rows, _SCORINGS)


def _add_items(
    database: "DuckDBPyConnection", current: Sequence[Scoring], metrics: Iterable[str]
) -> None:
    """Create ``scored_items``, which has every column even if no file does."""
    columns = item_table({"item": [], **dict.fromkeys(metrics)}).schema
    database.from_arrow(pa.schema([*pa.schema(_LABELS), *columns]).empty_table()).create("no_items")
    source = "FROM no_items"
    if current:
        files = patterns(str(scoring.file.absolute()) for scoring in current)
        # A file holds its run's name, and the label may have a tag as well.
        source += f"""
            UNION ALL BY NAME
            SELECT labels.run, items.* EXCLUDE (run, filename)
            FROM read_parquet([{files}], union_by_name = true, {WITH_FILENAMES}) AS items
            JOIN scorings AS labels ON labels.file = parse_filename(items.filename)
        """
    database.execute(f"CREATE VIEW scored_items AS {source}")


def _add_training(database: "DuckDBPyConnection", root: Path, current: Sequence[Scoring]) -> None:
    database.from_arrow(settings_table(current)).create("settings")
    database.from_arrow(curves := curve_files(root, current)).create("curve_files")
    lines = "SELECT NULL::JSON AS json, '' AS filename LIMIT 0"
    if files := patterns(curves["file"].to_pylist()):
        # A model that is training may have written half a line.
        lines = f"FROM read_ndjson_objects([{files}], ignore_errors = true, {WITH_FILENAMES})"
    database.execute(f"CREATE VIEW curve_lines AS {lines}")


def open_scores(folder: Place) -> "DuckDBPyConnection":
    """Return a connection that has the views, as the folder stands now."""
    root = locate(folder)
    scorings = read_folder(root)
    current = active(scorings)
    metrics = dict.fromkeys([*metric_registry(), *(name for s in scorings for name in s.metrics)])
    database = connect()
    if is_remote(root):
        database.register_filesystem(filesystem(root))
    database.from_arrow(_history(scorings, current)).create("scorings")
    for name, table in record_tables(root).items():
        database.from_arrow(table).create(name)
    _add_items(database, current, metrics)
    _add_training(database, root, current)
    decisions = pa.table(database.sql("SELECT decisions FROM scored_items LIMIT 0"))
    policies = [identifier(kind) for kind in policies_in(decisions.schema)]
    views = packaged_sql(__file__, "views.sql").format(
        metrics=", ".join(map(identifier, metrics)),
        doubt=FLAG_THRESHOLD,
        policies=", ".join(policies),
        precisions=", ".join(f"avg(({kind} = teacher)::INT) AS {kind}" for kind in policies),
    )
    database.execute(views)
    return database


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
def reading(folder: Path) -> Iterator["DuckDBPyConnection"]:
    """Open the views of a folder that holds something, and explain DuckDB's errors."""
    import duckdb

    try:
        with open_scores(folder) as database:
            _refuse_empty(database, folder)
            yield database
    except duckdb.Error as error:
        raise WaywordError(f"{error}\nThe views are {', '.join(VIEWS)}.") from None


def query(database: "DuckDBPyConnection", sql: str) -> Rows:
    """Run statements, and return the rows of the last."""
    result = database.sql(sql)
    if result is None:
        return Rows([], [])
    table = pa.table(result)
    names: list[str] = []
    for name in table.column_names:
        # A join can repeat a name, and a JSON object cannot.
        choices = (name, *(f"{name}_{i}" for i in range(1, len(names) + 1)))
        names.append(next(choice for choice in choices if choice not in names))
    return Rows(names, list(zip(*(c.to_pylist() for c in table.columns), strict=True)))


def export_database(folder: Path, out: Path) -> None:
    """Write a DuckDB file that holds each view as a table, and needs nothing else."""
    with publishing(out) as temporary, reading(folder) as database:
        database.execute(f"ATTACH {literal(str(temporary.absolute()))} AS exported")
        for view in VIEWS:
            database.execute(f"CREATE TABLE exported.{view} AS FROM {view}")
        database.execute("DETACH exported")
