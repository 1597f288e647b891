"""A reader who has only the archive of three TMAs, and a screen of 1280 px."""

import io
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.jobs.demo.synthetic import GLASS
from gpuroi.results.flags import MEANINGS
from gpuroi.results.verdicts import REJECTED, record_verdict
from tests.jobs.predict.test_ihc import MPP, drawn
from tests.jobs.predicting import ODD, blotched, darkness_model, slide_at, without_a_cluster

WIDTH, HEIGHT = 1280, 800
BROWN, BLUE = np.s_[60:260, 720:920], np.s_[60:260, 50:250]
MAPS = {
    "tma1": "P1,P1,P2\nP2,P3,P3\nP4,P4,\n",
    "tma2": "P2,P5,P5\nP6,P6,P7\nP7,P8,\n",
    "tma3": "P9,P9,P10\nP10,P2,P11\nP11,P8,\n",
}


def array(cases, lost=None):
    """P2 alone is brown, and P5 has too few cells for a score."""
    rgb, disc = np.full((600, 600, 3), GLASS, np.uint8), np.hypot(*np.indices((200, 200)) - 100) <= 80
    for (row, column), case in np.ndenumerate([line.split(",") for line in cases.split()]):
        if case and (row, column) != lost:
            core = drawn()[BROWN if case == "P2" else BLUE].copy()
            if case == "P5":
                core[:, 45:] = drawn()[40, 40]
            rgb[200 * row :][:200, 200 * column :][:, :200][disc] = core[disc]
    return rgb


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for place in ("er", "maps"):
        (folder / place).mkdir()
    for name, cases in MAPS.items():
        slide_at(folder / f"er/{name}.tif", mpp=MPP, rgb=array(cases, (1, 1) if name == "tma3" else None))
        (folder / f"maps/{name}.csv").write_text(cases)
    slide_at(folder / "whole.tif", mpp=MPP, rgb=drawn())
    (folder / "cut.tif").write_text("no pixels")
    (folder / "list.csv").write_text("path,patient\nwhole.tif,W1\ncut.tif,W1\n")
    options = {"output": folder / "out", "ihc": "nuclear", "device": "cpu"}
    with without_a_cluster():
        gpuroi.measure(folder / "er", tma=True, tma_map=folder / "maps", tma_orientation="as-is", **options)
        gpuroi.measure(folder / "list.csv", **options)
    record_verdict(folder / "out", "tma1", "B-1", REJECTED)
    unpacked = tmp_path_factory.mktemp("reader")
    with zipfile.ZipFile(gpuroi.report(folder / "out", zip=folder / "out.zip")) as archive:
        archive.extractall(unpacked)
    shutil.rmtree(folder)
    return unpacked / "report.html"


@pytest.fixture
def page(browser, report):
    page, faults = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}, offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: "ABORT" in request.failure or faults.append(request.url))
    page.goto(report.as_uri())
    yield page
    assert not faults
    page.close()


def choose_case(page, case):
    page.locator("#cases td:first-child").get_by_text(case, exact=True).click()
    return page.locator("#case figure")


def is_brown(frame):
    frame.locator("img").first.evaluate("image => image.decode()")
    rgb = np.asarray(Image.open(io.BytesIO(frame.screenshot())).convert("RGB"), int)
    return np.mean(rgb[..., 0] > rgb[..., 2] + 25) > 0.04


def listed(page):
    return sorted(page.locator("#slides .name").all_inner_texts())


def test_a_case_leads_to_its_cores_on_every_array_and_on_to_their_slides_and_back(page):
    tiles = choose_case(page, "P2")
    captions = [" ".join(text.split()) for text in tiles.all_inner_texts()]
    expected = (
        r"A-3 tma1 \d+\.\d",
        r"B-1 tma1 \d+\.\d rejected",
        r"A-1 tma2 \d+\.\d",
        "Missing B-2 tma3 . missing",
    )
    assert all(re.fullmatch(*pair) for pair in zip(expected, captions, strict=True)), captions
    assert tiles.first.bounding_box()["y"] < HEIGHT - 100
    page.locator("#cases").get_by_role("switch").uncheck()
    assert is_brown(tiles.nth(0).locator(".frame")) and is_brown(tiles.nth(2).locator(".frame"))

    small = tiles.nth(2).locator(".frame").bounding_box()["width"]
    tiles.nth(2).click()
    large = page.locator("#enlarged .frame")
    assert page.inner_text("#enlarged h2") == "tma2 · A-1 · P2" and "H-score" in page.inner_text(
        "#enlarged dl"
    )
    assert 2.5 * small < large.bounding_box()["width"] < HEIGHT and is_brown(large)
    page.get_by_role("button", name="Go to its slide").click()
    assert page.inner_text("#detail h2") == "tma2" and not page.is_visible("#enlarged")
    page.go_back()
    assert page.inner_text("#case h3") == "P2" and page.inner_text("#detail h2") != "tma2"
    assert not is_brown(choose_case(page, "P9").first.locator(".frame"))


def test_a_case_of_whole_slides_shows_them_and_the_one_that_failed(page):
    failed, whole = choose_case(page, "W1").all()
    assert "failed" in failed.inner_text() and "cut.tif" in failed.inner_text()
    assert (
        whole.locator("img:visible").evaluate("image => image.decode().then(() => image.naturalWidth)") > 200
    )
    whole.press("Enter")
    assert page.inner_text("#detail h2") == "whole"


@pytest.mark.parametrize(
    ("wanted", "slides"),
    [
        ("p8", ["tma2", "tma3"]),
        ("W1", ["cut", "whole"]),
        ("flagged", ["tma2"]),
        ("too few", ["tma2"]),
        ("cut.tif:", ["cut"]),
    ],
)
def test_the_filter_knows_cases_causes_and_flags(page, wanted, slides):
    page.fill("#filter", wanted)
    assert listed(page) == slides
    page.fill("#filter", "")
    assert len(listed(page)) == 5 and page.input_value("#filter") == ""


def test_flagged_cores_are_counted_on_the_screen_and_explained(page):
    assert " ".join(page.inner_text(".figure.warn").split()) == "Flagged 1slide, with 2 flagged cores"
    page.locator("#slides").get_by_text("tma2").click()
    page.get_by_label("Filter the cores").fill("flagged")
    assert page.locator("#detail .gallery b").all_inner_texts() == ["A-2", "A-3"]
    boxes = [flag.bounding_box() for flag in page.locator("td .flag").all()]
    assert len(boxes) >= 3 and all(box["x"] + box["width"] < WIDTH / 2 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") == WIDTH
    page.locator("#detail .gallery figure").first.click()
    meaning = MEANINGS["too few cells"]
    assert meaning in page.inner_text("#enlarged") and meaning in page.inner_text("#meanings")
    page.keyboard.press("Escape")
    page.locator("#detail .gallery .flag").first.hover()
    assert page.locator("#detail .gallery .flag").first.get_attribute("title") == meaning


def test_back_from_a_picture_returns_to_the_slide_the_case_the_filter_and_the_order(page):
    choose_case(page, "P7")
    page.fill("#filter", "tma")
    page.locator("#slides").get_by_role("button", name="Slide").dblclick()
    page.locator("#slides").get_by_text("tma2").click()
    page.click("#detail .picture")
    page.wait_for_url("**/tma2/overlay.jpg")
    page.go_back()
    for _ in range(2):
        assert (page.inner_text("#detail h2"), page.inner_text("#case h3")) == ("tma2", "P7")
        assert page.locator("#slides .name").all_inner_texts() == ["tma3", "tma2", "tma1"]
        page.reload()


def test_an_evaluation_shows_and_explains_its_images_flags(tmp_path):
    rgb = blotched(600, 600)
    rgb[100:500, 100:500] = ODD
    slide = slide_at(tmp_path / "a.tif", rgb=rgb)
    Image.fromarray(np.tri(600, dtype=np.uint8) * 255).save(tmp_path / "a_mask.png")
    with without_a_cluster():
        scores = gpuroi.evaluate(slide, darkness_model(), tmp_path / "out", device="cpu")
    [flag], text = scores["images"][0]["flags"], (tmp_path / "out/report.html").read_text("utf-8")
    assert text.count(f'class="tag flag">{flag}<') == 2 and MEANINGS[flag][:40] in text


def test_the_manual_and_the_pages_explain_the_same_flags():
    manual = (Path(gpuroi.__file__).parents[1] / "docs/flags.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?`) \|", manual, re.MULTILINE)
    assert {flag.replace("_", " ") for row in rows for flag in re.findall("`(.*?)`", row)} == MEANINGS.keys()
