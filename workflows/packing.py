"""`wayword pack`: a trained model as a folder, with a card that says what it is."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.versions import versions
from wayword.pipelines.standalone import portable_sections
from wayword.scoring.storage.tables import Scoring, list_scorings, standing
from wayword.training.engine import packs
from wayword.training.engine.checkpoints import own_views
from wayword.training.engine.record import checkpoint_file
from wayword.training.loaded import LoadedModel, load_model
from wayword.training.speaker.settings import DecodingSettings
from wayword.workflows.summaries import scale_note, shown
from wayword.workflows.tabular import Format, render

_OF_THIS_MACHINE = {"init": None, "device": "auto", "cuda_graphs": None}
_TERMS = """\
Wayword's own licence is MIT, and does not cover this model, which takes the terms of what it was
trained on. R2R, the field's other benchmarks, and features or captions of their views derive from
Matterport3D. It is for non-commercial academic use, under the
[Matterport3D Terms of Use](http://dovahkiin.stanford.edu/matterport/public/MP_TOS.pdf).
ConceptNet's facts are under CC BY-SA 4.0, and GloVe's vectors under the PDDL."""


def _scorings(checkpoint: Path, snapshot: Snapshot) -> list[Scoring]:
    """Return what `wayword run` recorded of this checkpoint. It scores only a run's best."""
    file = checkpoint_file(checkpoint).resolve()
    folder = "/".join(file.parent.parts[-2:])
    scorings = standing(list_scorings(snapshot.store.root.parent / "scores"))
    return [s for s in scorings if file.name == "best.pt" and s.origin.get("folder") == folder]


def _score_lines(scorings: list[Scoring], decoding: DecodingSettings | None) -> Iterator[str]:
    if not scorings:
        yield "No score of this model was recorded when it was packed."
        return
    metrics = list(dict.fromkeys(name for scoring in scorings for name in scoring.metrics))
    rows, notes = [], [scale_note(metrics)]
    for scoring in scorings:
        values = [shown(n, scoring.metrics[n]) if n in scoring.metrics else "" for n in metrics]
        rows.append([scoring.name, scoring.dataset, scoring.split, *values])
        notes.append(scoring.about_references)
        recorded = scoring.origin["settings"].get("decoding")
        if decoding is not None and DecodingSettings(**recorded) != decoding:
            notes.append(f"`{scoring.name}` was decoded in another way than this pack is.")
    yield render(["run", "data set", "split", *metrics], rows, Format.markdown)
    yield " ".join(dict.fromkeys(filter(None, notes)))


def _model_card(
    model: LoadedModel[Any],
    snapshot: Snapshot,
    views: Mapping[str, Any],
    decoding: DecodingSettings | None,
) -> str:
    settings, training = model.settings, snapshot.partition("episodes", model.settings.train_split)
    features = {key: value for key, value in views.items() if not isinstance(value, list | dict)}
    inputs = [
        ["View features", ", ".join(f"{key} {value}" for key, value in features.items())],
        ["Vocabulary", f"{len(model.vocabulary):,} words"],
        ["Word vectors", f"{model.card.glove_width} wide" if model.card.glove_width else "None"],
    ]
    if decoding is not None:
        inputs.append(
            ["Decoding", "Greedy" if decoding.greedy else json.dumps(decoding.departures())]
        )
    parts = [
        "---\nlibrary_name: wayword\nlicense: other\ntags:\n- vision-and-language-navigation\n---",
        f"# {settings.name}",
        f"This is a {settings.role} of the kind `{settings.kind}`, for vision-and-language "
        f"navigation. It was trained with Wayword on {training.meta['instructions']:,} "
        f"instructions in {len(training.meta['scans'])} buildings.",
        '```python\nimport wayword\n\nmodel = wayword.load("FOLDER")  # or "hf://owner/name"\n```',
        "## Inputs",
        "It works on any store with the same kind of source. This folder holds all else it reads.",
        render(["input", "what it is"], inputs, Format.markdown),
        "## Scores",
        *_score_lines(_scorings(model.path, snapshot), decoding),
        "## Versions",
        f"It was packed in format {packs.FORMAT}, with "
        + ", ".join(f"{name} {number}" for name, number in versions().items())
        + ". `config.json` has every setting.",
        "## Terms",
        _TERMS,
    ]
    return "\n\n".join(parts) + "\n"


def pack_files(folder: Path, helpers: Mapping[str, Path]) -> list[Path]:
    """List what :func:`pack` writes."""
    names = packs.WEIGHTS, packs.INPUTS, packs.CARD, packs.CONFIG
    return [home / name for home in (folder, *(folder / h for h in helpers)) for name in names]


def pack(
    model: LoadedModel[Any],
    snapshot: Snapshot,
    folder: Path,
    decoding: DecodingSettings | None,
    helpers: Mapping[str, Path],
    sources: Mapping[str, Any] | None,
) -> None:
    """Pack a model with what it reads of the snapshot that it was trained on.

    ``helpers`` are the checkpoints that its decoding asks, by the folders that they get.
    ``sources`` are the recipe's sections, for a snapshot of version 0.2, which recorded none.
    """
    views = own_views(model.path, model.card, snapshot)
    settings = model.card.settings | _OF_THIS_MACHINE
    card = asdict(model.card) | {"features": views, "settings": settings}
    with suppress(WaywordError):
        sources = portable_sections(snapshot)
    inputs = model.to_carry(snapshot) | {"sources": sources}
    if decoding is not None:
        inputs["decoding"] = decoding.model_dump(mode="json")
    text = _model_card(model, snapshot, views, decoding)
    for name, path in helpers.items():
        helper = load_model(path, "cpu")
        pack(helper, helper.home or snapshot, folder / name, None, {}, sources)
    with publishing(folder / packs.CARD) as temporary:
        temporary.write_text(text, encoding="utf-8")
    packs.write_pack(folder, card, model.model.state_dict(), inputs, list(helpers))
