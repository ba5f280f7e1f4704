"""The speakers' steps: training, RL fine-tuning (SCST), and describing a split."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from wayword.features.datasets.reading import listed_items
from wayword.features.episodes import Episode
from wayword.features.sampling import sample_routes
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, load_split
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publish_json
from wayword.features.support.java.runtime import find_java
from wayword.features.support.records import fields, id_as_given, read_json
from wayword.training.engine.keys import cache_key, overrides
from wayword.training.engine.record import model_digest
from wayword.training.engine.runs import Fitted
from wayword.training.speaker.fit import speaker_run
from wayword.training.speaker.settings import (
    AugmentationSettings,
    DecodingSettings,
    SpeakerSettings,
)
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.job import MODEL_TYPES, ModelType, Predicted, Predictor


def some_routes(snapshot: Snapshot, count: int) -> list[Episode]:
    """Draw routes as long as R2R's, or in a scan that is too small for those, any."""
    # A file of features or detections may cover only some of a folder's graphs.
    tables = [snapshot.tables[name] for name in ("views", "detections") if name in snapshot.tables]
    scans = [scan for scan in snapshot.table("graphs") if all(scan in table for table in tables)]
    graphs = [load_graph(snapshot.open("graphs", scan), scan) for scan in scans]
    usual = AugmentationSettings()
    with suppress(WaywordError):
        steps = usual.min_steps, usual.max_steps
        return list(sample_routes(graphs, count, steps, usual.min_metres, usual.seed))
    return list(sample_routes(graphs, count, (2, usual.max_steps), 0, usual.seed))


def described(routes: Sequence[Episode], texts: Sequence[str]) -> list[Episode]:
    """Return the routes, each with its text as its only instruction."""
    return [replace(route, instructions=(text,)) for route, text in zip(routes, texts, strict=True)]


def write_predictions(out: Path, routes: Sequence[Episode]) -> None:
    """Write each route's id and instruction, as the scorer reads them."""
    items = [{"path_id": id_as_given(e.path_id), "text": e.instructions[0]} for e in routes]
    publish_json(out, items)


def _ids_as_given(routes: Path) -> dict[str, dict[str, Any]]:
    """Return each route's ids as its file gave them, numbers as numbers."""
    items = [fields(item, routes) for item in listed_items(read_json(routes))]
    key = "id" if "objid" in items[0] or "path_id" not in items[0] else "path_id"
    names = {"path_id": "path_id", "id": "id", "objid": "objId"}
    return {
        str(item.get(key)): {spelt: item[name] for name, spelt in names.items() if name in item}
        for item in items
    }


def write_routes(out: Path, routes: Sequence[Episode], source: Path | None) -> None:
    """Write whole routes in R2R's layout. ``source`` is the file that they came from, if any."""
    ids = _ids_as_given(source) if source else {}
    publish_json(out, [asdict(episode) | ids.get(episode.path_id, {}) for episode in routes])


class Speakers(ModelType):
    kind = "speaker"
    rank = 1

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        read = {"decoding", recipe.scored_by} if recipe.scored_by else {"decoding"}
        for section in recipe.decoding.helpers.values():
            read |= MODEL_TYPES.get(recipe.models[section].role).inputs(recipe)[section]
        return {section: {section, *read} for section in recipe.speakers}

    def predictors(self) -> Iterator[Predictor]:
        decodings = {"": self.recipe.decoding}
        if self.recipe.evaluate.greedy and self.recipe.decoding != DecodingSettings():
            decodings["-greedy"] = DecodingSettings()
        for section, settings in self.recipe.speakers.items():
            for ending, decoding in decodings.items():
                name = settings.name + ending
                describe = partial(self._describe, name, settings, decoding)
                yield Predictor(name, section, "instructions", describe)

    def check_tools(self) -> None:
        if self.recipe.speakers and self.recipe.decoding.spice:
            find_java()

    def fit_likelihood(self, settings: SpeakerSettings) -> Fitted:
        """Return a speaker as it is before any RL fine-tuning."""
        plain = settings.model_copy(update={"reward": None})
        return self.job.train(settings.name, speaker_run(self.snapshot, plain, self.job.runs))

    def fit(self, settings: SpeakerSettings) -> Fitted:
        first = self.fit_likelihood(settings)
        if settings.reward is None:
            return first
        stage = settings.rewarded(settings.reward, str(first.checkpoint))
        run = speaker_run(self.snapshot, stage, self.job.runs)
        rewarded = self.job.train(f"{settings.name} reward", run)
        return Fitted(
            rewarded.checkpoint,
            first.settings.model_copy(update={"reward": settings.reward}),
            cache_key(first=first.system, reward=overrides(settings.reward)),
        )

    def _helpers(self, decoding: DecodingSettings) -> dict[str, Fitted]:
        sections = decoding.helpers.items()
        return {role: self.job.fit(self.recipe.models[section]) for role, section in sections}

    def as_scored(self, settings: SpeakerSettings) -> dict[str, Any]:
        helpers = {
            role: ["/".join(model.checkpoint.parts[-3:-1]), model_digest(model.checkpoint)]
            for role, model in self._helpers(self.recipe.decoding).items()
        }
        return {"decoding": self.recipe.decoding.model_dump(mode="json"), "helpers": helpers}

    def _describe(
        self, name: str, settings: SpeakerSettings, decoding: DecodingSettings, split: str
    ) -> Predicted:
        speaker, helpers = self.job.fit(settings), self._helpers(decoding)
        models = [speaker, *helpers.values()]
        # MBR decoding weighs n-grams by the training instructions.
        counted = [settings.train_split] if decoding.references else []
        key = self.job.key_of(models, split, counted, decoding=overrides(decoding))
        file = speaker.checkpoint.parent / "predictions" / key / f"{split}.json"

        def write() -> None:
            from wayword.training.speaker.inference import LoadedSpeaker

            episodes = load_split(self.snapshot, split)
            asked = {role: helper.checkpoint for role, helper in helpers.items()}
            loaded = LoadedSpeaker(speaker.checkpoint, settings.device)
            texts = loaded.instructions(self.snapshot, episodes, decoding, asked)
            write_predictions(file, described(episodes, texts))

        self.job.predict(name, split, [file], write)
        return Predicted(
            speaker.checkpoint,
            file,
            settings=self.recipe.settings_of([speaker.settings], decoding=decoding),
            system=cache_key(models=[m.system for m in models], decoding=overrides(decoding)),
            digest=model_digest(speaker.checkpoint),
        )
