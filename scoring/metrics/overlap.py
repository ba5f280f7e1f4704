"""BLEU, CIDEr-D and ROUGE-L, which count what a candidate shares with its references."""

from wayword.features.geometry import Floats
from wayword.scoring.metrics.interface import Columns, CorpusMetric, MeanMetric
from wayword.scoring.ngrams import bleu, rouge_l
from wayword.scoring.split import Batch


class Bleu(CorpusMetric):
    kind = "bleu"
    names = ("bleu_1", "bleu_2", "bleu_3", "bleu_4")
    rank = 20

    def compute(self, batch: Batch) -> Columns:
        statistics = batch.ngrams.bleu_statistics
        values = {name: self.corpus(name, statistics) for name in self.names}
        return values | {"bleu_statistics": statistics}

    @classmethod
    def corpus(cls, name: str, sums: Floats) -> Floats:
        return bleu(sums, int(name[-1]))


class Cider(MeanMetric):
    kind = "cider"
    rank = 30

    def inapplicable(self, batch: Batch) -> dict[str, str]:
        first, *others = self.split.tokenised.values()
        reason = (
            "It weighs each n-gram by how few paths have it, so it needs two paths with "
            f"different references, and {self.split.references.file} has none."
        )
        return {"cider": reason} if all(set(texts) == set(first) for texts in others) else {}

    def compute(self, batch: Batch) -> Columns:
        return {"cider": batch.ngrams.cider}


class Rouge(MeanMetric):
    kind = "rouge_l"
    rank = 50

    def compute(self, batch: Batch) -> Columns:
        return {"rouge_l": list(map(rouge_l, batch.candidates, batch.references))}
