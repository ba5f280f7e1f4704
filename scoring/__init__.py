"""Metrics of instructions and routes, and the tables that keep them."""

from wayword.scoring.inputs.predictions import ReadOptions
from wayword.scoring.result import Result
from wayword.scoring.scorer import Scorer
from wayword.scoring.significance import Difference, compare
from wayword.scoring.sql import open_scores
from wayword.scoring.tables import publish

__all__ = ["Difference", "ReadOptions", "Result", "Scorer", "compare", "open_scores", "publish"]
