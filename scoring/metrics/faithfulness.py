"""Faithfulness: how free an instruction is of hallucinations, by a trained checker."""

from wayword.scoring.metrics.interface import Columns, MeanMetric
from wayword.scoring.signatures import OWN_PART
from wayword.scoring.split import Batch


class Faithfulness(MeanMetric):
    kind = "faithfulness"
    rank = 65
    english = True
    reads_references = False

    def needs(self) -> str | None:
        has_routes = self.split.checker is not None and self.split.references.episodes
        return None if has_routes else "a dataset with routes, and a trained checker (--checker)"

    def signature(self) -> list[str]:
        assert self.split.checker is not None
        scans = {episode.scan for episode in self.split.references.episodes.values()}
        return [f"{OWN_PART}checker:{self.split.checker.identity(scans)[:12]}"]

    def compute(self, batch: Batch) -> Columns:
        assert self.split.checker is not None
        texts: dict[str, list[str]] = {}
        for path, text in zip(batch.paths, batch.texts, strict=True):
            texts.setdefault(path, []).append(text)
        routes = [self.split.references.episodes[path] for path in texts]
        judged = self.split.checker(routes, list(texts.values()))
        of_path = dict(zip(texts, map(iter, judged), strict=True))
        verdicts = [next(of_path[path]) for path in batch.paths]
        return {
            "faithfulness": [verdict.faithfulness for verdict in verdicts],
            "spans": [list(map(tuple, verdict.claims)) for verdict in verdicts],
            "stops_short": [verdict.short for verdict in verdicts],
        }
