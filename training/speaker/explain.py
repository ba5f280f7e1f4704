"""What a speaker looked at, and where on the route it places each part of an instruction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from wayword.features.devices import to_device
from wayword.features.episodes import Episode
from wayword.features.geometry import Floats
from wayword.features.text import PAD, tokenize
from wayword.training.speaker.alignment import align_words
from wayword.training.speaker.generation import TrainedSpeaker
from wayword.training.speaker.routes import walk_routes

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
    speaker: TrainedSpeaker,
    episodes: Sequence[Episode],
    texts: Sequence[str],
    spans: Sequence[Sequence[Sequence[int]]],
) -> Iterator[Explanation]:
    """Feed the decoder a text for each route, so that it need not be the greedy one.

    ``spans`` gives each text's sub-instructions: the first token, and one past the last.
    """
    model, world, vocabulary = speaker.model, speaker.world, speaker.vocabulary
    device = world.features.device
    facts = speaker.entities.facts if speaker.entities else None
    routes = walk_routes(world, episodes, speaker.entities)
    views = np.split(routes.action_view, routes.first[1:])
    for start in range(0, len(episodes), _BATCH):
        chosen = range(start, min(start + _BATCH, len(episodes)))
        words = [vocabulary.encode(tokenize(texts[i])) for i in chosen]
        inputs = torch.full((len(chosen), 1 + max(map(len, words))), PAD)
        chunks = torch.zeros(len(chosen), max(1, *(len(spans[i]) for i in chosen)), inputs.shape[1])
        for row, i in enumerate(chosen):
            # After BOS, position w predicts word w.
            inputs[row, : len(words[row]) + 1] = torch.tensor([vocabulary.bos, *words[row]])
            for number, (first, end) in enumerate(spans[i]):
                chunks[row, number, first:end] = 1
        chunks = chunks.to(device)

        batch = to_device(routes.batch(np.array(chosen)), device)
        memory = model.encoder(batch, world.features, facts)
        states, _ = model.decoder.read(inputs.to(device), memory.dtype)
        keys = model.decoder.attention.key(memory)
        _, weights = model.decoder.attention(states, memory, batch.mask, keys)
        attention = (chunks @ weights / chunks.sum(dim=2, keepdim=True).clamp(min=1)).cpu().numpy()
        aligned = align_words(states, memory, batch.mask, chunks, margin=0).cpu().numpy()
        for row, i in enumerate(chosen):
            yield Explanation(
                views[i].tolist(),
                [np.flatnonzero(aligned[row, first]).tolist() for first, _ in spans[i]],
                attention[row, : len(spans[i]), : len(views[i])].astype(np.float64),
            )
