"""GloVe vectors through gensim, parsing only the rows that are needed."""

import math
import tempfile
from collections.abc import Collection, Iterator
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import read_lines
from wayword.features.support.progress import progress

_MAX_LINE = 1 << 20


def _is_number(text: bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _rows(path: Path) -> tuple[int, Iterator[tuple[int, bytes]]]:
    """Return the width and the rows, after word2vec's header if there is one."""
    lines = read_lines(path, _MAX_LINE)
    first = next(lines, (1, b""))
    cells = first[1].split()
    if len(cells) == 2 and all(cell.isdigit() for cell in cells):
        return int(cells[1]), lines
    width = len(list(takewhile(_is_number, reversed(cells[1:]))))
    if not width:
        raise WaywordError(
            f"{path}, line {first[0]}: expected a word and its numbers, separated by spaces. "
            "Use GloVe's text format, such as glove.840B.300d.txt."
        )
    return width, chain([first], lines)


def read_vectors(path: Path, words: Collection[str]) -> dict[str, NDArray[np.float32]]:
    """Return the vectors of those ``words`` that the file has. Of repeats, the first counts."""
    from gensim.models import KeyedVectors

    wanted = {word.encode() for word in words}
    width, rows = _rows(path)
    found: dict[str, bytes] = {}
    for number, line in progress("GloVe", unit="word", iterable=rows):
        line = line.rstrip()
        extra = line.count(b" ") - width
        # A token may hold spaces (". . ." does), so the numbers are counted from the right.
        *token, numbers = line.split(b" ", max(extra, 0) + 1)
        if extra < 0 or (extra and all(map(_is_number, token[1:]))):
            raise WaywordError(
                f"{path}, line {number}: found {width + extra} numbers where the file began with "
                f"{width}. A row is cut short: download the file again."
            )
        if (word := b" ".join(token)) in wanted:
            if not all(_is_number(n) and math.isfinite(float(n)) for n in numbers.split(b" ")):
                raise WaywordError(f"{path}, line {number}: a value is not a finite number.")
            wanted.remove(word)
            found[word.decode()] = numbers
    # gensim takes nine minutes over the whole of 840B and rejects tokens with spaces, so it is
    # given the wanted rows alone, under numbers for names.
    with tempfile.TemporaryDirectory() as scratch:
        subset = Path(scratch, "subset.txt")
        lines = [b"%d %s\n" % row for row in enumerate(found.values())]
        subset.write_bytes(b"%d %d\n" % (len(found), width) + b"".join(lines))
        vectors = KeyedVectors.load_word2vec_format(str(subset))
    return {word: vectors[str(row)] for row, word in enumerate(found)}
