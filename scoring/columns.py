"""The columns of a table of scored items."""

import pyarrow as pa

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

_CHOICES = dict.fromkeys(("viewpoint", "teacher", "chosen"), _TEXT)
"""A trace's decisions have one more field for each kind of policy that took part."""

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
        "climb": pa.float64(),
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


RESERVED = frozenset(
    (*SCHEMA.names, "run", "dataset", "split", "signature", "metric", "value", "path_steps")
)
"""No metric may have one of these names, which the tables and their views use."""
