"""How a project turns pixels into rows, and the pixel work itself: on a patch of squares, or on one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeGuard

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.atomic import write_atomically
from gpuroi.files.cache import SUFFIX, load, short_hash, store
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.observing import TrainingRequest
from gpuroi.jobs.survey import Survey
from gpuroi.models.answers.classifier import Start
from gpuroi.models.answers.space import POINTS, SquareRows, points_of, rows_of, slots_at
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, model_hash
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.models.slic import magnification
from gpuroi.models.slic.features import as_seen, extract, recipe_for
from gpuroi.models.slic.model import SlicModel
from gpuroi.models.slic.observation import as_saved
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.arrays import Device, HostArray, to_host
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.slic import SlicSettings

SAVED = "saved."

_ENCODERS_FILE, _START_FILE = "encoders" + SUFFIX, "start" + SUFFIX
_SQUARE_UM, _SQUARE_PX = 52.8, 48
"""Larger squares are more often mixed, and so miss the thin stroma between glands."""
_PATCH_SQUARES = 11
_WHOLE_IMAGE_SQUARES = 21
"""An image of up to this many squares a side is one patch, since halos would cost as much as the rest."""
_SAVED_SQUARES = 24
_LEAST_TISSUE_POINTS = 2


def suits_answers(settings: object) -> TypeGuard[SlicSettings]:
    """Whether a model with these settings can be fitted to the rows of a sample."""
    if not isinstance(settings, SlicSettings):
        return False
    return settings.hidden_units > 0 and settings.context == "sf" and bool(recipe_for(settings).on_cells)


@dataclass(frozen=True)
class Encoding:
    trainer: SlicTrainer
    start: Model | None
    """The model that the answers adapt."""
    mpp: float | None

    @classmethod
    def of_model(cls, model: SlicModel) -> "Encoding":
        """With the model's own encoders, which may be fine-tuned."""
        names = [name for each in recipe_for(model.settings).on_cells for name in each.array_shapes()]
        backbone = BroadcastArrays({name: model.arrays[name] for name in names})
        trainer = SlicTrainer(model.settings, backbone, encoder_folder=model.encoder_folder)
        return cls(trainer, model, model.mpp)

    @classmethod
    def requested(cls, request: TrainingRequest, start: Model | None, known: "Encoding | None") -> "Encoding":
        """It goes on with the colors that the starting model, or else the `known` project, has seen."""
        if not suits_answers(request.settings):
            raise UsageError("answers need texture or a network, and these settings have neither")
        assert isinstance(request.trainer, SlicTrainer)
        start = start or (known.start if known else None)
        earlier = start or (known.trainer if known else request.trainer)
        settings = replace(request.trainer.settings, applies_icc=earlier.settings.applies_icc)
        return cls(replace(request.trainer, settings=settings), start, settings.working_mpp)

    @classmethod
    def stored_in(cls, folder: Path) -> "Encoding | None":
        if not (stored := load(folder / _ENCODERS_FILE)):
            return None
        arrays, about = stored
        files = Path(about["encoder_folder"]) if about["encoder_folder"] else None
        start_files = about["start_encoder_folder"] or None
        start = load_model(folder / _START_FILE, start_files) if about["has_start"] else None
        trainer = SlicTrainer(
            SlicSettings(**about["settings"]), BroadcastArrays(arrays), encoder_folder=files
        )
        return cls(trainer, start, trainer.settings.working_mpp)

    def store_in(self, folder: Path) -> None:
        if self.start:
            write_atomically(folder / _START_FILE, model_bytes(self.start))
        about = {
            "settings": asdict(self.trainer.settings),
            "has_start": self.start is not None,
            "encoder_folder": str(self.trainer.encoder_folder or ""),
            "start_encoder_folder": str((self.start and self.start.encoder_folder) or ""),
        }
        store(folder / _ENCODERS_FILE, self.trainer.backbone, about)

    def open_to_ihc(self) -> "Encoding":
        """A model that has seen no IHC has not chosen whether brown is faded."""
        settings = self.trainer.settings
        if not self.start or settings.dab != "keep" or any(stain.may_be_ihc for stain in self.start.stains):
            return self
        return replace(self, trainer=replace(self.trainer, settings=replace(settings, dab="auto")))

    def suited_to(self, slides: Sequence[Survey]) -> "Encoding":
        """With the choices that depend on the slides: whether brown is faded, and working in pixels."""
        ihc = sum(slide.stain.may_be_ihc for slide in slides if slide.stain)
        is_plain = not any(slide.mpp or slide.info.levels[1:] for slide in slides)
        in_pixels = is_plain and not (self.start and self.start.mpp)
        own_mpp = self.start.mpp if self.start and self._has_encoders_of_start else None
        mpp = None if in_pixels else own_mpp or self.trainer.settings.working_mpp
        return Encoding(self.trainer.suited_to(ihc / len(slides)), self.start, mpp)

    @cached_property
    def _encoders_key(self) -> str:
        return model_hash(asdict(self.trainer.settings), self.trainer.backbone)

    @property
    def key(self) -> str:
        return short_hash(self._encoders_key, self.mpp, self.start and self.start.hash, self.side_px)

    @cached_property
    def _has_encoders_of_start(self) -> bool:
        start = self.start
        return isinstance(start, SlicModel) and Encoding.of_model(start)._encoders_key == self._encoders_key

    @property
    def shares_features(self) -> bool:
        """Whether the starting model can be applied to the sample's own features."""
        return bool(self.start and self._has_encoders_of_start and self.start.mpp == self.mpp)

    @property
    def taught_before(self) -> Mapping[str, HostArray]:
        """The starting model's arrays, if they describe its taught tumor in the sample's features."""
        return (
            self.start.arrays if self.start and self.shares_features and self.start.knows_taught_tumor else {}
        )

    @property
    def side_px(self) -> int:
        return max(POINTS, round(_SQUARE_UM / self.mpp)) if self.mpp else _SQUARE_PX

    @property
    def prior(self) -> Start:
        if not (start := self.start):
            return Start()
        return Start(start.classes, start.threshold, start.training.get("divides_all_tissue", False))

    def with_folder(self, encoder_folder: Path | None) -> "Encoding":
        return replace(self, trainer=replace(self.trainer, encoder_folder=encoder_folder))

    def encode_squares(
        self, canvas: SlideCanvas, boxes: HostArray, device: Device, study: np.random.Generator | None = None
    ) -> dict[str, HostArray]:
        """The fields of SquareRows for (N, 4) boxes that lie close together.

        To `study` them is to add `shifts`, and the rows that the first few have once they are saved as JPEG.
        """
        settings, backbone = self.trainer.settings, self.trainer.backbone
        (recipe := recipe_for(settings)).load(self.trainer.encoder_folder)
        interior = Box(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
        window, at = self.trainer.window(interior, canvas.extent), np.array(points_of(boxes))
        interior, rows, columns = interior.relative_to(window), at[0] - window.y0, at[1] - window.x0
        prior = np.zeros((len(boxes), POINTS, 0), np.uint8)
        if self.start and not self.shares_features:
            prior = _prior_from_pixels(self.start, canvas, self.mpp, at, device)
        with canvas.as_seen_by(settings).in_lane(window, device) as (rgb, _):
            features = extract(seen := as_seen(rgb, settings), interior, settings, backbone, window[:2])
            if isinstance(self.start, SlicModel) and self.shares_features:
                planes = np.dstack([to_host(plane) for plane in self.start.planes_of(features)])
                prior = planes[rows - interior.y0, columns - interior.x0]
            slots = slots_at(features, rows, columns)
            arrays = rows_of(features, recipe, slots, prior)._asdict()
            if study:
                pixels = as_seen(as_saved(rgb, study), settings)
                copy = extract(pixels, interior, settings, backbone, window[:2], original=features)
                saved = rows_of(copy, recipe, slots[:_SAVED_SQUARES], prior[:_SAVED_SQUARES])
                arrays |= {SAVED + name: array for name, array in saved._asdict().items()}
                shifts = magnification.shifts(seen, features, slots[:, 0], recipe, backbone)
                if shifts is not None:
                    arrays["shifts"] = shifts
        return arrays

    def encode_patch(
        self, canvas: SlideCanvas, seed: int, place: int, most_squares: int, is_studied: bool, device: Device
    ) -> dict[str, HostArray]:
        """The squares, shuffled and with their level-0 `boxes`, of the patch at `place` in a random order.

        Patches are drawn in proportion to their tissue. Beyond the slide's last one there are no squares.
        """
        squares, patches, in_order = _shuffled(canvas, self.side_px, seed)
        if place >= len(in_order):
            return {"boxes": np.empty((0, 4), np.int64)}
        boxes = grid_boxes(squares[patches == in_order[place]][:most_squares], self.side_px)
        study = np.random.default_rng([seed, place]) if is_studied else None
        return self.encode_squares(canvas, boxes, device, study) | {"boxes": on_level_0(boxes, canvas)}


def _patch_of(squares: HostArray, canvas: SlideCanvas, side_px: int) -> HostArray:
    side, grid = patch_grid(canvas.extent, side_px)
    return np.asarray(squares[:, 0] // side * grid.width + squares[:, 1] // side)


def _shuffled(canvas: SlideCanvas, side_px: int, seed: int) -> tuple[HostArray, HostArray, HostArray]:
    """The rows and columns of the squares with tissue, each one's patch, and the patches in order."""
    squares = np.random.default_rng(seed).permutation(np.argwhere(tissue_points(canvas, side_px).any(axis=2)))
    patches = _patch_of(squares, canvas, side_px)
    return squares, patches, patches[np.sort(np.unique(patches, return_index=True)[1])]


def places_of(points: Sequence[Sequence[int]], canvas: SlideCanvas, side_px: int, seed: int) -> list[int]:
    """For `encode_patch`: those of the patches that hold these level-0 x and y."""
    wanted = _patch_of((np.array(points)[:, ::-1] / (canvas.scale * side_px)).astype(int), canvas, side_px)
    places: list[int] = np.flatnonzero(np.isin(_shuffled(canvas, side_px, seed)[2], wanted)).tolist()
    return places


def tissue_points(canvas: SlideCanvas, side_px: int) -> HostArray:
    """(rows, columns, POINTS) booleans over the whole squares. One with little tissue counts as glass."""
    rows, columns = (side // side_px for side in canvas.extent.shape)
    if not rows * columns:
        return np.zeros((rows, columns, POINTS), bool)
    halves = canvas.mask.read(Box(0, 0, 2 * columns, 2 * rows), canvas.scale * side_px / 2)
    points = halves.reshape(rows, 2, columns, 2).swapaxes(1, 2).reshape(rows, columns, POINTS)
    return np.asarray(points & (points.sum(axis=2, keepdims=True) >= _LEAST_TISSUE_POINTS))


def patch_grid(extent: Box, side_px: int) -> tuple[int, Box]:
    """A patch's side in squares, and the grid of patches."""
    squares = Box(0, 0, extent.width // side_px, extent.height // side_px)
    side = _WHOLE_IMAGE_SQUARES if max(squares.shape) <= _WHOLE_IMAGE_SQUARES else _PATCH_SQUARES
    return side, squares.in_cells(side)


def grid_boxes(places: HostArray, side_px: int) -> HostArray:
    """The squares at (N, 2) rows and columns, in working pixels."""
    return np.hstack([places[:, ::-1] * side_px, (places[:, ::-1] + 1) * side_px])


def on_level_0(boxes: HostArray, canvas: SlideCanvas) -> HostArray:
    return np.asarray(np.minimum(np.rint(boxes * canvas.scale), canvas.info.extent[2:] * 2), np.int64)


def _prior_from_pixels(
    model: Model, canvas: SlideCanvas, mpp: float | None, at: HostArray, device: Device
) -> HostArray:
    """For a model with other encoders or another pixel size. `at` is (2, squares, POINTS) working pixels."""
    own = replace(canvas, scale=canvas.scale * (model.mpp / mpp if model.mpp and mpp else 1 / canvas.scale))
    points = (at * canvas.scale / own.scale).astype(int).T
    rows, columns = np.minimum(points, np.subtract(own.extent.shape, 1)).T
    box = Box(int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)
    box = box.aligned(model.chunk_px or UNFAMILIAR_STEP_PX).clipped(own.extent)
    prior = np.zeros((*rows.shape, len(model.classes)), np.uint8)
    for interior in box.tiles(model.chunk_px or 4096):
        inside = (rows >= interior.y0) & (rows < interior.y1)
        inside &= (columns >= interior.x0) & (columns < interior.x1)
        planes = np.dstack(own.predict(model, interior, device))
        prior[inside] = planes[rows[inside] - interior.y0, columns[inside] - interior.x0]
    return prior


def rows_in(arrays: dict[str, HostArray], prefix: str = "") -> SquareRows:
    return SquareRows(*(arrays[prefix + name] for name in SquareRows._fields))
