"""Falls: how much worse each system does under each perturbation, item for item."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from wayword.features.perturbations.interface import PERTURBATIONS
from wayword.features.support.errors import listing
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.result import Result
from wayword.scoring.scale import decimals, scale, scale_note
from wayword.scoring.signatures import agree, perturbed_split, unperturbed
from wayword.scoring.significance import ROUGH_SAMPLES, compare
from wayword.scoring.storage.groups import systems
from wayword.scoring.storage.tables import Scoring
from wayword.workflows.figures.table_formats import metric_title
from wayword.workflows.tabular import Format, Marked, caption, render

log = logging.getLogger(__name__)

_USUAL = ("gp", "sr", "spl", "ndtw", "spice", "cider", "turn_accuracy", "faithfulness")


class Fall(NamedTuple):
    """One metric of one system under one perturbation. Values are unscaled means over seeds."""

    system: str
    dataset: str
    split: str
    perturbation: str
    metric: str
    plain: float
    perturbed: float
    fall: float
    """How much worse the perturbed value is. Where lower is better, that is its rise."""
    low: float
    high: float
    p: float
    changed: float | None
    """The share of the items whose instruction or reference was changed, unless none's was."""
    seeds: int


def _is_pair(plain: Scoring, other: Scoring) -> bool:
    """Say whether a scoring is a plain one's own model, under a perturbation."""
    slot = plain.name, plain.dataset, perturbed_split(plain.split, other.perturbation)
    same_model = other.origin.get("plain", plain.predictions) == plain.predictions
    return (
        other.slot == slot and same_model and agree(plain.signature, unperturbed(other.signature))
    )


def _changed(plain: Result, perturbed: Result) -> float:
    before, after = (r.items.select(["item", "instruction", "path"]) for r in (plain, perturbed))
    given = {row["item"]: row for row in before.to_pylist()}
    return fmean(row != given.get(row["item"]) for row in after.to_pylist())


def _falls(
    system: str, plain: Sequence[Result], scorings: Sequence[Scoring], metrics: Sequence[str]
) -> Iterator[Fall]:
    first, results = plain[0], [scoring.load() for scoring in scorings]
    had = [name for name in first.resampled if all(name in r.resampled for r in (*plain, *results))]
    if not (
        names := [name for name in metrics or _USUAL if name in had] or ([] if metrics else had)
    ):
        return
    if first.paths < 2:
        log.warning("A fall's interval needs two paths, and %s has one.", scorings[0].split)
        return
    paired = [replace(result, signature=unperturbed(result.signature)) for result in results]
    place = system, first.dataset, first.split, str(scorings[0].perturbation)
    changed = _changed(first, results[0]) or None
    for found in compare(plain, paired, names, samples=ROUGH_SAMPLES):
        sign = 1 if found.metric in metric_registry()[found.metric].lower_is_better else -1
        low, high = sorted((sign * found.low + 0.0, sign * found.high + 0.0))
        values = found.a, found.b, sign * found.difference + 0.0, low, high, found.p
        yield Fall(*place, found.metric, *values, changed, len(plain))


def _rank(scoring: Scoring) -> tuple[int, str]:
    name = str(scoring.perturbation)
    return PERTURBATIONS.get(name).rank if name in PERTURBATIONS.ours else 100, name


def falls_of(
    scorings: Sequence[Scoring], metrics: Sequence[str] = (), splits: Sequence[str] = ()
) -> list[Fall]:
    """Pair each run's latest perturbed results with the plain ones of their model and sample."""
    perturbed = sorted((s for s in scorings if s.perturbation and s.run == s.name), key=_rank)
    pairs = {
        plain.file: own
        for plain in scorings
        if not plain.perturbation and (own := [s for s in perturbed if _is_pair(plain, s)])
    }
    taken = {s.file for own in pairs.values() for s in own}
    if alone := [f"{s.run} {s.split}" for s in perturbed if s.file not in taken]:
        log.warning("There is no plain result to set %s against.", listing(alone))
    plains = [s for s in scorings if s.file in pairs and s.split in (splits or [s.split])]
    found: list[Fall] = []
    for place in dict.fromkeys((s.dataset, s.split) for s in plains):
        for system, seeds in systems([s for s in plains if (s.dataset, s.split) == place]).items():
            results = {seed.file: seed.load() for seed in seeds}
            # Runs that were perturbed with other draws, or by other code, are not averaged.
            alike: dict[str, list[tuple[Result, Scoring]]] = {}
            for seed in seeds:
                for scoring in pairs[seed.file]:
                    alike.setdefault(scoring.signature, []).append((results[seed.file], scoring))
            for group in alike.values():
                label = system if len(group) == len(seeds) else ",".join(s.run for _, s in group)
                found += _falls(label, [r for r, _ in group], [s for _, s in group], metrics)
    return found


def _shown(metric: str, value: float) -> str:
    return f"{round(scale(metric) * value, decimals(metric)) + 0.0:.{decimals(metric)}f}"


def falls_table(falls: Sequence[Fall], style: Format) -> str:
    """Return a row for each perturbation, after its plain one. CSV and JSON have each fall's."""
    if style in (Format.csv, Format.json) or not falls:
        return render(Fall._fields, falls, style) if falls else ""
    metrics = list(dict.fromkeys(fall.metric for fall in falls))
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for fall in falls:
        place, title = (fall.system, f"{fall.dataset} {fall.split}"), metric_title(fall.metric)
        values = (fall.plain, fall.perturbed, fall.fall, fall.low, fall.high)
        plain, perturbed, by, low, high = (_shown(fall.metric, value) for value in values)
        rows.setdefault((*place, "none"), {})[title] = plain
        rows.setdefault((*place, fall.perturbation), {}).update(
            {
                "Changed": f"{fall.changed:.0%}" if fall.changed else "",
                title: perturbed,
                f"{title} fall": f"{by} ({low} to {high})",
            }
        )
    names = [f"{metric_title(metric)}{end}" for metric in metrics for end in ("", " fall")]
    names = ["Changed", *names] if any(fall.changed for fall in falls) else names
    body = [[*key, *(Marked(own.get(name, "")) for name in names)] for key, own in rows.items()]
    note = (
        "A fall is how much worse a perturbed result is than the same model's plain one, with its "
        f"paired 95% interval over paths{' and seeds' if any(f.seeds > 1 for f in falls) else ''}. "
    )
    if "Changed" in names:
        note += "Changed is the share of the items with another text, or a blocked edge. "
    table = render(["System", "Split", "Perturbation", *names], body, style)
    return f"{table}\n{caption(note + scale_note(metrics), style)}"
