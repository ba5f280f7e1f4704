"""The sub-instructions of generated texts, which the store does not hold."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

from wayword.features.language.parsers import Parser, ParserName, open_parser, parser_identity
from wayword.features.language.subinstructions import split_sentences, subinstruction_spans
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import UnavailableError
from wayword.features.support.files import fingerprint
from wayword.features.text import Span, tokenize
from wayword.scoring.storage.cache import TextCache


class Chunker:
    """Starts a parser only for texts that are not cached, and keeps it for the next run's."""

    def __init__(self) -> None:
        self._parsers: dict[ParserName, Parser] = {}

    def _parse(self, name: ParserName, texts: list[str]) -> list[list[Span]]:
        if name not in self._parsers:
            self._parsers[name] = open_parser(name)
        return subinstruction_spans(texts, self._parsers[name])

    def spans(
        self, snapshot: Snapshot, texts: Sequence[str]
    ) -> tuple[list[list[Span]], str | None]:
        """Cut texts as the training set was cut. Failing that, give sentences and say why."""
        reason = "The store was built without a parser."
        if partitions := snapshot.tables.get("subinstructions"):
            name = next(iter(partitions.values())).meta["parser"]
            try:
                kept = TextCache(f"subinstructions-1-{fingerprint(parser_identity(name))[:12]}")
                spans = kept.fill(texts, partial(self._parse, name))
                return [spans[text] for text in texts], None
            except UnavailableError as error:
                reason = str(error)
        lengths = (map(len, split_sentences(tokenize(text))) for text in texts)
        return (
            [list(pairwise(accumulate(sizes, initial=0))) for sizes in lengths],
            f"The rows are whole sentences, not sub-instructions. {reason}",
        )

    def close(self) -> None:
        while self._parsers:
            self._parsers.popitem()[1].close()
