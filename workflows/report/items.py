"""A scoring's items, as the page reads them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.support.errors import listing
from wayword.features.text import tokenize
from wayword.scoring.directions import in_order
from wayword.scoring.result import Result
from wayword.scoring.verdicts import FLAG_THRESHOLD
from wayword.workflows.report.maps import Maps
from wayword.workflows.report.marks import pieces, pieces_at, reference_pieces
from wayword.workflows.report.origins import Origin, stored_episodes

Row = Mapping[str, Any]
"""Of a score file."""


class Gap(StrEnum):
    """The parts of an item's view that may have nothing to show."""

    map = "map"
    instruction = "instruction"
    tuples = "tuples"
    turns = "turns"
    speaker = "speaker"
    decisions = "decisions"
    tent = "tent"


def _tuples(row: Row) -> dict[str, list[str]] | None:
    if row["candidate_tuples"] is None or row["reference_tuples"] is None:
        return None

    def chosen(side: str, matched: bool) -> list[str]:
        found = sorted((t["words"] for t in row[side] if t["matched"] == matched), key=len)
        return [" · ".join(words) for words in found]

    return {
        "matched": chosen("candidate_tuples", True),
        "found": chosen("reference_tuples", True),
        "invented": chosen("candidate_tuples", False),
        "missed": chosen("reference_tuples", False),
    }


def _turns(row: Row) -> list[dict[str, Any]] | None:
    if row["turns"] is None:
        return None
    said = [phrase["direction"] for phrase in row["candidate_phrases"]]
    slots = in_order(said, [turn["directions"] for turn in row["turns"]])
    return [
        turn | {"degrees": round(turn["degrees"]), "said": number in slots}
        for number, turn in enumerate(row["turns"])
    ]


def _checked(row: Row) -> dict[str, Any] | None:
    """Return a checker's flagged spans, with the text cut at them."""
    if row["spans"] is None:
        return None
    flagged = [span for span in row["spans"] if span["wrong"] > FLAG_THRESHOLD]
    spans = [(span["start"], span["end"]) for span in flagged]
    return {
        "pieces": pieces_at(row["text"], tokenize(row["text"]), spans),
        "doubts": flagged,
        "claims": len(row["spans"]),
        "short": row["stops_short"] if (row["stops_short"] or 0) > FLAG_THRESHOLD else None,
    }


def _instruction(row: Row) -> dict[str, Any]:
    ours, theirs = row["candidate_phrases"] or [], row["reference_phrases"] or []
    return {
        "text": row["text"],
        "pieces": pieces(row["text"], row["tokens"].split(), ours),
        "references": reference_pieces(row["reference_texts"], theirs),
        "phrases": ours,
        "reference_phrases": theirs,
        "tuples": _tuples(row),
        "turns": _turns(row),
        "checked": _checked(row),
    }


def _route(row: Row, episode: Episode | None) -> dict[str, Any]:
    text = row["instruction"]
    if text is None and episode:
        by_item = {f"{episode.path_id}_{k}": t for k, t in enumerate(episode.instructions)}
        text = by_item.get(row["item"])
    if text is None and row["tent_tokens"]:
        text = " ".join(row["tent_tokens"][:-1])
    own = [made for made in row["decisions"] or () if made["followed"] == "own"]
    return {
        "text": text,
        "decisions": [
            {
                "stop": made["chosen"] == "STOP",
                "agrees": made["teacher"] and made["chosen"] == made["teacher"],
                "teacher": made["teacher"],
            }
            for made in own
        ],
        "tokens": row["tent_tokens"],
        # 1 - TENT for each step and token. It is NaN, and so null, where there was one action.
        "influence": (1 - np.array(row["tent"] or [], np.float64)).round(3).tolist(),
    }


def _transcript(row: Row) -> list[dict[str, Any]]:
    """Give each reply the ``place`` of its viewpoint among the route's, for the map."""
    route, place, replies = row["route"] or row["path"] or [], 0, []
    for reply in row["transcript"] or ():
        # A step may walk several moves, and a route may come back to a viewpoint.
        name = reply["viewpoint"]
        if name is not None:
            place = route.index(name, place if name in route[place:] else 0)
        replies.append(reply | {"place": None if name is None else place})
    return replies


def _gaps(result: Result, items: list[dict[str, Any]]) -> dict[Gap, str]:
    gaps = {}
    if unmapped := {item["scan"] for item in items if item["map"] is None}:
        gaps[Gap.map] = (
            "The references hold no routes through a graph, so there is no map."
            if result.items["path"].null_count
            else f"No graph at hand holds the scored routes in {listing(sorted(unmapped), 3)}. "
            "Name the folder of connectivity files with --graphs."
        )
    if not result.of_texts:
        if any(item["text"] is None for item in items):
            gaps[Gap.instruction] = (
                "These scores do not hold the instruction. Score the routes again under a new "
                "name, or report their work folder with --work."
            )
        if not result.traced:
            gaps[Gap.decisions] = (
                "These routes were scored without a trace, so there are no decisions and no TENT "
                "plot. Give the same --trace FILE to `wayword navigate` and `wayword score`."
            )
        elif any(item["decisions"] for item in items) and not any(
            item["influence"] for item in items
        ):
            gaps[Gap.tent] = "Only a generative policy has a TENT plot, and this run used none."
        return gaps
    if any(item["tuples"] is None for item in items):
        gaps[Gap.tuples] = "SPICE was not computed, so there are no tuples. Score the run with it."
    if any(item["turns"] is None for item in items):
        gaps[Gap.turns] = (
            "Turns were not checked against the route, so phrases are marked by the closest "
            "reference. Score the run with --graphs and turn_accuracy."
        )
    return gaps


def describe_items(
    result: Result, maps: Maps, origin: Origin | None
) -> tuple[list[dict[str, Any]], dict[Gap, str]]:
    """Return every item, in the result's order, and the reason for each part that some lack."""
    episodes = stored_episodes(origin.snapshot, result) if origin and origin.snapshot else None
    items = []
    for number, row in enumerate(result.items.to_pylist()):
        episode = episodes[number] if episodes else None
        place = None
        if row["path"]:
            place = maps.place(row["scan"], row["path"], row["route"] or (), row["path_length"])
        items.append(
            {
                "id": row["item"],
                "path_id": row["path_id"],
                "scan": row["scan"],
                "values": {n: row[n] and round(row[n], 6) for n in result.metrics},
                "map": place,
                "metres": row["path_length"],
                "transcript": _transcript(row),
                "heading": episode.heading if episode else row["heading"],
                **(_route(row, episode) if row["text"] is None else _instruction(row)),
            }
        )
    return items, _gaps(result, items)
