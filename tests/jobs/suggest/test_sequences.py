"""Random sequences of everything that people do, against a plain model of what should remain.

GPUROI_SEQUENCES=200 plays that many.
"""

import json
import os
import random
import shutil
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from gpuroi.box import Box
from gpuroi.files.record import ChangedError
from gpuroi.jobs.demo.synthetic import MPP
from gpuroi.jobs.suggest.command import open_project
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.squares import marks_in, square_at
from gpuroi.results.result import Manifest, read_result
from gpuroi.results.reviews import Reviews
from gpuroi.results.verdicts import Verdicts, record_verdict
from tests.answering import NAMES, box_of
from tests.results.made_up import core, store

LABELS = "Tumor", "Other", "Ignore*"
POINTS = (100, 100), (300, 100)
CORES = None, "A-1", "A-2"


class Killed(BaseException):
    pass


@contextmanager
def killed_at(call, rng):
    """At that call of fsync, before which only a part of a record's new line may have been written."""
    calls, sizes = count(), {}
    real_open = Path.open

    def noting_size(path, mode="r", *arguments, **keywords):
        file = real_open(path, mode, *arguments, **keywords)
        sizes.pop(file.fileno(), None)
        if mode == "a+b":
            sizes[file.fileno()] = file.tell()
        return file

    def fsync(descriptor):
        if next(calls) == call:
            if descriptor in sizes and (size := os.fstat(descriptor).st_size) > sizes[descriptor]:
                os.ftruncate(descriptor, rng.randint(sizes[descriptor], size))
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(Path, "open", noting_size)
        yield


class Study:
    """An item is its place (project or results), its slide's first name, and a box or a core."""

    def __init__(self, slides, project, root, rng):
        self.slides, self.folders, self.rng = slides, {"project": project, "results": root / "results"}, rng
        self.names, self.exports, self.serials = {name: name for name in NAMES}, [], count()
        self.values = defaultdict(list)
        """For each item, the (serial, value) of the acts that stand."""
        self.acts = defaultdict(list)
        """For each place and tab, the (serial, item) of its acts."""
        self.folders["results"].mkdir()
        for slide in NAMES:
            self.store(slide)
        self.restart()
        self.squares = [("project", s.slide, s.box) for s in self.pages["project"].squares()][:6]

    def store(self, slide):
        shift = self.rng.randrange(9)
        cores = [
            core(name) | {"x": x + shift, "bounds": [x - 50, 0, x + 50 + shift, 99]}
            for name, x in (("A-1", 50), ("A-2", 200))
        ]
        store(
            self.folders["results"],
            self.names[slide],
            regions=cores,
            width=999,
            height=999,
            manifest=Manifest({"slide": slide * 32}),
        )

    def result(self, slide):
        return read_result(self.folders["results"] / self.names[slide])

    def view(self, place, slide):
        folder = "labels" if place == "project" else "corrections"
        return self.folders[place] / folder / f"{self.names[slide]}.geojson"

    def restart(self):
        self.pages = {
            "project": Project(self.folders["project"]),
            "results": Reviews(self.folders["results"]),
        }

    def expected(self):
        return {item: own[-1][1] for item, own in self.values.items() if own and own[-1][1]}

    def found(self):
        first_names = {name: slide for slide, name in self.names.items()}
        found = {("project", first_names[s.slide], s.box): s.label for s in self.pages["project"].squares()}
        for name, marks in self.pages["results"].corrections().items():
            found |= {("results", first_names[name], mark.box): mark.label for mark in marks}
        shown = {
            (place, slide, mark.box): mark.label
            for place in self.folders
            for slide in NAMES
            if self.view(place, slide).exists()
            for mark in marks_in([read_annotations(self.view(place, slide))])
        }
        assert shown == found
        verdicts = Verdicts(self.folders["results"])
        for slide in NAMES:
            for name, row in zip(CORES, [None, *(result := self.result(slide)).regions], strict=True):
                found["results", slide, name] = verdicts.own(result, row).given
                assert verdicts.own(result, row).text != "changed since rejected"
        return {item: value for item, value in found.items() if value}

    def play(self, act):
        """Returns whether it ended. Some are killed, and the page is then opened anew."""
        try:
            with killed_at(self.rng.randrange(20), self.rng):
                act()
        except Killed:
            self.restart()
            return False
        return True

    def set(self, item, value, tab, act):
        """Only acts that change something, so that it shows whether a killed one got through."""
        if value != self.expected().get(item) and (self.play(act) or self.found().get(item) == value):
            self.values[item].append((serial := next(self.serials), value))
            self.acts[item[0], tab].append((serial, item))

    def answer(self, tab, slide):
        _, slide, box = item = self.rng.choice(self.squares)
        page, label = self.pages["project"], self.rng.choice(LABELS)
        (square,) = (s for s in page.squares() if (s.slide, s.box) == (self.names[slide], box))
        self.set(item, label, tab, lambda: page.answer(square.id, label, square.label, tab))

    def correct(self, tab, slide):
        place, label = self.rng.choice([*self.folders]), self.rng.choice(["Tumor", "Other", None])
        page, name, (x, y) = self.pages[place], self.names[slide], self.rng.choice(POINTS)
        box, result = square_at(x, y, MPP, Box(0, 0, 999, 999)), self.result(slide)
        if place == "results":
            act = partial(page.correct, result, [box], label) if label else partial(page.erase, result, x, y)
        elif label:
            act = partial(page.correct, name, x, y, label)
        else:
            act = partial(page.withdraw, {(s.slide, s.box): s.id for s in page.squares()}.get((name, box)))
        self.set((place, slide, box), label, tab, partial(act, tab))

    def judge(self, tab, slide):
        region, verdict = self.rng.choice(CORES), self.rng.choice(["accepted", "rejected", None])
        self.set(
            ("results", slide, region),
            verdict,
            tab,
            lambda: record_verdict(self.folders["results"], self.names[slide], region, verdict, None, tab),
        )

    def undo(self, tab, slide):
        page = self.pages[place := self.rng.choice([*self.folders])]
        if not (acts := self.acts[place, tab]):
            assert page.undo_last(tab) is None
            return
        serial, item = acts[-1]
        if self.values[item][-1][0] != serial:
            with pytest.raises(ChangedError):
                page.undo_last(tab)
            return
        undone = []
        if self.play(lambda: undone.append(page.undo_last(tab))) or self.found() != self.expected():
            assert all((u.slide, u.box or u.region) == (self.names[item[1]], item[2]) for u in undone)
            acts.pop()
            self.values[item].pop()

    def export(self, tab, slide):
        """Some of the squares, of which some get another class."""
        if (view := self.view(place := self.rng.choice([*self.folders]), slide)).exists():
            features = [each for each in json.loads(view.read_text())["features"] if self.rng.random() < 0.6]
            for feature in features:
                item, label = (place, slide, box_of(feature)), self.rng.choice(LABELS)
                if self.rng.random() < 0.3 and label != self.expected().get(item):
                    feature["properties"]["classification"] = {"name": label}
                    self.values[item].append((next(self.serials), label))
            self.exports.append(
                (place, slide, text := json.dumps({"type": "FeatureCollection", "features": features}))
            )
            view.write_text(text)
            self.play(self.found)

    def export_an_older_one(self, tab, slide):
        if self.exports:
            place, slide, text = self.rng.choice(self.exports)
            self.view(place, slide).write_text(text)

    def delete(self, tab, slide):
        self.view(self.rng.choice([*self.folders]), slide).unlink(missing_ok=True)

    def rename(self, tab, slide):
        """And measure it again, with the cores' outlines a little changed."""
        old, self.names[slide] = self.names[slide], f"{slide}{next(self.serials)}"
        (self.slides / f"{old}.tif").rename(self.slides / f"{self.names[slide]}.tif")
        shutil.rmtree(self.folders["results"] / old)
        self.store(slide)

        def take_up():
            project = open_project(self.slides, self.folders["project"], None, {}).project
            assert project.surveys[project.slides[self.names[slide]]]
            self.found()

        if not self.play(take_up):
            take_up()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUROI_SEQUENCES", "2"))))
def test_what_remains_is_what_people_did(slides, project, tmp_path, seed):
    rng = random.Random(seed)
    study = Study(shutil.copytree(slides, tmp_path / "slides"), project, tmp_path, rng)
    steps = {"answer": 5, "correct": 5, "judge": 3, "undo": 8, "export": 3, "export_an_older_one": 3}
    steps |= {"delete": 1, "rename": 1}
    for step in rng.choices([*steps], [*steps.values()], k=60):
        getattr(study, step)(rng.randrange(2), rng.choice(NAMES))
        assert study.found() == study.expected(), step
    study.restart()
    assert study.found() == study.expected() != {}
