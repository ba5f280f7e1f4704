"""Reading a text file of many gigabytes in blocks of whole lines."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import open_source
from wayword.features.support.progress import progress

MAX_LINE = 1 << 20
_BLOCK = 8 << 20


def line_blocks(path: Path, title: str) -> Iterator[bytes]:
    """Yield blocks that each end with a line feed, unpacking the next while one is used."""
    with (
        open_source(path) as stream,
        ThreadPoolExecutor(1) as reader,
        progress(title, None, "B", unit_scale=True) as bar,
    ):

        def read() -> bytes:
            block, rest = stream.read(_BLOCK), stream.readline(MAX_LINE + 1)
            if len(rest) > MAX_LINE:
                raise too_long(path)
            if len(block) > MAX_LINE and block[-MAX_LINE:].isspace():
                raise WaywordError(
                    f"{path} has more than {MAX_LINE:,} bytes of blank lines in a row. Check that "
                    "this is the right file."
                )
            return block + rest

        block = read().removeprefix(BOM_UTF8)
        while block:
            following = reader.submit(read)
            yield block if block.endswith(b"\n") else block + b"\n"
            bar.update(len(block))
            block = following.result()


def too_long(where: object) -> WaywordError:
    """Return the error for a line that is longer than any of a right file."""
    return WaywordError(
        f"{where}: a line is longer than the limit of {MAX_LINE:,} bytes. Check that this is the "
        "right file, and that its lines end in LF or CRLF."
    )
