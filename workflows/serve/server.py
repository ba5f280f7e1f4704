"""The web application: its page, its errors, and the server that runs it."""

import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.types import ASGIApp

from wayword.features.support.errors import WaywordError
from wayword.workflows.report.page import ASSETS, fill_page
from wayword.workflows.serve.guard import Guard, Site, refused

_OWN = Path(__file__).parent / "assets"
_HEADERS = [
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
]
_MOST_CONNECTIONS = 1_000


def _invalid(_: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    return refused(422, f"{fault['loc'][-1]}: {fault['msg']}.")


def application(
    api: APIRouter,
    site: Site,
    title: str,
    views: Sequence[str],
    known: Callable[[str], bool] = lambda _: False,
) -> ASGIApp:
    """Return the guarded page with its ``api``. A page with no ``views`` is a study's."""
    scripts = [ASSETS / "common.js", _OWN / "walk.js"]
    if views:
        scripts += [ASSETS / f"{name}.js" for name in ("address", "map", "texts")]
    scripts += [_OWN / f"{name}.js" for name in (("plan", "modes") if views else ("study",))]
    values = {"title": title, "views": views, "note": "", "written": "", "blocks": {}}
    styles = [ASSETS / "style.css", _OWN / "serve.css"]
    page, policy = fill_page(styles, scripts, served=True, **values)
    headers = {"content-security-policy": f"{policy}; frame-ancestors 'none'"}

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.get("/")(lambda: HTMLResponse(page, headers=headers))
    app.include_router(api, prefix="/api")
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(WaywordError)(lambda _, error: refused(400, str(error)))
    return Guard(app, site, known)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise WaywordError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Give another --port."
        ) from None


def server_of(app: ASGIApp) -> uvicorn.Server:
    """Return a server that logs no request, since a path may hold the secret."""
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        limit_concurrency=_MOST_CONNECTIONS,
    )
    return uvicorn.Server(config)
