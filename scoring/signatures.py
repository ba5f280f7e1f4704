"""Signatures, which name all that a score's metrics read. Their parts are joined by bars."""

OWN_PART = "of."
"""Begins a part on which only one class of metrics depends."""
PERTURBED = "perturbation:"
"""Begins the part that holds a perturbation's label."""


def _apart(signature: str) -> tuple[list[str], dict[str, str]]:
    parts = signature.split("|")
    own = {part.partition(":")[0]: part for part in parts if part.startswith(OWN_PART)}
    return [part for part in parts if part not in own.values()], own


def shared_part(signature: str) -> str:
    """Return the part of a signature on which every metric depends."""
    return "|".join(_apart(signature)[0])


def agree(first: str, second: str) -> bool:
    """Say whether two signatures are the same, for the metrics that both of them cover."""
    (ours, our_own), (theirs, their_own) = _apart(first), _apart(second)
    return ours == theirs and our_own | their_own == their_own | our_own


def perturbation_in(signature: str) -> str | None:
    """Return the name of the perturbation that a result was made under, if any."""
    labels = (part for part in signature.split("|") if part.startswith(PERTURBED))
    return next((label.removeprefix(PERTURBED).partition(",")[0] for label in labels), None)


def unperturbed(signature: str) -> str:
    return "|".join(part for part in signature.split("|") if not part.startswith(PERTURBED))


def perturbed_split(split: str, perturbation: str | None) -> str:
    """Name a split under a perturbation. No query or option that asks for the split finds it."""
    return f"{split}+{perturbation}" if perturbation else split


def merged(*signatures: str) -> str:
    """Return the signature of the metrics of several scorings that agree."""
    own = {part for signature in signatures for part in _apart(signature)[1].values()}
    return "|".join([shared_part(signatures[0]), *sorted(own)])
