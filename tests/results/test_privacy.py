import re
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest
import shapely

import gpuroi
from gpuroi.cli.main import main
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.privacy import without_folders
from gpuroi.runtime.pool import in_this_process
from tests.jobs.predicting import blotched, darkness_model, result_in, slide_at, summary_of


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        (
            "/data/Jane Doe/a.svs: it has 0.5 µm/px; see /x/St.Mary, 2/b.xml",
            [],
            "a.svs: it has 0.5 µm/px; see b.xml",
        ),
        ("cannot open file:///data/Doe/a.zarr", [], "cannot open a.zarr"),
        ("/data/Doe/a.svs has 0.5 µm/px", [], "a.svs has 0.5 µm/px"),
        ("/d/Doe/a.xml and /d/Roe/a.json both belong to a", [], "a.xml and a.json both belong to a"),
        ("[Errno 2] No such file: '/d/Jane Doe/a/1.dat'", [], "[Errno 2] No such file: '1.dat'"),
        (r"C:\Users\Jane Doe\a.svs: not in \\host\Doe\b.csv", [], "a.svs: not in b.csv"),
        ("/d/Doe: J; 1/a.svs: cut short", ["/d/Doe: J; 1/a.svs"], "a.svs: cut short"),
        ("Doe labels/left lung/a.xml, line 3: empty", ["Doe labels"], "a.xml, line 3: empty"),
        ("/d/Doe Jane/a.svs: see /e/Roe labels/a.xml", ["/d/Doe", "labels"], "a.svs: see a.xml"),
        ("labels: no labels for a", ["labels"], "a folder: no labels for a"),
        ("/d/Doe: no map; look in /d/Doe", ["/d/Doe"], "a folder: no map; look in a folder"),
        ("1/2 of it, and/or 3 / 4; see https://example.org/a/b", [], None),
    ],
)
def test_paths_become_file_names_and_other_text_stays(text, inputs, expected):
    assert without_folders(text, inputs) == (expected or text)


def test_only_result_json_names_a_folder_and_the_archive_does_without_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process("cpu"))
    slides, regions, maps, out = (Path(f"Janet Doe's {name}") for name in ("slides", "cores", "maps", "out"))
    maps.mkdir()
    for name, corner in {"good": 20, "astray": 9000, "cut": 20}.items():
        slide_at(slides / f"{name}.tif", rgb=blotched(200, 220))
        core = shapely.box(corner, corner, corner + 150, corner + 150), qupath_properties(None, "A-1")
        write_geojson(regions / f"{name}.geojson", [core])
        (maps / f"{name}.csv").write_text("P1\n")
    (slides / "cut.tif").write_bytes((slides / "cut.tif").read_bytes()[:2000])
    options = {"regions": regions, "tma_map": maps.absolute(), "export": "asap,mask,clam,trident"}
    gpuroi.predict(slides, darkness_model(), out, device="cpu", patch_size=32, **options)
    errors = [row["error"].partition(": ")[0] for row in summary_of(out).values()]
    assert errors == ["astray.geojson", "cut.tif", ""]
    assert result_in(out / "good")["path"] == str(slides.absolute() / "good.tif")
    written = {
        path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()
    }
    telling = {name for name, data in written.items() if b"Janet" in data or tmp_path.name.encode() in data}
    assert telling == {f"{name}/result.json" for name in ("good", "astray", "cut")}

    (out / "good/notes.txt").write_text("Janet's")
    (out / "summary.csv").write_text("Janet's")
    assert main(["report", str(out), "--zip", "out.zip"]) == 0
    with zipfile.ZipFile("out.zip") as archive:
        packed = {name: archive.read(name) for name in archive.namelist()}
    assert packed == {
        name: data
        for name, data in written.items()
        if name not in telling and ".gpuroi" not in name and not name.startswith("models/")
    }
    links = set(map(unquote, re.findall(r'(?:href|src)="([^#].*?)"', packed["report.html"].decode())))
    assert {"cores.csv", "good/overlay.jpg"} < links < packed.keys()
    assert main(["report", str(out), "--zip", "out.zip"]) == 2
