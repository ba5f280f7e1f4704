"""METEOR 1.5 (Denkowski and Lavie 2014)."""

from wayword.features.geometry import Floats
from wayword.features.support.java.runtime import find_java
from wayword.scoring.metrics.interface import Columns, CorpusMetric
from wayword.scoring.metrics.meteor.statistics import meteor, meteor_statistics
from wayword.scoring.split import Batch


class Meteor(CorpusMetric):
    kind = "meteor"
    rank = 40
    english = waits = True

    def check_tools(self) -> None:
        find_java()

    def compute(self, batch: Batch) -> Columns:
        statistics = meteor_statistics(batch.candidates, batch.references)
        return {"meteor": meteor(statistics), "meteor_statistics": statistics}

    @classmethod
    def corpus(cls, name: str, sums: Floats) -> Floats:
        return meteor(sums)
