"""How a speaker's learned alignment agrees with the path ranges that people gave in FGR2R."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from wayword.features.devices import to_device
from wayword.features.extract.fgr2r import Chunked, reference_spans
from wayword.features.geometry import Floats, Ints
from wayword.training.speaker.alignment import align_words
from wayword.training.speaker.generation import TrainedSpeaker
from wayword.training.speaker.routes import walk_routes
from wayword.training.speaker.texts import encode_texts

_BATCH = 256


def range_overlaps(firsts: Ints, steps: int, human: Ints) -> Floats:
    """Return each chunk's intersection over union with its range in ``human`` (M, 2), from 0.

    A chunk runs from its first viewpoint to the next chunk's, since people's ranges share ends.
    """
    lasts = np.append(firsts[1:], steps - 1)
    shared = np.minimum(lasts, human[:, 1]) - np.maximum(firsts, human[:, 0]) + 1
    shared = np.maximum(shared, 0)
    return np.asarray(shared / (lasts - firsts + human[:, 1] - human[:, 0] + 2 - shared))


@torch.no_grad()
def measure_alignment(speaker: TrainedSpeaker, items: Sequence[Chunked]) -> dict[str, float]:
    """Read people's instructions, cut into FGR2R's own chunks, and compare three things.

    ``overlap`` is of the ranges that dynamic time warping gives, as a mean over chunks.
    ``attention`` is the share of a word's attention inside its chunk's range, over words.
    ``diagonal_`` gives both for an alignment that moves evenly along the route, word by word.
    """
    episodes = [
        replace(item.episode, path_id=str(i), instructions=(item.text,))
        for i, item in enumerate(items)
    ]
    spans = {(str(i), 0): reference_spans(item) for i, item in enumerate(items)}
    longest = max(group[-1][1] for group in spans.values()) + 2
    texts = encode_texts(episodes, speaker.vocabulary, longest, spans)
    routes = walk_routes(speaker.world, episodes, speaker.entities)
    facts = speaker.entities.facts if speaker.entities else None
    features, decoder = speaker.world.features, speaker.model.decoder
    found: dict[str, list[Floats]] = {}
    for chosen in np.array_split(np.arange(len(items)), -(-len(items) // _BATCH)):
        route = to_device(routes.batch(chosen), features.device)
        text = to_device(texts.batch(chosen), features.device)
        memory = speaker.model.encoder(route, features, facts)
        states, _ = decoder.read(text.inputs, memory.dtype)
        _, weights = decoder.attention(states, memory, route.mask, decoder.attention.key(memory))
        targets = align_words(states, memory, route.mask, text.chunks, margin=0)
        for i, attention, aligned in zip(
            chosen, weights.cpu().numpy(), targets.cpu().numpy(), strict=True
        ):
            steps, words = routes.length[i], texts.length[i] - 1
            human = np.array(items[i].ranges) - 1
            starts = np.array([start for start, _ in spans[str(i), 0]])
            first, last = human[texts.chunk[i, :words]].T[..., None]
            inside = (first <= np.arange(steps)) & (np.arange(steps) <= last)
            even = np.rint(np.arange(words) / words * (steps - 1)).astype(np.int64)
            measures = {
                "overlap": range_overlaps(aligned[starts].argmax(axis=1), steps, human),
                "attention": (attention[:words, :steps] * inside).sum(axis=1),
                "diagonal_overlap": range_overlaps(even[starts], steps, human),
                "diagonal_attention": inside[np.arange(words), even],
            }
            for name, values in measures.items():
                found.setdefault(name, []).append(values)
    return {name: float(np.concatenate(values).mean()) for name, values in found.items()}
