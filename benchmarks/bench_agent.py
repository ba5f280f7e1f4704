"""An LLM agent's episodes, its dry run against the last release's, and the rate of its requests.

The episodes and the dry run are the teacher's walks of R2R's 14,039 training instructions, under
the default template and in processor time. Every step reads the messages and the teacher's reply.

The requests walk all of val unseen for five steps each, with 64 episodes at once and replies that
take 0.2 s. The time is that of the whole predict step, and the ideal rate is 64 / 0.2 a second.
"""

import json
import os
import pickle
import resource
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

from measure import RELEASE, WAYWORD, Figure, checked_out, ratio, real_data

import wayword

_AT_ONCE, _SECONDS = 64, 0.2


def _dry_run_seconds(work: Path, environment) -> float:
    """Build a store, and return the processor time of a dry run on it."""
    options = ["r2r-agent", "--data", real_data(), "--work", work, "--set=evaluate.splits=train"]
    for command in (["build"], ["run", "--dry-run"]):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [WAYWORD, *command, *options], env=environment, capture_output=True, check=True
        )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _episodes(work: Path):
    chats = wayword.open_store(work).chats("train")
    began, steps = time.process_time(), 0
    for episode in map(chats.episode, chats.ids):
        while not episode.done:
            steps += bool(episode.messages)
            episode.step(episode.teacher)
    yield Figure("chat_steps_per_second", steps / (time.process_time() - began), ">= 20000")

    chats = wayword.open_store(work).chats("train")
    began, ids = time.process_time(), chats.ids[::27]
    episodes = list(map(chats.episode, ids))
    yield Figure("new_chat_milliseconds", (time.process_time() - began) * 1e3 / len(ids), "< 1")
    tracemalloc.start()
    episodes = list(map(chats.episode, ids))
    kilobytes = tracemalloc.get_traced_memory()[0] / 1e3 / len(ids)
    tracemalloc.stop()
    detail = f"{len(pickle.dumps(episodes[0])):,} bytes when pickled"
    yield Figure("new_chat_kilobytes", kilobytes, "< 10", detail)


def _without_a_server(scratch: Path):
    before = _dry_run_seconds(scratch / "before", checked_out(RELEASE, scratch / "release"))
    yield ratio("agent_dry_run", ">= 3", before, _dry_run_seconds(scratch, os.environ))
    yield from _episodes(scratch)


def figures(scratch: Path):
    yield from _without_a_server(scratch)
    serve = [sys.executable, Path(__file__).with_name("chat_server.py"), str(_SECONDS)]
    with subprocess.Popen(
        serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        sets = f"base_url={server.stdout.readline().strip()}", f"concurrency={_AT_ONCE}"
        sets += "model=any", "max_steps=5"
        command = [WAYWORD, "run", "r2r-agent", "--data", real_data(), "--work", scratch, "--json"]
        done = subprocess.run(
            [*command, *(f"--set=agent.{each}" for each in sets)], capture_output=True, check=True
        )
    (step,) = (step for step in json.loads(done.stdout)["steps"] if step["stage"] == "predict")
    requests = len(list(scratch.glob("replies/*/*.json")))
    share = requests / step["seconds"] / (_AT_ONCE / _SECONDS)
    detail = f"{requests:,} requests in {step['seconds']:.1f} s"
    yield Figure("agent_share_of_ideal_rate", share, ">= 0.85", detail)
