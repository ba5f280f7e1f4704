"""In-memory DuckDB connections, and the SQL files that ship with the package."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

WITH_FILENAMES = "filename = true, hive_partitioning = false"
"""Options for reading files. By default DuckDB would read a folder such as run=3 as a column."""


def connect() -> "DuckDBPyConnection":
    """Open a private database that never downloads an extension."""
    import duckdb

    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )


def packaged_sql(beside: str, name: str) -> str:
    return Path(beside).with_name(name).read_text(encoding="utf-8")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def patterns(files: Iterable[str]) -> str:
    """List files for DuckDB, which reads each name as a pattern."""
    return ", ".join(literal(glob.escape(file)) for file in sorted(set(files)))
