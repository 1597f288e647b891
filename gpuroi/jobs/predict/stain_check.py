"""Refusing a slide whose stain does not suit the model or `--ihc`, before any tile of it is read."""

from typing import NamedTuple

from gpuroi.errors import UnfamiliarError, worded
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.survey import stain_as_stored, survey_slide
from gpuroi.slides.finding import SlideRef, fingerprint
from gpuroi.tissue.stain import HE, HE_OR_IHC, NOT_HISTOLOGY, OTHER, Stain, accepts

OTHER_STAIN_FLAG = "not the model's stain"
NOT_IHC_FLAG = "not IHC"
REFUSAL_FLAGS = OTHER_STAIN_FLAG, NOT_HISTOLOGY, NOT_IHC_FLAG
"""A result with one of these exists only because it was allowed."""

_IN_WORDS = {
    HE: "H&E, or a red chromogen all over",
    OTHER: "a stain other than H&E or IHC, such as Giemsa, silver or a trichrome",
    HE_OR_IHC: "hematoxylin with a trace of pink",
}


class NotIhcError(UnfamiliarError):
    """The slide was to be scored, but is not stained with hematoxylin and DAB."""


class StainVerdict(NamedTuple):
    name: str | None
    flags: tuple[str, ...] = ()


def _is_familiar(request: Request, ref: SlideRef, found: Stain) -> bool:
    if not (model := request.model):
        return found.name != NOT_HISTOLOGY
    if not model.stains or accepts(model.stains, found):
        return True
    if fingerprint(ref.path) in model.training.get("fingerprints", ()):
        return True
    stored = None if model.settings.applies_icc else stain_as_stored(ref, request.run)
    return bool(stored and accepts(model.stains, stored))


def _unfamiliar(request: Request, found: Stain) -> str:
    if found.name == NOT_HISTOLOGY or not request.model:
        return "it does not look like histology: neither glass nor stained tissue fills it; leave it out"
    known = " and ".join(dict.fromkeys(stain.name for stain in request.model.stains))
    way_out = "use a model for this stain"
    if request.ihc.ihc and found.may_be_ihc:
        way_out = worded(
            "make a model of these slides with {label()}, or score all the tissue with {measure()}"
        )
    looks = _IN_WORDS.get(found.name, found.name)
    return (
        f"its stain is not the model's: it looks like {looks}, and the model was trained on {known}; "
        + way_out
    )


def judge_stain(request: Request, ref: SlideRef, found: Stain | None) -> StainVerdict:
    if not found:
        return StainVerdict(None)
    refusals: dict[str, UnfamiliarError] = {}
    anyway = worded(", or give {allow_unfamiliar=True} to measure it anyway")
    if request.ihc.ihc and not found.may_be_ihc and found.name != NOT_HISTOLOGY:
        template = "%s: it looks like %s, and {ihc=} scores only hematoxylin with DAB; leave it out%s"
        refusals[NOT_IHC_FLAG] = NotIhcError(
            worded(template, ref.path, _IN_WORDS.get(found.name, found.name), anyway)
        )
    if not _is_familiar(request, ref, found):
        flag = NOT_HISTOLOGY if found.name == NOT_HISTOLOGY else OTHER_STAIN_FLAG
        refusals[flag] = UnfamiliarError(f"{ref.path}: " + _unfamiliar(request, found) + anyway)
    if refusals and not request.outputs.allow_unfamiliar:
        raise next(iter(refusals.values()))
    return StainVerdict(found.name, tuple(refusals))


def try_stain(request: Request, ref: SlideRef) -> None:
    """For a dry run, which surveys a slide only if that could fail it."""
    if (
        request.ihc.ihc or not request.model or request.model.stains
    ) and not request.outputs.allow_unfamiliar:
        judge_stain(request, ref, survey_slide(ref, request.run).stain)
