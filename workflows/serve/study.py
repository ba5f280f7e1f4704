"""A study's folder: ``study.json``, a copy of each graph, and a file for each participant."""

import random
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.store.tables import load_graph, write_graph
from wayword.features.support.errors import DamageError, WaywordError, listing
from wayword.features.support.files import check_format, fingerprint, publish_json, read_record
from wayword.scoring.storage.tables import Scoring
from wayword.workflows.serve.scenery import Scenery

FORMAT = 1
PEOPLE = "people"
"""The system whose instructions are the split's own."""
PLAN, PARTICIPANTS = "study.json", "participants"
ROUTES, EACH = 48, 12
"""By default, the routes of a study, and those that each participant walks."""

Record = TypeVar("Record", bound=BaseModel)


class Told(BaseModel):
    """A system's instruction for a route."""

    text: str
    metrics: dict[str, float | None] = {}


class StudyPlan(BaseModel):
    format: int = FORMAT
    split: str
    each: int
    seed: int
    secret: str
    """It is kept, so that a link lasts through a restart."""
    scenery: str
    """A digest of what participants are shown."""
    routes: list[Episode]
    systems: dict[str, list[Told]]
    """For each of the routes."""

    @property
    def scans(self) -> list[str]:
        return sorted({route.scan for route in self.routes})


class DealtWalk(BaseModel):
    route: int
    system: str
    trail: list[str]
    """The viewpoints walked so far."""
    at: float
    """When it was dealt or last changed, in seconds since 1970."""
    seconds: float = 0
    stage: str = "walk"
    """Then ``rate`` once it has stopped, and ``done``."""
    rating: int | None = None


class Participant(BaseModel):
    number: int
    seat: int
    """Decides their routes and systems. It is from 0."""
    token: str
    turn: int = 0
    """How many of their actions have been saved."""
    walks: list[DealtWalk] = []


def _read(kind: type[Record], file: Path) -> Record:
    if isinstance(record := read_record(file), dict):
        check_format(record.get("format", FORMAT), FORMAT, file)
    try:
        return kind.model_validate(record)
    except ValidationError:
        raise DamageError(f"{file} is damaged. Restore it from a copy.") from None


def read_plan(folder: Path) -> StudyPlan:
    if not (folder / PLAN).is_file():
        raise WaywordError(f"{folder} holds no study. Begin one with `wayword serve --study`.")
    return _read(StudyPlan, folder / PLAN)


def read_participants(folder: Path) -> list[Participant]:
    found = (_read(Participant, file) for file in (folder / PARTICIPANTS).glob("[!.]*.json"))
    return sorted(found, key=lambda participant: participant.number)


def save_participant(folder: Path, participant: Participant) -> None:
    publish_json(folder / PARTICIPANTS / f"{participant.number}.json", participant.model_dump())


def read_graphs(folder: Path, plan: StudyPlan) -> dict[str, NavGraph]:
    return {scan: load_graph(folder / "graphs" / str(n), scan) for n, scan in enumerate(plan.scans)}


def scenery_digest(scenery: Scenery, scans: Sequence[str]) -> str:
    graphs = scenery.store.snapshot.of_scans(scans, ["graphs"])
    return fingerprint([graph.digest for graph in graphs], list(map(scenery.shows, scans)))


def _told_by(scoring: Scoring, routes: Sequence[Episode]) -> dict[str, list[Told]]:
    """Return a run's instructions by path, for those routes that it was scored on."""
    if scoring.kind != "instructions":
        raise WaywordError(f"{scoring.run} is a run of routes. A study needs instructions.")
    known, found = {(r.path_id, r.scan, r.path) for r in routes}, dict[str, list[Told]]()
    columns = ["path_id", "scan", "path", "text", *scoring.counts]
    for row in scoring.load().items.select(columns).to_pylist():
        if (row["path_id"], row["scan"], tuple(row["path"] or ())) in known:
            told = Told(text=row["text"], metrics={name: row[name] for name in scoring.counts})
            found.setdefault(row["path_id"], []).append(told)
    return found


def plan_study(
    folder: Path,
    scenery: Scenery,
    split: str,
    scorings: Sequence[Scoring],
    with_people: bool,
    count: int | None,
    each: int | None,
    seed: int,
) -> None:
    """Draw ``count`` different routes for which every system has an instruction, and save them."""
    episodes, draws = scenery.store.episodes(split), random.Random(seed)
    systems = {scoring.run: _told_by(scoring, episodes) for scoring in scorings}
    if with_people:
        systems[PEOPLE] = {e.path_id: [Told(text=t) for t in e.instructions] for e in episodes}
    shared = (e for e in episodes if all(own.get(e.path_id) for own in systems.values()))
    # Some benchmarks give one path several ids.
    different = list({(e.scan, e.path): e for e in shared if len(e.path) > 1}.values())
    count = count or min(ROUTES, len(different))
    each = each or min(EACH, count)
    if not 0 < count <= len(different):
        raise WaywordError(
            f"{len(different):,} routes of the store's {split} have an instruction from each of "
            f"{listing(systems)}. Lower --routes, or name runs that were scored on that split."
        )
    if each > count:
        raise WaywordError(f"Nobody may walk a route twice, so --each can be at most {count}.")
    routes = draws.sample(different, count)
    plan = StudyPlan(
        split=split,
        each=each,
        seed=seed,
        secret=secrets.token_urlsafe(16),
        scenery=scenery_digest(scenery, sorted({route.scan for route in routes})),
        routes=routes,
        systems={n: [draws.choice(own[r.path_id]) for r in routes] for n, own in systems.items()},
    )
    for number, scan in enumerate(plan.scans):
        (copy := folder / "graphs" / str(number)).mkdir(parents=True, exist_ok=True)
        write_graph(copy, scenery.store.graph(scan))
    publish_json(folder / PLAN, plan.model_dump(mode="json"))
