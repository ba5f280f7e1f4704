"""Which splits are held out: by what a recipe declares, and by the scans that they lie in."""

from collections.abc import Collection, Mapping, Sequence

from pydantic import NonNegativeInt

from wayword.features.datasets import official
from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.features.support.settings import Settings

ASIDE = "aside"
"""The split that ``holdout.aside`` makes."""
UNSEEN = "unseen"
"""Outdoors, the region that the benchmarks keep out of training."""

Box = tuple[float, float, float, float]
SplitScans = Mapping[str, Collection[str]]
"""The scans of each split."""


class HoldoutSettings(Settings):
    """Held-out splits. A split with a scan that the training split lacks is held out."""

    train: str = "train"
    """The split whose scans are the training scans."""
    splits: tuple[str, ...] = ("val_unseen", "test")
    """Splits that are held out whatever their scans are."""
    seen: tuple[str, ...] = ()
    """Splits that are not held out whatever their scans are."""
    trained: tuple[str, ...] = ()
    """Splits that are meant to repeat training paths, such as the field's ``val_train_seen``."""
    aside: NonNegativeInt | Box = 0
    """This many training scans leave every split, and their training paths become ``aside``.
    Outdoors it is a region: ``[south, west, north, east]``, as latitudes and longitudes."""
    seed: NonNegativeInt = 0
    """Seeds the choice of those scans."""


def unseen_scans() -> frozenset[str]:
    """Return the scans that the field keeps for validation and testing."""
    return official.scans_by_split()["val_unseen"] | official.scans_by_split()["test"] | {UNSEEN}


def training_scans(split_scans: SplitScans, settings: HoldoutSettings) -> set[str]:
    """Return the scans of ``holdout.train``, or without that split those of the widest one."""
    if settings.train in split_scans:
        return set(split_scans[settings.train])
    others = [
        set(split_scans[split]) for split in sorted(split_scans) if split not in settings.splits
    ]
    return max(others, key=len, default=set())


def held_out_splits(split_scans: SplitScans, settings: HoldoutSettings) -> set[str]:
    """Return the splits that are held out, since training must not see their scans."""
    known = training_scans(split_scans, settings)
    found = {split for split, scans in split_scans.items() if not known.issuperset(scans)}
    # A training split that had taken in all of such a split's scans would leave it no new one.
    unseen = unseen_scans()
    others = (split for split, scans in split_scans.items() if scans and split != settings.train)
    found |= {split for split in others if unseen.issuperset(split_scans[split])}
    # Val seen stays what it is when a few of its scans are left out of training.
    own = split_scans.get("val_seen", ())
    if 2 * len(known.intersection(own)) >= len(own):
        found.discard("val_seen")
    declared = split_scans.keys() & set(settings.splits)
    return (found | declared) - set(settings.seen)


def keep_aside(
    splits: Mapping[str, Sequence[Episode]], settings: HoldoutSettings
) -> dict[str, list[Episode]]:
    """Take some training scans out of the splits, and make a split of their training paths.

    Scans are drawn by a hash of their names, so the same ones are drawn on every machine.
    """
    training = splits[settings.train]
    split_scans = sorted(
        {e.scan for e in training}, key=lambda scan: fingerprint(settings.seed, scan)
    )
    if not isinstance(settings.aside, int):
        aside = {ASIDE}
    elif settings.aside < len(split_scans):
        aside = set(split_scans[: settings.aside])
    else:
        raise WaywordError(
            f"holdout.aside is {settings.aside}, and {settings.train} has only {len(split_scans)} "
            "scans. Keep fewer aside."
        )
    kept = {split: [e for e in found if e.scan not in aside] for split, found in splits.items()}
    if emptied := [split for split, found in kept.items() if not found]:
        raise WaywordError(
            f"All of {emptied[0]} lies in the scans that are kept aside. Choose another "
            "holdout.seed, or keep fewer aside."
        )
    return kept | {ASIDE: [e for e in training if e.scan in aside]}
