"""The measurements of what is in doubt: blur, pen, and tissue or tumor that the model was not taught."""

from collections.abc import Sequence

from gpuroi.measuring.base import Column, Doubt, Measured, Measurement, Part
from gpuroi.settings.classes import TUMOR_CLASS

UNLIKE_FLAG = "unlike the training data"
MUCH_UNTAUGHT = 0.25
"""Of the tumor: over twice what other patients' true tumor has on average."""
_LEAST_UNTAUGHT_UM2 = 50_000
"""About ten probes. Fewer could reach that share by chance."""


class Artifacts(Measurement[Measured]):
    """Flags what is unlike the training data or out of focus. A slide also has its areas of blur and pen."""

    fields = ("out_of_focus_area_mm2", "pen_area_mm2")
    columns = tuple(map(Column, fields))

    def compute(self, part: Part) -> Measured:
        flags = []
        for flag, doubt, least_share in (
            (UNLIKE_FLAG, part.unfamiliar, 0.25),
            ("out of focus", part.out_of_focus, 0.1),
        ):
            if not doubt:  # Without a model, nothing is unfamiliar.
                continue
            is_much = share_in_doubt(doubt, part.region.name if part.region else None) >= least_share
            if is_much or (flag == UNLIKE_FLAG and _has_much_untaught(part)):
                flags.append(flag)
            elif doubt["places"] and not part.region:
                flags.append(f"partly {flag}")
        if part.region:
            return {"flags": flags}
        return {
            "flags": flags,
            "out_of_focus_area_mm2": part.areas.in_mm2(part.out_of_focus["share"] * part.areas.tissue),
            "pen_area_mm2": part.areas.in_mm2(part.pen_area_px),
        }


def share_in_doubt(doubt: Doubt, region: str | None) -> float:
    return (doubt["regions"].get(region) if region else doubt["share"]) or 0


def _untaught_share(part: Part) -> float:
    return share_in_doubt(part.untaught, part.region.name if part.region else None) if part.untaught else 0


def _untaught_px(part: Part) -> float:
    return _untaught_share(part) * part.areas.classes.get(TUMOR_CLASS, 0)


def _has_much_untaught(part: Part) -> bool:
    area_um2 = _untaught_px(part) * (part.areas.mpp or 1) ** 2
    return _untaught_share(part) >= MUCH_UNTAUGHT and area_um2 >= _LEAST_UNTAUGHT_UM2


class UntaughtTumor(Measurement[Measured]):
    """The part of the tumor's area that is unlike the tumor that the model was taught."""

    fields = ("untaught_tumor_area_mm2",)
    columns = (Column(*fields, "Untaught tumor", ",.3f", " mm²", heading="Untaught mm²"),)

    def compute(self, part: Part) -> Measured:
        return {"untaught_tumor_area_mm2": part.areas.in_mm2(_untaught_px(part))} if part.untaught else {}

    def pool(self, parts: Sequence[Measured]) -> Measured:
        areas = [area for part in parts if (area := part.get("untaught_tumor_area_mm2")) is not None]
        return {"untaught_tumor_area_mm2": round(sum(areas), 10)} if len(areas) == len(parts) else {}
