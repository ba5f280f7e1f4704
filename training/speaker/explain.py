"""What a speaker looked at, and where on the route it places each part of an instruction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from wayword.features.datasets.fgr2r import Chunked, reference_spans
from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.support.devices import to_device
from wayword.features.text import MAX_TOKENS, Span
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.texts import encode_texts

_BATCH = 256


@dataclass(frozen=True)
class Explanation:
    """Of a text with M sub-instructions, on a route of T viewpoints."""

    views: list[int]
    """(T,): the view whose objects are read at each viewpoint."""
    aligned: list[list[int]]
    """For each sub-instruction, its viewpoints on KEFA Eq. 8's path, before any margin."""
    attention: Floats
    """(M, T): the decoder's attention, as a mean over each sub-instruction's words."""


@torch.no_grad()
def explain(
    speaker: Describer,
    episodes: Sequence[Episode],
    texts: Sequence[str],
    spans: Sequence[Sequence[Span]],
) -> Iterator[Explanation]:
    """Teacher-force a given text for each route. ``spans`` gives each text's sub-instructions."""
    # Numbered afresh, since a path may have several texts.
    told = [
        replace(episode, path_id=str(i), instructions=(text,))
        for i, (episode, text) in enumerate(zip(episodes, texts, strict=True))
    ]
    numbered = {(str(i), 0): cuts for i, cuts in enumerate(spans)}
    encoded = encode_texts(told, speaker.codec, MAX_TOKENS + 2, numbered)
    routes = speaker.walk(episodes)
    views = np.split(routes.action_view, routes.first[1:])
    for chosen in np.split(np.arange(len(told)), range(_BATCH, len(told), _BATCH)):
        text = to_device(encoded.batch(chosen), speaker.world.features.device)
        weights, aligned = speaker.model.explain(speaker.encode(routes, chosen), text)
        means = text.chunks @ weights / text.chunks.sum(dim=2, keepdim=True).clamp(min=1)
        for i, attention, words in zip(
            chosen, means.cpu().numpy(), aligned.cpu().numpy(), strict=True
        ):
            yield Explanation(
                views[i].tolist(),
                [np.flatnonzero(words[first]).tolist() for first, _ in spans[i]],
                attention[: len(spans[i]), : len(views[i])].astype(np.float64),
            )


def range_overlaps(firsts: Ints, steps: int, human: Ints) -> Floats:
    """Return each chunk's intersection over union with its range in ``human`` (M, 2), from 0.

    A chunk runs from its first viewpoint to the next chunk's, since people's ranges share ends.
    """
    lasts = np.append(firsts[1:], steps - 1)
    shared = np.minimum(lasts, human[:, 1]) - np.maximum(firsts, human[:, 0]) + 1
    shared = np.maximum(shared, 0)
    return np.asarray(shared / (lasts - firsts + human[:, 1] - human[:, 0] + 2 - shared))


def measure_alignment(speaker: Describer, items: Sequence[Chunked]) -> dict[str, float]:
    """Compare a speaker's alignment of people's instructions with FGR2R's chunks and ranges.

    ``overlap`` is of the ranges that dynamic time warping gives, as a mean over chunks.
    ``attention`` is the share of a word's attention inside its chunk's range, over words.
    ``diagonal_`` gives both for an alignment that moves evenly along the route, word by word.
    """
    spans = [reference_spans(item) for item in items]
    explained = explain(speaker, [i.episode for i in items], [i.text for i in items], spans)
    found: dict[str, list[Floats]] = {}
    for item, cuts, seen in zip(items, spans, explained, strict=True):
        steps, human, (starts, ends) = len(seen.views), np.array(item.ranges) - 1, np.array(cuts).T
        chunk, words = np.repeat(np.arange(len(cuts)), ends - starts), ends[-1]
        inside = (human[:, :1] <= np.arange(steps)) & (np.arange(steps) <= human[:, 1:])
        even = np.rint(np.arange(words) / words * (steps - 1)).astype(np.int64)
        measures = {
            "overlap": range_overlaps(np.array([run[0] for run in seen.aligned]), steps, human),
            "attention": (seen.attention * inside).sum(axis=1)[chunk],
            "diagonal_overlap": range_overlaps(even[starts], steps, human),
            "diagonal_attention": inside[chunk, even],
        }
        for name, values in measures.items():
            found.setdefault(name, []).append(values)
    return {name: float(np.concatenate(values).mean()) for name, values in found.items()}
