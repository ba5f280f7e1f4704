"""The policies' steps: labelling their extra routes, training, and walking a split."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import cast

from wayword.features.holdout import held_out_splits
from wayword.features.store.partitions import Partition
from wayword.features.support.files import fingerprint
from wayword.training.augmentation import Labelling
from wayword.training.data.leaks import houses_of
from wayword.training.engine import distributed
from wayword.training.engine.identity import departures
from wayword.training.policy.fitting import policy_run
from wayword.training.policy.settings import BasePolicySettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import policy_steps
from wayword.workflows.run.families.interface import Family, Fitted, Predicted, Predictor
from wayword.workflows.run.families.speakers import Speakers
from wayword.workflows.run.predictions import made_from, trace_of


class Policies(Family):
    kind = "policy"
    rank = 2

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        read = {section: {section} for section in recipe.policies}
        for section, settings in recipe.policies.items():
            if settings.augmented_iterations and recipe.augmentation:
                read[section] |= {"augmentation", next(iter(recipe.speakers))}
                if checker := recipe.augmentation.filter:
                    read[section].add(checker)
        if recipe.combined:
            first, second = (read[recipe.section_of(policy)] for policy in recipe.pair)
            read["combined"] = {"combined", *first, *second}
        return read

    def predictors(self) -> Iterator[Predictor]:
        for section, settings in self.recipe.policies.items():
            yield self._predictor(settings.name, section, [settings])
        if combined := self.recipe.combined:
            yield self._predictor(combined.name, "combined", self.recipe.pair)
            if combined.backtracking:
                name = f"{combined.name}-backtracking"
                yield self._predictor(name, "combined", self.recipe.pair, backtrack=True)

    def _predictor(
        self, name: str, section: str, members: list[BasePolicySettings], backtrack: bool = False
    ) -> Predictor:
        return Predictor(name, section, "routes", partial(self._walk, name, members, backtrack))

    def extra_splits(self, settings: BasePolicySettings) -> Sequence[str]:
        augmentation = self.recipe.augmentation
        if settings.augmented_iterations and augmentation and augmentation.routes:
            return *settings.augmented, augmentation.routes
        return settings.augmented

    def label(self) -> tuple[list[Partition], str]:
        """Return the routes of [augmentation], and a digest of all that made them but a seed."""
        recipe, speaker, augmentation = self.recipe, self.recipe.speaker, self.recipe.augmentation
        assert speaker and augmentation
        # The reward narrows a speaker's language, and a policy learns best from varied text.
        fitted = Speakers(self.job).fit_likelihood(speaker)
        houses = houses_of(self.snapshot)
        unreserved = {speaker.train_split, recipe.holdout.train, augmentation.routes}
        unreserved |= held_out_splits(houses, recipe.holdout)
        for policy in recipe.policies.values():
            unreserved |= {policy.train_split, *policy.augmented}
        reserved = [split for split in houses if split not in unreserved]
        checker = self.job.fit(recipe.models[augmentation.filter]) if augmentation.filter else None
        labelling = Labelling(
            self.snapshot,
            augmentation,
            fitted.checkpoint,
            speaker.train_split,
            reserved,
            checker.checkpoint if checker else None,
        )
        why = None if labelling.shards() else "not labelled by this speaker yet"
        if distributed.rank() == 0:
            self.job.journal.do("label", "routes", why, partial(labelling.finish, speaker.device))
        distributed.barrier()
        source = self.snapshot.partition("episodes", augmentation.routes or speaker.train_split)
        made_by = [fitted.system, departures(augmentation), source.digest]
        if checker:
            made_by.append(checker.system)
        return labelling.shards(), fingerprint(*made_by)

    def fit(self, settings: BasePolicySettings) -> Fitted:
        augmented = [self.snapshot.partition("episodes", split) for split in settings.augmented]
        rules_of = cache(
            partial(policy_steps.rules_of, self.recipe, self.snapshot, data=self.job.data)
        )
        rules_of(settings.select_split)  # so that a missing file is refused before any labelling
        labeller = None
        if settings.augmented_iterations and self.recipe.augmentation:
            shards, labeller = self.label()
            augmented += shards
        plain = settings.model_copy(update={"reward": None})
        run = policy_run(self.snapshot, plain, augmented, self.job.runs, rules_of)
        first = self.job.train(settings.name, run)
        system = fingerprint(first.system, labeller)
        if (reward := settings.reward) is None:
            return first._replace(system=system)
        stage = cast(BasePolicySettings, first.settings).rewarded(reward, str(first.checkpoint))
        run = policy_run(self.snapshot, stage, [], self.job.runs, rules_of)
        return Fitted(
            self.job.train(f"{settings.name} reward", run).checkpoint,
            first.settings.model_copy(update={"reward": reward}),
            fingerprint(system, departures(reward)),
        )

    def _walk(
        self, name: str, members: Sequence[BasePolicySettings], backtrack: bool, split: str
    ) -> Predicted:
        recipe, snapshot = self.recipe, self.snapshot
        fitted = [self.job.fit(settings) for settings in members]
        checkpoints = [member.checkpoint for member in fitted]
        model, folder = checkpoints[0], checkpoints[0].parent
        beta, betas = 0.5, None
        if recipe.combined and len(members) > 1:
            folder, beta = policy_steps.combined_beta(self.job, fitted)
            model = folder
            betas = recipe.combined.betas
        versions = [settings.navigation_version for settings in members]
        how: list[object] = [beta, backtrack]
        if max(versions) > 1:
            how.append(versions)
        each = (cast(BasePolicySettings, member.settings) for member in fitted)
        tables = {table for settings in each for table in settings.tables_among(snapshot.tables)}
        key = made_from(checkpoints, snapshot.seen_by([split], tables), *how)
        ending = "-backtracking" if backtrack else ""
        file = folder / "predictions" / key / f"{split}{ending}.json"
        trace = trace_of(file) if recipe.evaluate.traces and not backtrack else None
        device = members[-1].device
        navigate = partial(
            policy_steps.navigate,
            checkpoints,
            snapshot,
            split,
            file,
            trace,
            beta,
            backtrack,
            device,
        )
        self.job.predict(name, split, [file, trace] if trace else [file], navigate)
        return Predicted(
            model,
            file,
            settings=recipe.settings_of([member.settings for member in fitted]),
            system=fingerprint([member.system for member in fitted], betas, backtrack, versions),
            trace=trace,
        )
