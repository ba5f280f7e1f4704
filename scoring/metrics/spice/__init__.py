"""SPICE (Anderson et al. 2016) and SPICE-D: the official parser's tuples, matched in DuckDB."""

from functools import cached_property

import numpy as np

from wayword.features.support.java.runtime import find_java
from wayword.scoring.metrics.interface import Columns, MeanMetric
from wayword.scoring.metrics.spice.matching import spice_scores
from wayword.scoring.metrics.spice.parser import SpiceParser
from wayword.scoring.split import Batch


class Spice(MeanMetric):
    kind = "spice"
    names = (
        *("spice", "spice_d", "spice_d_released"),
        *("spice_object", "spice_attribute", "spice_relation"),
    )
    rank = 10
    english = True

    @cached_property
    def _parser(self) -> SpiceParser:
        return SpiceParser()

    def check_tools(self) -> None:
        find_java()

    def compute(self, batch: Batch) -> Columns:
        used = {path: i for i, path in enumerate(dict.fromkeys(batch.paths))}
        graphs = self._parser.graphs(
            [*([text] for text in batch.candidates), *(self.split.tokenised[p] for p in used)],
            [
                *(f"the prediction {item}" for item in batch.items),
                *(f"a reference of path {path}" for path in used),
            ],
        )
        count, paths = len(batch.items), np.array([used[path] for path in batch.paths])
        phrases = np.array([[len(part) for part in found] for found in batch.directions])
        scores = spice_scores(graphs[:count], paths, graphs[count:], self._parser.synsets, phrases)
        return scores.metrics | {
            "candidate_tuples": scores.candidate_tuples,
            "reference_tuples": scores.reference_tuples,
        }

    def close(self) -> None:
        self._parser.close()
