"""Refusing leaks of evaluation data into training and model selection."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path

from wayword.features.datasets.commands.wordings import is_test_wording
from wayword.features.episodes import Episode
from wayword.features.holdout import ASIDE, UNSEEN, HoldoutSettings, held_out_splits, unseen_scans
from wayword.features.navgraph import STREETS
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.training.engine.record import read_model_record
from wayword.training.engine.settings import LoopSettings

_BY_CHANCE = 9
"""People may happen to write a few of the commands' test wordings, but no more than these."""
_LONGEST_COMMAND = 300
"""In characters."""


def scans_by_split(snapshot: Snapshot) -> dict[str, set[str]]:
    """Return the scans of each split."""
    return {split: set(p.meta["scans"]) for split, p in snapshot.table("episodes").items()}


def trained_scans(model: Path, store: Store) -> Collection[str] | None:
    """Return the scans that trained a checkpoint or a packed model, or None if nothing says."""
    if (scans := read_model_record(model).scans) is not None:
        return scans
    # Earlier releases recorded only the snapshot, and the name of the split.
    from wayword.training.engine.checkpoints import load_checkpoint, source_snapshot_of

    card, _ = load_checkpoint(model)
    splits = card.settings["train_split"], *card.settings.get("augmented", ())
    return source.scans_of(*splits) if (source := source_snapshot_of(model, card, store)) else None


class Leaks:
    """The checks of one recipe's splits.

    Args:
        holdout: What the recipe declares of its splits.
        scored: The splits that models are scored on.
        used: The splits that any of the recipe's models trains or validates on.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        holdout: HoldoutSettings,
        scored: Collection[str],
        used: Collection[str],
    ) -> None:
        self._store, self._holdout, self._scored = snapshot.store, holdout, scored
        self._scans = scans_by_split(snapshot)
        self._episodes = cache(partial(load_split, snapshot))
        self._test_commands = cache(self._find_test_commands)
        self._records = {split: p.meta for split, p in snapshot.table("episodes").items()}
        # A split of new scans that serves only for training or validation is not held out.
        self._exempt = {*map(self._source, used)} - {*map(self._source, scored), *holdout.splits}

    def _source(self, split: str) -> str:
        """Return the split that a derived one was made of, whose standing it has."""
        return str(self._records.get(split, {}).get("of", split))

    def _find_test_commands(self, split: str) -> list[str]:
        """Return a split's texts in the commands' test wordings, unless chance explains them."""
        texts = {text for episode in self._episodes(split) for text in episode.instructions}
        found = sorted(t for t in texts if len(t) <= _LONGEST_COMMAND and is_test_wording(t))
        declared = self._records[split].get("wordings") == "test"
        return found if declared or len(found) > _BY_CHANCE else []

    def refuse(self, model: LoopSettings, extra: Sequence[str]) -> None:
        """Refuse a model that would see evaluation data. It also trains on the splits ``extra``."""
        for split in (model.train_split, *model.select_splits, *extra, *self._scored):
            if not self._scans[split]:
                raise WaywordError(f"No path of {split} is in graphs.scans. Add one of its scans.")
        protected = self._protected(model.train_split)
        self.refuse_training(model.train_split, extra)
        if model.init:
            self._refuse_start(model, locate(model.init), protected)
        for split in model.select_splits:
            self._refuse_choice(model, self._source(split), protected)

    def _protected(self, train_split: str) -> list[str]:
        holdout = self._holdout
        if holdout.train not in self._scans:
            holdout = holdout.model_copy(update={"train": self._source(train_split)})
        sources = {split: own for split, own in self._scans.items() if self._source(split) == split}
        return sorted(held_out_splits(sources, holdout) - self._exempt)

    def refuse_training(self, train_split: str, extra: Sequence[str] = ()) -> None:
        """Refuse splits to train on that hold any of what a model is judged by."""
        protected = self._protected(train_split)
        for split in (train_split, *extra):
            self._refuse_scans(f"Training on {split}", split, protected)
            if texts := self._test_commands(split):
                raise WaywordError(
                    f"Training on {split} would leak the benchmark commands: {len(texts):,} of its "
                    f"texts are in the test wordings, such as {texts[0]!r}. Train on a [derived] "
                    'split with wordings = "train".'
                )
        for evaluated in self._scored:
            if evaluated not in (train_split, *self._holdout.trained):
                self._refuse_paths(train_split, evaluated, copies_only=False)
                # Routes that are sampled by the hundred thousand meet val seen's by chance.
                for split in extra:
                    self._refuse_paths(split, evaluated, copies_only=split != evaluated)

    def _refuse_scans(self, what: str, split: str, protected: Sequence[str]) -> None:
        for other in protected:
            if shared := self._scans[split] & self._scans[other]:
                paths = (e.path_id for e in self._episodes(split) if e.scan in shared)
                raise WaywordError(
                    f"{what} would leak {other}, which is held out: paths {listing(paths)} are in "
                    f"its scans {listing(sorted(shared))}. Remove them. If models may see the "
                    f"scans of {other}, add it to holdout.seen."
                )

    def _refuse_start(
        self, model: LoopSettings, checkpoint: Path, protected: Sequence[str]
    ) -> None:
        """Refuse weights that were trained in held-out scans, or that may have been."""
        known = trained_scans(checkpoint, self._store)
        if known is None and protected and not model.trust_init:
            raise WaywordError(
                f"{checkpoint} does not say which scans trained it, so it may leak "
                f"{listing(protected)}. Pack it again in its own work folder, which records them. "
                f"If you know that it never saw those scans, set {model.name}.trust_init to true."
            )
        if known and STREETS in known:  # the whole map, which holds every region
            known = {*known, ASIDE, UNSEEN}
        for other in protected:
            if shared := self._scans[other].intersection(known or ()):
                raise WaywordError(
                    f"Starting from {checkpoint} would leak {other}, which is held out: it was "
                    f"trained in the scans {listing(sorted(shared))}. Train it without them."
                )

    def _refuse_choice(self, model: LoopSettings, split: str, protected: Sequence[str]) -> None:
        """Allow model selection on new scans only if the model is evaluated on others."""
        holdout = self._holdout
        others = [other for other in protected if other != split]
        self._refuse_scans(f"Model selection on {split}", split, others)
        if split == ASIDE and holdout.aside:
            return
        if split in holdout.seen and "seen" in holdout.model_fields_set:
            return
        new = self._scans[split] - self._scans[self._source(model.train_split)]
        only_held_out = split in protected and not set(others) & {*map(self._source, self._scored)}
        if only_held_out or new & unseen_scans():
            raise WaywordError(
                f"{model.name}.select_split must not be held out, and {split} lies in scans that "
                f"are: {listing(sorted(new))}. That would inflate the scores. Validate on "
                "val seen, or on training scans that holdout.aside keeps aside."
            )

    def _refuse_paths(self, trained: str, evaluated: str, copies_only: bool) -> None:
        """Refuse shared paths, whatever their ids. A copy also shares an instruction."""
        if not self._scans[trained] & self._scans[evaluated]:
            return
        kinds = [self._records[split].get("derived") for split in (trained, evaluated)]
        # Commands' short routes meet others by chance.
        copies_only = copies_only or "commands" in kinds or bool(self._test_commands(evaluated))
        # Parts and joined routes give away those that they were made of.
        taught, asked = (
            self._episodes(split if kind == "commands" else self._source(split))
            for split, kind in zip((trained, evaluated), kinds, strict=True)
        )

        def marks(episode: Episode) -> list[tuple[object, ...]]:
            texts = episode.instructions if copies_only else [""]
            return [(episode.scan, episode.path, text.casefold().strip()) for text in texts]

        # A test split gives only each path's start.
        episodes = [episode for episode in asked if len(episode.path) > 1]
        known = {mark for episode in taught for mark in marks(episode)}
        if shared := [e.path_id for e in episodes if not known.isdisjoint(marks(e))]:
            raise WaywordError(
                f"Training on {trained} would leak {evaluated}, which is scored: {len(shared):,} "
                f"of its {len(episodes):,} paths are in both, namely {listing(shared)}. Remove "
                f"them from {trained}. If {evaluated} is meant to repeat training paths, add it "
                "to holdout.trained."
            )
