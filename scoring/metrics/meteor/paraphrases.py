"""The part of METEOR's paraphrase table that some texts can match."""

import gzip
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from wayword.features.support.files import cache_folder, open_source, publishing
from wayword.scoring.jars import coco_file

_BLOCK = 1 << 20


def _converted() -> pa.Table:
    """Read the official table as rows of a phrase, with its paraphrases a line each."""
    parts, lines = [], pa.array([], pa.string())
    with open_source(coco_file("meteor/data/paraphrase-en.gz")) as stream:
        # Read whole, its 270 MB and their copies take as long again to allocate.
        for block in csv.open_csv(
            stream,
            csv.ReadOptions(column_names=["line"], block_size=_BLOCK),
            csv.ParseOptions(delimiter="\x01", quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(column_types={"line": pa.string()}, check_utf8=False),
        ):
            lines = pa.concat_arrays([lines, block["line"]])
            # An entry is three lines: a probability, which METEOR never reads, and two phrases.
            entries = np.arange(0, len(lines) - 2, 3)
            runs = pc.run_end_encode(lines.take(entries + 1))
            others = pa.ListArray.from_arrays(np.append(0, runs.run_ends), lines.take(entries + 2))
            columns = {"phrase": runs.values, "paraphrases": pc.binary_join(others, "\n")}
            parts.append(pa.table(columns))
            lines = lines[3 * len(entries) :]
    return pa.concat_tables(parts)


def _table() -> pa.Table:
    """Return the table from the cache, converting the official one if it is not whole there."""
    file = cache_folder() / "scoring" / "meteor-1.5-table" / "paraphrases.parquet"
    try:
        with pq.ParquetFile(file, page_checksum_verification=True) as cached:
            return cached.read(use_threads=False)
    except (pa.ArrowException, OSError):
        table = _converted()
    with suppress(OSError), publishing(file) as temporary:
        pq.write_table(
            table, temporary, compression="lz4", use_dictionary=False, write_page_checksum=True
        )
    return table


def write_paraphrases(texts: Iterable[str], path: Path) -> None:
    """Write, in their order, the paraphrases whose words and pairs of words are all in some texts.

    No other can match, and loading all five million is most of METEOR's running time.
    """
    lines = [text.split() for text in texts]
    words = pa.array({word for line in lines for word in line}, pa.string())
    pairs = {pair for line in lines for pair in pairwise(line)}

    def possible(phrases: pa.Array) -> pa.Array:
        """Return the positions of the phrases that could be in a text."""
        split = pc.split_pattern(phrases, " ")
        known = pc.is_in(split.flatten(), words).to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(np.logical_and.reduceat(known, split.offsets.to_numpy()[:-1]))
        adjacent = [pairs.issuperset(pairwise(phrase)) for phrase in split.take(rows).to_pylist()]
        return pa.array(rows[adjacent])

    table = _table()
    table = table.take(possible(table["phrase"].combine_chunks()))
    listed = pc.split_pattern(table["paraphrases"].combine_chunks(), "\n")
    kept = possible(listed.flatten())
    phrases = table["phrase"].take(listed.value_parent_indices().take(kept)).to_pylist()
    entries = zip(phrases, listed.flatten().take(kept).to_pylist(), strict=True)
    text = "".join(f"0\n{phrase}\n{other}\n" for phrase, other in entries)
    path.write_bytes(gzip.compress(text.encode(), compresslevel=1))
