"""An LLM agent's steps. It has nothing to train, and only predicts."""

import json
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.holdout import held_out_splits
from wayword.features.store.leases import alone
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import publish_json, publishing
from wayword.features.support.locations import files_under, locate
from wayword.scoring.metrics.interface import Kind
from wayword.training.agent.episodes import EpisodeRunner
from wayword.training.agent.follower import FollowerChats, names_objects
from wayword.training.agent.prompts import template_name, template_text
from wayword.training.agent.replies import Replies, recipients
from wayword.training.agent.settings import OF_NO_EFFECT, AgentSettings
from wayword.training.agent.tuning_record import tuning_record, weights_folder
from wayword.training.data.leaks import scans_by_split
from wayword.training.engine.keys import cache_key, digests
from wayword.workflows.chats import ChatSource
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.condition_job import ConditionJob
from wayword.workflows.run.conditions import Conditions
from wayword.workflows.run.evaluation import Evaluation
from wayword.workflows.run.job import ModelType, Predicted, Predictor
from wayword.workflows.run.predictions import why_stale

_USUAL_REPLY = 150
"""The tokens that an estimate allows a reply: a few sentences of reasoning, and the answer."""


class _Files(NamedTuple):
    predictions: Path
    transcript: Path


class LlmAgents(ModelType):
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
        settings = self.settings
        named = settings.function or settings.weights or (settings.model and settings.base_url)
        if not (named or self.job.journal.dry_run):
            raise WaywordError(
                "Say whom the agent asks: --set agent.model=NAME --set agent.base_url=ADDRESS, or "
                "--set agent.weights=FOLDER, or --set agent.function=module:function."
            )
        yield Predictor(settings.name, "agent", self._gives, self._predict)

    @property
    def _gives(self) -> Kind:
        return "routes" if self.settings.role == "follower" else "instructions"

    def _tests(self) -> Iterator[tuple["LlmAgents", str, str]]:
        """Yield all that the recipe asks of the agent: its steps there, the split, and a label."""
        home = self.job.home if isinstance(self.job, ConditionJob) else self.job
        yield from ((LlmAgents(home), split, split) for split in home.recipe.evaluate.splits)
        for evaluation, split, perturbation, job in Conditions(Evaluation(home)).of(self._gives):
            yield LlmAgents(job), split, evaluation.label(split, perturbation)

    @cached_property
    def _system(self) -> str:
        """A digest of all that makes the agent what it is, but its seed."""
        settings = self.settings
        by_content = {"base_url", "server", "function", "weights", "template"}
        chosen = settings.overrides(without={"seed", *by_content, *OF_NO_EFFECT})
        template = template_text(template_name(settings))
        asks = recipients(settings)[0]
        return cache_key(version=settings.version, settings=chosen, asks=asks, template=template)

    def _files(self, split: str) -> _Files:
        settings, recipe = self.settings, self.recipe
        splits = [split, recipe.holdout.train] if settings.examples else [split]
        words = "captions" if "captions" in self.snapshot.tables else "detections"
        tables = {"graphs", words}
        if settings.role == "follower" and names_objects(self.snapshot, split):
            tables |= self.snapshot.tables.keys() & {"objects", "detections"}
        read = self.snapshot.seen_by(splits, tables)
        # A touched picture or a new price only has the prompts made again. They find their replies.
        images = None
        if recipe.images:
            folder = locate(recipe.images.folder, self.job.data)
            images = recipe.images.model_dump(), sorted(files_under(folder).items())
        prices = settings.prompt_price, settings.reply_price
        items = self.job.items(split)
        key = cache_key(reads=digests(read), items=items, images=images, prices=prices)
        run = self.job.runs / settings.name / cache_key(system=self._system, seed=settings.seed)
        file = run / "predictions" / key / f"{split}.json"
        return _Files(file, file.with_suffix(".transcript.jsonl"))

    def _episodes(self, split: str, replies: Replies) -> EpisodeRunner:
        job, settings = self.job, self.settings
        source = ChatSource(
            job.snapshot, split, settings, job.recipe, job.data, job.episodes(split)
        )
        chats = source.open()
        if not isinstance(chats, FollowerChats):
            return EpisodeRunner(settings, chats, chats.ids, replies)
        scored = job.items(split)
        items = [i for i, route in chats.items.items() if chats.places[i] in scored[route.path_id]]
        return EpisodeRunner(settings, chats, items, replies)

    def _refuse_leak(self, split: str) -> None:
        """Refuse weights whose record says that they were tuned in a held-out split's scans."""
        weights, scans = self.settings.weights, scans_by_split(self.snapshot)
        record = tuning_record(weights_folder(weights)) if weights else None
        shared = scans[split].intersection(record.scans if record else ())
        if shared and split in held_out_splits(scans, self.recipe.holdout):
            raise WaywordError(
                f"{split} is held out, and {weights} was tuned in its scans "
                f"{listing(sorted(shared))}. That would inflate the scores. Tune it without them."
            )

    def _write(self, split: str, files: _Files) -> None:
        self._refuse_leak(split)
        self.job.before_training()  # nothing is paid for that could not be scored
        folder = self.job.work / "replies"
        lock = folder / f"{files.predictions.parents[2].name}.lock"
        with alone(lock, f"run of {self.settings.name}"):
            replies = Replies(self.settings, folder)
            for there, other, _ in self._tests() if self.settings.has_budget else ():
                if there._files(other) != files:
                    there._episodes(other, replies).read_kept()
            predictions, transcript = self._episodes(split, replies).finish()
        with publishing(files.transcript) as temporary, temporary.open("w") as lines:
            lines.writelines(f"{json.dumps(row)}\n" for row in transcript)
        publish_json(files.predictions, predictions, indent=None)

    def _predict(self, split: str) -> Predicted:
        files = self._files(split)
        self.job.predict(self.settings.name, split, files, partial(self._write, split, files))
        return Predicted(
            files.predictions.parents[2],
            files.predictions,
            settings=self.recipe.settings_of([]),
            system=self._system,
            trace=files.transcript,
        )

    def estimate(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield a sentence and its figures for each split whose replies are not all kept."""
        for there, split, label in self._tests() if self.recipe.agent else ():
            if why_stale(there._files(split)) is None:
                continue
            settings = self.settings
            episodes = there._episodes(split, Replies(settings, self.job.work / "replies"))
            requests, prompt_tokens = episodes.estimate()
            each = min(_USUAL_REPLY, settings.limits[0] or _USUAL_REPLY)
            cost = settings.cost(prompt_tokens, reply_tokens := requests * each)
            sentence = (
                f"{settings.name} on {label} has {len(episodes.items):,} episodes. It needs about "
                f"{requests:,} new requests, with {prompt_tokens:,} tokens of prompts and "
                f"{reply_tokens:,} of replies{'' if cost is None else f', which cost {cost:,.2f}'}."
                f" That is for replies of {each} tokens, with no thinking, and routes as long as "
                "the references."
            )
            figures = {"run": settings.name, "split": label, "items": len(episodes.items)}
            figures |= {"requests": requests, "prompt_tokens": prompt_tokens}
            yield sentence, figures | {"reply_tokens": reply_tokens, "cost": cost}
