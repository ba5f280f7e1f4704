"""Metrics of instructions and routes, and the tables that keep them."""

from wayword.scoring.benchmarks.interface import Benchmark
from wayword.scoring.inputs.predictions import ReadOptions
from wayword.scoring.metrics.interface import CorpusMetric, MeanMetric
from wayword.scoring.result import Result
from wayword.scoring.scorer import Scorer
from wayword.scoring.significance import Difference, compare
from wayword.scoring.split import Batch
from wayword.scoring.storage.sql import open_scores
from wayword.scoring.storage.tables import publish

__all__ = [
    "Batch",
    "Benchmark",
    "CorpusMetric",
    "Difference",
    "MeanMetric",
    "ReadOptions",
    "Result",
    "Scorer",
    "compare",
    "open_scores",
    "publish",
]
