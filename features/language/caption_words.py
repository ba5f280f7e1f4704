"""The words of captions: as a bag of words for view features, and as the nouns that they name.

A captioning model writes short English noun phrases joined by prepositions, such as "a kitchen with
a stove next to a counter". Rules serve for those, and need no tagger.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, KeysView, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_WORD = re.compile(r"[^\W\d_]{2,}|\ba\b|[,.;]")
_JOINING = re.compile(
    "[,.;]|a|about|above|across|against|along|an|and|another|are|around|at|attached|be|been|behind|"
    "below|beside|between|bunch|by|can|close|couple|covered|decorated|down|each|filled|for|from|"
    "front|full|group|hang|hanging|hangs|has|have|holding|in|inside|into|is|it|its|laying|leading|"
    "leaning|looking|lot|lots|made|many|middle|mounted|near|neatly|next|of|off|on|one|onto|or|other|"
    "out|outside|over|overlooking|pair|parked|seen|set|several|shining|side|sits|sitting|some|"
    "standing|surrounded|that|the|them|there|this|three|through|to|top|topped|two|under|up|very|"
    "view|with"
)


def _phrases(caption: str) -> list[list[str]]:
    """Return the runs of content words, which function words and verbs of posture separate."""
    phrases: list[list[str]] = [[]]
    for word in _WORD.findall(unicodedata.normalize("NFKC", caption).lower()):
        if _JOINING.fullmatch(word):
            phrases.append([])
        else:
            phrases[-1].append(word)
    return [phrase for phrase in phrases if phrase]


def content_words(caption: str) -> KeysView[str]:
    """Return a caption's content words, each once and in their order."""
    return dict.fromkeys(word for phrase in _phrases(caption) for word in phrase).keys()


def commonest_words(captions: Iterable[str], count: int) -> list[str]:
    """Return the ``count`` content words that are in most captions. Ties go by spelling."""
    views: Counter[str] = Counter()
    for caption, repeats in Counter(captions).items():
        views.update(dict.fromkeys(content_words(caption), repeats))
    return sorted(views, key=lambda word: (-views[word], word))[:count]


def words_by_view(captions: pa.Table) -> pa.Table:
    """Replace a table's column ``caption`` by ``words``, each caption's sorted content words."""
    texts = captions["caption"].combine_chunks().dictionary_encode()
    distinct = [sorted(content_words(text)) for text in texts.dictionary.to_pylist()]
    words = pa.array(distinct, pa.list_(pa.string())).take(texts.indices)
    return captions.drop_columns("caption").append_column("words", words)


def bag_of_words(views: pa.Table, words: Sequence[str]) -> NDArray[np.float16]:
    """Return (views, words): 1 where a row of :func:`words_by_view` holds the word."""
    held = views["words"].combine_chunks()
    columns = pc.index_in(held.flatten(), pa.array(words, pa.string()))
    rows = pc.list_parent_indices(held).filter(columns.is_valid())
    bags = np.zeros((len(views), len(words)), np.float16)
    bags[rows.to_numpy(), columns.drop_null().to_numpy()] = 1
    return bags


def nouns(caption: str) -> list[str]:
    """Return a label for each noun phrase, with aliases from the most specific to the least.

    "a white living room with chairs" gives ``living room,room`` and ``chairs,chair``. The knowledge
    stage uses the first alias that ConceptNet knows.
    """
    labels = []
    for phrase in _phrases(caption):
        head = phrase[-1]
        singular = re.sub(r"(?<=[cs]h)es$|(?<=[^su])s$", "", head)
        labels.append(",".join(dict.fromkeys([" ".join(phrase[-2:]), head, singular])))
    return list(dict.fromkeys(labels))
