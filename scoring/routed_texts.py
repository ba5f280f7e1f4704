"""The texts of a file that has their routes: a dataset, or a system's output in its layout.

`wayword check` and `wayword build` stream such a file, which may hold a million texts. They are
decoded and cleaned by the code that `wayword score` uses.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wayword.features.datasets import hear
from wayword.features.datasets.interface import Entry
from wayword.features.datasets.reading import Record, layout_of, read_entries, read_records
from wayword.features.datasets.rows import OWN_FIELDS, RouteLayout, row_id
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import starts_with
from wayword.features.support.records import (
    PARQUET_MAGIC,
    as_id,
    field_name,
    leaves,
    parquet_records,
    stream_json_items,
)
from wayword.features.text import is_unspaced
from wayword.scoring.inputs.fields import GIVEN, IGNORED, PREDICTED, SENTENCE_WORDS, TWO_WORDS
from wayword.scoring.inputs.markup import Markup
from wayword.scoring.inputs.predictions import ReadOptions, candidates, named_field
from wayword.scoring.inputs.values import is_tokens, plain
from wayword.scoring.result import cleaning_note

_GROUP = 1024
"""How many items are read together."""


def _groups(items: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield items in groups. A few last ones join the group before, since a majority decides."""
    left = iter(items)
    group = list(islice(left, _GROUP))
    while len(following := list(islice(left, _GROUP))) == _GROUP:
        yield group
        group = following
    yield group + following


def _own_texts(record: dict[str, Any]) -> list[str]:
    return [
        text for text in leaves([record.get(name) for name in OWN_FIELDS]) if isinstance(text, str)
    ]


def _other_texts(value: Any, record: dict[str, Any]) -> list[str]:
    """Return the texts in a field's value that are not the record's own instructions."""
    own = _own_texts(record)
    if is_tokens(value, str) and not any(" " in token for token in value):
        value = "" if value[0] in leaves(record.get("path")) else " ".join(value)
    texts = (text for text in leaves(value) if isinstance(text, str) and text not in own)
    return [text for text in texts if TWO_WORDS.search(text) or is_unspaced(text)]


def _is_text_or_message(value: Any) -> bool:
    return isinstance(value, str) or (
        type(value) is dict and ("text" in value or "content" in value)
    )


def _could_be_a_systems(name: str, records: Sequence[dict[str, Any]]) -> bool:
    """Say whether a field is named as a prediction and has text, or has sentences throughout."""
    values = [record.get(name) for record in records]
    texts = (text for pair in zip(values, records, strict=True) for text in _other_texts(*pair))
    if PREDICTED.fullmatch(name):
        blank = all(value in (None, "") for value in values)
        return blank or any(texts) or any(is_tokens(value, int) for value in values)
    parts = (part for v in values for part in (v if isinstance(v, list) else [v]))
    label = len(values) > 1 and values.count(values[0]) == len(values)
    if GIVEN.fullmatch(name) or label or not all(map(_is_text_or_message, parts)):
        return False
    return any(len(text.split()) >= SENTENCE_WORDS or is_unspaced(text) for text in texts)


class RoutedTexts:
    """A file's entries, with the texts of one field. It can be iterated more than once.

    Args:
        option: How messages begin an option's name: ``--``, or a recipe's ``texts.train.``.
        prefer_systems: Whether a field that is named as a prediction is read in place of people's
            instructions. If not, a file with both needs the option.
    """

    def __init__(
        self, file: Path, options: ReadOptions, option: str = "--", prefer_systems: bool = True
    ) -> None:
        self.file, self._options, self._option = file, options, option
        self.cleaned = 0
        opening = next(_groups(self._records()))
        where, first = opening[0]
        records = [record for _, record in opening]
        self._known = layout_of(opening[0]).fields
        self._own = next((name for name in OWN_FIELDS if name in first), None)
        self.field = self._chosen_field(records, prefer_systems)
        if options.id_column:
            named_field(options.id_column, records, str(file), f"{option}id-column")
        other_field = self.field != (self._own or "instructions")
        self._rewrites = bool(other_field or options.id_column or options.vocabulary)
        rows = self._as_rows(opening[:1]) if self._rewrites else []
        self.layout = layout_of(next(iter(rows), (where, first)))
        # Other layouts compose their texts, as CVDN's does of a dialogue and its tags.
        self._in_a_field = isinstance(self.layout, RouteLayout)
        if self._rewrites and not self._in_a_field:
            raise WaywordError(
                f"{file} is {self.layout.kind}'s, whose texts cannot be taken from {self.field}. "
                "Write them in R2R's layout."
            )
        people = [] if self.field in OWN_FIELDS else chain.from_iterable(map(_own_texts, records))
        self._markup = Markup(people, "--verbatim" if option == "--" else f"{option}verbatim=true")

    @property
    def reading(self) -> str:
        """Say which field was read, and how many texts the last pass cleaned."""
        if not self._in_a_field:
            return f"The texts were read as {self.layout.kind}'s."
        read = f"The texts were read from {self.field}."
        return read if self._options.verbatim else f"{read} {cleaning_note(self.cleaned)}"

    def _records(self) -> Iterator[Record]:
        in_parquet = starts_with(self.file, PARQUET_MAGIC)
        values = (parquet_records if in_parquet else stream_json_items)(self.file)
        return read_records(values, self.file)[1]

    def _rivals(self, records: Sequence[dict[str, Any]], only_named: bool = False) -> list[str]:
        """Return the fields, beyond the layout's own, that may hold a system's texts."""
        names = dict.fromkeys(name for record in records for name in record)
        if hear.MARKS.issubset(names):
            return [hear.GENERATED]
        return [
            name
            for name in (names if self._known else ())
            if name not in self._known and not IGNORED.fullmatch(name)
            if (not only_named or PREDICTED.fullmatch(name)) and _could_be_a_systems(name, records)
        ]

    def _undecided(self, names: Iterable[str]) -> WaywordError:
        return WaywordError(
            f"{self.file} has {' and '.join(names)}, and each could hold the texts that are meant. "
            f"Choose with {self._option}field."
        )

    def _chosen_field(self, records: Sequence[dict[str, Any]], prefer_systems: bool) -> str:
        if asked := self._options.text_column:
            return named_field(asked, records, str(self.file), f"{self._option}field")[0]
        rivals = self._rivals(records)
        if not rivals:
            return self._own or "instructions"
        named = prefer_systems and PREDICTED.fullmatch(rivals[0])
        if len(rivals) == 1 and (named or not self._own):
            return rivals[0]
        raise self._undecided(filter(None, (self._own, *rivals)))

    def _as_rows(self, group: Sequence[Record]) -> Iterator[Record]:
        """Yield a row for each text of the chosen field, with that text as its instruction."""
        given = [plain(record.get(self.field)) for _, record in group]
        if self._option != "--" and is_tokens(given[0], int):
            raise WaywordError(f"{group[0][0]} has token ids in {self.field}. Write their words.")
        found = candidates(given, self.field, [where for where, _ in group], self._options)
        for (where, record), texts in zip(group, found, strict=True):
            row = {
                key: value for key, value in record.items() if key not in (*OWN_FIELDS, *hear.MARKS)
            }
            if column := self._options.id_column:
                row["instr_id"] = as_id(record.get(field_name(column)), where)
            name = row_id(row, where)
            for number, text in enumerate(texts):
                own = {"instr_id": f"{name}_{number}"} if name and len(texts) > 1 else {}
                if not isinstance(text, str):
                    raise WaywordError(f"{where} has no text in {self.field}. Give each a string.")
                yield where, row | own | {"instruction": text}

    def _read_records(self) -> Iterator[Record]:
        for group in _groups(self._records()):
            # Two files may have been joined, of which only the second is a system's.
            if self.field in OWN_FIELDS and not self._options.text_column:
                rivals = self._rivals([record for _, record in group], only_named=True)
                if rivals:
                    raise self._undecided([self.field, *rivals])
            yield from self._as_rows(group) if self._rewrites else group

    def _cleaned(self, entries: list[Entry]) -> list[Entry]:
        def names(entry: Entry) -> list[str]:
            path, count = entry.episode.path_id, len(entry.episode.instructions)
            own = entry.instruction_id if count == 1 else None
            return [own or f"{path}_{k}" for k in range(count)]

        given = {
            n: t for e in entries for n, t in zip(names(e), e.episode.instructions, strict=True)
        }
        # Routes that wait for a speaker often come with empty instructions.
        if self.field in OWN_FIELDS and not any(map(str.strip, given.values())):
            return entries
        said, _ = self._markup.read(given, str(self.file))
        if said == given:
            return entries
        self.cleaned += sum(said[name] != text for name, text in given.items())
        return [
            e._replace(episode=replace(e.episode, instructions=tuple(said[n] for n in names(e))))
            for e in entries
        ]

    def groups(self) -> Iterator[list[Entry]]:
        """Yield the entries in the file's order, a thousand or two at a time."""
        self.cleaned, layout = 0, type(self.layout)()
        cleans = self._in_a_field and not self._options.verbatim
        for group in _groups(read_entries(layout, self._read_records(), self.file)):
            entries = [entry for _, entry in group]
            if cleans and self.field not in OWN_FIELDS:
                texts = ["".join(entry.episode.instructions) for entry in entries]
                self._markup.refuse_echoes(texts, [record for record, _ in group], str(self.file))
            yield self._cleaned(entries) if cleans else entries

    def __iter__(self) -> Iterator[Entry]:
        return chain.from_iterable(self.groups())
