"""In-memory DuckDB connections, and the SQL files that ship with the package."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect() -> "DuckDBPyConnection":
    """Open a private database that never downloads an extension."""
    import duckdb

    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )


def packaged_sql(beside: str, name: str) -> str:
    return Path(beside).with_name(name).read_text(encoding="utf-8")
