"""A language-model agent's steps. It has nothing to train, and only predicts."""

import json
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.store.tables import load_split
from wayword.features.support.files import (
    fingerprint,
    publish_json,
    publishing,
    read_record,
    read_text,
)
from wayword.features.support.locations import files_under, locate
from wayword.training.agent.client import check_recipient, recipient
from wayword.training.agent.episodes import Play, estimate, play_all
from wayword.training.agent.prompts import Template, template_file
from wayword.training.agent.replies import Budget, Replies, Tokens
from wayword.training.agent.settings import OF_NO_EFFECT, AgentSettings
from wayword.workflows.extras import require
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.job import Family, Predicted, Predictor
from wayword.workflows.run.predictions import made_from, why_stale

_USUAL_REPLY = 150
"""The tokens that an estimate allows a reply: a few sentences of reasoning, and the answer."""


class _Files(NamedTuple):
    predictions: Path
    transcript: Path
    usage: Path
    """The tokens that its replies count for in the budget."""


class Agents(Family):
    kind = "agent"
    rank = 9

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        return {"agent": {"agent"}} if recipe.agent else {}

    @classmethod
    def store_for_estimate(cls, recipe: Recipe) -> Recipe | None:
        detections = None if recipe.captions else recipe.detections
        from_pixels = recipe.writes_captions or (detections and not detections.file)
        if recipe.agent is None or from_pixels:
            return None
        unread = dict.fromkeys(("views", "knowledge", "words", "subinstructions"))
        return recipe.model_copy(update=unread | {"detections": detections, "stages": {}})

    @property
    def settings(self) -> AgentSettings:
        assert self.recipe.agent is not None
        return self.recipe.agent

    def predictors(self) -> Iterator[Predictor]:
        if self.recipe.agent is None:
            return
        if not self.job.journal.dry_run:
            check_recipient(self.settings)
        if self.settings.role == "follower":
            yield Predictor(self.settings.name, "agent", "routes", self._predict)
        else:
            yield Predictor(self.settings.name, "agent", "instructions", self._predict)

    @cached_property
    def _system(self) -> str:
        """A digest of all that makes the agent what it is, but its seed."""
        settings = self.settings
        by_content = {"base_url", "server", "function", "template"}
        chosen = settings.departures(without={"seed", *by_content, *OF_NO_EFFECT})
        template = read_text(template_file(settings.template_name))
        return fingerprint(settings.version, chosen, recipient(settings), template)

    def _files(self, split: str) -> _Files:
        settings, recipe = self.settings, self.recipe
        splits = [split, recipe.holdout.train] if settings.examples else [split]
        words = "captions" if "captions" in self.snapshot.tables else "detections"
        read = self.snapshot.seen_by(splits, ["graphs", words])
        # A touched picture or a new price only has the prompts made again. They find their replies.
        images = None
        if recipe.images:
            folder = locate(recipe.images.folder, self.job.data)
            images = recipe.images.model_dump(), sorted(files_under(folder).items())
        items = self.job.items(split)
        key = made_from([], read, items, images, settings.prompt_price, settings.reply_price)
        run = self.job.runs / settings.name / fingerprint(self._system, settings.seed)[:12]
        file = run / "predictions" / key / f"{split}.json"
        return _Files(file, file.with_suffix(".transcript.jsonl"), file.with_suffix(".usage"))

    def _player(self, split: str) -> tuple[Play, Collection[str]]:
        """Return what plays a split's items, and their ids."""
        from wayword.training.agent.describer import Describer
        from wayword.training.agent.follower import Follower

        settings, episodes, render = self.settings, self.job.episodes(split), None
        if images := self.recipe.images:
            require("vision")
            from wayword.features.vision.images import Camera
            from wayword.training.agent.images import ViewRenderer

            camera = Camera(images.width, images.height, images.vfov)
            render = ViewRenderer(self.snapshot, locate(images.folder, self.job.data), camera)
        template = Template(settings.template_name, render)
        if settings.role == "follower":
            follower = Follower(self.snapshot, episodes, template)
            scored = {
                f"{path}_{k}" for path, places in self.job.items(split).items() for k in places
            }
            return follower, [item for item in follower.items if item in scored]
        training = load_split(self.snapshot, self.recipe.holdout.train) if settings.examples else []
        describer = Describer(self.snapshot, episodes, template, training, settings)
        return describer, describer.items

    def _replies(self, spent: Tokens) -> Replies:
        return Replies(self.settings, self.job.work / "replies", Budget(self.settings, spent))

    def _write(self, split: str, files: _Files) -> None:
        self.job.before_training()  # nothing is paid for that could not be scored
        others = Tokens()
        for other in set(self.recipe.evaluate.splits) - {split}:
            others += Tokens(*read_record(self._files(other).usage) or ())
        replies = self._replies(others)
        played = play_all(self.settings, *self._player(split), replies)
        spent = replies.budget.spent
        publish_json(files.usage, [spent.prompts - others.prompts, spent.replies - others.replies])
        with publishing(files.transcript) as temporary, temporary.open("w") as lines:
            lines.writelines(f"{json.dumps(row)}\n" for one in played for row in one.transcript)
        publish_json(files.predictions, [one.prediction for one in played], indent=None)

    def _predict(self, split: str) -> Predicted:
        files = self._files(split)
        sealed = [files.predictions, files.transcript]
        self.job.predict(self.settings.name, split, sealed, partial(self._write, split, files))
        return Predicted(
            files.predictions.parents[2],
            files.predictions,
            settings=self.recipe.settings_of([]),
            system=self._system,
            trace=files.transcript,
        )

    def estimate(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield a sentence and its figures for each split whose replies are not all kept."""
        for split in self.recipe.evaluate.splits if self.recipe.agent else ():
            if why_stale(self._files(split)[:2]) is None:
                continue
            settings = self.settings
            found = estimate(settings, *self._player(split), self._replies(Tokens()))
            each = min(_USUAL_REPLY, settings.max_tokens or _USUAL_REPLY)
            reply_tokens = found.requests * each
            cost = settings.cost(found.prompt_tokens, reply_tokens)
            sentence = (
                f"{settings.name} on {split} needs about {found.requests:,} new requests, with "
                f"{found.prompt_tokens:,} tokens of prompts and {reply_tokens:,} of replies"
                f"{'' if cost is None else f', which cost {cost:,.2f}'}. That is for replies of "
                f"{each} tokens, and routes as long as the references."
            )
            figures = {"run": settings.name, "split": split, **vars(found)}
            yield sentence, figures | {"reply_tokens": reply_tokens, "cost": cost}
