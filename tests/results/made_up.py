"""Result folders written by hand, with numbers whose sums are plain."""

from gpuroi.measuring.ihc.scores import GradeCounts, scores_of
from gpuroi.results.result import Manifest, Result


def graded(negative, weak=0, moderate=0, strong=0, mode="nuclear"):
    scores = scores_of(GradeCounts(negative, weak, moderate, strong, 500 * (weak + moderate + strong)), mode)
    return scores | {"mode": mode, "inside": "Tumor", "classes": {"Tissue": scores}}


def areas(tissue, tumor):
    fraction = tumor / tissue if tissue and tumor is not None else None
    return {"tissue_area_mm2": tissue, "tumor_area_mm2": tumor, "tumor_fraction": fraction}


def core(name, case=None, tissue=1.0, tumor=0.5, **fields):
    """Without tissue it is missing. A name unlike A-1 makes it a region."""
    letter, _, number = name.partition("-")
    place = (ord(letter) - ord("A"), int(number) - 1) if number else (None, None)
    status = "missing" if tissue is None else "ok"
    row = {"name": name, "x": 0, "y": 0, "status": status, "case": case, "flags": []}
    return row | {"row": place[0], "column": place[1]} | areas(tissue, tissue and tumor) | fields


def store(folder, name, tissue=20.0, tumor=1.0, **fields):
    known = {"slide": name, "path": str(folder / name), "manifest": Manifest({"slide": name})}
    if "error" not in fields:
        known |= {"status": "ok", "width": 40, "height": 30, "mpp": 0.5, "mpp_source": "file"}
        model = {
            "method": "risp",
            "mpp": 0.778,
            "threshold": 0.4,
            "settings": {"cell_px": 16},
            "held_out": None,
        }
        known |= areas(tissue, tumor) | ({} if tumor is None else {"model": model, "model_hash": "f00d" * 8})
    result = Result(**known | fields)
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "result.json").write_text(result.text())
    return result
