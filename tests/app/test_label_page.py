import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely

import gpuroi
from gpuroi.app.label import open_label
from gpuroi.app.review import open_review
from gpuroi.box import Box
from gpuroi.cli.main import main
from gpuroi.jobs.demo.synthetic import GLASS, stained_image, write_pyramid
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.squares import UNSURE
from gpuroi.results.report.class_colors import TUMOR_COLOR
from tests.app.browsing import answered, ask, expect, on_canvas, settled, share_of, shown, undo
from tests.jobs.predicting import wait_for
from tests.labelled import with_a_quick_default

NAMES = "a", "<b id=bold>b"
CLASS = "<b id>Necrosis"


@pytest.fixture(scope="module")
def drawn():
    """Each slide's pixels and its tumor."""
    return {name: stained_image(640, 720, seed) for seed, name in enumerate(NAMES)}


@pytest.fixture
def folder(tmp_path, drawn, without_dask, monkeypatch):
    with_a_quick_default(monkeypatch)
    for name, (rgb, _) in drawn.items():
        write_pyramid(tmp_path / "slides" / f"{name}.tif", rgb)
    return tmp_path


def answers(folder):
    return {square.id: square.label for square in Project(folder / "project").squares() if square.label}


def square_in(page, folder):
    page.wait_for_selector("#stage[aria-busy=false]:not([data-square=''])[data-square]")
    shown_id = page.get_attribute("#stage", "data-square")
    return next(square for square in Project(folder / "project").squares() if square.id == shown_id)


def press(page, folder, key):
    """Returns the square that it was meant for, once the page has moved on."""
    square = square_in(page, folder)
    page.keyboard.press(key)
    expect(page.locator("#stage")).not_to_have_attribute("data-square", square.id)
    return square


@contextmanager
def command_running(folder):
    """`gpuroi label` in a process of its own, which is killed at the end."""
    start = "from tests.app.browsing import label_command; label_command()"
    arguments = ["slides", "-o", "project", "--no-browser"]
    environment = os.environ | {"PYTHONPATH": str(Path(gpuroi.__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-c", start, *arguments],
        cwd=folder,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            process.kill()


def test_no_answer_is_lost_to_a_reload_or_a_killed_server(folder, visit):
    given = {}
    with command_running(folder) as url:
        page = visit(url)
        for key, label in (("1", "Tumor"), ("2", "Other"), ("u", UNSURE)):
            given[press(page, folder, key).id] = label
            assert answers(folder) == given
        waiting = square_in(page, folder)
        page.reload()
        assert square_in(page, folder) == waiting
        press(page, folder, "z")
        assert square_in(page, folder).id == given.popitem()[0]
        given[press(page, folder, "1").id] = "Tumor"
        waiting = square_in(page, folder)
    page.keyboard.press("2")
    expect(page.locator("#toast")).to_contain_text("not saved")
    expect(page.locator("#gone")).to_be_visible()
    assert square_in(page, folder) == waiting and answers(folder) == given

    with open_label(folder / "slides", folder / "project", browser=False) as server:
        page = visit(server.url)
        expect(page.locator("#count")).to_have_text("3 answers")
        given[press(page, folder, "2").id] = "Other"
    assert len(given) == 4 and answers(folder) == given


def test_answers_make_a_model_whose_map_is_corrected_and_whose_command_runs(
    folder, drawn, visit, monkeypatch
):
    monkeypatch.chdir(folder)
    with open_label("slides", "project", browser=False) as server:
        page = visit(server.url)
        square, rgb = square_in(page, folder), shown(page)
        y, x = np.nonzero((rgb == 255).all(axis=2))  # The frame.
        framed = cv2.resize(
            rgb[y.min() + 3 : y.max() - 2, x.min() + 3 : x.max() - 2].astype(np.uint8), square.box.shape[::-1]
        )
        assert np.abs(framed.astype(int) - drawn[square.slide][0][square.box.slices]).mean() < 10
        for _ in range(14):
            square = square_in(page, folder)
            press(page, folder, key := "1" if drawn[square.slide][1][square.box.slices].mean() > 0.5 else "2")
        expect(page.locator("#fitting")).to_have_text("from 14 answers")
        assert not re.search('kind|typical|doubtful|"random"', str(ask(server.url + "state/1")[1]))
        assert not [url for url in page.requested if re.search("/(outlines|heat)/", url)]

        page.keyboard.press("m")
        page.locator("[role=option]", has_text=NAMES[1]).click()
        expect(page.locator("#map-name")).to_have_text(NAMES[1])
        assert 0.002 < share_of(outlined := shown(page), TUMOR_COLOR) < 0.05
        page.keyboard.press("p")
        assert np.abs((first_map := shown(page)) - outlined).mean() > 3
        page.keyboard.press("n")
        page.fill("#class-name", "Tissue")
        page.keyboard.press("Enter")
        expect(page.locator("#class-error")).to_contain_text("meaning of its own")
        page.fill("#class-name", CLASS)
        page.keyboard.press("Enter")
        expect(page.locator("#pens")).to_contain_text(CLASS)
        expect(page.locator("#classes")).to_be_hidden()
        for pen in "23":  # The later replaces the earlier.
            page.keyboard.press(pen)
            answered(page, "mark", lambda: page.mouse.click(*on_canvas(page)))
        expect(page.locator("#fitting")).to_have_text("from 15 answers")
        assert np.abs(shown(page) - first_map)[:200].max() > 0  # Far from the click's own mark.
        [correction] = (square for square in Project(folder / "project").squares() if square.label == CLASS)
        assert correction.slide == NAMES[1]
        assert np.reshape(correction.box, (2, 2)).mean(axis=0) == pytest.approx((360, 320), abs=3)
        expect(page.locator("#advice")).to_contain_text("No score yet")
        page.set_viewport_size({"width": 900, "height": 600})
        expect(page.locator("#finish")).to_be_in_viewport(ratio=1)

        page.keyboard.press("m")
        undo(page)
        assert CLASS not in answers(folder).values() and len(answers(folder)) == 15
        undo(page)
        expect(page.locator("#count")).to_have_text("14 answers")
        expect(page.locator("#map-name")).to_be_visible()
        expect(page.locator("#map-name")).to_have_text(NAMES[1])
        undo(page)  # From the map, the answer before it.
        expect(page.locator("#question")).to_be_visible()
        assert square_in(page, folder).id == square.id
        press(page, folder, key)

        page.click("#finish")
        command = page.inner_text("#command code:visible")
        page.click("#stop")
        server.wait()
    assert main(shlex.split(command)[1:]) == 0

    # A correction in `review` reaches the next model, through the command that it ends with.
    depth = cv2.distanceTransform(np.pad(drawn["a"][1], 1).view(np.uint8), cv2.DIST_L2, 3)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    points = shapely.get_coordinates(shapely.Point(x, y).buffer(50)).tolist()
    outlines = read_annotations(folder / "results/a/tumor.geojson").outlines
    was_tumor = any(outline.geometry.contains(shapely.Point(x, y)) for outline in outlines)
    with open_review("results", browser=False) as server:
        ask(server.url + "mark", {"tab": 1, "step": 1, "slide": 1, "label": "Other", "points": points})
        command = ask(server.url + "finish", {})[1]["command"]
    assert main(shlex.split(command)[1:]) == 0
    outlines = read_annotations(folder / "results/a/tumor.geojson").outlines
    assert was_tumor and not any(outline.geometry.contains(shapely.Point(x, y)) for outline in outlines)


def test_a_click_answers_a_mixed_square_and_one_key_a_whole_slide(folder, visit):
    with open_label(folder / "slides", folder / "project", browser=False) as server:
        page = visit(server.url)
        square, (y, x) = square_in(page, folder), np.nonzero((shown(page) == 255).all(axis=2))  # The frame.
        stage = page.locator("#slide").bounding_box()
        answered(page, "click", lambda: page.mouse.dblclick(stage["x"] + x.mean(), stage["y"] + y.mean()))
        expect(page.locator("#stage")).not_to_have_attribute("data-square", square.id)
        mixed, dot = (own for own in Project(folder / "project").squares() if own.label)
        assert (mixed.id, mixed.label, dot.label) == (square.id, UNSURE, "Tumor")
        assert dot.geometry.centroid.distance(mixed.geometry.centroid) < 5
        undo(page)
        expect(page.locator("#stage")).to_have_attribute("data-square", square.id)
        assert not answers(folder)

        press(page, folder, "x")
        expect(page.locator("#toast")).to_contain_text(f"No tumor in the slide {square.slide}")
        assert square_in(page, folder).slide != square.slide
        undo(page)
        assert not answers(folder)


def test_on_a_tma_the_key_is_for_one_core(folder, drawn):
    rgb = np.tile(drawn["a"][0][:320, :320], (2, 3, 1))
    rgb[np.tile(np.hypot(*np.indices((320, 320)) - 160) > 130, (2, 3))] = GLASS
    write_pyramid(folder / "tma.tif", rgb)
    with open_label(folder / "tma.tif", folder / "project", browser=False) as server:
        wait_for(lambda: ask(server.url + "state/1")[1]["queue"])
        told = ask(server.url + "clear", {"tab": 1, "slide": 0, "point": [480, 160]})[1]
        assert "core A-2" in told["message"]
        assert "none of its cores" in str(ask(server.url + "clear", {"tab": 1, "slide": 0, "point": [2, 2]}))
    [core] = (own for own in Project(folder / "project").squares() if own.kind == "correction")
    assert core.geometry.centroid.coords[0] == pytest.approx((480, 160), abs=10) and core.box.width < 340


def test_classes_keep_their_keys_and_a_double_click_on_one_gives_one_answer(folder, visit):
    def keys():
        return [text.split()[:2] for text in page.locator("#answers button").all_inner_texts()[:-1]]

    with open_label(
        folder / "slides", folder / "project", browser=False, classes="Tumor,Fat,Stroma"
    ) as server:
        page = visit(server.url)
        first = square_in(page, folder)
        page.hover("#answers button >> text=Stroma")
        for count in (1, 2):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(page.locator("#stage")).not_to_have_attribute("data-square", first.id)
            settled(page)

        page.keyboard.press("n")
        page.get_by_label("Stroma").fill("Muscle")
        answered(page, "rename_class", lambda: page.keyboard.press("Enter"))
        expect(page.locator("#answers")).to_contain_text("Muscle")
        page.get_by_role("button", name="Remove").nth(1).click()
        expect(page.locator("#answers")).not_to_contain_text("Fat")
        page.keyboard.press("Escape")
        assert keys()[:2] == [["1", "Tumor"], ["3", "Muscle"]]
        second = press(page, folder, "3")
        assert answers(folder) == {first.id: "Muscle", second.id: "Muscle"}
        for _ in range(2):
            undo(page)
        expect(page.locator("#answers")).to_contain_text("Fat")
        assert keys()[:3] == [["1", "Tumor"], ["2", "Fat"], ["3", "Muscle"]]


def test_the_score_names_its_baseline_and_the_slides_that_it_covers(folder, drawn, visit):
    def answer_next(url):
        square = wait_for(lambda: ask(url + "state/1")[1]["queue"])[0]
        is_tumor = drawn[square["slide"]["name"]][1][Box(*square["box"]).slices].mean() > 0.5
        label = "Tumor" if is_tumor else "Other"
        ask(url + "answer", {"tab": 1, "square": square["id"], "label": label, "replacing": None})

    with open_label(folder / "slides/a.tif", folder / "project", browser=False) as server:
        for _ in range(45):
            answer_next(server.url)
    with open_label(folder / "slides", folder / "project", browser=False) as server:
        page = visit(server.url)
        expect(page.locator("#advice")).to_contain_text("covers only the first 1 of the 2 slides")
        expect(page.locator("#advice")).to_contain_text(re.compile(r"Calling nothing tumor .* \d+%"))
        assert f"predict {folder / 'slides'} " in ask(server.url + "finish", {})[1]["command"]
        page.keyboard.press("m")
        expect(page.locator("[role=option]", has_text="not in the score")).to_contain_text(NAMES[1])

        (folder / "project/answers.jsonl").write_bytes(bytes(8) + b"\n")
        expect(page.locator("#problems")).to_contain_text("answers.jsonl: line 1 cannot be read")


def test_an_unknown_pixel_size_is_named_and_a_restart_never_denies_the_answers(folder, drawn, visit):
    cv2.imwrite(str(slide := folder / "plain.png"), drawn["a"][0][..., ::-1])
    with open_label(slide, folder / "project", browser=False) as server:
        page = visit(server.url)
        press(page, folder, "1")
        expect(page.locator("#problems")).to_contain_text("No pixel size is known for plain")
    with open_label(slide, folder / "project", browser=False) as server:
        states = [ask(server.url + "state/1")[1]]
        while states[-1]["status"]["is_growing"]:
            states.append(ask(server.url + "state/1")[1])
    for state in states:
        assert state["counts"] == [["Tumor", 1]] and "no square has" not in str(state["notes"]).lower()


def test_two_tabs_get_their_own_squares_and_neither_overwrites_the_other(folder, visit):
    with open_label(folder / "slides", folder / "project", browser=False) as server:
        tabs, given = [visit(server.url), visit(server.url)], {}
        for turn in range(4):
            assert square_in(tabs[0], folder) != square_in(tabs[1], folder)
            given[press(tabs[turn % 2], folder, "12"[turn % 2]).id] = ("Tumor", "Other")[turn % 2]
        assert len(given) == 4 and answers(folder) == given

        for tab in tabs:
            expect(tab.locator("#count")).to_have_text("4 answers")
            tab.locator(".answered").first.click()
        square = press(tabs[0], folder, "1")
        assert square_in(tabs[1], folder).id == square.id
        tabs[1].keyboard.press("u")
        expect(tabs[1].locator("#toast")).to_contain_text("meanwhile been answered Tumor")
        assert answers(folder) == given | {square.id: "Tumor"}
        press(tabs[1], folder, "u")
        assert answers(folder) == given | {square.id: UNSURE}
        undo(tabs[1])
        assert square_in(tabs[1], folder).id == square.id
        assert answers(folder) == given | {square.id: "Tumor"}


def test_a_slide_that_goes_missing_gets_a_message_and_the_others_go_on(folder, visit):
    with open_label(folder / "slides", folder / "project", browser=False) as server:
        page = visit(server.url)
        lost = square_in(page, folder).slide
        shutil.move(folder / "slides" / f"{lost}.tif", folder)
        page.reload()
        expect(page.locator("#problems")).to_contain_text(f"{lost}.tif: there is no such file")
        assert press(page, folder, "1").slide != lost
        page.keyboard.press("m")
        page.locator("[role=option]").nth(list(Project(folder / "project").slides).index(lost)).click()
        expect(settled(page).locator("#notice")).to_contain_text("there is no such file")
