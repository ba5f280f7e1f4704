"""Each decision of some walks, by the viewpoints' ids."""

from collections.abc import Mapping
from typing import Any

from wayword.features.text import tokenize
from wayword.training.policy.environment import Environment, Item
from wayword.training.policy.navigation import Decided, Walk

_OWN_KEYS = ("followed", "step", "viewpoint", "teacher", "chosen")


def _named(decided: Decided, environment: Environment, taught: bool) -> dict[str, str]:
    picks = {"teacher": decided.teacher} if taught else {}
    picks["chosen"] = decided.chosen
    for kind, row in decided.members.items():
        picks[f"policy_{kind}" if kind in _OWN_KEYS else kind] = row
    names = environment.names
    named = {key: "STOP" if row == decided.row else names[row] for key, row in picks.items()}
    return {"viewpoint": names[decided.row], **named}


def trace_row(
    environment: Environment, item: Item, walks: Mapping[str, Walk], max_length: int | None
) -> dict[str, Any]:
    """Return one instruction's row for ``scoring.storage.traces.write_traces``.

    Args:
        walks: Its ``own`` walk, and the ``reference``, which a split without goals lacks. Such a
            split has no teacher either.
        max_length: That of the policy that scores tokens, if one does.
    """
    tokens = [*tokenize(item.text)[: max_length - 1], "<EOS>"] if max_length else []
    own = walks["own"]
    return {
        "item": item.id,
        "route": environment.names[own.route].tolist(),
        "decisions": [
            {"followed": followed, "step": step} | _named(made, environment, "reference" in walks)
            for followed, walk in walks.items()
            for step, made in enumerate(walk.decisions)
        ],
        "tent": [made.tent[: len(tokens)] for made in own.decisions if made.tent is not None],
        "tent_tokens": tokens,
    }
