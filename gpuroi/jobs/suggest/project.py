"""A project's slides, classes, squares and answers. QuPath and other runs may change its files meanwhile."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import shapely

from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError, worded
from gpuroi.files.atomic import clear_partials
from gpuroi.files.cache import short_hash
from gpuroi.files.record import Tab, Undone
from gpuroi.jobs.suggest.answers import clicks_in_mixed
from gpuroi.jobs.survey import Surveys
from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.labels.formats import Geometry, Outline
from gpuroi.labels.formats.outline import class_name
from gpuroi.labels.project_state import Kind, Offer, ProjectState
from gpuroi.labels.recorded import RecordedMarks, check_same_slide
from gpuroi.labels.squares import (
    LABELS_FOLDER,
    PROJECT_FILE,
    UNSURE,
    AnsweredError,
    Mark,
    answer_of,
    dot_at,
    mark_at,
    point_in,
    square_at,
)
from gpuroi.labels.views import KnownSlide
from gpuroi.models.base import Model
from gpuroi.models.score import LEAST_SQUARES, Score
from gpuroi.settings.classes import MOST_CLASSES, TUMOR_CLASS, class_identity
from gpuroi.settings.run import DEFAULT_CLASSES, REST_CLASS, RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import name_key

SAMPLE_FOLDER, MODEL_FILE = "sample", "model.safetensors"
_LONGEST_CLASS_NAME = 60
_NO_TUMOR = "“no tumor”"


@dataclass(frozen=True)
class Square:
    id: str
    slide: str
    box: Box
    """In level-0 pixels."""
    label: str | None
    """A class or "Ignore*"; None while it waits for an answer."""
    kind: Kind
    answered_at: float | None = None
    """Unix time, for an answer from the browser."""
    geometry: Geometry = field(default=None, compare=False, repr=False)
    """A correction need not fill its box."""

    @property
    def mark(self) -> Mark:
        return Mark(self.box, self.geometry, self.label, self.answered_at, self.kind == "correction")


@dataclass(frozen=True, repr=False)
class Suggestion:
    added: list[Square]
    pending: int
    """The squares without an answer, these among them."""
    answers: int
    model: Model | None
    """From the answers so far. It is also in the project, as model.safetensors."""
    score: Score | None
    failed: dict[str, str]
    """The slides that could not be used, each with its message."""

    def __repr__(self) -> str:
        about = [f"{len(self.added)} squares added", f"{self.pending} to answer", f"{self.answers} answered"]
        about += ["accuracy {:.2f} ({:.2f} to {:.2f})".format(*self.score.accuracy)] if self.score else []
        about += [f"{len(self.failed)} slide(s) failed"] if self.failed else []
        return f"<Suggestion: {', '.join(about)}>"


class LateSlides(NamedTuple):
    """Slides that joined the project together, after it had offered squares."""

    names: set[str]
    owed: int
    """The random squares that they lack, to have as many for each slide as the earlier ones had."""
    is_scored: bool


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


def _square_of(slide: str, mark: Mark, kind: Kind) -> Square:
    identity, kind = short_hash(slide, mark.place), "correction" if mark.is_correction else kind
    return Square(identity, slide, mark.box, mark.label, kind, mark.answered_at, mark.geometry)


class Project:
    """Any number of threads and processes may use one project."""

    def __init__(self, folder: Path, run: RunOptions | None = None) -> None:
        self.folder = Path(folder)
        self.model_path = self.folder / MODEL_FILE
        self.labels = RecordedMarks(self.folder / LABELS_FOLDER)
        self._slides: tuple[object, dict[str, SlideRef]] = None, {}
        self._squares: dict[str, tuple[object, object, list[tuple[int, Square]]]] = {}
        run = run or RunOptions()
        run = replace(run, mpp=run.mpp or self.state.mpp)
        self.surveys = Surveys(self.folder / SAMPLE_FOLDER / "slides", run)
        self._replaced: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}
        """The slides whose label files could not be read the last time, each with its message."""

    @property
    def state(self) -> ProjectState:
        return self.labels.state

    @property
    def slides(self) -> dict[str, SlideRef]:
        """All that the project has ever been given."""
        if (state := self.state) is not self._slides[0]:
            refs = {name: SlideRef(Path(s["path"]), name, s["mpp"]) for name, s in state.slides.items()}
            self.labels.slide_keys = set(map(name_key, refs))
            self._slides = state, refs
        return self._slides[1]

    @contextmanager
    def changing(self) -> Iterator[ProjectState]:
        """Under the lock that the record has too."""
        with self.labels.record.writing():
            clear_partials(self.folder)
            state = ProjectState.read(self.folder / PROJECT_FILE)
            yield state
            if state != self.state or not (self.folder / PROJECT_FILE).exists():
                state.write(self.folder / PROJECT_FILE)

    def _known(self, name: str) -> KnownSlide:
        """A copy of another slide goes by that one's name."""
        if not (ref := self.slides.get(name)):
            raise UsageError(f"{name}: the project has no such slide")
        fingerprint = self.surveys[ref].fingerprint
        check_same_slide(ref, fingerprint, self.labels.expected_fingerprints())
        return next(known for known in self._surveyed().values() if known.fingerprint == fingerprint)

    def _surveyed(self) -> dict[SlideRef, KnownSlide]:
        """The surveyed slides that are still the same files. Of copies, only the one that has the squares."""
        refs, expected = self.slides, self.labels.expected_fingerprints()
        found, unreadable = dict[str, tuple[SlideRef, KnownSlide]](), {}
        for ref in sorted(refs.values(), key=lambda ref: name_key(ref.name) not in expected):
            try:
                if survey := self.surveys.get(ref):
                    check_same_slide(ref, survey.fingerprint, expected)
                    info = survey.info
                    known = KnownSlide(ref.name, survey.fingerprint, info.bounds_offset, info.extent)
                    found.setdefault(survey.fingerprint, (ref, known))
            except InputError as error:
                unreadable[ref.name] = str(error)
        self._replaced = unreadable
        return dict(found.values())

    def marks(self) -> dict[SlideRef, list[Mark]]:
        """Of each slide on which squares can be offered."""
        slides, files = self._surveyed(), self.labels.files()
        marks, unreadable = {}, dict(self._replaced)
        for ref, known in slides.items():
            try:
                marks[ref] = self.labels.marks(known, files)
            except InputError as error:
                unreadable[ref.name] = worded("%s; or delete it: the answers that were read are kept", error)
        self.unreadable = unreadable
        return marks

    def stray_files(self) -> list[Path]:
        """Label files that are named after no slide."""
        keys, files = {*map(name_key, self.slides), *self.labels.fingerprints()}, self.labels.files()
        named = {path for key in keys for path in files.get(key, ())}
        every = {path for paths in files.values() for path in paths if ".kept-" not in path.name}
        return sorted(every - named)

    def squares(self) -> list[Square]:
        """In the order in which they were offered, and then the user's own marks."""
        marks, state, ranked = self.marks(), self.state, []
        offers: dict[tuple[str, Box], tuple[int, Kind]] = {}
        for ref, own in marks.items():
            known = self._squares.get(ref.name)
            if own and (known is None or known[0] is not own or known[1] is not state):
                offers = offers or {offer[:2]: (rank, offer.kind) for rank, offer in enumerate(state.offers)}
                squares = []
                for mark in own:
                    rank, kind = offers.get((ref.name, mark.box), (len(offers), "typical"))
                    squares.append((rank, _square_of(ref.name, mark, kind)))
                known = self._squares[ref.name] = own, state, squares
            ranked += known[2] if known and own else []
        return [square for _, square in sorted(ranked, key=lambda pair: pair[0])]

    def pending(self) -> list[Square]:
        return [square for square in self.squares() if square.label is None]

    def class_places(self) -> dict[str, int]:
        """Each class's key, from 0. Those that were chosen or added come before any that QuPath brought."""
        names = list(self.state.classes or DEFAULT_CLASSES)
        for name in dict.fromkeys(square.label for square in self.squares() if square.label):
            if name not in (UNSURE, UNSAID_CLASS) and class_identity(name) not in map(class_identity, names):
                names.append(name)
        return {name: place for place, name in enumerate(names) if name}

    def classes(self) -> tuple[str, ...]:
        return tuple(self.class_places())

    @property
    def first_class(self) -> str:
        chosen = [name for name in self.state.classes or DEFAULT_CLASSES if name not in ("", REST_CLASS)]
        return TUMOR_CLASS if TUMOR_CLASS in chosen else chosen[0]

    def _spelling(self, name: str) -> str | None:
        return next((own for own in self.classes() if class_identity(own) == class_identity(name)), None)

    @contextmanager
    def changing_classes(self) -> Iterator[list[str]]:
        """The state's list. It takes in the classes that QuPath brought, so that these keep their keys."""
        with self.changing() as state:
            names = {place: name for name, place in self.class_places().items()}
            state.classes = [names.get(place, "") for place in range(max(names) + 1)]
            yield state.classes

    def add_class(self, name: str) -> str:
        name = checked_class(name)
        with self.changing_classes() as classes:
            if known := self._spelling(name):
                return known
            if len(self.classes()) >= MOST_CLASSES:
                raise UsageError(f"a project has {MOST_CLASSES} classes at most")
            _put(classes, name, classes.index("") if "" in classes else len(classes))
        return name

    def rename_class(self, old: str, new: str, tab: Tab = None) -> None:
        """Under the name of another class, it joins that one."""
        self._replace_class(old, checked_class(new), tab)

    def remove_class(self, name: str, tab: Tab = None) -> None:
        """Its squares wait for an answer again, and its corrections go."""
        self._replace_class(name, None, tab)

    def _replace_class(self, name: str, new: str | None, tab: Tab) -> None:
        with self.changing_classes() as classes:
            if not (old := self._spelling(name)):
                raise UsageError(f"{name}: the project has no such class")
            place, other = classes.index(old), self._spelling(new) if new else None
            classes[place] = new if new and other in (None, old) else ""
            if len(set(classes) - {""}) < 2:
                raise UsageError(f"{old}: a project needs two classes; add another first")
            label, slides, changed = classes[place] or other, self._surveyed(), {}
            for ref, own in self.marks().items():
                if marks := [m for m in own if class_identity(m.label or "") == class_identity(old)]:
                    changed[slides[ref]] = [mark._replace(label=label) for mark in marks]
            if self.unreadable:  # Its answers would bring the class back.
                raise UsageError(next(iter(self.unreadable.values())))
            what = f"the renaming of {old}" if new else f"the removal of {old}"
            self.labels.change("class", what, changed, tab, renamed=[old, classes[place], place])

    def _square(self, square_id: str) -> Square:
        if square := next((square for square in self.squares() if square.id == square_id), None):
            return square
        raise UsageError(next(iter(self.unreadable.values()), "that square is no longer in the project"))

    def _label(self, label: str) -> str:
        if spelling := UNSURE if label == UNSURE else self._spelling(label):
            return spelling
        raise UsageError(f"{label}: the project has no such class; add it first")

    def _give(self, square: Square, label: str | None, tab: Tab, dot: Mark | None = None) -> Square:
        """A click in a mixed square goes with that answer."""
        if label == square.label and not dot:
            return square
        known, now = self._known(square.slide), time.time() if label else None
        earlier = (
            clicks_in_mixed(self.labels.marks(known)).get(square.mark) if square.label == UNSURE else None
        )
        what = f"the answer {label}" if label else f"the withdrawal of {square.label or _NO_TUMOR}"
        square = replace(square, label=label, answered_at=now)
        marks = [*([earlier._replace(label=None)] if earlier else []), *([dot] if dot else []), square.mark]
        kind = "correction" if square.kind == "correction" else "answer"
        self.labels.change(kind, f"the click on {dot.label}" if dot else what, {known: marks}, tab)
        return square

    def _open_to(self, square_id: str, *labels: str | None) -> Square:
        if (square := self._square(square_id)).label not in (None, *labels):
            raise AnsweredError(f"{square.slide}: that square was answered as {square.label} meanwhile")
        return square

    def answer(self, square_id: str, label: str, replacing: str | None = None, tab: Tab = None) -> Square:
        """Raises AnsweredError if the square has an answer other than these two."""
        with self.labels.record.writing():
            label = self._label(label)
            return self._give(self._open_to(square_id, label, replacing), label, tab)

    def click(
        self, square_id: str, x: float, y: float, replacing: str | None = None, tab: Tab = None
    ) -> Square:
        """Answer that the square is mixed, and that the first class lies at this point of level 0."""
        with self.labels.record.writing():
            square = self._open_to(square_id, UNSURE, replacing)
            if square.kind in ("point", "correction"):
                raise UsageError("only a square can be mixed")
            dot = mark_at(dot_at(x, y, square.box), self.first_class, time.time(), is_correction=True)
            return self._give(square, UNSURE, tab, dot)

    def clear(self, slide: str, outline: Geometry, name: str, tab: Tab = None) -> None:
        """Say that there is no tumor in this outline, of a slide or core called `name`."""
        known = self._known(slide)
        with self.changing() as state:
            inside = [mark for mark in self.labels.marks(known) if outline.contains(mark.geometry.centroid)]
            if count := sum(mark.label == TUMOR_CLASS for mark in inside):
                raise UsageError(f"{name} has {count} answer(s) of Tumor", "erase those on the map first")
            state.slides[known.name]["fingerprint"] = known.fingerprint
            # With further classes, a waiting square still needs its own.
            others = [own for own in self.classes() if own != TUMOR_CLASS]
            waiting = [mark for mark in inside if mark.label is None] if len(others) == 1 else []
            answered = [mark._replace(label=others[0], answered_at=time.time()) for mark in waiting]
            marks = [*answered, mark_at(outline, UNSAID_CLASS, is_correction=True)]
            self.labels.change("correction", _NO_TUMOR, {known: marks}, tab)

    def withdraw(self, square_id: str, tab: Tab = None) -> Square:
        """A square waits for an answer again, and a correction is removed."""
        with self.labels.record.writing():
            return self._give(self._square(square_id), None, tab)

    def correct(self, slide: str, x: float, y: float, label: str, tab: Tab = None) -> Square:
        """Say what lies at a point of level 0."""
        known, survey = self._known(slide), self.surveys[self.slides[slide]]
        box = square_at(x, y, survey.mpp, survey.info.extent)
        with self.changing() as state:
            state.slides[known.name]["fingerprint"] = known.fingerprint
            (mark,) = self.labels.correct(known, [box], self._label(label), tab)
        return _square_of(known.name, mark, "correction")

    def undo_last(self, tab: Tab) -> Undone | None:
        """Undo the tab's last act. Raises ChangedError if its square has changed since."""
        with self.changing() as state:
            if not (act := self.labels.record.last_act(tab)):
                return None
            undone = self.labels.undo(act, self._surveyed().values())
            if "renamed" in act and act["renamed"][0] not in state.classes:
                old, new, place = act["renamed"]
                is_free = state.classes[place : place + 1] == [new]
                _put(state.classes, old, place if is_free else len(state.classes))
        return undone

    def offer(self, offers: Sequence[Offer], chances: dict[str, float]) -> list[Square]:
        """Add these squares, but for any that another run has added meanwhile."""
        with self.changing() as state:
            taken, slides = {offer[:2] for offer in state.offers}, self._surveyed()
            state.offers += (offers := [offer for offer in offers if offer[:2] not in taken])
            for slide, chance in chances.items():
                state.chances[slide] = state.chances.get(slide, 0) + chance
            new: dict[KnownSlide, list[Mark]] = {}
            for slide, box, _ in offers:
                known = slides[self.slides[slide]]
                state.slides[slide]["fingerprint"] = known.fingerprint
                new.setdefault(known, []).append(mark_at(box, None))
            # The state first: after a kill, a square that only it knows is merely never shown.
            state.write(self.folder / PROJECT_FILE)
            self.marks()
            self.labels.change("offer", "new squares", new, None)
        places = {offer[:2] for offer in offers}
        return [square for square in self.squares() if (square.slide, square.box) in places]

    def points_owed(self) -> list[Offer]:
        """One in each random square that was answered as mixed, for the score."""
        mixed = (own for own in self.squares() if own.kind == "random" and own.label == UNSURE)
        points = [Offer(square.slide, point_in(square.box), "point") for square in mixed]
        return [point for point in points if point[:2] not in self.state.offered]

    def late_slides(self, names: Sequence[str]) -> list[LateSlides]:
        """Those among `names`, in the order in which they joined."""
        state, late = self.state, []
        joined = {name: state.slides.get(name, {}).get("joined", 0) for name in names}
        random = [(at, offer) for at, offer in enumerate(state.offers) if offer.kind == "random"]
        for when in sorted(set(joined.values()))[1:]:
            own = {name for name in names if joined[name] == when}
            before = sum(at < when and offer.slide in joined for at, offer in random)
            due = math.ceil(before * len(own) / sum(each < when for each in joined.values()))
            answered = {(square.slide, square.box) for square in self.squares() if square.label}
            drawn = Counter(offer[:2] in answered for _, offer in random if offer.slide in own)
            late.append(LateSlides(own, due - drawn.total(), drawn[True] >= min(due, LEAST_SQUARES)))
        return late

    def unscored(self, names: Sequence[str]) -> list[str]:
        """Those of the slides for which too few random squares are answered for the score to cover them."""
        distinct = self._surveyed()
        copies = {name for name, ref in self.slides.items() if ref not in distinct and self.surveys.get(ref)}
        names = [name for name in names if name not in copies]
        late = [name for slides in self.late_slides(names) if not slides.is_scored for name in slides.names]
        return sorted({*late, *(name for name in names if name not in self.slides)})

    def random_squares(self, cohort: Sequence[SlideRef]) -> dict[tuple[str, Box], float]:
        """Those that make the score, with weights: slides that were sampled later have had fewer chances."""
        state, names = self.state, [ref.name for ref in cohort]
        covered = set(names) - set(self.unscored(names))
        scored = (offer for offer in state.offers[state.unscored :] if offer.kind == "random")
        return {offer[:2]: 1 / state.chances[offer.slide] for offer in scored if offer.slide in covered}


def _put(classes: list[str], name: str, place: int) -> None:
    classes[place : place + 1] = [name]
