"""What each flag means, in words for a reader who has only the pages."""

from collections.abc import Iterable

_CHECK_THE_CASES = "Check the marker cores before you trust the cases."
MEANINGS = {
    "unlike the training data": "A quarter or more of the tissue, or of what is called tumor, looks unlike "
    "anything that the model was taught. The outlines may be wrong there, or the pixel size may be.",
    "partly unlike the training data": "A patch of the tissue looks unlike all that the model was taught.",
    "out of focus": "A tenth or more of the tissue is blurred. It still counts, and is often called tumor.",
    "partly out of focus": "A patch of the tissue is blurred, but less than a tenth of it.",
    "not the model's stain": "The model was taught on another stain, so these outlines may mean nothing.",
    "not histology": "The picture does not look like a stained section. It was measured only on request.",
    "not IHC": "The stain is not hematoxylin with DAB, so these scores may mean nothing.",
    "too few cells": "It has under 20 cells to score, so it has no score. They still count for its case.",
    "too little area": "It has under 1,000 µm² to score, so it has no score. That still counts for its case.",
    "unsettled brown": "It has no score, because in over 5% of its cells the brown may belong to a membrane, "
    "the cytoplasm or a background.",
    "different model": "Most other slides of this marker were measured with another model.",
    "different settings": "Most other slides of this marker have another threshold, margin or IHC setting.",
    "only regions": "Only drawn regions were measured, so it is not pooled with whole slides or cores.",
    "only cores": "Only its cores were measured, so it is not pooled with whole slides.",
    "kept from an earlier run": "The latest run failed on this slide. The numbers are from the run before.",
    "map unverified": f"The blanks of the TMA's map do not prove which way up it lies. {_CHECK_THE_CASES}",
    "map fits better another way": f"The map was turned as asked, against its blanks. {_CHECK_THE_CASES}",
    "blank in map": "There is a core here, but the TMA's map has no case for it.",
    "position uncertain": "This block lies between another's rows or columns, so its cores have no case.",
    "cores off the grid": "Some core fits no row and column, and so has no case.",
    "same position on several slides": "Cores from one position on several slides were pooled. They may be "
    "serial sections with different markers.",
    "same slide under several names": "One scan is here twice. The case counts it once.",
    "a TMA failed": "An array could not be measured, so this case may lack some of its cores.",
    "changed since rejected": "It was rejected, but its scan or its place has changed, so it counts again.",
    "without rejected regions": "A slide counts without the regions that a reviewer rejected.",
    "no pixel size": "The scan states no pixel size, so it has no areas in mm².",
    "not comparable": "Its parts were measured with different models or settings, so it has no numbers.",
    "nothing used": "All of its cores or slides are missing or rejected, so it has no numbers.",
}
"""The last two are statuses of a case."""


def meanings_of(flags: Iterable[str]) -> dict[str, str]:
    present = {flag.replace("_", " ") for flag in flags}
    return {flag: meaning for flag, meaning in MEANINGS.items() if flag in present}
