"""The commands that serve the page, and that analyse a study which ran on it."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    WORK,
    Device,
    Json,
    Location,
    OtherRecipe,
    Sets,
    TableFormat,
    model_argument,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.tabular import Format, caption, render, to_json

if TYPE_CHECKING:
    from wayword.workflows.serve.dealer import Dealer
    from wayword.workflows.serve.scenery import Scenery

log = logging.getLogger(__name__)


def _refuse(given: Mapping[str, Any], why: str) -> None:
    if names := [name for name, value in given.items() if value is not None]:
        raise WaywordError(f"{listing(names)} {why}.")


def _begin(folder: Path, scenery: "Scenery", scores: Path, asked: Mapping[str, Any]) -> None:
    from wayword.scoring.storage.cache_entries import read_active
    from wayword.workflows.commands.ratings import scorings_of_one_split
    from wayword.workflows.serve.study import PEOPLE, plan_study

    names = [name.strip() for name in (asked["--runs"] or "").split(",") if name.strip()]
    if not names:
        raise WaywordError(f"Name the systems of a new study, as in --runs speaker,{PEOPLE}.")
    split, runs, scorings = asked["--split"], [name for name in names if name != PEOPLE], []
    if split is None and "val_unseen" in scenery.store.splits:
        split = "val_unseen"
    if split is None:
        raise WaywordError(f"Choose one of {listing(scenery.store.splits)} with --split.")
    if runs:
        scorings = scorings_of_one_split(read_active(scores), ",".join(runs), split, None)
    sizes = asked["--routes"], asked["--each"], asked["--seed"] or 0
    plan_study(folder, scenery, split, scorings, PEOPLE in names, *sizes)


@contextmanager
def _dealer(
    folder: Path, scenery: "Scenery", scores: Path, asked: Mapping[str, Any]
) -> Iterator["Dealer"]:
    """Begin or resume a study, and keep any other server off its folder."""
    from filelock import FileLock, Timeout

    from wayword.features.support.files import publish_json, read_record
    from wayword.workflows.serve.dealer import Dealer
    from wayword.workflows.serve.study import PLAN

    lock, options = FileLock(folder / "study.lock", timeout=0), folder / "options.json"
    if not (folder / PLAN).exists() and not options.exists() and any(folder.glob("[!.]*")):
        raise WaywordError(f"{folder} holds other files. Name a new folder with --study.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(lock)
        except Timeout:
            raise WaywordError(f"Another server is running {folder}. Stop that first.") from None
        if (folder / PLAN).exists():
            began = read_record(options) or {}
            changed = {name: value for name, value in asked.items() if value != began.get(name)}
            _refuse(changed, f"cannot change once {folder} has begun. Name a new folder")
        else:
            publish_json(options, asked)
            _begin(folder, scenery, scores, asked)
        yield Dealer(folder, scenery)


def serve(
    models: Annotated[
        list[Location] | None,
        model_argument(help="Checkpoints or packed models. By default, the work folder's."),
    ] = None,
    work: Annotated[
        Location | None, place_option(help="By default, the first model's, or else work.")
    ] = None,
    data: Annotated[
        Location | None, place_option(help="Sources for the models to read, in place of a store.")
    ] = None,
    scan: Annotated[
        list[str] | None, Option(help="With --data, build only this scan. Repeatable.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8642,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    url: Annotated[
        str | None, Option(help="The address that people open, such as a proxy's.")
    ] = None,
    study: Annotated[
        Path | None, Option(metavar="PATH", help="Serve only a study, which this folder keeps.")
    ] = None,
    runs: Annotated[
        str | None, Option(help="A new study's systems, joined by commas: runs, and people.")
    ] = None,
    split: Annotated[str | None, Option(help="Its split. By default, val_unseen.")] = None,
    routes: Annotated[int | None, Option(min=1, help="Its routes. By default, 48.")] = None,
    each: Annotated[
        int | None, Option(min=1, help="A participant's walks. By default, 12.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Draws its routes. By default, 0.")] = None,
    scores: Annotated[
        Location | None, place_option(help="Its runs' scores. By default, the work folder's.")
    ] = None,
    recipe: OtherRecipe = None,
    sets: Sets = None,
    device: Device = "auto",
) -> None:
    """Serve a page on which to try models or to walk, or run a study of instructions."""
    require("serve")
    from wayword.workflows.serve.guard import Site
    from wayword.workflows.serve.server import application, listen, server_of

    asked = {"--runs": runs, "--split": split, "--routes": routes, "--each": each, "--seed": seed}
    Site.at(host, port, url, "")  # which refuses a bad address before anything listens
    with listen(host, port) as socket, ExitStack() as held:
        port = socket.getsockname()[1]
        if study:
            from wayword.features.store.reader import StoreReader
            from wayword.workflows.builds import chosen_build
            from wayword.workflows.serve.scenery import Scenery

            of_models = {
                "MODEL": models or None,
                "--data": data,
                "--scan": scan or None,
                "--device": None if device == "auto" else device,
            }
            _refuse(of_models, "has no use in a study, which reads --work and scored runs")
            scenery = Scenery(StoreReader(chosen_build(work := work or WORK, recipe, sets or ())))
            dealer = held.enter_context(_dealer(study, scenery, scores or work / "scores", asked))
            plan, site = dealer.plan, Site.at(host, port, url, dealer.plan.secret)
            app = application(dealer.api(), site, "study", (), dealer.knows)
            log.info(
                "Each participant walks %d of %d routes, by instructions of %s, and sees %s.",
                *(plan.each, len(plan.routes), listing(plan.systems)),
                " or ".join(sorted(set(map(scenery.shows, plan.scans)))),
            )
        else:
            from wayword.workflows.serve.models import open_playground

            _refuse(asked | {"--scores": scores}, "goes with --study")
            given = data, work, recipe, sets or (), scan or (), device
            api = open_playground(models or (), *given).api()
            site = Site.at(host, port, url, secrets.token_urlsafe(16))
            app = application(api, site, "serve", ("follow", "describe", "walk"))
        own = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        log.info("Open this link. Ctrl-C stops the server.")
        print(f"{site.origin or own}{site.root}", flush=True)
        with suppress(KeyboardInterrupt):
            server_of(app).run([socket])


def _cell(found: Mapping[str, float], scale: int, digits: int) -> str:
    value, low, high = (f"{scale * found[key]:.{digits}f}" for key in ("value", "low", "high"))
    if value == "nan" or low == "nan":
        return "" if value == "nan" else f"{value} (no interval)"
    p = "" if (chance := f"{max(found['p'], 1e-4):.4f}") == "nan" else f", p = {chance}"
    return f"{value} ({low} to {high}){p}"


def _tables(found: Mapping[str, Any], style: Format) -> str:
    def cells(row: Mapping[str, Any]) -> list[str]:
        return [
            _cell(row["success"], 100, 1),
            _cell(row["seconds"], 1, 0),
            _cell(row["rating"], 1, 2),
        ]

    rows = [[name, row["success"]["walks"], *cells(row)] for name, row in found["systems"].items()]
    rows += [[f"{d['system']} minus {d['minus']}", "", *cells(d)] for d in found["differences"]]
    tables = [render(["system", "walks", "success", "seconds", "rating"], rows, style)]
    if rows := [[name, r["walks"], _cell(r, 1, 2)] for name, r in found["metrics"].items()]:
        tables.append(render(["metric", "walks", "Pearson's r with success"], rows, style))
    return "\n\n".join(tables)


def study(
    folder: Annotated[Path, Argument(metavar="STUDY", help="The folder of `serve --study`.")],
    scores: Annotated[
        Location | None, place_option(help="Where the walks' scores go. By default, STUDY/scores.")
    ] = None,
    style: TableFormat = Format.text,
    as_json: Json = False,
) -> None:
    """Score a study's walks, and give each system's success, time and rating.

    --format csv gives a row for each walk in place of that.
    """
    from wayword.workflows.serve.results import analyse, scored_walks

    rows, unfinished = scored_walks(folder, scores or folder / "scores")
    if style is Format.csv and not as_json:
        columns = [name for name in rows[0] if name != "metrics"]
        print(render(columns, [[row[name] for name in columns] for row in rows], style))
        return
    found: dict[str, Any] = analyse(rows) | {"unfinished": unfinished}
    if as_json or style is Format.json:
        print(to_json(found))
        return
    alphas = (f"{alpha:.2f}".replace("nan", "unknown") for alpha in found["agreement"].values())
    note = (
        f"{found['participants']:,} participants finished {len(rows):,} walks on "
        f"{found['routes']:,} routes. {unfinished:,} unfinished walks are left out. Success is "
        "times 100. The intervals are at 95%, over both participants and routes, and p is not "
        "corrected for the number of tests. Agreement, as Krippendorff's alpha, is {} on success "
        "and {} on ratings.".format(*alphas)
    )
    print(_tables(found, style), caption(note, style), sep="\n")
