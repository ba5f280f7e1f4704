"""Routes as the steps that the speaker reads: in batches, and as a torch ``Dataset``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from wayword.features.episodes import Episode
from wayword.features.geometry import COLUMNS, STEP, VIEWS, Ints, angle_features, snap
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.errors import WaywordError
from wayword.training.data.world import World, load_world
from wayword.training.engine.shapes import round_up
from wayword.training.speaker.knowledge import Entities

Verbaliser = Callable[[Episode], str]
_OF_STEPS = "row", "column", "action_view", "action_angles", "action_metres", "moving"


@dataclass(frozen=True)
class RouteBatch:
    """B routes of at most T steps, held end to end as S steps. A route's last step is its stop.

    A few steps past the real ones repeat others, to round S up. :meth:`padded` leaves them out.
    """

    row: Tensor
    """(S,): the row of ``features`` for the viewpoint where the agent stands."""
    column: Tensor
    """(S,): which of the 12 headings it faces."""
    action_view: Tensor
    """(S,): the view that it moves through. At the stop, the view that it arrived facing."""
    action_angles: Tensor
    """(S, 4): sine and cosine of the move's turn from ``column``, then of its elevation."""
    action_metres: Tensor
    """(S,): the length of the move. Like its angles, it is zero at the stop."""
    moving: Tensor
    """(S,): false at the stop."""
    labels: Tensor
    """(U,): rows of the facts, which include all the objects in the batch's action views."""
    present: Tensor
    """(S, U): 1 where a step's action view shows that object."""
    mask: Tensor
    """(B, T): true at real steps."""
    order: Tensor
    """(2, B, T): the step that is read at each time, forwards and backwards."""
    slot: Tensor
    """(2, S): B x time + route, at which each step is read, forwards and backwards."""
    text: tuple[str, ...] = ()
    """Each of the B routes in words, for a speaker that reads text, or from its ``PlaceReader``."""

    def padded(self, values: Tensor) -> Tensor:
        """Arrange a value for each step (S, ...) as (B, T, ...). Padding has no meaning."""
        steps = values.index_select(0, self.order[0].flatten())
        return steps.view(*self.mask.shape, *values.shape[1:])


@dataclass(frozen=True)
class Routes:
    """The steps of many routes, end to end. :class:`RouteBatch` says what each step has."""

    first: Ints
    """(R,): each route's first step."""
    length: Ints
    """(R,): its steps, which are as many as its viewpoints."""
    row: Ints
    column: Ints
    action_view: Ints
    action_angles: np.ndarray
    action_metres: np.ndarray
    moving: np.ndarray
    entities: Entities | None
    text: Sequence[str]
    """Each route in words, or nothing."""

    def _objects(self, steps: Ints, fixed: bool) -> tuple[Ints, np.ndarray]:
        """Return a batch's ``labels`` and ``present``. With ``fixed``, the labels are all."""
        if not self.entities:
            return np.zeros(0, np.int64), np.zeros((len(steps), 0), np.float32)
        views = (VIEWS * self.row[steps] + self.action_view[steps]).tolist()
        seen = [self.entities.in_view.get(view, ()) for view in views]
        flat = np.array([label for group in seen for label in group], np.int64)
        if fixed:
            labels, column = np.arange(len(self.entities.labels)), flat
        else:
            labels, column = np.unique(flat, return_inverse=True)
            labels = np.resize(labels, round_up(len(labels), 64))
        present = np.zeros((len(steps), len(labels)), np.float32)
        present[np.repeat(np.arange(len(steps)), [len(group) for group in seen]), column] = 1
        return labels, present

    def batch(self, chosen: Ints, fixed: bool = False) -> RouteBatch:
        """Gather some routes on the host, where shapes can be known without waiting for a GPU.

        With ``fixed``, the shapes depend only on how many routes are chosen.
        """
        length = self.length[chosen][:, None]
        time = np.arange(self.length.max() if fixed else length.max())
        mask = time < length
        # Repeats of real steps round the shapes up. Nothing reads their results.
        size = mask.size if fixed else round_up(length.sum(), 16)
        route, step = (np.resize(index, size) for index in np.nonzero(mask))
        steps = self.first[chosen][route] + step
        start = np.cumsum(length)[:, None] - length
        forwards = np.where(mask, start + time, 0)
        backwards = np.where(mask, start + length - 1 - time, 0)
        labels, present = self._objects(steps, fixed)
        arrays = {name: getattr(self, name)[steps] for name in _OF_STEPS} | {
            "labels": labels,
            "present": present,
            "mask": mask,
            "order": np.stack([forwards, backwards]),
            "slot": np.stack([step, length[route, 0] - 1 - step]) * len(chosen) + route,
        }
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return RouteBatch(**tensors, text=tuple(self.text[i] for i in chosen) if self.text else ())


def walk_routes(
    world: World,
    episodes: Sequence[Episode],
    entities: Entities | None,
    verbaliser: Verbaliser | None = None,
) -> Routes:
    """Follow each path as the simulator's agent does, turning to face each move's view."""
    length = np.array([len(episode.path) for episode in episodes])
    first = np.cumsum(length) - length
    row = np.array([row for episode in episodes for row in world.path_rows(episode)])
    moving = np.ones(len(row), bool)
    moving[first + length - 1] = False
    is_next = world.neighbour[row] == np.roll(row, -1)[:, None]

    def episode_at(steps: np.ndarray) -> tuple[Episode, int]:
        route = int(np.searchsorted(first, steps.argmax(), "right")) - 1
        return episodes[route], int(steps.argmax() - first[route])

    if (jumps := moving & ~is_next.any(axis=1)).any():
        episode, _ = episode_at(jumps)
        world.graphs[episode.scan].walk(episode.path, f"Path {episode.path_id}")
    move = row, is_next.argmax(axis=1)
    facing = np.roll(world.view[move], 1)
    facing[first] = snap([episode.heading for episode in episodes])
    column = facing % COLUMNS
    action_view = np.where(moving, world.view[move], facing)
    if world.features.shape[1] == 1:  # a street frame is its viewpoint's only view
        action_view = np.zeros_like(action_view)
    angles = angle_features(world.heading[move] - column * STEP, world.elevation[move])
    if entities and (unseen := ~entities.examined[VIEWS * row + action_view]).any():
        episode, step = episode_at(unseen)
        raise WaywordError(
            f"Path {episode.path_id} needs the objects in view {action_view[unseen.argmax()]} of "
            f"{episode.scan}/{episode.path[step]}, which no detector examined; "
            f"{unseen.sum():,} steps are affected in all. Detect on those views too."
        )
    return Routes(
        first=first,
        length=length,
        row=row,
        column=column,
        action_view=action_view,
        action_angles=np.where(moving[:, None], angles, 0),
        action_metres=np.where(moving, world.metres[move], 0).astype(np.float32),
        moving=moving,
        entities=entities,
        text=[verbaliser(episode) for episode in episodes] if verbaliser else (),
    )


class RouteItem(NamedTuple):
    """A route of T viewpoints. Its last step is the stop."""

    episode: Episode
    """The ids of its path, scan and viewpoints, and its instructions."""
    panoramas: Tensor
    """(T, 36, width), float32: the features of every view at each viewpoint."""
    heading: Tensor
    """(T,): the way that the agent faces at each viewpoint, in radians."""
    action_view: Tensor
    """(T,): the view that it leaves through. At the stop, the one that it arrived facing."""
    action_angles: Tensor
    """(T, 4): sine and cosine of the move's turn, then of its elevation. 0 at the stop."""


class RouteItems(NamedTuple):
    """B of :class:`RouteItem`, each tensor padded with zeros to (B, T, ...)."""

    episodes: list[Episode]
    panoramas: Tensor
    heading: Tensor
    action_view: Tensor
    action_angles: Tensor
    mask: Tensor
    """(B, T): true at real steps."""


class RouteDataset(Dataset[RouteItem]):
    """Holds the features of the split's scans once, and a ``DataLoader``'s workers share them."""

    def __init__(self, snapshot: Snapshot, split: str) -> None:
        self.episodes = load_split(snapshot, split)
        scans = (episode.scan for episode in self.episodes)
        world = load_world(snapshot, scans, torch.device("cpu"), torch.float16)
        self._features, self._steps = world.features, walk_routes(world, self.episodes, None)

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, index: int) -> RouteItem:
        steps, episode = self._steps, self.episodes[index]
        own = slice(steps.first[index], steps.first[index] + steps.length[index])
        return RouteItem(
            episode,
            self._features[steps.row[own]].float(),
            torch.tensor(STEP * steps.column[own], dtype=torch.float32),
            torch.tensor(steps.action_view[own]),
            torch.tensor(steps.action_angles[own]),
        )

    @staticmethod
    def collate(items: Sequence[RouteItem]) -> RouteItems:
        """Join items into a batch. Give this to a ``DataLoader`` as its ``collate_fn``."""
        episodes, *columns = map(list, zip(*items, strict=True))
        columns.append([torch.ones(len(item.heading), dtype=torch.bool) for item in items])
        return RouteItems(episodes, *(pad_sequence(column, batch_first=True) for column in columns))
