"""Beam's job server for Flink, put together from the jars that ``flink_jars.toml`` pins.

Beam would download its own bundle of them without a checksum, and not from the user's mirror.
"""

import tomllib
import zipfile
from pathlib import Path

from wayword.features.support.files import cache_folder, fingerprint, publishing
from wayword.features.support.java.maven import Jar, fetch
from wayword.pipelines.beam.loopback import confined_java

VERSION = "1.20"
"""Of Flink."""

# Flink's serialisers reach into these packages, which Java 17 forbids unless asked.
_OPENED = "io lang net nio text time util util.concurrent util.concurrent.atomic"


def libraries() -> list[Path]:
    """Return the jars of Beam, Flink and what they need."""
    pinned = tomllib.loads(Path(__file__).with_name("flink_jars.toml").read_text("utf-8"))
    jars = []
    for coordinates, (size, sha256) in pinned.items():
        group, artifact, version = coordinates.split(":")
        jars.append(fetch(Jar(group, artifact, version, sha256, size)))
    return jars


def server_jar() -> Path:
    """Return a jar for ``java -jar`` that names the others, downloading any that are missing."""
    jars = libraries()
    fields = (
        "Manifest-Version: 1.0",
        "Main-Class: org.apache.beam.runners.flink.FlinkJobServerDriver",
        "Add-Opens: " + " ".join(f"java.base/java.{package}" for package in _OPENED.split()),
        "Class-Path: " + " ".join(jar.name for jar in jars),
    )
    path = cache_folder() / "jars" / f"flink-job-server-{fingerprint(1, fields)}.jar"
    if not path.is_file():
        # A manifest's lines hold 72 bytes, and go on after a space.
        lines = ("\n ".join(f[i : i + 70] for i in range(0, len(f), 70)) for f in fields)
        with publishing(path) as temporary, zipfile.ZipFile(temporary, "w") as jar:
            jar.writestr("META-INF/MANIFEST.MF", "\n".join(lines) + "\n")
            jar.writestr(*confined_java(jars))
    return path
