"""Dependency parsers. Both read the speaker's own tokens, so their results need no alignment."""

import os
import re
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal, Protocol

from wayword.features.language.chunker import Word
from wayword.features.support.errors import UnavailableError
from wayword.features.support.files import cache_folder
from wayword.features.support.java.maven import Jar, fetch
from wayword.features.support.java.runtime import JavaWorker, find_java

ParserName = Literal["stanza", "corenlp"]

CORENLP = (
    Jar(
        "edu.stanford.nlp",
        "stanford-corenlp",
        "4.5.10",
        "f813ce4ed7319d79225f2a520d40733075c6b3500dd0b81ee069229e461aab43",
        9_118_725,
    ),
    Jar(
        "edu.stanford.nlp",
        "stanford-corenlp",
        "4.5.10",
        "a5da9f6feb35a0fd2ea2cbe8909bede3952965b238a68c833ae3e031ed9026a0",
        474_409_531,
        "models",
    ),
)

# CoreNLP's tagger learned from news, and reads "exit the room" or "walk past" as noun phrases.
_COMMANDS = re.compile(
    "climb|continue|cross|descend|enter|exit|face|follow|go|head|keep|leave|make|move|pass|"
    "proceed|stand|stay|step|stop|take|travel|turn|veer|wait|walk"
)
_BEFORE_COMMAND = frozenset(("and", "then", ",", "now", "please", "but"))


class Parser(Protocol):
    def parse(self, sentences: Sequence[Sequence[str]]) -> list[list[Word]]: ...

    def close(self) -> None: ...


def _word(text: str, head: int, relation: str) -> Word:
    return Word(text, head - 1, relation.partition(":")[0])


def _as_written(tokens: Sequence[str]) -> list[str]:
    return [tokens[0].capitalize(), *tokens[1:]]


def _command_tags(tokens: Sequence[str]) -> list[str | None]:
    return [
        "VB"
        if _COMMANDS.fullmatch(token) and (i == 0 or tokens[i - 1] in _BEFORE_COMMAND)
        else None
        for i, token in enumerate(tokens)
    ]


class CoreNlpParser:
    """CoreNLP 4's neural parser. SPICE's CoreNLP 3.6 will not do: it gives version 1 relations."""

    def __init__(self) -> None:
        find_java()
        service = "wayword.features.language.corenlp_service:DependencyService"
        self._worker = JavaWorker(service, [fetch(jar) for jar in CORENLP], ["-Xmx2g"])

    def parse(self, sentences: Sequence[Sequence[str]]) -> list[list[Word]]:
        written = [_as_written(tokens) for tokens in sentences]
        parses = self._worker.call("parse", written, [_command_tags(s) for s in sentences])
        return [
            [_word(token, *arc) for token, arc in zip(tokens, arcs, strict=True)]
            for tokens, arcs in zip(sentences, parses, strict=True)
        ]

    def close(self) -> None:
        self._worker.close()


def stanza_words(document: Any) -> list[list[Word]]:
    """Convert a stanza document."""
    return [
        [_word(word.text.lower(), word.head, word.deprel) for word in sentence.words]
        for sentence in document.sentences
    ]


class StanzaParser:
    """stanza's English pipeline, whose models are downloaded when they are not on disk."""

    def __init__(self) -> None:
        import stanza
        from filelock import FileLock

        cache_folder().mkdir(parents=True, exist_ok=True)
        folder = stanza.resources.common.DEFAULT_MODEL_DIR
        if os.environ.get("WAYWORD_CACHE") and not os.environ.get("STANZA_RESOURCES_DIR"):
            folder = str(cache_folder() / "stanza")
        try:
            with FileLock(cache_folder() / "stanza.lock"):
                self._pipeline = stanza.Pipeline(
                    "en",
                    dir=folder,
                    processors="tokenize,pos,lemma,depparse",
                    tokenize_pretokenized=True,
                    download_method=stanza.DownloadMethod.REUSE_RESOURCES,
                    logging_level="WARN",
                )
        except Exception as error:  # stanza lets through the errors of two download clients
            raise UnavailableError(
                f"stanza's English model could not be loaded ({type(error).__name__}). Download "
                f"it with stanza.download('en', {folder!r}), or use --set "
                "subinstructions.parser=corenlp."
            ) from error

    def parse(self, sentences: Sequence[Sequence[str]]) -> list[list[Word]]:
        return stanza_words(self._pipeline([_as_written(tokens) for tokens in sentences]))

    def close(self) -> None:
        del self._pipeline


def open_parser(name: ParserName) -> Parser:
    return CoreNlpParser() if name == "corenlp" else StanzaParser()


def parser_identity(name: ParserName) -> str:
    """Name a parser's weights without loading them. A stanza release pins its models' hashes."""
    if name == "corenlp":
        return f"corenlp {CORENLP[1].sha256}"
    try:
        return f"stanza {version('stanza')}"
    except PackageNotFoundError:
        raise UnavailableError(
            'stanza is not installed. In the Wayword checkout run: pip install ".[stanza]", or '
            "use --set subinstructions.parser=corenlp."
        ) from None
