"""Driving the pages in Chromium, and asking their servers without one."""

import io
import json
import sys
import urllib.request
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from gpuroi.cli.main import main
from gpuroi.runtime.pool import in_this_process
from tests.labelled import with_a_quick_default

MARKUP = "<img src=x onerror=document.title='run'>"

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


def in_one_process():
    """Starting a cluster would take most of each test's time."""
    return mock.patch(
        "gpuroi.runtime.dask_workers.on_dask", lambda options, *_: in_this_process(options.device)
    )


def label_command():
    with_a_quick_default(pytest.MonkeyPatch())
    with in_one_process():
        main(["label", *sys.argv[1:]])


def watched_page(context):
    page = context.new_page()
    page.faults, page.requested = [], []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("request", lambda request: page.requested.append(request.url))
    return page


def settled(page):
    """Wait until every tile in view is drawn."""
    page.wait_for_selector("#stage[aria-busy=false]")
    return page


def shown(page):
    """The viewer's canvas, as RGB."""
    url = settled(page).evaluate("document.querySelector('#slide').toDataURL()")
    return np.asarray(Image.open(urllib.request.urlopen(url)).convert("RGB")).astype(int)


def share_of(rgb, color, tolerance=45):
    return np.mean(np.abs(rgb - color).max(axis=-1) <= tolerance)


def on_canvas(page, right=0, down=0):
    """A point of the window, from the viewer's middle."""
    box = page.locator("#slide").bounding_box()
    return box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down


def drag(page, *points):
    """Through points that are given from the viewer's middle."""
    page.mouse.move(*on_canvas(page, *points[0]))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*on_canvas(page, *point), steps=2)
    page.mouse.up()


def answered(page, path, act):
    """Do something in the page, and wait for the server's answer to it."""
    with page.expect_response(page.home + path) as response:
        act()
    return response.value.json()


def undo(page):
    answered(page, "undo", lambda: page.keyboard.press("z"))


def duplicate_of(page, visit):
    """A tab that starts with a copy of this one's storage, as the browser's Duplicate gives it."""
    stored = page.evaluate("JSON.stringify(sessionStorage)")
    return visit(page.home, f"Object.assign(sessionStorage, {stored})")


def ask(url, body=None, **headers):
    """The status, and the answer: a picture as an array, JSON parsed, or else the text."""
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        kind, contents = response.headers.get_content_type(), response.read()
    if kind in ("image/png", "image/jpeg"):
        return response.status, np.asarray(Image.open(io.BytesIO(contents)).convert("RGBA")).astype(int)
    return response.status, json.loads(contents) if kind == "application/json" else contents.decode()
