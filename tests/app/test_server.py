import asyncio
import re
import threading
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from gpuroi.app.server import Site, serving
from gpuroi.errors import InputError, UsageError
from gpuroi.settings.run import ServerOptions
from tests.app.browsing import ask
from tests.jobs.predicting import wait_for

QUIET = ServerOptions(browser=False)


def refuse():
    raise InputError("a.svs: it is cut short")


@pytest.fixture
def saved():
    return []


@pytest.fixture
def site(saved):
    writes = {"save": lambda text: saved.append(text) or {}}
    return Site("review", Path(), {"twice": lambda number: {"is": 2 * number}, "refuse": refuse}, writes, {})


@pytest.fixture
def url(site):
    with serving(site, QUIET) as server:
        yield server.url


def test_it_listens_on_loopback_alone(url):
    port = urlsplit(url).port
    own = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [address.ip for address in own if address.port == port] == ["127.0.0.1"]


def test_nothing_is_served_or_saved_without_the_token(url, saved, caplog):
    root, token = url.rstrip("/").rsplit("/", 1)
    for wrong in (root, f"{root}/{token[:-1]}", f"{root}/{token}x", f"{root}/%C3%BC"):
        assert {ask(f"{wrong}/{path}")[0] for path in ("", "app.css", "twice/2")} == {403}
        assert ask(f"{wrong}/save", {"text": "a"})[0] == ask(f"{wrong}/stop", {})[0] == 403
    assert "address that gpuroi printed" in ask(root)[1]
    assert ask(url.rstrip("/"))[0] == 200
    assert saved == []
    assert ask(url + "nothing")[0] == 404 and token not in caplog.text


def test_only_its_own_host_and_origin_are_answered_on_any_port(url, saved):
    for host in ("example.org", "localhost.example.org:80", "127.0.0.1.example.org"):
        assert ask(url + "twice/2", Host=host)[0] == 403
    for origin in ("http://example.org", "null", "http://localhost:9001", "https://localhost:9000"):
        assert ask(url + "save", {"text": origin}, Host="localhost:9000", Origin=origin)[0] == 403
    assert ask(url + "save", {"text": "own"}, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    assert saved == ["own"]


def test_a_request_names_no_file_and_a_wrong_one_gets_a_message(url):
    assert ask(url + "twice/-21") == (200, {"is": -42})
    assert {ask(url + path)[0] for path in ("../server.py", "%2e%2e/server.py", "twice/a.svs", "save")} == {
        404
    }
    assert {ask(url + "save", body)[0] for body in ({}, {"other": 1}, "text")} == {400}
    assert ask(url + "refuse") == (409, {"error": "a.svs: it is cut short"})


def test_the_browser_is_given_an_address_that_works_once(site, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    with serving(site, ServerOptions()) as server:
        [address] = wait_for(lambda: opened)
        assert address != server.url
        assert [ask(address)[0], ask(address)[0]] == [200, 403]


def test_a_port_in_use_is_refused_and_one_just_left_is_free(site):
    with serving(site, QUIET) as first:
        options = ServerOptions(urlsplit(first.url).port, browser=False)
        assert ask(first.url)[0] == 200
        with pytest.raises(UsageError, match="choose another"), serving(site, options):
            pass
    with serving(site, options) as second:
        assert [ask(second.url)[0], ask(first.url)[0]] == [200, 403]


def test_it_runs_beside_a_notebook_s_event_loop_until_the_page_stops_it(site):
    async def cell():
        with serving(site, QUIET) as server:
            ask(server.url + "stop", {})
            server.wait()

    # Playwright may hold this thread's loop.
    (notebook := threading.Thread(target=lambda: asyncio.run(cell()) or ended.set())).daemon = True
    ended = threading.Event()
    notebook.start()
    assert ended.wait(60)


def test_the_pages_name_no_other_host_and_set_no_markup():
    for file in (file for part in ("static", "templates") for file in (files("gpuroi.app") / part).iterdir()):
        text = file.read_text("utf-8").replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?:|innerHTML|outerHTML|insertAdjacentHTML|document\.write", text), file
