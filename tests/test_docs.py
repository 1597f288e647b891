"""The manual's commands and Python blocks run, each page in order in a folder of its own."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import typer.main

from gpuroi.cli.main import COMMANDS, build_app, main
from gpuroi.files.atomic import write_atomically
from gpuroi.jobs.demo.command import write_labelled_slide
from gpuroi.jobs.demo.synthetic import ihc_image, stained_image, write_pyramid
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.models.model_file import model_bytes
from gpuroi.runtime import dask_workers
from gpuroi.runtime.pool import in_this_process
from tests.labelled import with_a_quick_default

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STUDIES = sorted((ROOT / "docs").glob("study-*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# These need a cluster, a GPU or the reader's own data. The demo, the pages and refit have tests of their own.
# A study's page is followed in full, by tests/test_studies.py.
ONLY_PARSED = re.compile(r"--scheduler|--device[ =]cuda|\$|^gpuroi (demo|label|review|refit)")
NEEDS_A_GPU = re.compile(r"import cupy")


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(block):
    return re.findall(r"^(?:\$ |\S+/bin/)?(gpuroi .*)", block.replace("\\\n", " "), re.MULTILINE)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The files that the pages speak of."""
    folder = tmp_path_factory.mktemp("study")
    for seed, (slides, name) in enumerate([("slides", "a"), ("slides", "b"), ("study", "c")]):
        write_labelled_slide(folder / slides / f"{name}.tif", *stained_image(320, 384, seed))

    map_text = next(text for language, text in blocks(ROOT / "docs/tma.md") if language == "csv")
    write_atomically(folder / "maps/tma1.csv", map_text)
    present = np.array([line.split(",")[1:] for line in map_text.split()[1:]]) != ""
    core = np.hypot(*np.indices((120, 120)) - 60) < 45
    write_labelled_slide(folder / "tmas/tma1.tif", *stained_image(360, 600, 3, np.kron(present, core)))
    tissue = np.kron(present, core)
    write_pyramid(folder / "er/tma1.tif", ihc_image(tissue, tissue, np.full(tissue.shape, 0.5), 0))

    box = shapely.box(40, 40, 120, 120)
    write_geojson(folder / "corrections/a.geojson", [(box, qupath_properties("Stroma"))])
    write_geojson(folder / "regions/c.geojson", [(box, qupath_properties(None, "margin"))])
    write_atomically(folder / "patients.csv", "slide,patient\na,P1\nb,P2\n")
    [cohort] = (text for language, text in blocks(ROOT / "docs/cases.md") if language == "csv")
    write_atomically(folder / "cohort.csv", cohort)
    [reader] = (text for language, text in blocks(ROOT / "docs/agreement.md") if language == "csv")
    write_atomically(folder / "reader.csv", reader)
    shutil.copytree(folder / "study", folder / "other-slides")
    for labels, slides in [
        *((name, "slides") for name in ("labels", "outlines", "project/labels")),
        ("other-outlines", "study"),
    ]:
        shutil.copytree(folder / slides, folder / labels, ignore=shutil.ignore_patterns("*.tif"))
    for method, names in {
        "risp": ("model", "risp", "project/model", "er-project/model"),
        "mroid": ("mroid",),
    }.items():
        with pytest.MonkeyPatch.context() as monkeypatch:
            with_a_quick_default(monkeypatch)
            contents = model_bytes(synthetic_model(method))
        for name in names:
            write_atomically(folder / f"{name}.safetensors", contents)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if page not in STUDIES], ids=lambda page: page.name)
def test_the_examples_run(page, study, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(study, tmp_path / "study"))
    # Starting a cluster for each command would take most of the time, and clusters have their own tests.
    monkeypatch.setattr(dask_workers, "on_dask", lambda options, *_: in_this_process(options.device))
    if page.name != "README.md":
        with_a_quick_default(monkeypatch)
    program, names = typer.main.get_command(build_app()), {}
    for language, block in blocks(page):
        if language == "python":
            code = compile(block, page.name, "exec")
            if not NEEDS_A_GPU.search(block):
                exec(code, names)
            continue
        for line in commands(block):
            arguments = shlex.split(line, comments=True)[1:]
            if ONLY_PARSED.search(line):
                arguments = [re.sub(r".*\$.*", "1", argument) for argument in arguments]
                program.commands[arguments[0]].make_context(arguments[0], arguments[1:])
            else:
                assert main(arguments) == 0, line


def test_every_command_and_option_is_in_the_manual():
    commands = typer.main.get_command(build_app()).commands
    page = (ROOT / "docs/cli.md").read_text("utf-8")
    assert all(f"| `{name}` |" in page for name in COMMANDS)
    options = {name for command in commands.values() for option in command.params for name in option.opts}
    mentioned = set(re.findall(r"(?<![\w#-])--[a-z][a-z-]+", page))
    assert mentioned - options == {"--help"}
    for name in ("predict", "evaluate"):
        own = {option.opts[0] for option in commands[name].params if option.opts[0].startswith("--")}
        assert own - mentioned <= {"--output"}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
