"""Each study's page is followed from its first command to its last, by a reader who knows the drawn truth."""

import csv
import json
import re
import shlex
import socket
from pathlib import Path

import numpy as np
import pytest
import shapely

import gpuroi
from gpuroi.app.server import Server
from gpuroi.cli.main import main
from gpuroi.jobs.demo.command import write_labelled_slide
from gpuroi.jobs.demo.synthetic import ihc_image, smooth_noise, stained_image
from gpuroi.labels.formats import read_annotations
from tests.answering import edit_features
from tests.app.browsing import ask, in_one_process
from tests.labelled import with_a_quick_default
from tests.test_docs import STUDIES, blocks, commands

CORE_PX = 260
SAVED_AS = {",1,2,3,4,5": "maps/tma1.csv", "Patient,Ki-67 %": "readings.csv", "path,patient": "cohort.csv"}
"""By its first line, where a page has the reader save a table."""


def draw_ihc(path, tissue, shares):
    tumor = tissue & (smooth_noise(*tissue.shape, 130, np.random.default_rng(0)) > -0.3)
    write_labelled_slide(Path(path), ihc_image(tissue, tumor, shares * np.ones(tissue.shape), 0), tumor)


def lay_out(page):
    """The reader's own files."""
    for language, table in blocks(page):
        if language == "csv":
            (file := Path(SAVED_AS[table.splitlines()[0]])).parent.mkdir(exist_ok=True)
            file.write_text(table)
    if Path("maps").exists():
        cases = np.array([line.split(",")[1:] for line in Path("maps/tma1.csv").read_text().split()[1:]])
        disc = np.hypot(*np.indices((CORE_PX, CORE_PX)) - CORE_PX / 2) < 0.4 * CORE_PX
        shares = np.vectorize(lambda case: int(case[1:] or 0) / 7)(cases)
        draw_ihc("ki67/tma1.tif", np.kron(cases != "", disc), np.kron(shares, np.ones(disc.shape)))
        return
    for seed, name in enumerate(("slides/a", "slides/b", "elsewhere/c")):
        write_labelled_slide(Path(f"{name}.tif"), *stained_image(640, 720, seed))
    if "cd8" in page.read_text("utf-8"):
        draw_ihc("cd8/d.tif", np.pad(np.ones((640, 720), bool), 30), 0.0)
    if "theirs.safetensors" in page.read_text("utf-8"):
        gpuroi.train("elsewhere", "theirs.safetensors")


def answer(folder, other="Other"):
    """Every square or point in a folder's files."""
    for file in Path(folder).glob("*.geojson"):
        [truth] = (drawn for drawn in Path().glob(f"*/{file.name}") if drawn.with_suffix(".tif").exists())
        tumor = shapely.union_all([outline.geometry for outline in read_annotations(truth).outlines])

        def give_classes(features, tumor=tumor):
            for feature in features:
                is_tumor = tumor.contains(shapely.geometry.shape(feature["geometry"]).centroid)
                feature["properties"]["classification"] = {"name": "Tumor" if is_tumor else other}

        edit_features(file, give_classes)


def follow(line):
    """What the reader would answer in the browser is answered in the files. The page then only opens."""
    command, *arguments = shlex.split(line, comments=True)[1:]
    if "--port" in arguments:
        with socket.create_server(("127.0.0.1", 0)) as free:
            arguments[arguments.index("--port") + 1] = str(free.getsockname()[1])
    if command == "label":
        of_the_page = arguments.index("--port") if "--port" in arguments else None
        assert main(["suggest", *arguments[:of_the_page], "--count", "40"]) == 0
        answer(
            Path(arguments[arguments.index("-o") + 1], "labels"), "Stroma" if "--classes" in line else "Other"
        )
    if command == "review":
        answer(Path(arguments[0], "check"))
    assert main([command, *arguments]) == 0, line


@pytest.mark.parametrize("page", STUDIES, ids=lambda page: page.name)
def test_a_study_leads_from_slides_to_the_files_and_columns_that_it_names(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Server, "wait", lambda server: ask(server.url + "finish", {}))
    monkeypatch.setattr("webbrowser.open", lambda *_, **__: True)
    with_a_quick_default(monkeypatch)
    with in_one_process():
        lay_out(page)
        for line in (line for _, block in blocks(page) for line in commands(block)):
            follow(line)

    text = page.read_text("utf-8")
    for file in re.findall(r"`([\w/-]+\.(?:csv|html|zip|safetensors))`", text):
        assert Path(file).exists() or list(Path().glob(f"*/{file}")), file
    tables = [
        csv.DictReader(file.read_text("utf-8-sig").splitlines()) for file in Path().glob("*results/*.csv")
    ]
    cells = [cell for table in tables for row in table for cell in row.items()]
    named = set(re.findall(r"`([a-z]+(?:_[a-z0-9]+)+)`", text))
    assert named <= {column for column, _ in cells}
    # These slides are too small for a hot spot, and for cells in every band.
    assert {name for name in named if not re.search("hot_spot|per_mm2", name)} <= {
        name for name, value in cells if value
    }
    [figures] = [*Path().glob("*/check.json"), *Path().glob("*/agreement/*.json")]
    found = json.loads(figures.read_text())
    assert found.get("pairs") == 6 or found["recall"]["estimate"] > 0.7
