import shlex
import shutil
import socket
import threading
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
import shapely

from gpuroi.app.review import open_review
from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.predict.command import measure, predict
from gpuroi.labels.formats import read_annotations
from gpuroi.results.report.class_colors import GRADE_COLORS, HOT_SPOT_COLOR, TUMOR_COLOR
from gpuroi.results.verdicts import VERDICTS_FILE
from tests.app.browsing import (
    MARKUP,
    answered,
    ask,
    drag,
    duplicate_of,
    expect,
    in_one_process,
    on_canvas,
    settled,
    share_of,
    shown,
    undo,
)
from tests.drawn_nuclei import drawn_nuclei
from tests.jobs.predict import test_ihc
from tests.jobs.predicting import ODD, STROMA, blotched, darkness_model, slide_at, summary_of, wait_for


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A TMA of five cores, of which B-2 is unlike the training data, and apart from it three slides."""
    folder = tmp_path_factory.mktemp("study")
    core = np.hypot(*np.indices((260, 260)) - 130) < 100
    rgb = blotched(520, 780, tissue=np.kron([[1, 1, 1], [0, 1, 1]], core).astype(bool))
    rgb[315:465, 315:465] = ODD
    slide_at(folder / "tmas/tma.tif", rgb=rgb)
    (folder / "tma.csv").write_text(f"P1,P1,{MARKUP}\n,P2,P2\n")
    for seed, name in enumerate([MARKUP, "b #1 ü 50%?"]):
        slide_at(folder / "slides" / f"{name}.tif", seed)
    (folder / "slides/empty.tif").touch()
    with in_one_process():
        predict([folder / "tmas"], darkness_model(), folder / "cores", tma=True, tma_map=folder / "tma.csv")
        predict([folder / "slides"], darkness_model(), folder / "whole")
    return folder


@pytest.fixture
def tma(study, tmp_path):
    return shutil.copytree(study / "cores", tmp_path / "cores")


@pytest.fixture
def whole(study, tmp_path):
    return shutil.copytree(study / "whole", tmp_path / "whole")


@contextmanager
def tunnel_to(port):
    """Another local port that passes bytes on as they are, as `ssh -L` does."""

    def pass_on(source, target):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=pass_on, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def disc_colors(page):
    """Such as "color(srgb 1 0.8 0.4)"."""
    return page.locator(".core").evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")


def verdicts(folder):
    return {
        core: row["review"] for core, row in summary_of(folder, "cores.csv", "core").items() if row["review"]
    }


def test_a_tma_is_reviewed_by_key_through_a_tunnel_and_the_tables_show_it(tma, visit):
    with open_review(tma, browser=False) as server, tunnel_to(port := urlsplit(server.url).port) as near:
        page = visit(server.url.replace(f"127.0.0.1:{port}", f"localhost:{near}"))
        expect(page.locator("#name")).to_have_text("B-2")
        expect(page.locator("#flags")).to_contain_text("unlike the training data")
        assert share_of(shown(page), ODD, 20) > 0.2

        page.keyboard.press("r")
        expect(page.locator("#progress-text")).to_have_text("1 of 5 reviewed")
        second = page.inner_text("#name")
        settled(page).keyboard.press("a")
        expect(page.locator("#progress-text")).to_have_text("2 of 5 reviewed")
        settled(page).keyboard.press("a")
        expect(page.locator("#progress-text")).to_have_text("3 of 5 reviewed")
        page.keyboard.press("z")
        expect(page.locator("#progress-text")).to_have_text("2 of 5 reviewed")
        wait_for(lambda: verdicts(tma) == {"B-2": "rejected", second: "accepted"})

        page.reload()
        expect(page.locator("#progress-text")).to_have_text("2 of 5 reviewed")
        discs = page.locator(".core")
        assert [disc.is_disabled() for disc in discs.all()] == [False, False, False, True, False, False]
        assert len(set(disc_colors(page))) == 6
        discs.nth(2).click()
        assert share_of(shown(page), STROMA) > 0.2
        expect(page.locator("#about")).to_have_text(f"tma · {MARKUP}")
        fraction = float(summary_of(tma, "cores.csv", "core")["A-3"]["tumor_fraction"])
        expect(page.locator("#figures dd").first).to_have_text(f"{fraction:.1%}")


def test_the_worst_disagreement_with_a_reader_can_come_first(tma, visit):
    ours = {
        core: float(row["tumor_fraction"] or 0) for core, row in summary_of(tma, "cores.csv", "core").items()
    }
    off = {"A-1": 0.01, "A-2": 0.02, "B-3": 0.2, "A-3": 0.1}
    rows = (f"{core},{ours[core] + (by if ours[core] < 0.5 else -by):.2%}" for core, by in off.items())
    (table := tma / "reader.csv").write_text("\n".join(["core,share", *rows]))
    assert main(["agree", str(tma), str(table), "--ours", "tumor_fraction", "--theirs", "share"]) == 0
    with open_review(tma, browser=False) as server:
        page = settled(visit(server.url))
        page.select_option("#order", label="Worst disagreement first")
        expect(page.locator("[role=option]")).to_contain_text(["B-3", "A-3", "A-2", "A-1", "B-2"])
        page.locator("[role=option]").first.click()
        expect(page.locator("#reader")).to_contain_text(f"is {ours['B-3']:.4g}. The reader wrote")


def test_two_tabs_keep_each_other_s_verdicts_and_the_last_ends_the_review(tma, visit):
    with open_review(tma, browser=False) as server:
        tabs = [settled(visit(server.url)) for _ in range(2)]
        for turn, name in enumerate(["A-1", "A-2", "A-3", "B-2", "B-3"]):
            tabs[turn % 2].locator("[role=option]", has_text=name).click()
            settled(tabs[turn % 2]).keyboard.press("ar"[turn % 2])
            expect(tabs[turn % 2].locator("#progress-text")).to_have_text(f"{turn + 1} of 5 reviewed")
        expect(tabs[0].locator("#summary")).to_contain_text("3 accepted, 2 rejected, 0 left")
        tabs[0].click("#stop")
        server.wait()
    assert list(verdicts(tma).values()) == ["accepted", "rejected"] * 2 + ["accepted"]
    expect(tabs[1].locator("#gone")).to_be_visible()


def test_undo_takes_back_this_tab_s_last_act_and_shows_where_it_was(tma, visit):
    def judge(page, core, key):
        page.locator("[role=option]", has_text=core).click()
        answered(settled(page), "judge", lambda: page.keyboard.press(key))

    with open_review(tma, browser=False) as server:
        page = settled(visit(server.url))
        judge(page, "A-1", "a")
        judge(page, "A-1", "r")
        page.locator("[role=option]", has_text="A-3").click()
        settled(page).keyboard.press("1")
        page.mouse.click(*on_canvas(page))
        expect(page.locator("#mark-count")).to_have_text("1 on this slide")

        other = settled(duplicate_of(page, visit))
        undo(other)
        expect(other.locator("#toast")).to_contain_text("nothing to undo")
        judge(other, "B-2", "r")

        page.locator("[role=option]", has_text="B-3").click()
        page.reload()
        page.route("**/undo", lambda route: route.abort(), times=1)
        settled(page).keyboard.press("z")
        expect(page.locator("#toast")).to_contain_text("not saved")
        undo(page)
        expect(page.locator("#name")).to_have_text("A-3")
        expect(page.locator("#mark-count")).to_have_text("")
        undo(page)
        expect(page.locator("#name")).to_have_text("A-1")
        expect(page.locator("#accepted")).to_have_attribute("aria-pressed", "true")

        judge(page, "B-2", "a")  # Over the other tab's, whose undo must not remove it.
        undo(other)
        expect(other.locator("#name")).to_have_text("B-2")
        expect(other.locator("#toast")).to_contain_text("changed elsewhere")
    assert verdicts(tma) == {"A-1": "accepted", "B-2": "accepted"}


def test_a_double_click_or_a_held_key_gives_one_verdict_and_arrows_stay_on_their_control(tma, visit):
    def twice(count, first, second):
        """The second half comes once the next core is on the screen."""
        first()
        expect(page.locator("#progress-text")).to_have_text(f"{count} of 5 reviewed")
        settled(page)
        second()

    def click(count):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)

    with open_review(tma, browser=False) as server:
        page = settled(visit(server.url))
        page.hover("#rejected")
        twice(1, lambda: click(1), lambda: click(2))
        twice(2, *[lambda: page.keyboard.down("a")] * 2)
        page.focus("#accepted")
        twice(3, *[lambda: page.keyboard.down("Enter")] * 2)

        name = page.inner_text("#name")
        page.click("#opacity")
        opacity = int(page.input_value("#opacity"))
        page.keyboard.press("ArrowRight")
        assert int(page.input_value("#opacity")) == opacity + 1
        page.focus("#order")
        for _ in range(2):
            page.keyboard.press("ArrowDown")
        assert page.input_value("#order") == "high" and page.inner_text("#name") == name
        assert sum(url.endswith("/judge") for url in page.requested) == 3


def test_a_damaged_record_is_named_and_the_slides_still_show(tma, visit):
    with open_review(tma, browser=False) as server:
        page = settled(visit(server.url))
        answered(page, "judge", lambda: page.keyboard.press("r"))
        file = tma / VERDICTS_FILE
        intact = file.read_bytes()
        file.write_bytes(intact[:8] + bytes(8) + intact[16:])
        page.reload()
        expect(page.locator("#problems")).to_contain_text(VERDICTS_FILE)
        page.locator("[role=option]", has_text="B-2").click()
        assert share_of(shown(page), ODD, 20) > 0.2
        file.write_bytes(intact)
        expect(page.locator("#problems")).to_be_hidden()
        expect(page.locator("#progress-text")).to_have_text("1 of 5 reviewed")


def test_zoom_keeps_its_point_and_the_overlays_obey_their_controls(whole, visit):
    with open_review(whole, browser=False) as server:
        page = visit(server.url)
        expect(page.locator("#name")).to_have_text(MARKUP)
        outlined = shown(page)
        page.locator("#opacity").fill("0")
        plain = shown(page)
        assert share_of(plain, TUMOR_COLOR) == 0 and 0.002 < share_of(outlined, TUMOR_COLOR) < 0.05

        y, x = 200, 250
        page.mouse.move(*on_canvas(page, x - plain.shape[1] / 2, y - plain.shape[0] / 2))
        page.mouse.wheel(0, -200)
        expect(page.locator("#navigator")).to_be_visible()
        zoom, offsets = 2 ** (200 / 220), np.arange(-90, 90)
        enlarged = shown(page)[
            np.ix_(y + np.rint(offsets * zoom).astype(int), x + np.rint(offsets * zoom).astype(int))
        ]
        assert np.abs(enlarged - plain[np.ix_(y + offsets, x + offsets)]).mean() < 4

        page.locator("#opacity").fill("100")
        page.keyboard.press("f")
        page.keyboard.press("p")
        expect(page.locator("#legend .ramp")).to_be_visible()
        assert share_of(shown(page), STROMA, 25) < 0.1 * share_of(plain, STROMA, 25)

        page.set_viewport_size({"width": 900, "height": 600})
        page.wait_for_function("() => document.querySelector('#slide').width < 500")
        resized = shown(page)
        page.reload()
        settled(page).keyboard.press("p")
        assert np.abs(shown(page) - resized).mean() < 1
        assert page.evaluate("document.body.scrollWidth") == 900


def test_corrections_are_saved_where_they_are_made_and_can_be_taken_back(whole, visit):
    file = whole / "corrections" / f"{MARKUP}.geojson"
    with open_review(whole, browser=False) as server:
        page = settled(visit(server.url))
        page.keyboard.press("2")
        page.mouse.click(*on_canvas(page))
        expect(page.locator("#mark-count")).to_have_text("1 on this slide")
        page.keyboard.press("1")
        drag(page, (100, 100), (200, 100), (200, 200), (100, 200))
        expect(page.locator("#mark-count")).to_have_text("2 on this slide")
        clicked, drawn = read_annotations(file).outlines
        assert (clicked.label, drawn.label) == ("Other", "Tumor")
        assert clicked.geometry.centroid.coords[0] == pytest.approx((350, 300), abs=2)
        assert drawn.geometry.bounds[:2] > (400, 350) and drawn.geometry.area == pytest.approx(1e4, rel=0.3)

        page.reload()
        expect(page.locator("#mark-count")).to_have_text("2 on this slide")
        settled(page).keyboard.press("e")
        for left, point in (("1 on this slide", (150, 150)), ("", (0, 0))):
            page.mouse.click(*on_canvas(page, *point))
            expect(page.locator("#mark-count")).to_have_text(left)
        assert not file.exists()  # An empty one would call the slide free of tumor.
        page.keyboard.press("z")
        page.click("#finish")
        expect(page.locator("#command code")).to_have_text(shlex.join(["gpuroi", "refit", str(whole)]))
        assert read_annotations(file).outlines[0].geometry.equals(clicked.geometry)


def test_a_slip_of_the_pen_or_eraser_changes_nothing_and_the_later_correction_wins(study, whole, visit):
    def corrections():
        found = read_annotations(whole / "corrections" / f"{MARKUP}.geojson").outlines
        return {outline.label: outline.geometry for outline in found}

    with open_review(whole, study / "slides", browser=False) as server:
        page = settled(visit(server.url))
        page.keyboard.press("1")
        for slip in ([(-200, 0), (0, 20), (200, 0)], [(0, 0), (150, 2), (0, 4)], [(0, 0), (5, 3), (9, 0)]):
            assert "encloses nothing" in answered(page, "mark", partial(drag, page, *slip))["error"]
        answered(page, "mark", lambda: drag(page, (-150, -150), (200, -150), (-150, 200), (-150, -140)))
        [triangle] = corrections().values()

        page.keyboard.press("e")
        answered(page, "erase", lambda: page.mouse.click(*on_canvas(page, 150, 150)))
        assert corrections() == {"Tumor": triangle}

        page.keyboard.press("2")
        page.mouse.dblclick(*on_canvas(page, -60, -60))
        expect(page.locator("#mark-count")).to_have_text("2 on this slide")
        now = corrections()
        assert (now["Tumor"] & now["Other"]).area < 1
        assert shapely.union_all(list(now.values())).area == pytest.approx(triangle.area)
        undo(page)
        assert corrections() == {"Tumor": triangle}
        page.click("#finish")
        expect(page.locator("#command code")).to_contain_text(f"--slides {study / 'slides'}")


def test_a_refit_runs_once_in_the_background_and_its_result_shows(study, whole, visit, monkeypatch):
    runs, may_end = [], threading.Event()

    def refit(folder, slides):
        runs.append(folder)
        if len(runs) == 1:
            raise UsageError("there are no corrections")
        assert may_end.wait(60)
        predict([study / "slides"], darkness_model(), folder, threshold=0.7)

    monkeypatch.setattr("gpuroi.jobs.refit.refit", refit)
    with open_review(whole, browser=False) as server, in_one_process():
        page = visit(server.url)
        settled(page).keyboard.press("+")
        before, share = shown(page), page.locator("#figures dd").first.inner_text()
        page.click("#refit")
        expect(page.locator("#problems")).to_contain_text("failed: there are no corrections")
        page.click("#refit")
        expect(page.locator("#refit")).to_be_disabled()
        assert ask(server.url + "refit", {})[1]["refit"]["is_running"]  # As from another tab.
        may_end.set()
        expect(page.locator("#refit-state")).to_contain_text("refitted model's results")
        fraction = f"{float(summary_of(whole)[MARKUP]['tumor_fraction']):.1%}"
        expect(page.locator("#figures dd").first).to_have_text(fraction)
        assert fraction != share and runs == [whole, whole]
        assert 0.5 < np.mean((shown(page) == before).all(axis=2)) < 0.999  # Other outlines in the same view.


def test_cells_show_by_grade_and_the_grid_follows_the_chosen_score(tmp_path, visit):
    rgb = np.full((360, 1080, 3), (240, 238, 242), np.uint8)
    disc = np.hypot(*np.indices((280, 280)) - 140) < 120
    for place, dab in enumerate([0.3, 0.9, 0]):
        rgb[40:320, 360 * place + 40 :][:, :280][disc] = drawn_nuclei(280, dab=(dab,), cytoplasm=0.15).rgb[
            disc
        ]
    slide = slide_at(tmp_path / "a.tif", mpp=0.5, rgb=rgb)
    measure([slide], tmp_path / "out", tma=True, ihc="nuclear", dab_cuts=(0.15, 0.45, 0.7))
    with open_review(tmp_path / "out", browser=False) as server:
        page = visit(server.url)
        for place, grade in enumerate([1, 3, 0]):
            page.locator(".core").nth(place).click()
            middle = shown(page)[200:470, 260:530]
            assert np.argmax([share_of(middle, color, 25) for color in GRADE_COLORS]) == grade
            rows = [row.split("\t") for row in page.locator("#grades tr").all_inner_texts()[1:]]
            assert [cut for _, cut, *_ in rows] == ["< 0.15", "≥ 0.15", "≥ 0.45", "≥ 0.7"]
            h_score = 100 * np.average(range(4), weights=[int(count) for *_, count, _ in rows])
            expect(page.locator("#figures dd").nth(1)).to_have_text(f"{h_score:.0f}")
        greens = []
        for score in ("Positive cells", "H-score"):
            page.select_option("#score", score)
            weak, strong, negative = (float(color.split()[2]) for color in disc_colors(page))
            assert negative < min(weak, strong)
            greens.append(weak)
        assert greens[0] > greens[1]  # A weak cell counts as positive, but adds a third of the most H-score.
        expect(page.locator("#correcting")).to_be_hidden()


def test_a_missing_slide_and_a_failed_one_get_a_message(study, whole, visit):
    for file in whole.glob("*/result.json"):
        file.write_text(file.read_text().replace(str(study / "slides"), str(whole / "gone")))
    with open_review(whole, browser=False) as server:
        page = visit(server.url)
        expect(page.locator("#notice")).to_contain_text(
            "the slide is not there; give its new place with --slides"
        )
        rgb = shown(page)
        assert share_of(rgb, STROMA) > 0.2 and share_of(rgb, TUMOR_COLOR) > 0.002
        page.keyboard.press("ArrowUp")
        expect(page.locator("#notice")).to_contain_text("the file is empty")
        expect(page.locator("#accepted")).to_be_disabled()


def test_the_command_refuses_a_folder_without_results(tmp_path, capsys):
    assert main(["review", str(tmp_path)]) == 2
    assert "no results here" in capsys.readouterr().err


def test_the_bed_its_margins_and_the_hot_spot_are_drawn_and_given(tmp_path, visit):
    slide, out = slide_at(tmp_path / "a.tif", mpp=test_ihc.MPP, rgb=test_ihc.drawn()), tmp_path / "out"
    [result] = predict(slide, test_ihc.ramp(), out, ihc="nuclear", threshold=0.33, margin=40, device="cpu")
    with open_review(out, browser=False) as server:
        page = visit(server.url)
        expect(page.locator("#figures")).to_contain_text(f"{result['ihc']['hot_spot']['percent_positive']}%")
        expect(page.locator("#figures")).to_contain_text("Largest focus")
        expect(page.locator("#zones tr")).to_have_count(5)
        with_zones = shown(page)
        page.keyboard.press("b")
        without = shown(page)
        assert share_of(with_zones, HOT_SPOT_COLOR, 70) > 0.001 > 10 * share_of(without, HOT_SPOT_COLOR, 70)
        assert np.mean((with_zones != without).any(axis=-1)) > 0.05
        page.keyboard.press("h")
        page.wait_for_timeout(600)
        assert np.mean((shown(page) != without).any(axis=-1)) > 0.3
