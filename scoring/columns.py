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

_SPAN = pa.struct(
    {
        "start": pa.int32(),
        "end": pa.int32(),
        "text": _TEXT,
        "wrong": pa.float64(),
        "suggestion": _TEXT,
        "steps": pa.list_(pa.int32()),
        "evidence": _TEXT,
    }
)
"""A claim that a checker judged. Its positions are in R2R's tokens, whatever the protocol."""

_EXCHANGE = pa.struct(
    {
        "step": pa.int32(),
        **dict.fromkeys(("viewpoint", "prompt", "reply", "action"), _TEXT),
        **dict.fromkeys(("readable", "cut"), pa.bool_()),
        **dict.fromkeys(("prompt_tokens", "reply_tokens"), pa.int64()),
        "cost": pa.float64(),
        **dict.fromkeys(("refusal", "model", "fingerprint"), _TEXT),
    }
)
"""What an LLM agent was told at one step, and what it answered."""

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
        "spans": pa.list_(_SPAN),
        "stops_short": pa.float64(),
        **TRACE_COLUMNS,
        "transcript": pa.list_(_EXCHANGE),
    }
)
"""What a table holds besides its metrics' values and their statistics."""


RESERVED = frozenset(
    (
        *SCHEMA.names,
        "run",
        "dataset",
        "split",
        "signature",
        "metric",
        "value",
        "path_steps",
        "first_error",
        "reference",
        "step",
    )
)
"""No metric may have one of these names, which the tables and their views use."""
