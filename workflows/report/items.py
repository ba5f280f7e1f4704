"""A scoring's items, as the page reads them."""

from collections.abc import Mapping
from enum import StrEnum
from itertools import groupby
from typing import Any

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import listing
from wayword.scoring.directions import in_order
from wayword.scoring.result import Result
from wayword.workflows.report.maps import Maps
from wayword.workflows.report.marks import checked_text, pieces, reference_pieces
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


def _turns(row: Row) -> tuple[list[dict[str, Any]] | None, list[dict[str, Any]]]:
    """Return the route's turns, and the text's phrases with the steps that each is about.

    A phrase that matches no turn is about all the steps between its neighbours' turns.
    """
    phrases, turns = row["candidate_phrases"] or [], row["turns"]
    if turns is None:
        return None, phrases
    slots = in_order([p["direction"] for p in phrases], [turn["directions"] for turn in turns])
    at = [None if slot is None else turns[slot]["step"] for slot in slots]

    def steps(n: int) -> list[int]:
        first = max((step + 1 for step in at[:n] if step is not None), default=0)
        end = min((step for step in at[n:] if step is not None), default=len(row["path"]))
        own = at[n]
        return list(range(first, end)) if own is None else [own]

    return (
        [t | {"degrees": round(t["degrees"]), "said": n in slots} for n, t in enumerate(turns)],
        [phrase | {"steps": steps(n)} for n, phrase in enumerate(phrases)],
    )


def _instruction(row: Row) -> dict[str, Any]:
    (turns, ours), theirs = _turns(row), row["reference_phrases"] or []
    judged = row["spans"]
    return {
        "text": row["text"],
        "pieces": pieces(row["text"], row["tokens"].split(), ours),
        "references": reference_pieces(row["reference_texts"], theirs),
        "phrases": ours,
        "reference_phrases": theirs,
        "tuples": _tuples(row),
        "turns": turns,
        "checked": None
        if judged is None
        else checked_text(row["text"], judged, row["stops_short"]),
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


def _ending(row: Row) -> str | None:
    """Say what ended an episode, unless the follower chose to stop."""
    if row["transcript"]:
        last = row["transcript"][-1]
        if last["readable"] is False:
            return "unreadable"
        walked_on = row["route"] and last["viewpoint"] not in (None, row["route"][-1])
        return "limit" if walked_on else None
    own = [made["chosen"] for made in row["decisions"] or () if made["followed"] == "own"]
    return "limit" if own and own[-1] != "STOP" else None


def _walk(
    place: Mapping[str, Any], heading: float, maps: Maps, snapshot: Snapshot | None
) -> dict[str, Any]:
    """Word a route's steps, and the reference's at the first that departs from it."""
    route, path = place["route"], [node for node, _ in groupby(place["path"])]
    departure = None
    # A split whose paths are only their starts hides its references.
    if route != path and len(path) > 1:
        step = next(n for n in range(len(route)) if route[n + 1 : n + 2] != path[n + 1 : n + 2])
        departure = {
            "step": step,
            "node": path[step + 1] if step + 1 < len(path) else None,
            "instead": maps.steps(place["plan"], path[: step + 2], heading, snapshot)[step],
        }
    return {"steps": maps.steps(place["plan"], route, heading, snapshot), "departure": departure}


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
    snapshot = origin.snapshot if origin else None
    episodes = stored_episodes(snapshot, result) if snapshot else None
    items = []
    for number, row in enumerate(result.items.to_pylist()):
        episode = episodes[number] if episodes else None
        place = None
        if row["path"]:
            place = maps.place(row["scan"], row["path"], row["route"] or (), row["path_length"])
        heading = episode.heading if episode else row["heading"]
        walked = place and place["route"] and heading is not None
        items.append(
            {
                "id": row["item"],
                "path_id": row["path_id"],
                "scan": row["scan"],
                "values": {n: row[n] and round(row[n], 6) for n in result.metrics},
                "map": place,
                "metres": row["path_length"],
                "transcript": _transcript(row),
                "ending": _ending(row),
                "heading": heading,
                **(_walk(place, heading, maps, snapshot) if place and walked else {}),
                **(_route(row, episode) if row["text"] is None else _instruction(row)),
            }
        )
    return items, _gaps(result, items)
