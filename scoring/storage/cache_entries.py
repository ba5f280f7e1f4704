"""Cache entries, which lie beside a model's predictions and say how they were scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wayword.features.support.files import publish_json, read_record
from wayword.features.support.locations import files_under
from wayword.scoring.result import Result
from wayword.scoring.storage.tables import Scoring, active, publish, read_folder, results_of

_SUFFIX = ".scored"


@dataclass(frozen=True)
class CacheEntry:
    """Saves reading a file of predictions again only to find that it has been scored."""

    predictions: Path
    key: str
    """A digest of the predictions' file and of all that scoring it reads."""
    scores: Path
    run: str
    split: str
    origin: Mapping[str, Any]
    """See ``Scoring.origin``."""
    traced: bool = False
    """Whether the scoring must hold a policy's decisions."""

    @property
    def _file(self) -> Path:
        return self.predictions.with_suffix(_SUFFIX)

    @property
    def why_stale(self) -> str:
        """Why the predictions must be scored, if :meth:`look_up` gives nothing."""
        if self._file.exists():
            return "the settings or the recorded scores changed"
        return "not scored yet"

    def look_up(self, dry_run: bool = False) -> Result | None:
        """Return the run's recorded result of these predictions, and give it the run's name."""
        record = read_record(self._file) or {}
        if record.get("key") != self.key:
            return None
        asked = record["predictions"], record["signature"], record["metrics"]
        for kept in reversed(results_of(self.scores, (self.run, record["dataset"], self.split))):
            if kept.covers(*asked) and (kept.traced or not self.traced):
                result = kept.load()
                misleads = self._misleads({"snapshot": record.get("snapshot"), **kept.origin})
                if not dry_run and (kept.run != self.run or misleads):
                    publish(result, self.run, self.scores, self.origin)
                return result
        return None

    def _misleads(self, recorded: Mapping[str, Any]) -> bool:
        """Say whether a scoring names another origin, as when two models predict alike."""
        facts = "folder", "system" if "system" in recorded else "snapshot"
        return any(recorded.get(fact) != self.origin.get(fact) for fact in facts)

    def publish(self, result: Result) -> None:
        """Record a result under the run's name, and then write the cache entry."""
        publish(result, self.run, self.scores, self.origin)
        record = {
            "key": self.key,
            # A metric that was skipped, say for want of Java, is tried again next time.
            "metrics": [*result.metrics, *result.unavailable],
            "snapshot": self.origin.get("snapshot"),
            "dataset": result.dataset,
            "signature": result.signature,
            "predictions": result.predictions,
        }
        publish_json(self._file, record)


def cache_entries_under(runs: Path) -> dict[str, dict[str, str]]:
    """Map the digest of each scored set of predictions to its run folders, each with a snapshot."""
    found: dict[str, dict[str, str]] = {}
    for name in sorted(files_under(runs)):
        if name.endswith(_SUFFIX) and (record := read_record(runs / name)):
            folder = "/".join(name.split("/")[:2])
            found.setdefault(record["predictions"], {})[folder] = record.get("snapshot")
    return found


def _with_snapshots(scorings: Sequence[Scoring], runs: Path) -> list[Scoring]:
    """Migrate the scorings of version 0.2, whose snapshot only their cache entries recorded."""
    old = [s for s in scorings if "settings" in s.origin and "snapshot" not in s.origin]
    if not old:
        return list(scorings)
    cached, migrated = cache_entries_under(runs), {}
    for scoring in old:
        if snapshot := cached.get(scoring.predictions, {}).get(scoring.origin["folder"]):
            origin = scoring.origin | {"snapshot": snapshot}
            migrated[scoring.file] = replace(scoring, origin=origin)
    return [migrated.get(scoring.file, scoring) for scoring in scorings]


def read_active(scores: Path) -> list[Scoring]:
    """Return the active scorings of a folder, each with all that is recorded of its origin."""
    return _with_snapshots(active(read_folder(scores)), scores.absolute().parent / "runs")
