"""The scale on which people read scores, which is the papers': times 100, or metres.

Stored, SQL and JSON values are unscaled.
"""

from collections.abc import Iterable

from wayword.scoring.metrics.interface import metric_registry


def in_metres(metric: str) -> bool:
    metric_class = metric_registry().get(metric)
    return metric_class is not None and metric in metric_class.metres


def scale(metric: str) -> int:
    """Return the factor from a stored value to the one that is printed or drawn."""
    return 1 if in_metres(metric) else 100


def decimals(metric: str) -> int:
    """Return how many decimals a paper's table gives."""
    return 2 if in_metres(metric) else 1


def shown(metric: str, value: float, sign: str = "") -> str:
    """Write a stored value for people. With a ``sign`` of "+", a gain has one too."""
    return f"{scale(metric) * value:{sign}.2f}"


def scale_note(metrics: Iterable[str]) -> str:
    """Return the sentence that stands under a table of these metrics."""
    distances = {metric: in_metres(metric) for metric in metrics}
    unit = "Distances are metres"
    if "spd" in distances:
        unit = f"{unit}, SPD counts links" if sum(distances.values()) > 1 else "SPD counts links"
    if not any(distances.values()):
        return "Metrics are times 100."
    if all(distances.values()):
        return f"{unit}."
    return f"{unit}, and the other metrics are times 100."
