"""How texts are tokenised before any metric sees them. This alone moves BLEU-4 by over a point."""

import subprocess
from collections.abc import Sequence
from typing import Literal

from wayword.features.support.errors import UnavailableError, WaywordError
from wayword.features.support.java.runtime import INSTALL_JAVA, find_java
from wayword.features.text import is_unspaced, tokenize
from wayword.scoring.jars import coco_file
from wayword.scoring.storage.cache import TextCache

Protocol = Literal["r2r", "coco"]

# COCO also lists the bracket tokens, but in upper case, so it never removes them.
_COCO_PUNCTUATION = frozenset(
    ("''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";")
)


def _ptb(texts: list[str]) -> list[str]:
    jar = coco_file("tokenizer/stanford-corenlp-3.4.1.jar")
    command = [find_java(), "-Dfile.encoding=UTF-8", "-Duser.language=en", "-cp", jar]
    done = subprocess.run(
        [
            *map(str, command),
            "edu.stanford.nlp.process.PTBTokenizer",
            "-preserveLines",
            "-lowerCase",
        ],
        # The tokeniser looks past the end of a line. A word between texts keeps them apart.
        input="".join(f"{text}\nx\n" for text in texts).encode(),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[-300:]
        raise UnavailableError(f"The PTB tokeniser did not run ({reason}). {INSTALL_JAVA}")
    lines = done.stdout.decode().split("\n")
    if [line.strip() for line in lines[1::2]] != ["x"] * len(texts):
        raise WaywordError("The PTB tokeniser joined or split lines. Remove markup from the texts.")
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in _COCO_PUNCTUATION)
        for line in lines[: 2 * len(texts) : 2]
    ]


def prepare(texts: Sequence[str], protocol: Protocol) -> list[str]:
    """Return each text as tokens joined by spaces. Line breaks count as spaces.

    ``r2r`` is KEFA's protocol: the R2R tokeniser, punctuation kept. ``coco`` is pycocoevalcap's:
    the PTB tokeniser, punctuation removed. Both cut a script without spaces into characters.
    """
    if protocol == "r2r":
        return [" ".join(tokenize(text)) for text in texts]
    flat = [" ".join(tokenize(text) if is_unspaced(text) else text.split()) for text in texts]
    tokenised = TextCache("ptb-3.4.1").fill(flat, _ptb)
    return [tokenised[text] for text in flat]
