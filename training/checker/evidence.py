"""Which steps of a route each claim is about, and what the route has there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.scoring.verdicts import Span, Verdict
from wayword.training.checker import claims
from wayword.training.data.verbaliser import WordedStep, any_view_texts, worded_steps

_KEPT_SCANS = 100


def likely_steps(chances: Sequence[float]) -> tuple[int, ...]:
    """Return the likeliest step, with each neighbour that is at least half as likely."""
    best = max(range(len(chances)), key=chances.__getitem__)
    near = range(max(best - 1, 0), min(best + 2, len(chances)))
    return tuple(step for step in near if 2 * chances[step] >= chances[best])


def _evidence(
    span: Span, piece: claims.Piece, steps: Sequence[WordedStep], views: Sequence[Sequence[str]]
) -> str | None:
    if piece.kind == "motion":
        return " ".join(f"Step {n}: {steps[n].move.lower()}." for n in span.steps)
    if steps[span.steps[0]].sight is None:
        return None
    wanted = claims.meaning(piece)
    for n in span.steps:
        for caption in (views[n][steps[n].view], *views[n]):
            if wanted in claims.mentioned(caption):
                return f'Step {n}: a view shows "{caption.rstrip(" .")}".'
    first, noun = span.steps[0], piece.words[claims.noun(piece)]
    return f'Step {first}: no view mentions "{noun}". Ahead is "{steps[first].sight}".'


class Evidence:
    """Words the evidence for claims: a motion's is the move, and a landmark's is a caption."""

    def __init__(self, snapshot: Snapshot) -> None:
        kept = lru_cache(_KEPT_SCANS)
        self._graph = kept(lambda scan: load_graph(snapshot.open("graphs", scan), scan))
        self._texts = kept(partial(any_view_texts, snapshot))

    def __call__(self, route: Episode, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Return the verdicts on one route's texts, with evidence at each claim's steps."""
        graph, texts = self._graph(route.scan), self._texts(route.scan)
        steps = worded_steps(graph, [graph.index[v] for v in route.path], route.heading, texts)
        views = [texts.get(viewpoint, ()) for viewpoint in route.path]
        found = []
        for verdict in verdicts:
            pieces = (piece for piece in claims.pieces(verdict.tokens) if piece.kind != "filler")
            spans = [
                span._replace(evidence=_evidence(span, piece, steps, views))
                for span, piece in zip(verdict.claims, pieces, strict=True)
            ]
            found.append(replace(verdict, claims=spans))
        return found
