"""The speakers' steps: training, the reward stage, and describing a split."""

from collections.abc import Iterator
from functools import partial

from wayword.features.support.files import fingerprint
from wayword.features.support.java.runtime import find_java
from wayword.training.engine.identity import departures
from wayword.training.speaker.fitting import speaker_run
from wayword.training.speaker.settings import DecodingSettings, SpeakerSettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.families.interface import FAMILIES, Family, Fitted, Predicted, Predictor
from wayword.workflows.run.predictions import made_from
from wayword.workflows.run.speaker_steps import Speaking


class Speakers(Family):
    kind = "speaker"
    rank = 1

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        read = {"decoding", recipe.judge} if recipe.judge else {"decoding"}
        for section in recipe.decoding.helpers.values():
            read |= FAMILIES.get(recipe.models[section].role).inputs(recipe)[section]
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
        """Return a speaker as it is before any reward stage."""
        plain = settings.model_copy(update={"reward": None})
        return self.job.train(settings.name, speaker_run(self.snapshot, plain, self.job.runs))

    def fit(self, settings: SpeakerSettings) -> Fitted:
        first = self.fit_likelihood(settings)
        if settings.reward is None:
            return first
        run = speaker_run(self.snapshot, settings.rewarded(str(first.checkpoint)), self.job.runs)
        rewarded = self.job.train(f"{settings.name} reward", run)
        return Fitted(
            rewarded.checkpoint,
            first.settings.model_copy(update={"reward": settings.reward}),
            fingerprint(first.system, departures(settings.reward)),
        )

    def _describe(
        self, name: str, settings: SpeakerSettings, decoding: DecodingSettings, split: str
    ) -> Predicted:
        speaker = self.job.fit(settings)
        helpers = {
            role: self.job.fit(self.recipe.models[section])
            for role, section in decoding.helpers.items()
        }
        models = [speaker, *helpers.values()]
        read = self.snapshot.seen_by([split], settings.tables_among(self.snapshot.tables))
        if decoding.references:  # consensus weighs n-grams by the training instructions
            read.append(self.snapshot.partition("episodes", settings.train_split))
        key = made_from([model.checkpoint for model in models], read, departures(decoding))
        file = speaker.checkpoint.parent / "predictions" / key / f"{split}.json"
        asked = {role: helper.checkpoint for role, helper in helpers.items()}
        speaking = Speaking(speaker.checkpoint, self.snapshot, settings.device, decoding, asked)
        self.job.predict(name, split, [file], partial(speaking.generate, split, file))
        return Predicted(
            speaker.checkpoint,
            file,
            settings=self.recipe.settings_of([speaker.settings], decoding=decoding),
            system=fingerprint([model.system for model in models], departures(decoding)),
        )
