"""The metrics by which a speaker's checkpoint is chosen. They are the scorer's own."""

from collections.abc import Mapping, Sequence

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.text import tokenize
from wayword.scoring.scorer import Scorer


class Validation:
    """Scores a text for each of some routes by BLEU-4, CIDEr and the metric that chooses."""

    def __init__(
        self, episodes: Sequence[Episode], graphs: Mapping[str, NavGraph], chooses: str
    ) -> None:
        self._ids = [episode.path_id for episode in episodes]
        metrics = {"bleu_4", "cider", chooses}
        # Where all routes have the same references, CIDEr is 0 for any text. The scorer refuses to
        # report that, and training keeps the latest of checkpoints that tie.
        if len({frozenset(tuple(tokenize(t)) for t in e.instructions) for e in episodes}) == 1:
            metrics.remove("cider")
        self._scorer = Scorer(episodes, graphs=graphs, metrics=metrics)
        self._scorer.check("instructions")

    def __call__(self, texts: Sequence[str]) -> dict[str, float]:
        scores = self._scorer.corpus(self._ids, texts)
        scores.setdefault("cider", 0.0)
        return scores

    def close(self) -> None:
        self._scorer.close()
