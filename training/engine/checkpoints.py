"""Checkpoints: tensors and plain values, written atomically and loaded without running code."""

import io
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, open_snapshot, read_snapshot
from wayword.features.store.view_source import as_trained, view_source
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import check_format, publishing
from wayword.features.support.versions import versions
from wayword.training.engine.packs import is_pack, read_config, read_pack
from wayword.training.engine.record import (
    FORMAT,
    ModelRecord,
    add_record,
    check_intact,
    checkpoint_file,
    not_a_checkpoint,
    read_model_record,
)


@dataclass(frozen=True)
class ModelCard:
    """What a model is: all that it takes to build its network again."""

    kind: str
    settings: dict[str, Any]
    snapshot: str
    vocabulary: list[str]
    features: dict[str, Any]
    """What defines its view features. See ``features.store.view_source``."""
    glove_width: int
    """0 for a model that reads no word vectors."""
    record: ModelRecord | None = None
    """Where it came from. It is stored apart, where it can be read and updated without torch."""

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "record"}


def save_checkpoint(path: Path, card: ModelCard, state: dict[str, Any]) -> None:
    # Through memory, since torch turns a full disk's error into one that says nothing of it.
    labels = {"format": FORMAT, "card": card.to_json(), "versions": versions()}
    torch.save(labels | state, content := io.BytesIO())
    record = card.record or ModelRecord(card.snapshot)
    add_record(content, replace(record, validation=state.get("validation")))
    with publishing(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def load_checkpoint(path: Path) -> tuple[ModelCard, dict[str, Any]]:
    """Load a checkpoint file, the best one of a run's folder, or a packed model.

    The weights are under ``model``. A pack also has its bundled inputs, under ``carried``.
    """
    if is_pack(path):
        card, weights, bundled = read_pack(path)
        state = {"model": weights, "carried": bundled, "versions": read_config(path)["versions"]}
    else:
        state = _torch_load(checkpoint_file(path))
        card = state.pop("card")
    try:
        return ModelCard(**card, record=read_model_record(path)), state
    except TypeError as error:
        raise of_another_release(path, state, str(error)) from None


def of_another_release(path: Path, state: dict[str, Any], fault: str) -> WaywordError:
    theirs, ours = state.get("versions", {}).get("wayword", "?"), versions()["wayword"]
    return WaywordError(
        f"{path} was written by Wayword {theirs}, and holds what this one, {ours}, does not know: "
        f"{fault}. Upgrade Wayword. If the model's class is your own, use the version that "
        "trained it."
    )


def _torch_load(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        check_intact(stream, path)
        stream.seek(0)
        try:
            state = torch.load(stream, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
            state = None
    if not isinstance(state, dict) or "card" not in state:
        raise not_a_checkpoint(path)
    check_format(state.get("format"), FORMAT, path)
    return state


def work_around(path: Path) -> Path | None:
    """Return the work folder that a file lies in, if any."""
    return next((f for f in path.absolute().parents if (f / "store/store.json").exists()), None)


def source_snapshot_of(path: Path, card: ModelCard, *others: Store) -> Snapshot | None:
    """Look for the snapshot that a model was trained on, in some stores and around its file."""
    around = [Store(work / "store")] if (work := work_around(path)) else []
    stores = (store for store in (*others, *around) if read_snapshot(store, card.snapshot))
    return next((open_snapshot(store, card.snapshot) for store in stores), None)


def own_views(path: Path, card: ModelCard, snapshot: Snapshot) -> dict[str, Any]:
    """Return what defines a model's views.

    Version 0.2 left the words of a bag, and the digests of a file, to the snapshot that it named.
    """
    if card.features.keys() & {"words", "scans"}:
        return card.features
    trained = source_snapshot_of(path, card, snapshot.store)
    return view_source(trained) if trained else card.features


def read_by(path: Path, card: ModelCard, snapshot: Snapshot) -> Snapshot:
    """Return a snapshot with the views that a model was trained on, or refuse the store."""
    return as_trained(snapshot, own_views(path, card, snapshot), path)


def check_word_vectors(path: Path, card: ModelCard, glove_width: int) -> None:
    if card.glove_width != glove_width:
        raise WaywordError(
            f"{path} was trained with word vectors {card.glove_width} wide, and here they are "
            f"{glove_width} wide (0 means none). Use the knowledge settings that it was trained "
            "with."
        )


def another_shape(path: Path, card: ModelCard, expected: ModelCard) -> WaywordError:
    """Return the refusal of a checkpoint whose weights do not fit a new model."""
    changed = [
        f"{key} {value} and {expected.settings.get(key)}"
        for key, value in card.settings.items()
        if value != expected.settings.get(key) and key != "init"
    ]
    return WaywordError(
        f"{path} holds a {card.kind} of another shape than this {expected.kind}. Its settings "
        f"and these differ: {listing(changed, 20)}."
    )


def load_weights(path: Path, expected: ModelCard, model: torch.nn.Module) -> None:
    """Start a new model from a checkpoint, which must match it in words and shapes.

    Its views are the caller's to match, through :func:`read_by`.
    """
    card, state = load_checkpoint(path)
    check_word_vectors(path, card, expected.glove_width)
    if card.vocabulary != (words := expected.vocabulary):
        differing = sorted(set(card.vocabulary) ^ set(words))
        raise WaywordError(
            f"{path} has a vocabulary of {len(card.vocabulary):,} words, and this training set has "
            f"one of {len(words):,}. They differ in: {listing(differing) or 'their order'}. "
            "Train on the instructions that it was trained on."
        )
    theirs = {name: tensor.shape for name, tensor in state["model"].items()}
    ours = {name: tensor.shape for name, tensor in model.state_dict().items()}
    if theirs != ours:
        raise another_shape(path, card, expected)
    model.load_state_dict(state["model"])
