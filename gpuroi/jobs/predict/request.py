"""What a run of `predict` or `measure` asks for."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any

from gpuroi.errors import UsageError, worded
from gpuroi.models.base import Model, probability_level
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.settings.ihc import CELL, NUCLEAR, IhcOptions
from gpuroi.settings.run import OF_A_MODEL, ExportOptions, OutputOptions, RegionOptions, RunOptions


@dataclass(frozen=True)
class Request:
    model: Model | None
    run: RunOptions = field(default_factory=RunOptions)
    outputs: OutputOptions = field(default_factory=OutputOptions)
    exports: ExportOptions = field(default_factory=ExportOptions)
    regions: RegionOptions = field(default_factory=RegionOptions)
    ihc: IhcOptions = field(default_factory=IhcOptions)

    def __post_init__(self) -> None:
        if not self.model and (self.outputs.threshold or self.outputs.min_area):
            raise UsageError(worded("{threshold=} and {min_area=} need a model; leave them out"))
        if not self.ihc.ihc and self.ihc.scoring != IhcOptions().scoring:
            raise UsageError(worded("{cell_size=} and {dab_cuts=} are for IHC scores; add {ihc=}"))
        if "cells" in self.exports.export and self.ihc.ihc not in (NUCLEAR, CELL):
            raise UsageError(worded("{export=cells} writes the nuclei that {ihc=nuclear} finds; add that"))
        if self.exports.has_outlines and self.model and not self.model.has_tumor:
            raise UsageError(
                worded("{export=} writes the tumor, which this model does not know; leave it out")
            )
        if (self.outputs.margin or "dissection" in self.exports.export) and TUMOR_CLASS not in self.classes:
            raise UsageError(worded("{margin=} and {export=dissection} need a model that outlines tumor"))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes if self.model else ()

    @property
    def chunk_px(self) -> int | None:
        return self.model.chunk_px if self.model else None

    @property
    def map_step_px(self) -> int:
        return self.model.map_step_px if self.model else 1

    @property
    def threshold(self) -> float:
        return self.outputs.threshold or (self.model.threshold if self.model else 1.0)

    @property
    def level(self) -> int:
        return probability_level(self.threshold)

    @property
    def decoder(self) -> str | None:
        """The reader that was asked for, if its pixels differ from tifffile's."""
        return self.run.reader if self.run.reader in ("openslide", "cucim") else None

    def described(self) -> dict[str, Any]:
        """The fields of result.json that are the same for every slide."""
        model = self.model
        settings = asdict(self.outputs) | {"threshold": self.threshold}
        settings |= asdict(self.regions) | asdict(self.exports)
        if self.ihc.ihc:
            settings |= self.ihc.scoring
        if self.decoder:
            settings["reader"] = self.decoder
        settings = json.loads(json.dumps(settings, default=os.path.abspath))
        if not model:
            return {"settings": {name: settings[name] for name in settings if name not in OF_A_MODEL}}
        about: dict[str, Any] = {"method": model.method, "mpp": model.mpp, "threshold": model.threshold}
        about |= {"map_step_px": model.map_step_px}
        about |= {"settings": asdict(model.settings), "held_out": model.training.get("held_out")}
        about = json.loads(json.dumps(about, default=str))
        return {"model_hash": model.hash, "model": about, "settings": settings}
