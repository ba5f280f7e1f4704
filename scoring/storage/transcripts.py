"""What an LLM agent was asked and what it replied, kept beside its scores."""

import math
from collections import Counter
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.item_files import read_items
from wayword.features.support.records import as_id, fields
from wayword.scoring.columns import SCHEMA
from wayword.scoring.result import Result

_NEEDED = ("item", "step", "prompt", "reply")
_LAYOUT = (
    "Give the trace of `wayword navigate --trace`, or a transcript with a row for each reply: "
    f"{listing(_NEEDED)}."
)
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_GREATEST = 2**31 - 1
_LONG_PROMPT, _MOST_CHARACTERS_PER_TOKEN = 4000, 7
"""English has about 4, so a long prompt that was counted as fewer tokens was not read whole."""

Reply = dict[str, Any]


def _given(value: Any) -> bool:
    """Say whether a cell holds something. Tables leave one empty, and data frames write NaN."""
    return value not in (None, "") and not (isinstance(value, float) and math.isnan(value))


def _amount(record: Reply, name: str, where: str, whole: bool = True) -> float | None:
    if not _given(value := record.get(name)):
        return None
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number <= _GREATEST or (whole and not number.is_integer()):
        kind = "whole number" if whole else "number"
        raise WaywordError(f"{where}: {name} must be a {kind} from 0, not {excerpt(value)}.")
    return int(number) if whole else number


def _flag(record: Reply, name: str, where: str) -> bool | None:
    if not _given(value := record.get(name)):
        return None
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise WaywordError(f"{where}: {name} must be true or false, not {excerpt(value)}.")
    return flag


def _text(value: Any) -> str:
    """A reply that was cut inside an emoji ends in half a character, which Parquet refuses."""
    return str(value).encode(errors="replace").decode()


def _reply(record: Reply, where: str) -> Reply:
    lacking = [name for name in _NEEDED if record.get(name) is None]
    if lacking or not _given(record["step"]):
        raise WaywordError(f"{where} has no {listing(lacking) or 'step'}. {_LAYOUT}")
    for name in ("prompt", "reply"):
        if not isinstance(record[name], str):
            raise WaywordError(f"{where}: {name} must be one text, not {excerpt(record[name])}.")
    action, viewpoint = record.get("action"), record.get("viewpoint")
    readable = _flag(record, "readable", where)
    if readable is None and "action" in record:
        readable = _given(action)
    return {
        **{name: _text(record[name]) for name in ("prompt", "reply")},
        **{
            name: _text(record[name]) if _given(record.get(name)) else None
            for name in ("action", "refusal", "model", "fingerprint")
        },
        **{
            name: _amount(record, name, where) for name in ("step", "prompt_tokens", "reply_tokens")
        },
        "viewpoint": as_id(viewpoint, where) if _given(viewpoint) else None,
        "readable": readable,
        "cut": _flag(record, "cut", where),
        "cost": _amount(record, "cost", where, whole=False),
    }


def attach_transcript(result: Result, path: Path) -> Result:
    """Add each item's replies, in the order of their steps."""
    rows = result.items.select(["item", "path_id", "route", "path"]).to_pylist()
    places = {row["item"]: number for number, row in enumerate(rows)}
    places |= {given: places[own] for given, own in result.renamed.items() if own in places}
    if result.of_texts:
        texts = Counter(row["path_id"] for row in rows)
        places = {r["path_id"]: n for n, r in enumerate(rows) if texts[r["path_id"]] == 1} | places
    # A score of a subset, or of one language, takes its part of the whole run's transcript.
    is_part = bool(result.references and result.references.part)
    content = read_items(path, ["item"], _LAYOUT)
    replies: list[list[Reply]] = [[] for _ in rows]
    for number, given in enumerate(content if isinstance(content, list) else [content], 1):
        record = fields(given, where := f"{path}, row {number}")
        reply = _reply(record, where)
        if (item := as_id(record["item"], where)) not in places:
            if is_part:
                continue
            raise WaywordError(
                f"{where} is of {item}, which was not scored. The items have ids such as "
                f"{rows[0]['item']}. Use the transcript that was written with these predictions."
            )
        row = rows[places[item]]
        if reply["viewpoint"] not in (None, *(row["route"] or row["path"] or ())):
            raise WaywordError(
                f"{where} stands at {reply['viewpoint']}, which is not on the route of {item}. "
                "Use the transcript that was written with these predictions."
            )
        replies[places[item]].append(reply)
    if not any(replies):
        raise WaywordError(f"{path} holds no reply for any of the scored items. {_LAYOUT}")
    ordered = [sorted(own, key=lambda reply: reply["step"]) for own in replies]
    column = pa.array(ordered, SCHEMA.field("transcript").type)
    place = result.items.schema.get_field_index("transcript")
    return replace(result, items=result.items.set_column(place, "transcript", column))


class Usage(NamedTuple):
    """The totals of a transcript, as in the view ``costs``. One is None if any of its terms is."""

    replies: int
    prompt_tokens: int | None
    reply_tokens: int | None
    cost: float | None
    unreadable: int
    cut: int
    gave_up: int
    """The items whose last reply is unreadable."""


def usage(items: pa.Table) -> Usage | None:
    """Add up the replies of some scored items. None if they have none."""
    column = items["transcript"].combine_chunks()
    if not len(replies := column.flatten()):
        return None
    names = ("prompt_tokens", "reply_tokens", "cost", "readable", "cut")
    *amounts, readable, cut = (replies.field(name).to_pylist() for name in names)
    asked, said, cost = (None if None in values else sum(values) for values in amounts)
    ends = set(accumulate(column.value_lengths().fill_null(0).to_pylist())) - {0}
    gave_up = sum(readable[end - 1] is False for end in ends)
    return Usage(len(replies), asked, said, cost, readable.count(False), cut.count(True), gave_up)


def transcript_note(result: Result) -> str | None:
    """Say who gave an LLM agent's replies, and what they took. None if there are none."""
    if (used := usage(result.items)) is None:
        return None
    replies = result.items["transcript"].combine_chunks().flatten()
    parts = [f"Episodes: {len(result.items):,}. Replies: {used.replies:,}."]
    for label, name in (("Model", "model"), ("Server's fingerprint", "fingerprint")):
        if given := replies.field(name).drop_null().unique().to_pylist():
            parts.append(f"{label}: {listing(sorted(given), 3)}.")
    if used.prompt_tokens is not None and used.reply_tokens is not None:
        parts.append(
            f"Tokens: {used.prompt_tokens:,} in prompts and {used.reply_tokens:,} in replies."
        )
    if used.cost is not None:
        parts.append(f"Cost: {used.cost:,.{2 if used.cost >= 1 else 4}f}.")
    if used.unreadable:
        parts.append(
            f"Unreadable: {used.unreadable:,}, which ended {used.gave_up:,} of the episodes."
        )
    if used.cut:
        parts.append(f"Cut off at the token limit: {used.cut:,}.")
    if refused := len(replies.field("refusal").drop_null()):
        parts.append(f"Refused or filtered: {refused:,}.")
    lengths = pc.utf8_length(replies.field("prompt")).to_pylist()
    if shortened := sum(
        length > max(_LONG_PROMPT, tokens * _MOST_CHARACTERS_PER_TOKEN)
        for length, tokens in zip(lengths, replies.field("prompt_tokens").to_pylist(), strict=True)
        if tokens
    ):
        parts.append(
            f"WARNING: the server counted so few tokens in {shortened:,} prompts that it probably "
            "cut them. Raise its context (for Ollama, OLLAMA_CONTEXT_LENGTH), and ask again under "
            "a new agent.server."
        )
    return " ".join(parts)
