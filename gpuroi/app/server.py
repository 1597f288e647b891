"""The server of both pages. It listens on loopback, and answers only its own page, which has the token.

The token is the first part of every path. A cookie would go to every other port of localhost too.
"""

import asyncio
import json
import logging
import os
import secrets
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from gpuroi.errors import GpuroiError, UsageError, worded
from gpuroi.settings.run import ServerOptions

_ADDRESS = "127.0.0.1"
_OWN_HOSTS = (_ADDRESS, "localhost", "[::1]")
"""With any port, since an SSH tunnel may end at another."""
_MOST_BODY_BYTES = 1 << 20
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # Patients' tissue stays off the browser's disk.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LANE_THREADS = {"reads": 2, "writes": 1, "tiles": 4, "predictions": 1}
"""Each kind of request has its own threads, so that an answer never waits for a picture."""

_log = logging.getLogger("gpuroi")


class NotServedError(UsageError):
    """The request names something that the page was never given."""


class TileImage(NamedTuple):
    contents: bytes
    media_type: str
    is_complete: bool = True
    """If not, the page shows it and asks again."""


class Site(NamedTuple):
    """A GET's path holds its function's name and whole numbers. A POST's body is its keyword arguments."""

    command: str
    """Names the page's template and script."""
    folder: Path
    reads: Mapping[str, Callable[..., Any]]
    writes: Mapping[str, Callable[..., Any]]
    tiles: Mapping[str, Callable[..., TileImage]]
    predictions: Mapping[str, Callable[..., TileImage]] = {}
    """Tiles that take a model's time."""
    pages: Mapping[str, Callable[[], str]] = {}
    """By path: which template and script to show, if not the command's."""


def by_name(*functions: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {function.__name__: function for function in functions}


class Server:
    """A running server."""

    def __init__(self, site: Site, port: int) -> None:
        self._site, self._token = site, secrets.token_urlsafe(24)
        self._one_time_key: str | None = None
        self._finished = threading.Event()
        self._lanes = {lane: ThreadPoolExecutor(count, "gpuroi-app") for lane, count in _LANE_THREADS.items()}
        self.url = f"http://{_ADDRESS}:{port}/{self._token}/"

    def wait(self) -> None:
        """Until the user ends it in the page."""
        while not self._finished.wait(0.5):  # On Windows, no signal ends an endless wait.
            pass

    def _open_in_browser(self) -> None:
        """Other users can read a browser's command line, so that holds a key which works only once."""
        self._one_time_key = secrets.token_urlsafe(24)
        address = self.url.replace(self._token, self._one_time_key)
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()


def _is_secret(given: str, secret: str | None) -> bool:
    return bool(secret and secrets.compare_digest(given.encode(), secret.encode()))


class _Handler(RequestHandler):
    def initialize(self, server: Server) -> None:
        self._server = server

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        return None

    def log_exception(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        """Tornado's own lines would hold the token, as part of the path."""
        if not isinstance(error, HTTPError):
            _log.error("the page's request for %s failed", self._path, exc_info=error)

    def write_error(self, status_code: int, **details: Any) -> None:
        cause = details["exc_info"][1] if "exc_info" in details else None
        self.finish({"error": f"gpuroi could not answer ({cause or status_code})"})

    def prepare(self) -> None:
        request, server = self.request, self._server
        token, slash, self._path = request.path.removeprefix("/").partition("/")
        own_origin = f"http://{request.host}"
        if request.host_name not in _OWN_HOSTS or request.headers.get("Origin", own_origin) != own_origin:
            self._refuse("This server answers only its own page, at 127.0.0.1 or localhost.")
        elif _is_secret(token, server._one_time_key):
            server._one_time_key = None
            self.redirect(f"/{server._token}/")
        elif not _is_secret(token, server._token):
            self._refuse("Open the whole address that gpuroi printed. It is new at each start.")
        elif not slash:
            self.redirect(f"/{token}/")

    def _refuse(self, message: str) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(message)

    async def get(self) -> None:
        site, (name, *numbers) = self._server._site, self._path.split("/")
        if not self._path or self._path in site.pages:
            choose = site.pages.get(self._path, lambda: site.command)
            name = await asyncio.get_running_loop().run_in_executor(self._server._lanes["reads"], choose)
            templates = Environment(loader=PackageLoader("gpuroi.app"), autoescape=True)
            page = templates.get_template(f"{name}.html").render(site=site, page=name)
            return self.write(page.encode(errors="replace"))
        for lane in ("reads", "tiles", "predictions"):
            if function := getattr(site, lane).get(name):
                if not all(number.removeprefix("-").isdecimal() and len(number) < 10 for number in numbers):
                    raise HTTPError(404)
                return await self._call(lane, function, *map(int, numbers))
        static = {file.name: file for file in (files("gpuroi.app") / "static").iterdir()}
        if not (file := static.get(self._path)):
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[Path(file.name).suffix]}; charset=utf-8")
        self.write(file.read_bytes())

    async def post(self) -> None:
        if self._path == "stop":
            await self.finish({})
            return self._server._finished.set()
        if not (function := self._server._site.writes.get(self._path)):
            raise HTTPError(404)
        try:
            arguments = dict(json.loads(self.request.body))
        except (ValueError, TypeError, RecursionError):
            raise HTTPError(400) from None
        await self._call("writes", function, **arguments)

    async def _call(self, lane: str, function: Callable[..., Any], /, *numbers: int, **named: Any) -> None:
        try:
            signature(function).bind(*numbers, **named)
        except TypeError:
            raise HTTPError(400) from None
        try:
            call = partial(function, *numbers, **named)
            answer = await asyncio.get_running_loop().run_in_executor(self._server._lanes[lane], call)
        except (GpuroiError, OSError) as error:
            self.set_status(404 if isinstance(error, NotServedError) else 409)
            answer = {"error": str(error)}
        if isinstance(answer, TileImage):
            self.set_header("Content-Type", answer.media_type)
            self.set_header("Is-Complete", "yes" if answer.is_complete else "no")
        self.write(answer.contents if isinstance(answer, TileImage) else answer or {})


def _has_screen() -> bool:
    """Without one, Python would start a text browser in the terminal."""
    is_remote = "SSH_CONNECTION" in os.environ
    return not is_remote and (sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}))


@contextmanager
def serving(site: Site, options: ServerOptions) -> Iterator[Server]:
    """Serve on a thread of its own, which leaves a notebook's event loop alone."""
    try:
        sockets = bind_sockets(options.port or 0, _ADDRESS)
    except OSError as error:
        raise UsageError(worded("{port=%d}: %s; choose another", options.port, error.strerror)) from None
    server = Server(site, port := sockets[0].getsockname()[1])
    stopping: Future[None] = Future()

    async def serve() -> None:
        application = Application([(".*", _Handler, {"server": server})], log_function=lambda _: None)
        listener = HTTPServer(application, max_body_size=_MOST_BODY_BYTES)
        listener.add_sockets(sockets)
        await asyncio.wrap_future(stopping)
        listener.stop()
        await listener.close_all_connections()

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name="gpuroi-server", daemon=True)
    thread.start()
    try:
        _log.info("Open %s", server.url)
        if not _has_screen():
            _log.info(
                "From another computer, first run there: ssh -L %d:%s:%d YOU@THIS_MACHINE",
                port,
                _ADDRESS,
                port,
            )
        elif options.browser:
            server._open_in_browser()
        yield server
    finally:
        stopping.set_result(None)
        thread.join()
        for lane in server._lanes.values():
            lane.shutdown(wait=lane is server._lanes["writes"], cancel_futures=True)
