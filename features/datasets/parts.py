"""Parts of people's instructions, with the parts of the routes that they describe."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from random import Random

from wayword.features.episodes import Episode
from wayword.features.language.route_alignment import RouteAligner, is_standing
from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError
from wayword.features.text import Span, is_word, tokenize

MAX_VIEWPOINTS = 100
"""In a route that is cut. R4R's longest has 17."""
_LEAST_CHANCE = 0.3
"""A part is kept if both its ends are this likely to be right."""
_STOPS = (
    *(", and stop.", " and stop.", ", and stop.", " and stop.", ", then stop.", ". Stop."),
    *(" and wait.", " and wait there.", " and stop there.", ". Stop there.", ". Wait there."),
)
_OPENING = re.compile(r"^(\W|(and|then|next|now|finally|after that)\b(?! to\b))+", re.IGNORECASE)
_ENDING = re.compile(r"(\W|\b(and|then)\b)+$", re.IGNORECASE)


@lru_cache(maxsize=1)
def _places(text: str) -> list[int]:
    """Return where each token begins in a text with single spaces, and then the text's end."""
    lower, at, places = "".join(letter.lower()[0] for letter in text), 0, []
    for token in tokenize(text):
        places.append(at := max(lower.find(token, at), at))
        at += len(token)
    return [*places, len(text)]


def part_text(text: str, span: Span) -> str:
    """Return some of a text's tokens as they were typed, without what joins them to the rest."""
    places = _places(text := " ".join(text.split()))
    part = _ENDING.sub("", _OPENING.sub("", text[places[span[0]] : places[span[1]]]))
    return part[:1].upper() + part[1:]


def chunk_words(text: str, spans: Sequence[Span]) -> list[str]:
    tokens = tokenize(text)
    return [" ".join(filter(is_word, tokens[first:end])) for first, end in spans]


def parts_of(
    episode: Episode, spans: Sequence[Sequence[Span]], graph: NavGraph, random: Random
) -> Iterator[Episode]:
    """Yield each run of an instruction's sub-instructions that moves, apart from the whole.

    ``spans`` has each instruction's sub-instructions. A run that does not stop by itself is given
    twice: as it is, and with words that tell the follower to stop.
    """
    if len(episode.path) > MAX_VIEWPOINTS:
        raise WaywordError(
            f"Path {episode.path_id} has over {MAX_VIEWPOINTS} viewpoints, too many to cut."
        )
    nodes = graph.walk(episode.path, f"Path {episode.path_id}")
    aligner = RouteAligner(graph, nodes, episode.heading)
    for number, (text, own) in enumerate(zip(episode.instructions, spans, strict=True)):
        if len(chunks := chunk_words(text, own)) < 2:
            continue
        cuts, standing = aligner.cuts(chunks), list(map(is_standing, chunks))
        at, chance = cuts.argmax(axis=1).tolist(), cuts.max(axis=1).tolist()
        for first, end in combinations(range(len(cuts)), 2):
            moves = at[first] < at[end] and not all(standing[first:end])
            if moves and end - first < len(chunks) and chance[first] * chance[end] >= _LEAST_CHANCE:
                part = part_text(text, (own[first][0], own[end - 1][1]))
                stops = end == len(chunks) or re.search(r"\b(stop|wait)", chunks[end - 1])
                yield Episode(
                    f"{episode.path_id}-{number}-{first}-{end}",
                    episode.scan,
                    episode.path[at[first] : at[end] + 1],
                    float(aligner.headings[at[first]]),
                    (f"{part}.",) if stops else (f"{part}.", part + random.choice(_STOPS)),
                )
