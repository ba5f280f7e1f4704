"""One of several processes that run a command, as under torchrun, but meeting through a file."""

import os
import sys

import torch

from wayword.training.engine import loop
from wayword.workflows.cli import main

meeting, rank, stop_at, *arguments = sys.argv[1:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
step = loop.Trainer.step


def forbid_writing(event, details):
    if event == "open" and "/runs/" in str(details[0]) and details[2] & (os.O_WRONLY | os.O_RDWR):
        raise AssertionError(f"Rank 1 wrote {details[0]}")


def interrupted_step(trainer):
    if trainer.iteration + 1 == int(stop_at):
        os.kill(os.getpid(), 15)
    return step(trainer)


if rank == "1":
    sys.addaudithook(forbid_writing)
    loop.Trainer.step = interrupted_step
main(arguments)
