"""Which classes a set of labels teaches, and saying what became of each."""

import logging
from collections import Counter
from collections.abc import Sequence

from gpuroi.errors import UsageError
from gpuroi.labels import SlideLabels
from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.models.base import Model
from gpuroi.models.slic.further_fitting import LEAST_SUPERPIXELS
from gpuroi.settings.classes import MOST_CLASSES, ONLY_TUMOR, TUMOR_CLASS, class_identity
from gpuroi.settings.labels import LabelRules

_log = logging.getLogger("gpuroi")


def _drawn_classes(labels: Sequence[SlideLabels]) -> list[str]:
    """Those beside the tumor, the largest first, each in the spelling that covers the most."""
    areas = sum((own.class_areas_px for own in labels), Counter[str]())
    spellings, totals = dict[str, str](), Counter[str]()
    for name in sorted(areas.keys() - {TUMOR_CLASS, UNSAID_CLASS}, key=lambda name: (-areas[name], name)):
        totals[spellings.setdefault(class_identity(name), name)] += areas[name]
    return [name for name, _ in totals.most_common()]


def classes_of(labels: Sequence[SlideLabels], rules: LabelRules) -> tuple[str, ...]:
    if len(rules.chosen) > MOST_CLASSES:
        raise UsageError(f"--classes names {len(rules.chosen)} classes; a model has {MOST_CLASSES} at most")
    further = [] if rules.classes else _drawn_classes(labels)
    # The mistakes of a tumor model are no sample of a class, and nothing tells where that class is not.
    if further and all(own.first_drawn <= {TUMOR_CLASS, UNSAID_CLASS} for own in labels):
        _log.info("Only corrections have %s: non-tumor, unless --classes asks for it.", ", ".join(further))
        return ONLY_TUMOR
    if surplus := further[MOST_CLASSES - 1 :]:
        _log.warning(
            "a model has %d classes at most, so these stay non-tumor: %s; --classes chooses others",
            MOST_CLASSES,
            ", ".join(surplus),
        )
    classes = tuple(rules.chosen) or (TUMOR_CLASS, *sorted(further[: MOST_CLASSES - 1], key=class_identity))
    if classes != ONLY_TUMOR:
        _log.info("Classes: %s.", ", ".join(classes))
    return classes


def log_learned(model: Model, prefix: str = "") -> None:
    for name, count in model.training.get("scarce_classes", {}).items():
        _log.warning(
            "%s%s is too scarce to learn, with %d of the %d superpixels needed, so it %s; label more of it",
            *(prefix, name, count, LEAST_SUPERPIXELS),
            "stays non-tumor" if model.has_tumor else "is left out",
        )
    for name, count in model.training.get("scarce_answers", {}).items():
        _log.warning("%s has only %d answer, which is too few to learn it; give it more", name, count)
    if count := model.training.get("unlearned_corrections"):
        _log.warning(
            "%d corrected place(s) are still wrong: the corrections are too many, or differ on like tissue; "
            "answer squares with `gpuroi label --model` instead",
            count,
        )
    if model.training.get("divides_all_tissue") and not prefix:
        _log.info(
            "No tissue is labelled as anything else, so all is divided among %s.", ", ".join(model.classes)
        )
