"""What a language-model agent was asked and what it replied, kept beside its scores."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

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
        # A reply that was cut inside an emoji ends in half a character, which Parquet refuses.
        **{name: record[name].encode(errors="replace").decode() for name in ("prompt", "reply")},
        **{
            name: _amount(record, name, where) for name in ("step", "prompt_tokens", "reply_tokens")
        },
        "viewpoint": as_id(viewpoint, where) if _given(viewpoint) else None,
        "action": str(action) if _given(action) else None,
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


def transcript_note(result: Result) -> str | None:
    """Say what an agent's replies took, as the view ``costs`` does. None if there are none."""
    column = result.items["transcript"].combine_chunks()
    if not len(replies := column.flatten()):
        return None
    names = ("prompt_tokens", "reply_tokens", "cost", "readable", "cut")
    values = {name: replies.field(name).to_pylist() for name in names}
    parts = [f"Replies: {len(replies):,}."]
    # A total is unknown if any of its terms is.
    asked, said, cost = (None if None in values[name] else sum(values[name]) for name in names[:3])
    if asked is not None and said is not None:
        parts.append(f"Tokens: {asked:,} in prompts and {said:,} in replies.")
    if cost is not None:
        parts.append(f"Cost: {cost:,.{2 if cost >= 1 else 4}f}.")
    if unreadable := values["readable"].count(False):
        ends = set(column.offsets.to_pylist()[1:]) - {0}
        gave_up = sum(values["readable"][end - 1] is False for end in ends)
        parts.append(f"Unreadable: {unreadable:,}, which ended {gave_up:,} of the episodes.")
    if cut := values["cut"].count(True):
        parts.append(f"Cut off at the token limit: {cut:,}.")
    return " ".join(parts)
