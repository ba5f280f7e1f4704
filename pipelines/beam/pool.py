"""Worker processes on this machine, for a runner that asks a pool for them.

Beam's own pool starts whichever ``python`` is on PATH, gives it a pipe that nobody reads, and
does not notice when it dies.
"""

import os
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# A worker also fails when its pipeline does, and then the runner has the better explanation.
_RUNNER_FIRST_SECONDS = 5.0


class WorkerPool:
    """Serves Beam's ``BeamFnExternalWorkerPool`` on loopback, at ``address``."""

    running: "list[WorkerPool]" = []  # noqa: RUF012 - gRPC stops a server that is collected

    def __init__(self, on_death: Callable[[int], None]) -> None:
        import grpc
        from apache_beam.portability.api import beam_fn_api_pb2_grpc

        self._on_death = on_death
        # Each of a cluster's task managers numbers its workers from 1, so names repeat.
        self._workers: dict[str, list[subprocess.Popen[bytes]]] = defaultdict(list)
        self._stops: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.so_reuseport", 0)])
        self.address = f"localhost:{self._server.add_insecure_port('localhost:0')}"
        beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(self, self._server)
        self._server.start()
        self.running.append(self)

    def _wait(self, name: str, worker: "subprocess.Popen[bytes]") -> None:
        status = worker.wait()
        with self._lock:
            wanted = worker in self._workers[name] and not self._stops[name]
        if status and wanted:
            if status > 0:
                time.sleep(_RUNNER_FIRST_SECONDS)
            self._on_death(status)

    def StartWorker(self, request: Any, _: object) -> Any:
        from apache_beam.portability.api import beam_fn_api_pb2

        name = request.worker_id
        worker = subprocess.Popen(
            [sys.executable, "-m", "apache_beam.runners.worker.sdk_worker_main"],
            stdin=subprocess.DEVNULL,
            env={
                **os.environ,
                "WORKER_ID": name,
                "CONTROL_API_SERVICE_DESCRIPTOR": str(request.control_endpoint),
            },
        )
        with self._lock:
            self._workers[name].append(worker)
        threading.Thread(target=self._wait, args=(name, worker), daemon=True).start()
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request: Any, _: object) -> Any:
        from apache_beam.portability.api import beam_fn_api_pb2

        # The request does not say which worker of a name it means, so all wait for the last.
        name = request.worker_id
        with self._lock:
            self._stops[name] += 1
            if self._stops[name] >= len(self._workers[name]):
                del self._stops[name]
                for worker in self._workers.pop(name):
                    worker.kill()
        return beam_fn_api_pb2.StopWorkerResponse()
