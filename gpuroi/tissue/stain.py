"""Naming a stain by the color of its optical density, which is the same however weak the stain is.

A color is a point in the plane of the three channels' shares of the density. Grey is at the origin, and the
mixtures of two dyes lie on the line between them. All IHC is near the line from DAB to hematoxylin. Eosin
lifts H&E off that line, towards green's share.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.restain import STAINS

HE, IHC, OTHER, NOT_HISTOLOGY = "H&E", "IHC", "another stain", "not histology"
HE_OR_IHC = "H&E or IHC"
"""Hematoxylin with a trace of pink: H&E whose eosin has faded, or IHC with a purple counterstain."""
RED_IHC = "IHC with a red chromogen"

LEAST_DENSITY = 0.1
"""Summed over the channels. The color of anything paler is noise."""

_SURE_DENSITY = 0.8
_GREY, _LEAST_TINT = 0.02, 0.04
_TRACE_OF_EOSIN, _CLEAR_EOSIN, _CLEARLY_NO_EOSIN = 0.01, 0.04, -0.03
_BLUEST_HE, _BLUEST_IHC = 0.25, 0.5
_HUES, _BROWN_HUES, _LEAST_BROWN = 12, slice(6, 8), 10
_LEAST_OVERLAP = 60


class Stain(NamedTuple):
    name: str
    hues: Sequence[int] = ()
    """The percentage of the tissue in each sector around grey. It tells the stains without a name apart."""

    @property
    def may_be_ihc(self) -> bool:
        return self.name in (IHC, HE_OR_IHC)

    @property
    def has_brown(self) -> bool:
        return sum(self.hues[_BROWN_HUES]) >= _LEAST_BROWN

    def is_like(self, other: "Stain") -> bool:
        """Whether a model of this stain takes the other."""
        names = {self.name, other.name}
        if RED_IHC in names:
            # A negative slide does not show its chromogen.
            return self.name == RED_IHC and (other.name == RED_IHC or other.may_be_ihc)
        if names <= {HE, IHC, HE_OR_IHC}:
            return not names >= {HE, IHC}
        if (NOT_HISTOLOGY in names and len(names) > 1) or self.name in (HE, IHC, HE_OR_IHC):
            return False
        return sum(map(min, self.hues, other.hues)) >= _LEAST_OVERLAP


def accepts(known: Iterable[Stain], found: Stain) -> bool:
    return any(stain.is_like(found) for stain in known)


def distinct(stains: Iterable[Stain | None]) -> tuple[Stain, ...]:
    """A few of these stains that together accept them all."""
    kept: list[Stain] = []
    for stain in sorted(filter(None, stains), key=lambda stain: (stain.name == HE_OR_IHC, stain)):
        if not accepts(kept, stain):
            kept.append(stain if stain.name in (OTHER, NOT_HISTOLOGY) else Stain(stain.name))
    return tuple(kept)


def density_of(rgb: HostArray, glass: HostArray | float) -> HostArray:
    return np.asarray(np.log((glass + np.float32(8)) / (rgb + np.float32(8))))


def _colors(density: HostArray) -> tuple[HostArray, HostArray]:
    """Red's share less blue's, which rises from brown to blue, and green's share beyond a third."""
    red, green, blue = density.T / density.sum(axis=1)
    return red - blue, green - 1 / 3


def _eosin(blueness: HostArray, pinkness: HostArray) -> HostArray:
    """How far colors are above the line from DAB to hematoxylin."""
    return np.asarray(pinkness - np.polyval(np.polyfit(*_colors(STAINS[::2]), 1), blueness))


def _has_a_red_chromogen(density: HostArray) -> bool:
    """Eosin stains all tissue. A chromogen is dense in places, and leaves much to the counterstain alone."""
    total, redness = density.sum(axis=1), density[:, 1] - density[:, 0]
    reddest = redness >= np.quantile(redness, 0.98)
    color = density[reddest].mean(axis=0)
    blueness, pinkness = _colors(color[None])
    # Strong DAB is reddish too, but takes about as much blue as green.
    is_red = blueness[0] < _GREY and _eosin(blueness, pinkness)[0] > 0.06 and color[2] < 0.78 * color[1]
    is_dense = np.median(total[reddest]) > 3.5 * np.median(total)
    blueness, pinkness = _colors(density)
    counterstain = (blueness > _GREY) & (_eosin(blueness, pinkness) < _GREY) & (total < 1.2)
    return bool(is_red and is_dense and np.average(counterstain, weights=total.clip(max=0.5)) > 0.12)


def _is_giemsa_or_silver(density: HostArray) -> bool:
    """They dye all tissue deeply in one color, which is bluer than hematoxylin or yellower than DAB."""
    dense = density[density.sum(axis=1) >= np.quantile(density.sum(axis=1), 0.25)]
    brownest, usual, bluest = np.quantile(_colors(dense)[0], [0.02, 0.5, 0.95])
    depth = np.median(dense[:, 0] - dense[:, 2])
    is_giemsa = usual > 0.3 and depth > 0.2 and brownest > 0
    return bool(is_giemsa or (usual < -0.35 and depth < -0.4 and bluest < -0.1))


def stain_of(density: HostArray) -> Stain:
    """The stain of tissue whose pixels have these (N, 3) densities."""
    blueness, pinkness = _colors(density)
    eosin = _eosin(blueness, pinkness)
    grey = np.hypot(blueness, pinkness) < _GREY
    orange = pinkness < -0.2 * blueness
    pink = eosin.clip(_CLEARLY_NO_EOSIN, np.where(orange, 0, 0.1))
    # Fat and other bare membranes scatter light, in a faint color of their own.
    tinted = np.ptp(density, axis=1) > _LEAST_TINT
    no_he = ~grey & tinted & ((eosin < _CLEARLY_NO_EOSIN) | (blueness > _BLUEST_HE + pinkness))
    # Pale DAB is yellow, because it scatters more than it absorbs.
    green = pinkness < -0.04 + 0.2 * blueness.clip(max=0.1)
    no_ihc = (eosin > _CLEAR_EOSIN) | green | (blueness > _BLUEST_IHC)
    # The paler a pixel, the more of its color is an error in that of the glass.
    weights = density.sum(axis=1).clip(max=_SURE_DENSITY)
    weights /= weights.sum()
    is_he = weights @ pink > _TRACE_OF_EOSIN and weights @ no_he < 0.25
    is_ihc = weights @ no_ihc < 0.25 and weights @ grey < 0.8
    if _has_a_red_chromogen(density):
        name = RED_IHC
    elif not (is_he or is_ihc) or (is_ihc and _is_giemsa_or_silver(density)):
        name = OTHER
    else:
        name = HE_OR_IHC if is_he and is_ihc else HE if is_he else IHC

    # Each pixel is shared between the two nearest sectors, so that a slight change of hue moves little.
    sector = np.where(grey, 0, np.arctan2(np.sqrt(3) * pinkness, blueness)) * _HUES / (2 * np.pi)
    apart = abs((sector[:, None] - np.arange(_HUES) + _HUES / 2) % _HUES - _HUES / 2)
    return Stain(name, tuple(np.rint(100 * weights @ (1 - apart).clip(0)).astype(int).tolist()))
