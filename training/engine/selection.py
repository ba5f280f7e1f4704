"""The metric that chooses a model's checkpoint."""

from wayword.features.support.errors import WaywordError
from wayword.scoring.metrics.interface import Kind, families, metric_names


def selecting_metric(name: str, scores: Kind) -> str:
    """Return the scorer's name for one metric of instructions or of routes, or refuse."""
    names, known = metric_names([name]), families(scores)
    if len(names) > 1 or names[0] not in known:
        raise WaywordError(
            f"This model's select_metric must be one metric of {scores}, and not {name}. "
            f"Those are {', '.join(known)}."
        )
    return names[0]
