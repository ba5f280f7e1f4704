"""What a speaker looked at, and where on the route it places each part of an instruction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats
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
    """Feed the decoder a text for each route, so that it need not be the greedy one.

    ``spans`` gives each text's sub-instructions.
    """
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
