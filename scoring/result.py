"""What scoring one set of predictions gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wayword.features.support.files import fingerprint
from wayword.features.text import is_word
from wayword.scoring.columns import SCHEMA
from wayword.scoring.metrics.interface import additive, metric_registry
from wayword.scoring.provenance import Provenance
from wayword.scoring.signatures import perturbation_in


def item_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build a table of items. A column that is not given is null, and so is NaN."""
    count = len(columns["item"])
    arrays = []
    own = {
        name: pa.list_(pa.float64()) if name.endswith("_statistics") else pa.float64()
        for name in (*metric_registry(), *columns)
        if name not in SCHEMA.names
    }
    schema = pa.schema([*SCHEMA, *pa.schema(own)])
    for column in schema:
        values = columns.get(column.name)
        if values is None:
            arrays.append(pa.nulls(count, column.type))
        elif isinstance(values, pa.Array | pa.ChunkedArray):
            arrays.append(values)
        elif isinstance(values, np.ndarray) and values.ndim == 2:
            offsets = values.shape[1] * np.arange(count + 1)
            arrays.append(pa.ListArray.from_arrays(offsets, values.ravel()))
        else:
            arrays.append(pa.array(values, column.type, from_pandas=True))
    # A trace's decisions keep their own type, which has a field for each policy.
    place = schema.get_field_index("decisions")
    schema = schema.set(place, pa.field("decisions", arrays[place].type))
    return pa.Table.from_arrays(arrays, schema=schema)


def id_order(name: str) -> tuple[int, str]:
    """Sort ids so that numbers come in their own order."""
    return len(name), name


def predictions_digest(columns: Mapping[str, Sequence[Any]]) -> str:
    """Hash each item's id, and its text or its route and any answer, whatever their order."""
    items, paths = columns["item"], columns["path_id"]
    content = columns["route"] if "route" in columns else columns["text"]
    if "answer" in columns:
        content = list(zip(content, columns["answer"], strict=True))
    order = sorted(range(len(items)), key=lambda i: (id_order(paths[i]), id_order(items[i])))
    return fingerprint([items[i] for i in order], [content[i] for i in order])


def cleaning_note(cleaned: int) -> str:
    return f"Markup was removed from {cleaned:,} {'text' if cleaned == 1 else 'texts'}."


def fields_read(fields: Mapping[str, str | None], cleaned: int | None = None) -> str:
    """Say which fields of a file were read, and how many of its texts were cleaned."""
    ids, predictions = fields["id"] or "the keys", fields["prediction"] or "the values"
    read = f"The ids were read from {ids}, and the predictions from {predictions}."
    return read if cleaned is None else f"{read} {cleaning_note(cleaned)}"


class Variety(NamedTuple):
    """Punctuation counts in none of these."""

    different_words: int
    commonest_4gram: str
    commonest_4gram_share: float
    """The share of the texts that hold it."""


@dataclass(frozen=True)
class Result:
    dataset: str
    split: str
    signature: str
    """Scores are comparable only when this is the same."""
    predictions: str
    """A digest of what was scored."""
    items: pa.Table
    """A row for each prediction and a column for each metric, null where it has no value."""
    missing: int = 0
    """Paths or instructions with no prediction. Above 0, the score is partial."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Metrics that could not be computed, each with the reason."""
    unavailable: tuple[str, ...] = ()
    """Those of them that lacked only a tool, and so may be had on another machine."""
    fields: dict[str, str | None] = field(default_factory=dict)
    """Where ``id`` and ``prediction`` were read. None stands for an object's keys or values."""
    remarks: tuple[str, ...] = ()
    """What a reader of the scores should know, such as that candidates copy references."""
    recorded: dict[str, float] = field(default_factory=dict)
    """A score file's corpus values of the plug-in metrics that are not loaded here."""
    references: Provenance | None = None
    """What was scored against. A score from before this was recorded has None."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The dataset's id for each route that was given under another. It is not stored."""
    cleaned: int | None = None
    """How many texts lost markup before they were scored. None if they were taken verbatim."""

    def __repr__(self) -> str:
        values = ", ".join(f"{name} {value:.4g}" for name, value in self.metrics.items())
        return f"<Result of {len(self.items):,} items on {self.dataset} {self.split}: {values}>"

    @property
    def perturbation(self) -> str | None:
        """The perturbation that it was made under. Its ``split`` then ends in + and this name."""
        return perturbation_in(self.signature)

    @property
    def reading(self) -> str:
        """How its file was read, in words. Scores of earlier releases do not say."""
        return fields_read(self.fields, self.cleaned) if self.fields else ""

    @property
    def of_texts(self) -> bool:
        return not self.items["text"].null_count

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of items that have a value, for each metric that any has."""
        names = (n for n in (*metric_registry(), *self.recorded) if n in self.items.column_names)
        counts = {name: len(self.items) - self.items[name].null_count for name in names}
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Corpus values, unscaled."""
        return {
            name: self.recorded[name]
            if name in self.recorded
            else additive(self.items, name).corpus()
            for name in self.counts
        }

    @property
    def resampled(self) -> list[str]:
        """The metrics whose code is at hand, and so can be computed again on a sample."""
        return [name for name in self.counts if name not in self.recorded]

    @property
    def traced(self) -> bool:
        """Whether a policy's decisions, or an LLM agent's transcript, come with the routes."""
        return any(self.items[n].null_count < len(self.items) for n in ("decisions", "transcript"))

    @cached_property
    def paths(self) -> int:
        return len(set(self.items["path_id"].to_pylist()))

    @property
    def combination(self) -> str:
        """How items were combined, in words."""
        if not self.of_texts:
            return f"Means over {len(self.items):,} routes."
        if len(self.items) == self.paths:
            return f"One candidate for each of {self.paths:,} paths."
        return (
            f"{len(self.items):,} candidates for {self.paths:,} paths, each scored alone. A path's "
            "candidates share its weight equally, in the means and in BLEU's and METEOR's counts."
        )

    @cached_property
    def variety(self) -> Variety | None:
        """How much its texts repeat each other. Routes have None."""
        if not self.of_texts:
            return None
        words: set[str] = set()
        grams: Counter[tuple[str, ...]] = Counter()
        for tokens in self.items["tokens"].to_pylist():
            said = list(filter(is_word, (tokens or "").split()))
            words.update(said)
            grams.update(set(zip(said, said[1:], said[2:], said[3:], strict=False)))
        gram = min(grams, key=lambda gram: (-grams[gram], gram), default=())
        return Variety(len(words), " ".join(gram), grams[gram] / len(self.items))

    def to_json(self) -> dict[str, Any]:
        return {
            "metrics": self.metrics,
            "signature": self.signature,
            "dataset": self.dataset,
            "split": self.split,
            "perturbation": self.perturbation,
            "items": len(self.items),
            "paths": self.paths,
            "counts": self.counts,
            "combination": self.combination,
            "partial": self.missing > 0,
            "skipped": self.skipped,
            "fields": self.fields,
            "cleaned": self.cleaned,
            "remarks": self.remarks,
            "variety": self.variety and self.variety._asdict(),
            "references": self.references and asdict(self.references),
        }
