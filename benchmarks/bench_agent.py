"""The rate of an LLM agent's requests, with 64 episodes at once and replies that take 0.2 s.

It walks all of R2R val unseen for five steps each. The time is that of the run's whole predict
step, and the ideal rate is 64 / 0.2 a second.
"""

import json
import subprocess
import sys
from pathlib import Path

from measure import WAYWORD, Figure, real_data

_AT_ONCE, _SECONDS = 64, 0.2


def figures(scratch: Path):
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
