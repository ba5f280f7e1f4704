"""What a checker says of an instruction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from wayword.features.episodes import Episode

FLAG_THRESHOLD = 0.5
"""A span whose chance of being wrong is above this is flagged."""


class Span(NamedTuple):
    """One claim of an instruction: a motion, such as "turn left", or a landmark."""

    start: int
    """Its first token."""
    end: int
    """One past its last token."""
    text: str
    wrong: float
    """The chance that it is a hallucination."""
    suggestion: str | None
    """The correction. It is empty for words to remove, and None if the span is not flagged."""
    steps: Sequence[int] = ()
    """The route's steps that it is about, from 0."""
    evidence: str | None = None
    """What the route has there: the move, or for a landmark what the views' captions say."""


@dataclass(frozen=True)
class Verdict:
    tokens: list[str]
    claims: list[Span]
    """Every span that was judged, in order."""
    short: float
    """The chance that the instruction leaves out much of the route."""

    def __repr__(self) -> str:
        flagged = ", ".join(
            f"{span.text!r} -> {span.suggestion!r}" if span.suggestion else repr(span.text)
            for span in self.spans
        )
        parts = [f"faithfulness {self.faithfulness:.2f}", flagged and f"flagged {flagged}"]
        parts += ["stops short"] if self.stops_short else []
        return f"<Verdict: {'; '.join(filter(None, parts))}>"

    @property
    def wrong(self) -> list[float]:
        """The chance that each token is wrong: its span's, or 0 for words such as "the"."""
        chances = [0.0] * len(self.tokens)
        for span in self.claims:
            chances[span.start : span.end] = [span.wrong] * (span.end - span.start)
        return chances

    @property
    def spans(self) -> list[Span]:
        """The flagged spans: claims that are likely to be hallucinations."""
        return [span for span in self.claims if span.wrong > FLAG_THRESHOLD]

    @property
    def stops_short(self) -> bool:
        return self.short > FLAG_THRESHOLD

    @property
    def faithfulness(self) -> float:
        """The expected share of claims that are right, from 0 to 1. With no claim it is 0.

        It is scaled down to 0 as the chance of stopping short rises from a half to 1.
        """
        if not self.claims:
            return 0.0
        right = 1 - sum(span.wrong for span in self.claims) / len(self.claims)
        return right * min(1, (1 - self.short) / (1 - FLAG_THRESHOLD))


class Checking(Protocol):
    """A checker with the store that it reads. It is given to the scorer, which loads no torch."""

    def identity(self, scans: Collection[str]) -> str:
        """Return a digest of its weights, and of all that it reads of some scans."""

    def __call__(
        self, routes: Sequence[Episode], texts: Sequence[Sequence[str]]
    ) -> list[list[Verdict]]:
        """Judge each route's texts. The routes' own instructions are not read."""
