"""What scoring one set of predictions gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from wayword.features.support.files import fingerprint
from wayword.scoring.metrics.interface import additive, families

_TEXT = pa.string()
_TUPLES = pa.list_(pa.struct({"words": pa.list_(_TEXT), "matched": pa.bool_()}))
_PHRASES = pa.list_(
    pa.struct(
        {
            "position": pa.int32(),
            "phrase": _TEXT,
            "direction": _TEXT,
            "matched": pa.bool_(),
            "on_route": pa.bool_(),
        }
    )
)

_CHOICES = dict.fromkeys(("viewpoint", "teacher", "chosen", "generative", "discriminative"), _TEXT)

TRACE_COLUMNS = {
    "decisions": pa.list_(pa.struct({"followed": _TEXT, "step": pa.int32(), **_CHOICES})),
    "tent": pa.list_(pa.list_(pa.float32())),
    "tent_tokens": pa.list_(_TEXT),
}

SCHEMA = pa.schema(
    {
        "item": _TEXT,
        "path_id": _TEXT,
        "scan": _TEXT,
        "weight": pa.float64(),
        "path": pa.list_(_TEXT),
        "path_length": pa.float64(),
        "text": _TEXT,
        "tokens": _TEXT,
        "reference_texts": pa.list_(_TEXT),
        "route": pa.list_(_TEXT),
        "answer": _TEXT,
        "instruction": _TEXT,
        "heading": pa.float64(),
        "language": _TEXT,
        "candidate_tuples": _TUPLES,
        "reference_tuples": _TUPLES,
        "candidate_phrases": _PHRASES,
        "reference_phrases": _PHRASES,
        "turns": pa.list_(
            pa.struct({"step": pa.int32(), "degrees": pa.float64(), "directions": pa.list_(_TEXT)})
        ),
        **TRACE_COLUMNS,
    }
)
"""What a table holds besides its metrics' values and their statistics."""


def item_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build a table of items. A column that is not given is null, and so is NaN."""
    count = len(columns["item"])
    arrays = []
    own = {
        name: pa.list_(pa.float64()) if name.endswith("_statistics") else pa.float64()
        for name in (*families(), *columns)
        if name not in SCHEMA.names
    }
    schema = pa.schema([*SCHEMA, *pa.schema(own)])
    for column in schema:
        values = columns.get(column.name)
        if values is None:
            arrays.append(pa.nulls(count, column.type))
        elif isinstance(values, pa.Array | pa.ChunkedArray):
            arrays.append(values)
        elif isinstance(values, np.ndarray) and values.ndim == 2:
            offsets = values.shape[1] * np.arange(count + 1)
            arrays.append(pa.ListArray.from_arrays(offsets, values.ravel()))
        else:
            arrays.append(pa.array(values, column.type, from_pandas=True))
    return pa.Table.from_arrays(arrays, schema=schema)


def id_order(name: str) -> tuple[int, str]:
    """Sort ids so that numbers come in their own order."""
    return len(name), name


def predictions_digest(paths: Mapping[str, str], content: Sequence[Any]) -> str:
    """Hash each item's id and its text or route, whatever their order."""
    items = list(paths)
    order = sorted(range(len(items)), key=lambda i: (id_order(paths[items[i]]), id_order(items[i])))
    return fingerprint([items[i] for i in order], [content[i] for i in order])


def fields_read(fields: Mapping[str, str | None]) -> str:
    ids, predictions = fields["id"] or "the keys", fields["prediction"] or "the values"
    return f"The ids were read from {ids}, and the predictions from {predictions}."


@dataclass(frozen=True)
class Result:
    dataset: str
    split: str
    signature: str
    """Scores are comparable only when this is the same."""
    predictions: str
    """A digest of what was scored."""
    items: pa.Table
    """A row for each prediction and a column for each metric, null where it has no value."""
    missing: int = 0
    """Paths or instructions with no prediction. Above 0, the score is partial."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Metrics that could not be computed, each with the reason."""
    unavailable: tuple[str, ...] = ()
    """Those of them that lacked only a tool, and so may be had on another machine."""
    fields: dict[str, str | None] = field(default_factory=dict)
    """Where ``id`` and ``prediction`` were read. None stands for an object's keys or values."""
    remarks: tuple[str, ...] = ()
    """What a reader of the scores should know, such as that candidates copy references."""
    recorded: dict[str, float] = field(default_factory=dict)
    """A score file's corpus values of the plug-in metrics that are not loaded here."""

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of items that have a value, for each metric that any has."""
        names = (n for n in (*families(), *self.recorded) if n in self.items.column_names)
        counts = {name: len(self.items) - self.items[name].null_count for name in names}
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Corpus values, unscaled."""
        return {
            name: self.recorded[name]
            if name in self.recorded
            else additive(self.items, name).corpus()
            for name in self.counts
        }

    @property
    def resampled(self) -> list[str]:
        """The metrics whose code is at hand, and so can be computed again on a sample."""
        return [name for name in self.counts if name not in self.recorded]

    @property
    def traced(self) -> bool:
        """Whether a policy's decisions come with the routes."""
        return bool(self.items["decisions"].null_count < len(self.items))

    @cached_property
    def paths(self) -> int:
        return len(set(self.items["path_id"].to_pylist()))

    @property
    def combination(self) -> str:
        """How items were combined, in words."""
        if self.items["text"].null_count:
            return f"Means over {len(self.items):,} routes."
        if len(self.items) == self.paths:
            return f"One candidate for each of {self.paths:,} paths."
        return (
            f"{len(self.items):,} candidates for {self.paths:,} paths, each scored alone. A path's "
            "candidates share its weight equally, in the means and in BLEU's and METEOR's counts."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "metrics": self.metrics,
            "signature": self.signature,
            "dataset": self.dataset,
            "split": self.split,
            "items": len(self.items),
            "paths": self.paths,
            "counts": self.counts,
            "combination": self.combination,
            "partial": self.missing > 0,
            "skipped": self.skipped,
            "fields": self.fields,
            "remarks": self.remarks,
        }
