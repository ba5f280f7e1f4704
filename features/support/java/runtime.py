"""Finding Java, and calling an object that lives beside a JVM in a process of its own.

Each library gets its own process: they need different versions of CoreNLP, a JVM cannot be
restarted or forked, and their licences (GPL and AGPL) stay on the far side of a pipe.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from wayword.features.support.errors import UnavailableError, WaywordError

INSTALL_JAVA = (
    "Install Java 11 or newer (apt install default-jre-headless, or conda install -c conda-forge "
    "openjdk) and put it on PATH, or set JAVA_HOME."
)

SHORT_RUN = ("-XX:TieredStopAtLevel=1", "-Xmn64m")
"""Options for a run of seconds, in which Java's optimising compiler costs more than it saves, and
new objects are better put in memory that has been used before."""


def find_java() -> Path:
    """Return the ``java`` program of JAVA_HOME, or else of PATH."""
    home = os.environ.get("JAVA_HOME")
    found = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    if not found:
        raise UnavailableError(f"Java was not found. {INSTALL_JAVA}")
    return Path(found).resolve()


def _java_home() -> str:
    """Ask Java where it lives, since the program on PATH may be only a launcher, as on macOS."""
    command = [str(find_java()), "-XshowSettings:properties", "-version"]
    said = subprocess.run(
        command, capture_output=True, text=True, errors="replace", check=False
    ).stderr
    if not (found := re.search(r"^\s*java\.home = (.+)$", said, re.MULTILINE)):
        raise UnavailableError(
            f"Java did not start ({' '.join(said.split())[:200]}). {INSTALL_JAVA}"
        )
    return found[1].strip()


def _stop(process: "subprocess.Popen[str]", errors: IO[bytes]) -> None:
    process.kill()
    with suppress(OSError):
        process.communicate()
    errors.close()


class JavaWorker:
    """An instance of ``service`` (``"module:Class"``) whose methods take and give JSON values."""

    def __init__(self, service: str, jars: Sequence[Path], options: Sequence[str] = ()) -> None:
        home = _java_home()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            # -P keeps the user's working folder off the worker's import path.
            [sys.executable, "-P", "-m", "wayword.features.support.java.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            encoding="ascii",
            env={**os.environ, "JAVA_HOME": home},
        )
        self.close = weakref.finalize(self, _stop, self._process, self._errors)
        self._send([service, [str(jar) for jar in jars], list(options)])
        self._ready = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def _send(self, message: Any) -> None:
        assert self._process.stdin is not None
        # A dead worker is reported, with its last words, when its answer is read.
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message) + "\n")
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return json.loads(line)
        status = self._process.wait()
        self._errors.seek(0)
        words = " ".join(self._errors.read().decode(errors="replace").strip().splitlines()[-2:])
        if self._ready:
            raise WaywordError(f"The Java worker stopped with status {status}: {words}")
        raise UnavailableError(f"Java did not start ({words}). {INSTALL_JAVA}")

    def call(self, method: str, *arguments: Any) -> Any:
        """Run a method of the service and wait for its result."""
        try:
            if not self._ready:
                self._receive()
                self._ready = True
            self._send([method, arguments])
            return self._receive()
        except BaseException:
            # After an interruption, the next call would read this one's answer.
            self.close()
            raise
