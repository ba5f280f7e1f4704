"""What a policy weighed at each step, kept beside its routes' scores for analysis in SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.locations import Place, locate
from wayword.features.support.records import read_parquet
from wayword.scoring.result import SCHEMA, TRACE_COLUMNS, Result

_SCHEMA = pa.schema([SCHEMA.field(name) for name in ("item", "route", *TRACE_COLUMNS)])


def write_traces(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with publishing(path) as temporary:
        pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), temporary, write_page_checksum=True)


def is_trace(path: Path) -> bool:
    """Say whether a file is a whole trace."""
    try:
        return bool(read_parquet(path).schema.names == _SCHEMA.names)
    except (pa.ArrowException, OSError):
        return False


def attach_traces(result: Result, path: Place) -> Result:
    """Add a trace file's columns to the result of the routes that it was written with."""
    try:
        traces = read_parquet(locate(path)).cast(_SCHEMA)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise WaywordError(
            f"{path} is not a trace from `wayword navigate --trace` ({error})."
        ) from None
    place = {item: i for i, item in enumerate(traces["item"].to_pylist())}
    traces = traces.take(
        pa.array([place.get(item) for item in result.items["item"].to_pylist()], pa.int64())
    )
    if (
        traces["route"].to_pylist() != result.items["route"].to_pylist()
        or traces["item"].null_count
    ):
        raise WaywordError(
            f"{path} traces other routes than these. Use the one that was written with them."
        )
    items = result.items
    for name in TRACE_COLUMNS:
        items = items.set_column(SCHEMA.get_field_index(name), name, traces[name])
    return replace(result, items=items)
