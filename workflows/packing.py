"""`wayword pack`: a trained model as a folder, with a card that says what it is."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.versions import versions
from wayword.scoring.scale import scale_note, shown
from wayword.scoring.storage.tables import Scoring, active, list_scorings
from wayword.training.data.leaks import trained_scans
from wayword.training.engine import packs
from wayword.training.engine.checkpoints import own_views, source_snapshot_of
from wayword.training.engine.record import model_digest
from wayword.training.loaded import LoadedModel, load_model
from wayword.training.speaker.settings import DecodingSettings
from wayword.workflows.tabular import Format, render

_OF_THIS_MACHINE = {"init": None, "device": "auto", "cuda_graphs": None}
_TERMS = """\
Wayword's own licence is MIT, and does not cover this model, which takes the terms of what it was
trained on. R2R, the field's other benchmarks, and features or captions of their views derive from
Matterport3D. It is for non-commercial academic use, under the
[Matterport3D Terms of Use](http://dovahkiin.stanford.edu/matterport/public/MP_TOS.pdf).
ConceptNet's facts are under CC BY-SA 4.0, and GloVe's vectors under the PDDL."""


_EXAMPLES = {
    "speaker": "print(model.describe(store, scan, path, heading))",
    "policy": 'print(model.follow(store, scan, path[0], heading, "Go up the stairs and wait."))',
    "checker": 'print(model.check(store, scan, path, heading, "Go up the stairs and wait."))',
}


def training_snapshot(model: LoadedModel[Any], store: Store) -> Snapshot:
    """Open the snapshot that a checkpoint was trained on, from which its pack takes its inputs."""
    if snapshot := source_snapshot_of(model.path, model.card, store):
        return snapshot
    raise WaywordError(
        f"{store.root} has no snapshot {model.card.snapshot}, which {model.path} was trained on. "
        "Name the folder that has it with --work."
    )


def _scorings(model: LoadedModel[Any], work: Path) -> list[Scoring]:
    """Return the plain scores that `wayword run` recorded of a model, which go by its digest."""

    @cache
    def digest_in(folder: str) -> str | None:
        """Earlier releases recorded only the folder whose best checkpoint they scored."""
        best = work / "runs" / folder / "best.pt"
        return model_digest(best) if best.is_file() else None

    digest, found = model_digest(model.path), []
    for scoring in active(list_scorings(work / "scores")):
        origin = scoring.origin
        if scoring.perturbation or "folder" not in origin:
            continue
        if digest == (origin.get("model") or digest_in(origin["folder"])):
            found.append(scoring)
    return found


def _score_lines(
    model: LoadedModel[Any], work: Path, decoding: DecodingSettings | None
) -> Iterator[str]:
    scorings = _scorings(model, work)
    if not scorings:
        if validation := model.record.validation:
            had = ", ".join(f"{name} {value:.3f}" for name, value in validation.items())
            split = model.settings.select_split
            yield f"On {split}, which chose this checkpoint, it had {had}. These are unscaled."
        else:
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
    yield render(["run", "dataset", "split", *metrics], rows, Format.markdown)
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
            ["Decoding", "Greedy" if decoding.greedy else json.dumps(decoding.overrides())]
        )
    kind = "" if settings.kind == settings.role else f"`{settings.kind}` "
    benchmark = f"{model.record.benchmark} " if model.record.benchmark else ""
    parts = [
        "---\nlibrary_name: wayword\nlicense: other\ntags:\n- vision-and-language-navigation\n---",
        f"# {settings.name}",
        f"This is a {kind}{settings.role} for vision-and-language navigation (VLN). It was trained "
        f"with Wayword on {training.meta['instructions']:,} {benchmark}instructions in "
        f"{len(training.meta['scans'])} scans.",
        '```python\nimport wayword\n\nmodel = wayword.load("FOLDER")  # or "hf://owner/name"\n'
        'scan, path, heading = "SCAN", ["VIEWPOINT", "NEXT VIEWPOINT"], 0.0\n'
        'store = wayword.open_data("data", model, [scan])  # what `wayword fetch` downloads\n'
        f"{_EXAMPLES[settings.role]}\n```",
        "## Inputs",
        "It works on any store with the same kind of source. This folder holds all else it reads.",
        render(["input", "what it is"], inputs, Format.markdown),
        "## Scores",
        *_score_lines(model, snapshot.store.root.parent, decoding),
        "## Versions",
        f"It was packed in format {packs.FORMAT}, with "
        + ", ".join(f"{name} {number}" for name, number in versions().items())
        + ". `config.json` has every setting.",
        "## Terms",
        _TERMS,
    ]
    return "\n\n".join(parts) + "\n"


def pack(
    model: LoadedModel[Any],
    snapshot: Snapshot,
    folder: Path,
    decoding: DecodingSettings | None,
    helpers: Mapping[str, Path],
    sources: Mapping[str, Any],
) -> None:
    """Pack a model with its record, and with what it reads of the snapshot that it was trained on.

    ``helpers`` are the models that its decoding asks, by the folders that they get.
    """
    views = own_views(model.path, model.card, snapshot)
    settings = model.settings.model_dump(mode="json") | _OF_THIS_MACHINE
    card = model.card.to_json() | {"features": views, "settings": settings}
    record = replace(
        model.record,
        scans=sorted(trained_scans(model.path, snapshot.store) or ()),
        tables=list(model.settings.tables(snapshot.tables)),
        sources=dict(sources),
        decoding=decoding.model_dump(mode="json") if decoding else None,
        helpers=None,
    )
    inputs = model.inputs_to_bundle(snapshot) | {
        k: v for k, v in asdict(record).items() if v is not None
    }
    text = _model_card(model, snapshot, views, decoding)
    for name, path in helpers.items():
        helper = load_model(path, "cpu")
        own = helper.record.sources or sources
        pack(helper, training_snapshot(helper, snapshot.store), folder / name, None, {}, own)
    packs.write_pack(folder, card, model.model.state_dict(), inputs, list(helpers))
    (folder / packs.CARD).write_text(text, encoding="utf-8")
