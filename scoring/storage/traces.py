"""What a policy weighed at each step, kept beside its routes' scores for analysis in SQL."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing, starts_with
from wayword.features.support.locations import Place, locate
from wayword.features.support.records import PARQUET_MAGIC, read_parquet
from wayword.scoring.columns import SCHEMA, TRACE_COLUMNS
from wayword.scoring.result import Result
from wayword.scoring.storage.transcripts import attach_transcript

_COLUMNS = ["item", "route", *TRACE_COLUMNS]
DECISION_FIELDS = ("followed", "step", "viewpoint", "teacher", "chosen")
"""A decision has these, and then a field for each kind of policy: the move that it preferred."""


def policies_in(schema: pa.Schema) -> list[str]:
    """Return the kinds of policy that the decisions of a trace or of a score file speak of."""
    decision = schema.field("decisions").type.value_type
    return [field.name for field in decision if field.name not in DECISION_FIELDS]


def _schema(policies: Iterable[str]) -> pa.Schema:
    common = SCHEMA.field("decisions").type.value_type
    fields = [*map(common.field, DECISION_FIELDS), *((kind, pa.string()) for kind in policies)]
    types = {name: SCHEMA.field(name).type for name in _COLUMNS}
    return pa.schema(types | {"decisions": pa.list_(pa.struct(fields))})


def write_traces(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    keys = {key for row in rows for decision in row["decisions"] for key in decision}
    table = pa.Table.from_pylist(rows, _schema(sorted(keys.difference(DECISION_FIELDS))))
    with publishing(path) as temporary:
        pq.write_table(table, temporary, write_page_checksum=True)


def is_trace(path: Path) -> bool:
    """Say whether a file is a whole trace."""
    try:
        return bool(read_parquet(path).schema.names == _COLUMNS)
    except (pa.ArrowException, OSError):
        return False


def attach_traces(result: Result, path: Place) -> Result:
    """Add a policy's decisions, or an LLM agent's transcript, to the result that they came with."""
    file = locate(path)
    try:
        traces = read_parquet(file) if starts_with(file, PARQUET_MAGIC) else None
        if traces is None or "decisions" not in traces.column_names:
            return attach_transcript(result, file)
        traces = traces.cast(_schema(policies_in(traces.schema)))
    except (pa.ArrowException, OSError, ValueError, KeyError, AttributeError) as error:
        raise WaywordError(
            f"{path} is not a trace from `wayword navigate --trace` ({error})."
        ) from None
    given = traces["item"].to_pylist()
    place = {result.renamed.get(item, item): i for i, item in enumerate(given)}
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
        items = items.set_column(items.schema.get_field_index(name), name, traces[name])
    return replace(result, items=items)
