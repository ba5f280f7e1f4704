"""Keeping Beam's servers to this machine.

They take code to run without authentication, and listen on every interface although they give
their address as ``localhost``. Beam has no option for it, in Python or in Java.
"""

import base64
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wayword.features.support.errors import UnavailableError
from wayword.features.support.java.runtime import JavaWorker

_EVERY_INTERFACE = re.compile(r"^(\[::0?\]|0\.0\.0\.0)?:")
_BUILDER = "org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.NettyServerBuilder"


def confine_python() -> None:
    """Make every gRPC server of this process bind loopback where it asks for all interfaces."""
    import grpc

    # The class is private, so it is taken from a server such as Beam makes, which has no port yet.
    try:
        server_class = type(grpc.server(ThreadPoolExecutor(1)))
        bind = server_class.add_insecure_port
        server_class.add_insecure_port = lambda server, address: bind(
            server, _EVERY_INTERFACE.sub("localhost:", address)
        )
    except (AttributeError, NameError, TypeError) as error:
        raise UnavailableError(
            f"With grpcio {grpc.__version__}, Beam's servers cannot be kept to this machine "
            f"({error}), so they were not started. Install an older grpcio, or build without "
            "Beam's options."
        ) from None


class ClassEditor:
    """Runs beside a JVM, with the Javassist that Flink brings."""

    def confined_builder(self) -> str:
        from jpype import JClass

        builder = JClass("javassist.ClassPool").getDefault().get(_BUILDER)
        builder.getMethod("forPort", f"(I)L{_BUILDER.replace('.', '/')};").setBody(
            "return forAddress("
            "new java.net.InetSocketAddress(java.net.InetAddress.getLoopbackAddress(), $1));"
        )
        return base64.b64encode(bytes(builder.toBytecode())).decode()


def confined_java(jars: Sequence[Path]) -> tuple[str, bytes]:
    """Return the name and content of a class that does the same, when put ahead of these jars."""
    editor = JavaWorker(f"{__name__}:ClassEditor", jars)
    try:
        content = base64.b64decode(editor.call("confined_builder"))
    finally:
        editor.close()
    return f"{_BUILDER.replace('.', '/')}.class", content
