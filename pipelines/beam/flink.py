"""What Beam's Flink runner needs beyond its options: a job server, and local workers."""

import json
import os
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.java.runtime import find_java
from wayword.pipelines.beam.flink_server import VERSION, server_jar
from wayword.pipelines.beam.pool import WorkerPool

_LOCAL_MASTERS = ("[auto]", "[local]")


def _views(options: Any) -> tuple[Any, Any, Any]:
    from apache_beam.options import pipeline_options as beam

    kinds = beam.FlinkRunnerOptions, beam.PortableOptions, beam.JobServerOptions
    flink, portable, server = (options.view_as(kind) for kind in kinds)
    return flink, portable, server


def _uses_our_server(options: Any) -> bool:
    flink, portable, _ = _views(options)
    return not (flink.flink_job_server_jar or portable.job_endpoint)


def check(options: Any, flags: Sequence[str]) -> None:
    """Refuse options that cannot work, and download here, where the user sees the progress."""
    flink, portable, _ = _views(options)
    if flink.flink_master not in _LOCAL_MASTERS and not portable.environment_type:
        raise WaywordError(
            "Beam's stock worker image lacks Wayword, so --flink_master needs --environment_type. "
            "See docs/upkeep.md."
        )
    if not _uses_our_server(options):
        return
    # Beam's default is another version, so the parsed value does not tell what was asked for.
    asked = ArgumentParser(add_help=False, allow_abbrev=False)
    asked.add_argument("--flink_version", default=VERSION)
    if asked.parse_known_args(flags)[0].flink_version != VERSION or flink.flink_submit_uber_jar:
        raise WaywordError(
            f"Wayword's job server is for Flink {VERSION}, and is not an uber jar. Name Beam's own "
            "with --beam=--flink_job_server_jar=FILE. See docs/upkeep.md."
        )
    find_java()
    server_jar()


def _write_local_config(folder: Path) -> None:
    """By default the cluster inside the job server listens on every interface."""
    keys = (
        "rest.bind-address",
        "jobmanager.bind-host",
        "taskmanager.bind-host",
        "taskmanager.host",
    )
    (folder / "config.yaml").write_text(json.dumps(dict.fromkeys(keys, "localhost")), "utf-8")


def prepare(options: Any, private: Path, on_death: Callable[[int], None]) -> int:
    """Fill in what the user left open, and return how many workers will share this machine."""
    from apache_beam.options.pipeline_options import GoogleCloudOptions

    flink, portable, server = _views(options)
    local = flink.flink_master in _LOCAL_MASTERS and not portable.job_endpoint
    if _uses_our_server(options):
        flink.flink_job_server_jar = str(server_jar())
    if server.job_server_java_launcher == "java" and not portable.job_endpoint:
        server.job_server_java_launcher = str(find_java())
    server.expansion_port = -1  # Off: it serves only pipelines in several languages.
    server.artifacts_dir = server.artifacts_dir or str(private / "artifacts")
    server.job_server_jvm_properties = [
        f"-Djava.io.tmpdir={private}",
        *server.job_server_jvm_properties,
    ]
    if local:
        _write_local_config(private)
        os.environ["FLINK_CONF_DIR"] = str(private)
    # The name is all that finds the job again on a cluster that others use too.
    named = options.view_as(GoogleCloudOptions)
    named.job_name = f"{named.job_name or 'wayword'}-{os.urandom(4).hex()}"
    workers = max(int(flink.parallelism), 1)
    if portable.environment_type in (None, "LOOPBACK"):
        # Beam's LOOPBACK workers are threads of one process, which would share its lock.
        portable.environment_type = "EXTERNAL"
        portable.environment_config = WorkerPool(on_death).address
        if local:
            flink.parallelism = workers
            # Tasks of every step take processes in turn, so with one for each slot, two that build
            # could share one. Only those that are taken start. (load_balance_bundles deadlocks.)
            portable.sdk_worker_parallelism = 4 * workers
    return workers


def cancel(options: Any) -> None:
    """End the job on a cluster. Beam's own cancelling only stops waiting for it."""
    import requests
    from apache_beam.options.pipeline_options import GoogleCloudOptions
    from apache_beam.runners.portability.flink_runner import FlinkRunner

    flink, _, _ = _views(options)
    if flink.flink_master in _LOCAL_MASTERS:
        return
    jobs = f"{FlinkRunner.add_http_scheme(flink.flink_master).rstrip('/')}/jobs"
    for job in requests.get(f"{jobs}/overview", timeout=3).json()["jobs"]:
        if job["name"] == options.view_as(GoogleCloudOptions).job_name:
            requests.patch(f"{jobs}/{job['jid']}", params={"mode": "cancel"}, timeout=3)
