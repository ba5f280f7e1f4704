"""The metrics by which a speaker's checkpoint is chosen. They are the scorer's own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wayword.features.datasets.interface import Entry
from wayword.features.datasets.r2r import R2R
from wayword.features.episodes import Episode
from wayword.scoring.inputs.references import References
from wayword.scoring.metrics.interface import additive, families
from wayword.scoring.result import item_table
from wayword.scoring.split import Batch, Split


class Validation:
    """Scores a text for each of some routes by BLEU-4, CIDEr and the metric that chooses."""

    def __init__(self, episodes: Sequence[Episode], split: str, chooses: str) -> None:
        references = References(Path(split), "", split, R2R(), tuple(map(Entry, episodes)))
        self._split, self._paths = Split(references, "r2r", "r2r", None), list(references.texts)
        self._names = {name: families()[name] for name in ("bleu_4", "cider", chooses)}
        self._metrics = [family(self._split) for family in dict.fromkeys(self._names.values())]

    def __call__(self, texts: list[str]) -> dict[str, float]:
        batch, columns = Batch(self._split, self._paths, self._paths, texts), {}
        for metric in self._metrics:
            columns.update(metric.compute(batch))
        items = item_table({"item": self._paths, "weight": np.ones(len(texts)), **columns})
        return {name: additive(items, name).corpus() for name in self._names}
