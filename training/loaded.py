"""A trained model, read from a checkpoint or a packed folder, for any store of its kind."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import ValidationError

from wayword.features.episodes import Episode, parse_episode
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import choose_hardware
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.registry import load_class
from wayword.features.text import UNK, Vocabulary, is_word, tokenize, wording
from wayword.training.engine.checkpoints import (
    load_checkpoint,
    of_another_release,
    read_by,
    source_snapshot_of,
)
from wayword.training.engine.keys import stored_settings
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.settings import ModelSettings, Precision
from wayword.training.layers.pretrained import weights_digest
from wayword.training.registry import model_class
from wayword.training.speaker.settings import DecodingSettings

log = logging.getLogger(__name__)

Settings = TypeVar("Settings", bound=ModelSettings)


def faults_of(error: ValidationError) -> str:
    return listing(f"{'.'.join(map(str, e['loc']))} ({e['msg']})" for e in error.errors())


class LoadedModel(Generic[Settings]):
    """A network in evaluation mode on its device, with all that is recorded of it."""

    settings_type: ClassVar[type[ModelSettings]] = ModelSettings
    """The class that its settings must derive from."""
    precision: ClassVar[Precision | None] = None
    """What it predicts in, if not what it was trained in."""

    def __init__(self, path: Path, device: str = "auto", **changes: Any) -> None:
        """``changes`` are new values of the settings that act when it predicts."""
        self.path = path
        self.card, state = load_checkpoint(path)
        self.record = self.card.record or ModelRecord(self.card.snapshot)
        kind = model_class(self.card.kind, self.settings_type, path)
        try:
            settings: Any = stored_settings(kind, self.card.settings)
            self.decoding = DecodingSettings(**self.record.decoding or {})
            """How a speaker decodes: as it was scored or packed, or else greedily."""
        except ValidationError as error:
            raise of_another_release(path, state, faults_of(error)) from None
        self.settings: Settings = self._changed(settings, changes) if changes else settings
        self.bundled: Mapping[str, Any] | None = state.get("carried")
        """What :meth:`inputs_to_bundle` gave when it was packed. None for a checkpoint."""
        self.vocabulary = Vocabulary(tuple(self.card.vocabulary))
        self.hardware = choose_hardware(device, self.precision or settings.precision)
        self.model = self.settings.build(
            len(self.vocabulary), self.card.features["width"], self.card.glove_width
        )
        try:
            self.model.load_state_dict(state["model"])
        except RuntimeError as error:  # a user's class may have changed since
            fault = f"{path} does not fit {type(self.model).__name__} as it is now"
            raise WaywordError(f"{fault}. Train it again. {error}") from None
        self.model.to(self.hardware.device).eval()
        self._snapshots: dict[tuple[str, str], Snapshot] = {}

    def __repr__(self) -> str:
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        return (
            f"<{self.settings.role} {self.settings.name!r}: {self.card.kind}, {weights:,} weights, "
            f"{len(self.vocabulary):,} words, on {self.hardware.device}>"
        )

    def _changed(self, settings: Any, changes: Mapping[str, Any]) -> Any:
        try:
            values = settings.model_dump(mode="json") | dict(changes)
            changed = settings.model_validate(values, context={"stored": True})
        except ValidationError as error:
            raise WaywordError(f"{self.path} cannot take {faults_of(error)}.") from None
        adjustable = [key for key in settings.adjustable if hasattr(settings, key)]
        differing = (key for key in changes if getattr(changed, key) != getattr(settings, key))
        if fixed := [key for key in differing if key not in adjustable]:
            raise WaywordError(
                f"{self.path} is trained, so its {listing(fixed)} cannot change. Leave that out, "
                f"or train again. What can change: {listing(adjustable) or 'nothing'}."
            )
        return changed

    @cached_property
    def digest(self) -> str:
        """Names its weights and words, and so is the same for a checkpoint and its pack."""
        words = self.card.vocabulary, self.card.features.get("words")
        return fingerprint(
            self.settings.version, weights_digest(self.model.state_dict()).hex(), words
        )

    def identity(self, snapshot: Snapshot, scans: Iterable[str]) -> str:
        """Hash the model and what it sees of some scans, to sign the scores that it gives."""
        snapshot = self.reads(snapshot)
        tables: Iterable[str] = self.settings.tables(snapshot.tables)
        if snapshot.caption_words is not None:  # however a store keeps the words of its captions
            tables = ["captions" if table == "views" else table for table in tables]
        read = (snapshot.of_scans(scans, [table]) for table in tables)
        return fingerprint(self.digest, [partition.digest for each in read for partition in each])

    def source_snapshot(self, snapshot: Snapshot | None = None) -> Snapshot | None:
        """Look for the snapshot that it was trained on, in another's store and around its file."""
        return source_snapshot_of(self.path, self.card, *([snapshot.store] if snapshot else []))

    def reads(self, snapshot: Snapshot) -> Snapshot:
        """Return a snapshot with the views that the model was trained on, or refuse the store."""
        key = str(snapshot.store.root), snapshot.id
        if key not in self._snapshots:
            self._snapshots[key] = read_by(self.path, self.card, snapshot)
        return self._snapshots[key]

    def _is_unreadable(self, text: str) -> bool:
        words = [token for token in tokenize(text) if is_word(token)]
        ids, knows = self.vocabulary.encode(words), getattr(self.model, "knows_word", None)
        unknown = [word for word, number in zip(words, ids, strict=True) if number == UNK]
        return 2 * sum(not (knows and knows(word)) for word in unknown) > len(words)

    def check_language(self, texts: Sequence[str], each: bool = False, refuse: bool = True) -> None:
        """Refuse instructions if the model cannot read most of them, or with ``each``, any.

        Without ``refuse``, or if they are few, they get only a warning.
        """
        unreadable = {text for text in set(texts) if self._is_unreadable(text)}
        if not (found := [text for text in texts if text in unreadable]):
            return
        fault = f"{self.path} does not know most of the words of {excerpt(found[0])}"
        if len(texts) > 1:
            fault += f". That holds for {len(found):,} of {len(texts):,} instructions"
        if refuse and (each or 2 * len(found) > len(texts)):
            raise WaywordError(
                f"{fault}. Give instructions in the language that it was trained on."
            )
        log.warning("%s.", fault)

    def inputs_to_bundle(self, trained_on: Snapshot) -> dict[str, Any]:
        """Return the tensors and JSON values that a pack must hold besides weights and card."""
        return {}


def load_model(path: Path, device: str = "auto", **changes: Any) -> LoadedModel[Any]:
    """Return a model as the class that its model type loads it with."""
    kind = model_class(load_checkpoint(path)[0].kind, ModelSettings, path)
    loaded: LoadedModel[Any] = load_class(kind.loaded)(path, device, **changes)
    return loaded


def _as_record(given: Any, names: Sequence[str], where: str) -> dict[str, Any]:
    if isinstance(given, Episode):
        given = vars(given) | {"start": given.path[0]}
        if "instruction" in names and (count := len(given["instructions"])) != 1:
            raise WaywordError(
                f"{where} is an episode with {count} instructions. Give an item for each one, as "
                f"({', '.join(names)})."
            )
        given["instruction"] = next(iter(given["instructions"]), None)
    elif isinstance(given, tuple | list) and len(given) <= len(names):
        given = dict(zip(names, given, strict=False))
    if not isinstance(given, Mapping):
        raise WaywordError(f"{where}: give ({', '.join(names)}), not {excerpt(given)}.")
    record = {"heading": 0.0} | {name: given[name] for name in names if name in given}
    if missing := [name for name in names if name not in record]:
        raise WaywordError(f"{where} lacks {', '.join(missing)}.")
    return record


def given_episodes(
    store: StoreReader, items: Iterable[Any], names: Sequence[str], empty: bool = False
) -> list[Episode]:
    """Check the items of a user's call against a store, and return them as episodes.

    An item is a tuple of ``names``, a mapping with them, or an episode. They are among ``scan``,
    ``path`` or ``start``, ``heading`` and ``instruction``. With ``empty``, that may have no word.
    """
    if not isinstance(store, StoreReader):
        raise WaywordError(f"Give what wayword.open_store returns, not {excerpt(store)}.")
    episodes = []
    for number, item in enumerate(items):
        record = _as_record(item, names, where := f"Item {number}")
        path = record["path"] if "path" in names else [record["start"]]
        if isinstance(path, Iterable) and not isinstance(path, str):
            path = list(path)
        texts = [record["instruction"]] if "instruction" in names else []
        fields = {"path_id": number, "path": path, "instructions": texts}
        episode = parse_episode(record | fields, where)
        if not empty and not all(wording(text) for text in episode.instructions):
            raise WaywordError(f"{where}: the instruction is empty. Give it some words.")
        store.graph(episode.scan).walk(episode.path, where)
        episodes.append(episode)
    return episodes
