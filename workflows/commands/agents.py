"""Commands for LLM agents: their templates, and chats to tune a language model on."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    DATA,
    WORK,
    Json,
    Location,
    RecipeName,
    Replace,
    Sets,
    Split,
    Work,
    place_option,
)
from wayword.workflows.outputs import sources_of, writing
from wayword.workflows.tabular import to_json


def template(
    name: Annotated[str, Argument(help="steps, map, short, describe or a tuned model's folder.")],
) -> None:
    """Print one of an LLM agent's prompt templates, to save and change."""
    from wayword.training.agent.prompts import template_text

    print(template_text(name), end="")


def export_chats(
    recipe: RecipeName,
    out: Annotated[Location, place_option(help="The file of JSON Lines to write.")],
    split: Split = "train",
    astray: Annotated[
        float, Option(min=0, max=1, help="The share of walks to add again, astray and recovering.")
    ] = 0,
    labelled: Annotated[
        bool, Option("--labelled", help="Add the speaker's routes of the recipe's [augmentation].")
    ] = False,
    seed: Annotated[int, Option(min=0, help="Seeds the walks that go astray.")] = 0,
    data: Annotated[
        Location | None, place_option(help="Build the store from these sources, if it is stale.")
    ] = None,
    work: Work = WORK,
    sets: Sets = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Write the teacher's chats in the prompt of the recipe's [agent], to tune a language model.

    The prompt's record is written beside them, as NAME.agent.json. Keep it in the tuned model's
    folder, as wayword_agent.json.
    """
    from wayword.features.store.partitions import Store
    from wayword.features.store.snapshots import current_id
    from wayword.features.store.tables import load_episodes
    from wayword.features.support.files import publish_json, publishing
    from wayword.pipelines.raw_data import portable
    from wayword.training.agent.export import teacher_chats
    from wayword.training.agent.prompts import template_name, template_text
    from wayword.training.agent.settings import AgentSettings
    from wayword.training.agent.tuning_record import TuningRecord
    from wayword.training.data.leaks import Leaks
    from wayword.workflows.chats import ChatSource
    from wayword.workflows.recipe_files import load_recipe, recipe_file
    from wayword.workflows.run import steps
    from wayword.workflows.run.journal import Journal
    from wayword.workflows.run.recipe_run import raise_failures

    loaded = load_recipe(recipe, sets or ())
    settings = loaded.agent or AgentSettings()
    if astray and settings.role != "follower":
        raise WaywordError("--astray is for a follower. Leave it out.")
    if labelled and loaded.augmentation is None:
        raise WaywordError(f"--labelled needs [augmentation], and the recipe {recipe} has none.")
    if data or not current_id(Store(work / "store"), loaded.store_key):
        raise_failures(steps.build(loaded, data or DATA, work))
    steps.refuse_stale_store(loaded, snapshot := steps.built_snapshot(loaded, work), data)
    snapshot.partition("episodes", split)
    Leaks(snapshot, loaded.holdout, loaded.evaluate.splits, ()).refuse_training(split)
    sources = portable(loaded.model_dump(mode="json", exclude_unset=True))
    text = template_text(template_name(settings))
    scans = set[str]()
    read, beside = (
        [recipe_file(recipe), *sources_of(work / "store")],
        out.with_suffix(".agent.json"),
    )
    count = 0
    with (
        writing(out, "export-chats", read, replace),
        writing(beside, "export-chats", read, replace),
    ):
        parts: list[Any] = [None]
        if labelled:
            shards = steps.back_translated_routes(loaded, snapshot, work, Journal())
            parts.append([e for shard in shards for e in load_episodes(snapshot.store.open(shard))])
        with publishing(out) as temporary, temporary.open("w") as lines:
            for episodes in parts:
                chats = ChatSource(snapshot, split, settings, episodes=episodes).open()
                scans.update(route.scan for route in chats.items.values())
                for messages in teacher_chats(chats, astray, seed):
                    lines.write(json.dumps({"messages": messages}) + "\n")
                    count += 1
        record = TuningRecord(
            role=settings.role, template=text, scans=sorted(scans), sources=sources
        )
        publish_json(beside, record.model_dump())
    done = {"out": out, "record": beside, "chats": count}
    print(to_json(done) if as_json else f"{out}: {count:,} chats. {beside} records their prompt.")
