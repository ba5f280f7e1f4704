"""A store's tables as SQL views, to stand beside those of the scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.storage.database import WITH_FILENAMES, patterns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_KEYS = {"episodes": "split", "captions": "scan", "detections": "scan", "facts": None}
"""Each table, with the column that shows its partitions' keys."""


def _add_view(database: "DuckDBPyConnection", snapshot: Snapshot, table: str) -> None:
    keys = list(snapshot.table(table))
    files = [str((snapshot.open(table, key) / f"{table}.parquet").absolute()) for key in keys]
    database.from_arrow(pa.table({"key": keys, "filename": files})).create(f"{table}_files")
    key = f"key AS {column}, " if (column := _KEYS[table]) else ""
    database.execute(f"""
        CREATE VIEW {table} AS
        SELECT {key}* EXCLUDE (key, filename)
        FROM read_parquet([{patterns(files)}], union_by_name = true, {WITH_FILENAMES})
        JOIN {table}_files USING (filename)
    """)


@contextmanager
def store_views(
    database: "DuckDBPyConnection", work: Path | None, recipe: str | None, sets: Sequence[str]
) -> Iterator[None]:
    """Add the views of a work folder's store, and keep `wayword gc` off it meanwhile.

    A store that cannot be opened is an error only for a query that wants a missing table.
    """
    from duckdb import CatalogException

    hint = f"With --work there are also the store's {listing(_KEYS)}."
    if work is not None:
        from wayword.workflows.builds import chosen_build

        try:
            snapshot = chosen_build(work, recipe, sets)
            tables = [table for table in _KEYS if snapshot.tables.get(table)]
            for table in tables:
                _add_view(database, snapshot, table)
            hint = f"This store has {listing(tables) or 'no table for SQL'}."
        except WaywordError as error:
            hint = f"The store cannot be queried. {error}"
    try:
        yield
    except CatalogException as error:
        raise CatalogException(f"{error}\n{hint}") from None
