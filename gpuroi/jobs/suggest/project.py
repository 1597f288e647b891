"""A project's squares and answers. They are read from its files, which QuPath and other runs may change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import shapely

from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.files.atomic import clear_partials
from gpuroi.jobs.suggest import journal
from gpuroi.jobs.suggest.outcome import Square
from gpuroi.jobs.suggest.stored import short_hash
from gpuroi.jobs.suggest.surveys import Surveys
from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.labels.formats import Outline
from gpuroi.labels.formats.outline import class_name
from gpuroi.labels.project_state import Kind, Offer, ProjectState
from gpuroi.labels.squares import (
    LABELS_FOLDER,
    PROJECT_FILE,
    UNSURE,
    Mark,
    SquareFolder,
    answer_of,
    square_at,
)
from gpuroi.settings.classes import MOST_CLASSES, TUMOR_CLASS, class_identity
from gpuroi.settings.run import RunOptions
from gpuroi.settings.suggest import DEFAULT_CLASSES, REST_CLASS
from gpuroi.slides.finding import SlideRef, fingerprint
from gpuroi.slides.parts import name_key

__all__ = ["SAMPLE_FOLDER", "Project", "Square", "checked_class"]

SAMPLE_FOLDER, MODEL_FILE = "sample", "model.safetensors"
_LONGEST_CLASS_NAME = 60


def checked_class(name: str) -> str:
    """The name as label files are read back, which is Tumor for any of its spellings."""
    name = class_name(name)
    meant = answer_of(Outline(shapely.Polygon(), name))
    if meant == TUMOR_CLASS and class_identity(name) in ("tumor", "tumour"):
        return meant
    if meant != name or name == UNSURE or len(name) > _LONGEST_CLASS_NAME or set(name) & set(",="):
        raise UsageError(
            f"{name[:_LONGEST_CLASS_NAME]}: a class needs a short name without comma, colon or =, "
            "and not one with a meaning of its own, such as Tumor 2, Tissue, Region or Ignore"
        )
    return name


class Project:
    """Any number of threads and processes may use one project."""

    def __init__(self, folder: Path, run: RunOptions | None = None) -> None:
        self.folder = Path(folder)
        self.model_path = self.folder / MODEL_FILE
        self.labels = SquareFolder(self.folder / LABELS_FOLDER)
        self._state: tuple[object, ProjectState, dict[str, SlideRef]] = (), ProjectState(), {}
        self._squares: dict[str, tuple[object, object, list[tuple[int, Square]]]] = {}
        run = run or RunOptions()
        run = replace(run, mpp=run.mpp or self.state.mpp)
        self.surveys = Surveys(self.folder / SAMPLE_FOLDER / "slides", run)
        self.unreadable: dict[str, str] = {}
        """The slides whose label files could not be read the last time, each with its message."""

    def _current(self) -> tuple[object, ProjectState, dict[str, SlideRef]]:
        path = self.folder / PROJECT_FILE
        version = (
            (status.st_ino, status.st_size, status.st_mtime_ns)
            if path.exists() and (status := path.stat())
            else None
        )
        if version != (known := self._state)[0]:
            state = ProjectState.read(path)
            refs = {name: SlideRef(Path(s["path"]), name, s["mpp"]) for name, s in state.slides.items()}
            self.labels.slide_keys = set(map(name_key, refs))
            known = self._state = version, state, refs
        return known

    @property
    def state(self) -> ProjectState:
        return self._current()[1]

    @property
    def slides(self) -> dict[str, SlideRef]:
        """All that the project has ever been given."""
        return self._current()[2]

    @contextmanager
    def changing(self) -> Iterator[ProjectState]:
        """Under the lock that the label files have too."""
        with self.labels.locked():
            clear_partials(self.folder)
            state = ProjectState.read(self.folder / PROJECT_FILE)
            yield state
            if state != self.state or not (self.folder / PROJECT_FILE).exists():
                state.write(self.folder / PROJECT_FILE)

    def mpp_of(self, slide: str) -> float | None:
        found = self.surveys.get(self.slides[slide])
        return found.mpp if found else None

    def check_unchanged(self, ref: SlideRef) -> None:
        known = self.state.slides.get(ref.name, {}).get("fingerprint")
        if known not in (None, self.surveys[ref].fingerprint):
            raise InputError(
                f"{ref.path}: it is not the file on which the squares of {ref.name} were chosen; "
                "put that one back, or give this one another name"
            )

    def marks(self) -> dict[SlideRef, list[Mark]]:
        """Of the surveyed slides that have a label file."""
        refs, files, marks, unreadable = self.slides.values(), self.labels.files(), {}, {}
        for ref in refs:
            if (paths := files.get(name_key(ref.name))) and (found := self.surveys.get(ref)):
                try:
                    self.check_unchanged(ref)
                    marks[ref] = self.labels.read(ref.name, found.info.bounds_offset, paths)
                except InputError as error:
                    unreadable[ref.name] = str(error)
        self.unreadable = unreadable
        return marks

    def stray_files(self) -> list[Path]:
        """Label files that are named after no slide."""
        keys, files = set(map(name_key, self.slides)), self.labels.files()
        return sorted({path for key in files.keys() - keys for path in files[key]})

    def squares(self) -> list[Square]:
        """In the order in which they were offered, and then the user's own marks."""
        state, ranked = self.state, []
        offers: dict[tuple[str, Box], int] = {}
        for ref, marks in self.marks().items():
            known = self._squares.get(ref.name)
            if known is None or known[0] is not marks or known[1] is not state:
                offers = offers or {offer[:2]: place for place, offer in enumerate(state.offers)}
                own = []
                for mark in marks:
                    place = offers.get((ref.name, mark.box))
                    if place is not None or mark.label is not None or mark.is_square:
                        kind: Kind = "correction" if place is None else state.offers[place].kind
                        about = ref.name, mark.box, mark.label, kind, mark.answered_at
                        own.append(
                            (len(offers) if place is None else place, Square(short_hash(*about[:2]), *about))
                        )
                known = self._squares[ref.name] = marks, state, own
            ranked += known[2]
        return [square for _, square in sorted(ranked, key=lambda pair: pair[0])]

    def pending(self) -> list[Square]:
        return [square for square in self.squares() if square.label is None]

    def classes(self) -> tuple[str, ...]:
        """Those that were chosen or added, and then any other that the files hold."""
        found = (
            square.label for square in self.squares() if square.label not in (None, UNSURE, UNSAID_CLASS)
        )
        spellings: dict[str, str] = {}
        for name in dict.fromkeys((*(self.state.classes or DEFAULT_CLASSES), *found)):
            spellings.setdefault(class_identity(name or ""), name or "")
        return tuple(spellings.values())

    @property
    def first_class(self) -> str:
        chosen = self.state.classes or DEFAULT_CLASSES
        return TUMOR_CLASS if TUMOR_CLASS in chosen else next(name for name in chosen if name != REST_CLASS)

    def _spelling(self, name: str) -> str | None:
        return next((own for own in self.classes() if class_identity(own) == class_identity(name)), None)

    def add_class(self, name: str) -> str:
        name = checked_class(name)
        with self.changing() as state:
            if known := self._spelling(name):
                return known
            if len(self.classes()) >= MOST_CLASSES:
                raise UsageError(f"a project has {MOST_CLASSES} classes at most")
            state.classes = [*(state.classes or DEFAULT_CLASSES), name]
        return name

    def _square(self, square_id: str) -> Square:
        if square := next((square for square in self.squares() if square.id == square_id), None):
            return square
        raise UsageError(next(iter(self.unreadable.values()), "that square is no longer in the label files"))

    def _offset(self, slide: str) -> tuple[int, int]:
        return self.surveys[self.slides[slide]].info.bounds_offset

    def _label(self, label: str) -> str:
        if spelling := UNSURE if label == UNSURE else self._spelling(label):
            return spelling
        raise UsageError(f"{label}: the project has no such class; add it first")

    def answer(self, square_id: str, label: str, replacing: str | None = None) -> Square:
        """Raises AnsweredError if the square has an answer other than these two."""
        square, label = self._square(square_id), self._label(label)
        mark = self.labels.put(
            square.slide, self._offset(square.slide), square.box, label, (None, label, replacing)
        )
        journal.record(self.folder, square.slide, square.box, label)
        return replace(square, label=mark.label, answered_at=mark.answered_at)

    def undo(self, square_id: str) -> Square:
        """A square waits for an answer again, and a correction is removed."""
        square = self._square(square_id)
        journal.record(self.folder, square.slide, square.box, None)
        if square.kind == "correction":
            self.labels.remove(square.slide, self._offset(square.slide), square.box)
        else:
            self.labels.put(square.slide, self._offset(square.slide), square.box, None)
        return replace(square, label=None, answered_at=None)

    def correct(self, slide: str, x: float, y: float, label: str) -> Square:
        """Say what lies at a point of level 0."""
        if slide not in self.slides:
            raise UsageError(f"{slide}: the project has no such slide")
        found, label = self.surveys[self.slides[slide]], self._label(label)
        self.check_unchanged(self.slides[slide])
        box = square_at(x, y, found.mpp, found.info.extent)
        with self.changing() as state:
            state.slides[slide]["fingerprint"] = found.fingerprint
        self.labels.put(slide, found.info.bounds_offset, box, label)
        journal.record(self.folder, slide, box, label)
        return self._square(short_hash(slide, box))

    def lost_answers(self) -> dict[tuple[str, Box], str]:
        """Those from the browser whose places have none in the label files."""
        if not (recorded := journal.recorded(self.folder)):
            return {}
        present = {(square.slide, square.box) for square in self.squares() if square.label}
        usable = {name for name, ref in self.slides.items() if self.surveys.get(ref)} - self.unreadable.keys()
        return {at: label for at, label in recorded.items() if at not in present and at[0] in usable}

    def restore_answers(self) -> int:
        for (slide, box), label in (lost := self.lost_answers()).items():
            self.labels.put(slide, self._offset(slide), box, label)
        return len(lost)

    def is_another_file(self, ref: SlideRef) -> bool:
        """Than the one of this name on which squares were chosen, and which lies elsewhere."""
        known = self.state.slides.get(ref.name, {})
        try:
            return (
                "fingerprint" in known
                and known["path"] != str(ref.path)
                and known["fingerprint"] != fingerprint(ref.path)
            )
        except InputError:
            return True

    def offer(self, offers: Sequence[Offer], chances: dict[str, float]) -> list[Square]:
        """Add these squares, but for any that another run has added meanwhile.

        The state is written first: a square that only it knows is like one that the user has deleted.
        """
        with self.changing() as state:
            taken = {offer[:2] for offer in state.offers}
            state.offers += (offers := [offer for offer in offers if offer[:2] not in taken])
            for slide, chance in chances.items():
                state.chances[slide] = state.chances.get(slide, 0) + chance
            by_slide: dict[str, list[Box]] = {}
            for slide, box, _ in offers:
                state.slides[slide]["fingerprint"] = self.surveys[self.slides[slide]].fingerprint
                by_slide.setdefault(slide, []).append(box)
            state.write(self.folder / PROJECT_FILE)
            clear_partials(self.labels.folder)
            for slide, boxes in by_slide.items():
                self.labels.add(slide, self._offset(slide), boxes)
        new = {short_hash(*offer[:2]) for offer in offers}
        return [square for square in self.squares() if square.id in new]

    def random_squares(self, cohort: Sequence[SlideRef]) -> dict[tuple[str, Box], float]:
        """Those on these slides, with weights: slides that were sampled later have had fewer chances."""
        state, names = self.state, {ref.name for ref in cohort}
        scored = (offer for offer in state.offers[state.unscored :] if offer.kind == "random")
        return {offer[:2]: 1 / state.chances[offer.slide] for offer in scored if offer.slide in names}
