"""How long the pages of `label` and `review` take to show a square, point or view, on a gigapixel mosaic.

    python -m bench speed.pages MODEL [--gigapixels 1] [--glass 0.9]

It needs Chromium on the PATH. The commands run as users start them, and the times are the page's own: from
the key or the click to the frame in which every tile in view is drawn, in a window of 1920 × 1080.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import gpuroi
from bench.common import print_table
from bench.data.mosaic import mosaic, scratch_folder

ANSWERS, VIEWS = 30, 4
THINKING_MS = 700

_TIMER = """
for (const kind of ["keydown", "click"]) {
  addEventListener(kind, ({ timeStamp }) => {
    const stage = document.getElementById("stage"), shown = () => stage.dataset.square ?? stage.dataset.point;
    const before = shown();
    const { promise, resolve } = Promise.withResolvers();
    window.waited = promise;
    const observer = new MutationObserver(() => {
      if (stage.ariaBusy !== "false" || (kind === "keydown" && shown() === before)) return;
      observer.disconnect();
      setTimeout(() => resolve(performance.now() - timeStamp));
    });
    observer.observe(stage, { attributes: true });
  }, true);
}
"""


@contextmanager
def page_of(browser, *arguments):
    command = [sys.executable, "-m", "gpuroi", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            threading.Thread(target=process.stderr.read, daemon=True).start()
            # Without the camera's glide, which is meant to take time.
            page = browser.new_page(viewport={"width": 1920, "height": 1080}, reduced_motion="reduce")
            page.set_default_timeout(600_000)
            page.add_init_script(_TIMER)
            page.goto(url)
            yield page
            page.close()
        finally:
            process.terminate()


def cpu_seconds():
    """Of the command and its workers, and of the browser."""
    used = {"python": 0.0, "chromium": 0.0}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess, StopIteration):
            used[next(name for name in used if name in child.name())] += sum(child.cpu_times()[:2])
    return np.array(list(used.values()))


def timed(page, act):
    """The wait, and the two `cpu_seconds` until it is seen to be over."""
    page.wait_for_selector("#stage[aria-busy=false]")
    page.wait_for_timeout(THINKING_MS)
    before = cpu_seconds()
    act()
    return page.evaluate("waited") / 1000, *(cpu_seconds() - before)


def next_squares(browser, slide):
    """The answers alternate, so that the model is refitted all the while."""
    with tempfile.TemporaryDirectory() as project, page_of(browser, "label", slide, "-o", project) as page:
        page.wait_for_selector("#stage:not([data-square=''])[data-square]")
        return [timed(page, lambda: page.keyboard.press("12"[turn % 2])) for turn in range(ANSWERS)]  # noqa: B023


def next_points(browser, results):
    """Those of `check`, in a copy of the results, so that `review` opens on the slide the next time."""
    with tempfile.TemporaryDirectory() as folder:
        gpuroi.check(copy := shutil.copytree(results, Path(folder, "results")))
        with page_of(browser, "review", copy) as page:
            page.wait_for_selector("#stage:not([data-point=''])[data-point]")
            return [timed(page, lambda: page.keyboard.press("2")) for _ in range(ANSWERS)]


def zoomed_views(browser, results, glass):
    """From all the tissue to a random place in it. The page is loaded anew each time, and so has no tile."""
    rng, seconds = np.random.default_rng(0), defaultdict(list)
    with page_of(browser, "review", results) as page:
        for lens, has_map in [("5×", False), ("10×", False), ("40×", False), ("10×", True)] * VIEWS:
            page.reload()
            page.wait_for_selector("#stage[aria-busy=false]")
            if has_map:
                page.keyboard.press("p")
            box, place = page.locator("#navigator").bounding_box(), rng.uniform(-0.35, 0.35, 2)
            x, y = (0.5 + np.sqrt(1 - glass) * place) * (box["width"], box["height"])
            page.mouse.click(box["x"] + x, box["y"] + y)
            name = f"a view at {lens}, with outlines" + " and probability" * has_map
            seconds[name].append(timed(page, page.get_by_role("button", name=lens, exact=True).click))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="for the result that is reviewed")
    parser.add_argument("--gigapixels", type=float, default=1.0)
    parser.add_argument("--glass", type=float, default=0.9, help="the share without tissue")
    options = parser.parse_args()
    slide = mosaic(options.gigapixels, glass=options.glass)
    results = scratch_folder() / f"{slide.stem}-results"
    subprocess.run(
        [sys.executable, "-m", "gpuroi", "predict", slide, "--model", options.model, "-o", results],
        check=True,
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        seconds = zoomed_views(browser, results, options.glass)
        seconds["the next square"] = next_squares(browser, slide)
        seconds["the next point"] = next_points(browser, results)
    rows = []
    for name, own in seconds.items():
        figures = *np.quantile(np.array(own)[:, 0], [0.5, 0.9, 1]), *np.mean(own, axis=0)[1:]
        rows.append((name, len(own), *(f"{figure:.3f}" for figure in figures)))
    header = "until", "times", "median", "9 in 10", "slowest", "gpuroi's CPU", "the browser's CPU"
    print_table(f"Seconds on {slide.name}", header, rows)


if __name__ == "__main__":
    main()
