"""GloVe vectors through gensim, parsing only the rows that are needed."""

import math
import tempfile
from collections.abc import Collection, Iterator
from functools import partial
from itertools import count, pairwise, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wayword.features.geometry import Ints
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import read_lines
from wayword.knowledge.blocks import MAX_LINE, line_blocks, too_long
from wayword.knowledge.extracts import Digest, look_up

_ROW = pa.schema({"word": pa.binary(), "text": pa.binary(), "line": pa.int64()})


def _is_number(text: bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _all_finite(numbers: bytes) -> bool:
    try:
        return all(map(math.isfinite, map(float, numbers.split(b" "))))
    except ValueError:
        return False


def _layout(path: Path) -> tuple[int, int]:
    """Return the width, and the number of the line of word2vec's header, or 0 without one."""
    number, line = next(read_lines(path, MAX_LINE), (1, b""))
    cells = line.split()
    if len(cells) == 2 and all(cell.isdigit() for cell in cells):
        return int(cells[1]), number
    width = len(list(takewhile(_is_number, reversed(cells[1:]))))
    if not width:
        raise WaywordError(
            f"{path}, line {number}: expected a word and its numbers, separated by spaces. "
            "Use GloVe's text format, such as glove.840B.300d.txt."
        )
    return width, 0


def _split_row(line: bytes, width: int, where: str) -> tuple[bytes, bytes]:
    """Return a line's word and its numbers."""
    if len(line := line.rstrip()) > MAX_LINE:
        raise too_long(where)
    extra = line.count(b" ") - width
    # A token may hold spaces (". . ." does), so the numbers are counted from the right.
    *token, numbers = line.split(b" ", max(extra, 0) + 1)
    if extra < 0 or (extra and all(map(_is_number, token[1:]))):
        raise WaywordError(
            f"{where}: found {width + extra} numbers where the file began with {width}. A row is "
            "cut short: download the file again."
        )
    return b" ".join(token), numbers


def _count_before(marks: NDArray[np.bool_], positions: Ints) -> Ints:
    """Count the marks before each position. As bits, 64 are counted at once."""
    packed = np.packbits(marks, bitorder="little")
    bits = np.pad(packed, (0, 8 - len(packed) % 8)).view("<u8")
    whole, rest = np.divmod(positions, 64)
    later = np.bitwise_count(bits[whole] >> rest.astype(np.uint64))
    return np.asarray(np.cumsum(np.bitwise_count(bits), dtype=np.int64)[whole] - later)


def _rows(path: Path, cased: bool) -> Iterator[pa.Table]:
    """Check every line, and yield the rows as text: all, or only those of words in lower case."""
    (width, header), first = _layout(path), 1
    for block in line_blocks(path, "GloVe"):
        content = np.frombuffer(block, np.uint8)
        starts = np.append(0, np.flatnonzero(content == ord("\n")) + 1)
        spaces = np.diff(_count_before(content == ord(" "), starts))
        usual = (spaces == width) & (content[starts[1:] - 2] > ord(" "))
        words, numbers = [], []
        for number, (start, end), plain in zip(
            count(first), pairwise(starts.tolist()), usual.tolist()
        ):
            if number <= header:
                continue
            if plain:
                word = block[start : block.index(b" ", start)]
            elif block[start:end].isspace():
                continue
            else:
                word, _ = _split_row(block[start:end], width, f"{path}, line {number}")
            if cased or word == word.lower():
                words.append(word)
                numbers.append(number)
        buffers = [None, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(block)]
        lines = pa.Array.from_buffers(pa.binary(), len(usual), buffers)
        yield pa.table([words, lines.take(np.array(numbers, int) - first), numbers], schema=_ROW)
        first += len(usual)


def check_glove(path: Path, digest: Digest | None = None) -> None:
    """Check a whole file, which also spares later look-ups the reading of it."""
    _look_up(path, [], digest)


def _look_up(path: Path, words: Collection[str], digest: Digest | None) -> list[pa.Table]:
    # The tokeniser and ConceptNet give lower case, so the other rows are seldom worth keeping.
    cased = any(word.encode() != word.encode().lower() for word in words)
    kind = "glove-cased" if cased else "glove"
    return look_up(path, kind, partial(_rows, cased=cased), ["word"], words, digest)


def read_vectors(
    path: Path, words: Collection[str], digest: Digest | None = None
) -> dict[str, NDArray[np.float32]]:
    """Return the vectors of those ``words`` that the file has. Of repeats, the first counts."""
    from gensim.models import KeyedVectors

    width, _ = _layout(path)
    found: dict[str, bytes] = {}
    for table in _look_up(path, words, digest):
        for word, line, number in zip(*table.to_pydict().values(), strict=True):
            if word.decode() not in found:
                _, numbers = _split_row(line, width, where := f"{path}, line {number}")
                if not _all_finite(numbers):
                    raise WaywordError(f"{where}: a value is not a finite number.")
                found[word.decode()] = numbers
    # gensim takes nine minutes over the whole of 840B and rejects tokens with spaces, so it is
    # given the wanted rows alone, under numbers for names.
    with tempfile.TemporaryDirectory() as scratch:
        subset = Path(scratch, "subset.txt")
        lines = [b"%d %s\n" % row for row in enumerate(found.values())]
        subset.write_bytes(b"%d %d\n" % (len(found), width) + b"".join(lines))
        vectors = KeyedVectors.load_word2vec_format(str(subset))
    return {word: vectors[str(row)] for row, word in enumerate(found)}
