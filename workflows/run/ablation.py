"""Table 3 of the KEFA paper: each preset's scores, and how its alignment agrees with people's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wayword.features.datasets.fgr2r import read_fgr2r
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.files import file_digest, publish_json, read_record
from wayword.training.engine.keys import cache_key, digests
from wayword.training.engine.record import model_digest
from wayword.workflows.run.evaluation import Scored
from wayword.workflows.run.journal import Journal
from wayword.workflows.run.means import Values, seed_means
from wayword.workflows.run.trials import Trial

_MEASURES = "overlap", "attention"


def _alignment(run: Scored, snapshot: Snapshot, labels: Path, journal: Journal) -> dict[str, float]:
    read = [p for p in snapshot.partitions if p.table not in ("episodes", "subinstructions")]
    model = model_digest(run.checkpoint)
    key = cache_key(model=model, reads=digests(read), labels=file_digest(labels))
    record = run.checkpoint.parent / f"alignment-{key}.json"

    def measure() -> None:
        from wayword.training.speaker.explain import measure_alignment
        from wayword.training.speaker.inference import LoadedSpeaker

        items = read_fgr2r(labels, with_ranges=True)
        speaker = LoadedSpeaker(run.checkpoint).describer(snapshot, {i.episode.scan for i in items})
        publish_json(record, measure_alignment(speaker, items))

    journal.do("align", run.run, None if read_record(record) else "not measured yet", measure)
    return dict(read_record(record))


def ablation_rows(
    trials: Sequence[Trial],
    scored: Sequence[Scored],
    snapshot: Snapshot,
    labels: Path | None,
    journal: Journal,
) -> list[dict[str, Any]]:
    """Return a row for each split, preset and metric, and then those of the alignment."""
    speakers = (trial.recipe.speaker for trial in trials if trial.sets)
    presets = {speaker.name: str(speaker.preset) for speaker in speakers if speaker}
    runs = [run for run in scored if run.run in presets]
    values: list[Values] = [(r.split, presets[r.run], r.result.metrics) for r in runs]
    if labels and runs:
        for name, run in {run.run: run for run in runs}.items():
            measured = _alignment(run, snapshot, labels, journal)
            values.append(("alignment", presets[name], {m: measured[m] for m in _MEASURES}))
        values.append(("alignment", "diagonal", {m: measured[f"diagonal_{m}"] for m in _MEASURES}))
    return seed_means(values, "table", "preset")
