"""A trained model, read from a checkpoint or a packed folder, for any store of its kind."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from wayword.features.episodes import Episode, parse_episode
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import choose_hardware
from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.registry import load_class
from wayword.features.text import Vocabulary, tokenize
from wayword.training.engine.checkpoints import (
    home_of,
    load_checkpoint,
    load_state,
    read_by,
)
from wayword.training.engine.settings import ModelSettings
from wayword.training.registry import stored_model

Settings = TypeVar("Settings", bound=ModelSettings)


class LoadedModel(Generic[Settings]):
    """A network in evaluation mode on its device, with all that is recorded of it."""

    family: ClassVar[type[ModelSettings]] = ModelSettings
    """The class that its settings must derive from."""

    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path = path
        self.card, state = load_checkpoint(path)
        settings: Any = stored_model(self.card.kind, self.card.settings, self.family, path)
        self.settings: Settings = settings
        self.carried: Mapping[str, Any] | None = state.get("carried")
        """What :meth:`to_carry` gave when it was packed. None for a checkpoint."""
        self.vocabulary = Vocabulary(tuple(self.card.vocabulary))
        self.hardware = choose_hardware(device, settings.precision)
        self.model = settings.build(
            len(self.vocabulary), self.card.features["width"], self.card.glove_width
        )
        load_state(path, self.model, state)
        self.model.to(self.hardware.device).eval()
        self._snapshots: dict[tuple[str, str], Snapshot] = {}

    @cached_property
    def home(self) -> Snapshot | None:
        """The snapshot that a checkpoint was trained on, if it lies in that work folder."""
        return home_of(self.path, self.card)

    def reads(self, snapshot: Snapshot) -> Snapshot:
        """Return a snapshot with the views that the model was trained on, or refuse the store."""
        key = str(snapshot.store.root), snapshot.id
        if key not in self._snapshots:
            self._snapshots[key] = read_by(self.path, self.card, snapshot)
        return self._snapshots[key]

    def to_carry(self, trained_on: Snapshot) -> dict[str, Any]:
        """Return the tensors and JSON values that a pack must hold besides weights and card."""
        return {}


def load_model(path: Path, device: str = "auto") -> LoadedModel[Any]:
    """Return a model as the class that its family loads it with."""
    card, _ = load_checkpoint(path)
    settings = stored_model(card.kind, card.settings, ModelSettings, path)
    loaded: LoadedModel[Any] = load_class(settings.loaded)(path, device)
    return loaded


def _as_record(given: Any, names: Sequence[str], where: str) -> dict[str, Any]:
    if isinstance(given, Episode):
        given = vars(given) | {"start": given.path[0]}
        if len(given["instructions"]) == 1:
            given["instruction"] = given["instructions"][0]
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
        if not empty and not all(tokenize(text) for text in episode.instructions):
            raise WaywordError(f"{where}: the instruction is empty. Give it some words.")
        store.graph(episode.scan).walk(episode.path, where)
        episodes.append(episode)
    return episodes
