"""After any change of a study's names, lists, maps and options, a rerun equals a fresh run.

GPUROI_RERUN_SEEDS=100 tries more sequences.
"""

import csv
import os
import random
import shutil
from itertools import count

import pytest
import shapely

import gpuroi
from gpuroi.labels.formats import qupath_properties, write_geojson
from tests.jobs.predicting import darkness_model, files_of, small_slide_at, without_a_cluster

SEEDS = int(os.environ.get("GPUROI_RERUN_SEEDS", "3"))
COLUMNS = {"patient": ["P1", "P2", ""], "marker": ["ER", "PR", ""], "mpp": ["", "", "0.778", "0.6"]}
OPTIONS = {
    "threshold": [None, 0.5, 0.6],
    "min_area": [0, 300],
    "allow_unfamiliar": [False, True],
    "radius_px": [8, 3],
    "area": ["slide", "regions", "cores"],
}


class Study:
    """Slides with their rows in a list, their cores and their maps. Each of `CHANGES` is a method."""

    def __init__(self, folder, rng):
        self.folder, self.rng, self.numbers = folder, rng, count()
        self.rows, self.options = {}, {name: rng.choice(values) for name, values in OPTIONS.items()}
        self.listing = "list.csv"
        self.export = rng.choice(["", "asap", "clam"])
        self.add_slide()
        self.add_slide()

    def _slide(self, name):
        return self.folder / f"{name}.tif"

    def _pick(self, is_there=True):
        names = [name for name in self.rows if self._slide(name).exists() == is_there]
        return self.rng.choice(names) if names else None

    def _rename(self, old, new):
        self._slide(old).rename(self._slide(new))
        self.rows[new] = self.rows.pop(old)

    def list_a_wrong_path(self):
        name = f"s{next(self.numbers)}"
        self.rows[name] = {column: self.rng.choice(values) for column, values in COLUMNS.items()}
        self.rows[name]["map"] = "P1,P2"
        return name

    def correct_a_path(self):
        if name := self._pick(is_there=False):
            self.rows[self.add_slide()] = self.rows.pop(name)

    def add_slide(self):
        small_slide_at(self._slide(name := self.list_a_wrong_path()), next(self.numbers))
        return name

    def add_broken_slide(self):
        self._slide(name := self.list_a_wrong_path()).write_text(name)

    def copy_slide(self):
        original = self._slide(self._pick())
        shutil.copy(original, self._slide(self.list_a_wrong_path()))

    def scan_again(self):
        small_slide_at(self._slide(self._pick()), next(self.numbers))

    def rename_slide(self):
        self._rename(self._pick(), f"s{next(self.numbers)}")

    def swap_names(self):
        if (one := self._pick()) != (other := self._pick()):
            for old, new in ((one, "between"), (other, one), ("between", other)):
                self._rename(old, new)

    def move_folder(self):
        self.folder = self.folder.rename(self.folder.with_name(f"moved-{next(self.numbers)}"))

    def save_list_as(self):
        self.listing = f"list-{next(self.numbers)}.csv"

    def edit_row(self):
        column = self.rng.choice(list(COLUMNS))
        self.rows[self.rng.choice(list(self.rows))][column] = self.rng.choice(COLUMNS[column])

    def edit_map(self):
        self.rows[self._pick()]["map"] = self.rng.choice(["P2,P1", "P3,P3", "P1,-"])

    def change_option(self):
        name = self.rng.choice(list(OPTIONS))
        self.options[name] = self.rng.choice(OPTIONS[name])

    def write(self):
        lines = [",".join([f"{name}.tif", *map(row.get, COLUMNS)]) for name, row in self.rows.items()]
        (self.folder / self.listing).write_text("\n".join([",".join(["path", *COLUMNS]), *lines]))
        cores = [
            (shapely.box(x, 9, x + 70, 140), qupath_properties(None, f"A-{n}")) for n, x in ((1, 5), (2, 85))
        ]
        for name, row in self.rows.items():
            write_geojson(self.folder / f"cores/{name}.geojson", cores)
            (self.folder / f"cores/{name}.csv").write_text(row["map"])

    def predict(self, output):
        """What the folder then holds, less the times and the place where a slide was first read."""
        options = dict(self.options, device="cpu", export=self.export, patch_size=32)
        model, area = darkness_model(options.pop("radius_px")), options.pop("area")
        if area != "slide":
            options["regions"] = self.folder / "cores"
        if area == "cores":
            options |= {"tma_map": self.folder / "cores", "tma_orientation": "as-is"}
        gpuroi.predict(self.folder / self.listing, model, output, **options)
        held = {name: data for name, data in files_of(output).items() if "/." not in name}
        for name in (name for name in held if name.endswith("result.json")):
            del held[name]["path"]
        for table in output.glob("*.csv"):
            with table.open(encoding="utf-8-sig", newline="") as file:
                if rows := [row | {"seconds": ""} for row in csv.DictReader(file)]:
                    held[table.name] = rows
        return held


CHANGES = [name for name in vars(Study) if not name.startswith("_") and name not in ("write", "predict")]


@pytest.mark.parametrize("seed", range(SEEDS))
@without_a_cluster()
def test_a_rerun_equals_a_fresh_run(tmp_path, seed):
    study, history = Study(tmp_path / "study", rng := random.Random(seed)), []
    for step in range(6):
        study.write()
        assert study.predict(tmp_path / "out") == study.predict(tmp_path / f"fresh-{step}"), history
        changes = rng.sample(CHANGES, 3)
        # Other contents under another name or path are another slide, whose result stays beside the first's.
        if "scan_again" in changes:
            changes = [
                change for change in changes if change not in ("rename_slide", "swap_names", "move_folder")
            ]
        for change in changes:
            getattr(study, change)()
        history.append(changes)
