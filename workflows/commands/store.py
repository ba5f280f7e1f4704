"""Commands that write out what the store is made from, or holds: views, features and routes."""

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from wayword.features.datasets.commands import COUNT
from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    WORK,
    Device,
    Json,
    Location,
    RecipeName,
    Replace,
    Sets,
    Work,
    place_argument,
    place_option,
)
from wayword.workflows.extras import require
from wayword.workflows.outputs import sources_of, writing, writing_folder
from wayword.workflows.tabular import to_json

log = logging.getLogger(__name__)


def views(
    scans_dir: Annotated[Location, place_argument(help="Holds a folder of images for each scan.")],
    graphs: Annotated[
        Location, place_option(help="The folder of connectivity files, or a building's table.")
    ],
    viewpoint: Annotated[str, Option()],
    out: Annotated[Location, place_option(help="The folder to write 00.png to 35.png in.")],
    scan: Annotated[str, Option()] = "building",
    device: Device = "auto",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Render a viewpoint's 36 views at 640 x 480, as the Matterport3D simulator does."""
    require("vision")
    from PIL import Image

    from wayword.features.datasets.own_building import read_building
    from wayword.features.geometry import VIEWS
    from wayword.features.navgraph import GraphFolder
    from wayword.features.support.devices import choose_hardware
    from wayword.features.support.files import publishing
    from wayword.features.vision.images import Camera, find_pictures
    from wayword.features.vision.skybox import render_views

    graph = read_building(graphs, scan) if graphs.is_file() else GraphFolder(graphs)[scan]
    if viewpoint not in graph.viewpoints:
        raise WaywordError(f"The graph of scan {scan} in {graphs} has no viewpoint {viewpoint}.")
    picture, camera = find_pictures(scans_dir, scan, [viewpoint])[viewpoint], Camera()
    pose = graph.poses[graph.viewpoints.index(viewpoint)]
    rendered = render_views(
        picture.load(camera),
        picture.kind,
        pose,
        range(VIEWS),
        camera,
        choose_hardware(device).device,
    )
    files = [out / f"{view:02}.png" for view in range(VIEWS)]
    read = [image.path for image in picture.files]
    with ExitStack() as guards:
        for file in files:
            guards.enter_context(writing(file, "views", read, replace))
        for file, pixels in zip(files, rendered.permute(0, 2, 3, 1).cpu().numpy(), strict=True):
            with publishing(file) as temporary:
                Image.fromarray(pixels).save(temporary, "PNG", compress_level=1)
    print(to_json({"views": files}) if as_json else out)


class Project(StrEnum):
    duet = "duet"
    hamt = "hamt"
    envdrop = "envdrop"


def export_features(
    recipe: RecipeName,
    out: Annotated[
        Location, place_option(help="Ends in .tsv, .hdf5 or .h5. With --for, a folder.")
    ],
    project: Annotated[
        Project | None,
        Option("--for", case_sensitive=False, help="Write all that this project trains from."),
    ] = None,
    work: Work = WORK,
    sets: Sets = None,
    replace: Replace = False,
) -> None:
    """Write the store's view features as a TSV or HDF5, or all that another project loads."""
    require("pipelines")
    from wayword.features.formats.view_exports import export_views
    from wayword.workflows.recipe_files import load_recipe, recipe_file
    from wayword.workflows.run.steps import built_snapshot, refuse_stale_store
    from wayword.workflows.store_exports import project_files

    loaded = load_recipe(recipe, sets or ())
    refuse_stale_store(loaded, snapshot := built_snapshot(loaded, work))
    read = [recipe_file(recipe), *sources_of(work / "store")]
    if project:
        files = project_files(snapshot, project)
        # A store of images has 60,000 sources, too many to compare with each of 100 files.
        names = {Path(name).name for name in files}
        read = [path for path in read if path.name in names]
        with writing_folder(out, "export-features", read, replace) as staged:
            for name, write in files.items():
                write(staged / name)
    else:
        with writing(out, "export-features", read, replace):
            export_views(snapshot, out)
    print(out)


def sample(
    recipe: RecipeName,
    out: Annotated[Location, place_option(help="The file to write, in R2R's layout.")],
    count: Annotated[int, Option(min=1)] = 100,
    min_steps: Annotated[int, Option(min=2, help="The fewest viewpoints in a route.")] = 4,
    max_steps: Annotated[int, Option(min=2, help="The most viewpoints in a route.")] = 7,
    min_metres: Annotated[float, Option(min=0)] = 5,
    seed: Annotated[int, Option(min=0)] = 0,
    work: Work = WORK,
    sets: Sets = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Draw shortest routes through the store's scans, apart from those of held-out splits."""
    from wayword.features.holdout import held_out_splits
    from wayword.features.sampling import sample_routes
    from wayword.features.store.tables import load_graph
    from wayword.features.support.files import publish_json
    from wayword.workflows.recipe_files import load_recipe, recipe_file
    from wayword.workflows.run.steps import built_snapshot

    loaded = load_recipe(recipe, sets or ())
    snapshot = built_snapshot(loaded, work)
    split_scans = {split: p.meta["scans"] for split, p in snapshot.tables["episodes"].items()}
    held_out = held_out_splits(split_scans, loaded.holdout)
    # With splits, a scan that none of them names may belong to a test set.
    scans = set().union(*split_scans.values()) if split_scans else set(snapshot.table("graphs"))
    scans -= {scan for split in held_out for scan in split_scans[split]}
    graphs = [load_graph(snapshot.open("graphs", scan), scan) for scan in sorted(scans)]
    routes = [
        asdict(e) for e in sample_routes(graphs, count, (min_steps, max_steps), min_metres, seed)
    ]
    if len(routes) < count:
        log.warning("There are only %d such routes. Writing all of them.", len(routes))
    with writing(out, "sample", [recipe_file(recipe), *sources_of(work / "store")], replace):
        publish_json(out, routes)
    print(to_json({"routes": out, "items": len(routes)}) if as_json else out)


def commands(
    file: Annotated[
        Location,
        place_argument(
            metavar="SPLIT_FILE",
            help="A split, whose scans are used. FGR2R's also gives people's first moves.",
        ),
    ],
    graphs: Annotated[Location, place_option(help="The folder of connectivity files.")],
    captions: Annotated[Location, place_option(help="The folder of captions.")],
    out: Annotated[Location, place_option(help="The file to write, in R2R's layout.")],
    count: Annotated[int, Option(min=8, max=1_000_000, help="How many are generated.")] = COUNT,
    seed: Annotated[int, Option(min=0)] = 0,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Generate the benchmark `commands`, in wordings that no model may be trained on."""
    from wayword.features.datasets.commands.files import command_items
    from wayword.features.support.files import publish_json_list

    items = command_items(file, graphs, captions, count, seed)
    with writing(out, "commands", [file, graphs, captions], replace):
        publish_json_list(out, items)
    kinds = Counter(item["command"] for item in items)
    counts = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
    print(to_json({"out": out, "kinds": kinds}) if as_json else f"{out}: {counts}")


def simulator() -> None:
    """Print the MatterSim drop-in's folder, for PYTHONPATH=$(wayword simulator):$PYTHONPATH."""
    from wayword.features.simulator import FOLDER

    print(FOLDER)
