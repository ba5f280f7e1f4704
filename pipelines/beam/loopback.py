"""Keeping Beam's servers to this machine.

They take code to run without authentication, and listen on every interface although they give
their address as ``localhost``. Beam has no option for it, in Python or in Java.
"""

import base64
from collections.abc import Sequence
from pathlib import Path

from wayword.features.support.java.runtime import JavaWorker

_BUILDER = "org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.NettyServerBuilder"


def confine_python() -> None:
    """Make every gRPC server of this process bind loopback where it asks for all interfaces."""
    from grpc._server import _Server

    bind = _Server.add_insecure_port
    _Server.add_insecure_port = lambda server, address: bind(
        server, address.replace("[::]:", "localhost:")
    )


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
