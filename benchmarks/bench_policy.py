"""One training iteration of the generative policy at the paper's sizes, against a plain one.

Routes and instructions are R2R's, the 2,048-wide features are random, and the policy is untrained.
Both implementations walk the same routes: the plain one repeats the fast one's actions.
"""

import copy
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import mean

import torch
from measure import Figure, captions_snapshot, ratio, seconds_per_call
from plain_policy import PlainGenerativePolicy, record_actions
from products import product_figures

from wayword.features.support.devices import choose_hardware, to_device
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.generative.settings import GenerativeSettings
from wayword.training.policy.task import PolicyTask

_WARM_UP, _TIMED, _REPEATS = 8, 3, 5


def paper_task(snapshot, settings, hardware) -> PolicyTask:
    task, device = PolicyTask(snapshot, settings, [], hardware), hardware.device
    world = task.environment.world
    features = torch.rand((len(world.features), 36, 2048), dtype=hardware.dtype, device=device)
    task.environment.world = replace(world, features=features)
    task.model = settings.build(len(task.card.vocabulary), 2048, 300).to(device)
    return task


def _measure(snapshot):
    settings, hardware = GenerativeSettings(), choose_hardware()
    task = paper_task(snapshot, settings, hardware)
    trainer, taken, walked = Trainer(task, settings, hardware), record_actions(task.model), []

    def fast_step():
        trainer.step()["loss"].item()
        walked.append(taken.copy())
        taken.clear()

    for _ in range(_WARM_UP):
        fast_step()
    start = copy.deepcopy(trainer.state())
    times = []
    # Its three iterations last a few seconds, which one hiccup of the machine would distort.
    for _ in range(_REPEATS):
        trainer.restore(copy.deepcopy(start))
        del walked[_WARM_UP:]
        times.append(seconds_per_call(fast_step, 0, _TIMED))
    fast = mean(times)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    trainer.restore(start)
    products = list(product_figures("generative", trainer.step, _TIMED, fast, hardware))

    plain, iterations = PlainGenerativePolicy(task).to(hardware.device), count(_WARM_UP)
    optimizer = torch.optim.Adam(plain.parameters(), settings.learning_rate, foreach=False)

    def plain_step():
        number = next(iterations)
        batch = to_device(task.examples.batch(task.batches[number]), hardware.device)
        loss, _ = plain(batch, walked[number].__getitem__)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return seconds_per_call(plain_step, 0, _TIMED), fast, gigabytes, products


def figures(scratch: Path):
    snapshot = captions_snapshot(scratch)
    # In a fresh process, so that the peak memory is this benchmark's own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        slow, fast, gigabytes, products = pool.submit(_measure, snapshot).result()
    yield ratio("generative_step", ">= 20", slow, fast)
    yield Figure("generative_gb", gigabytes, "< 6")
    yield from products
