"""The RISP paper's Figure 3 and Table 2, on OCELOT.

    python -m bench papers.risp [FIGURE.png]

Each context is fitted on ocelot/train and scored on ocelot/test. Its cost is searched with 200 words,
and kept for the smaller codebooks.
"""

import sys
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from bench.common import print_table
from bench.data.mosaic import FIELD_MPP, scratch_folder
from bench.data.ocelot import counts, fields
from gpuroi.box import Box
from gpuroi.jobs.scores.measures import f1_of, precision_recall
from gpuroi.models.base import LabelledWindow, probability_level
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.settings.slic import PRESETS

WORDS = (200, 100, 50, 25)
TABLE = {
    "BoS": {"context": "bos"},
    "S-BoS, 2 rings": {"context": "sbos", "rings": 2},
    "S-BoS, 4 rings": {"context": "sbos", "rings": 4},
    "RISP, 2 levels": {"levels": 2},
    "RISP, 3 levels": {"levels": 3},
}
FIGURE_ONLY = {
    "correlogram": {"context": "correlogram"},
    "RGB rings": {"context": "rgb-rings"},
    "no context": {"context": "sf"},
}


def observed(split, replayable):
    """A whole field is its own window, so every context shares this pixel work."""
    trainer = SlicTrainer(PRESETS["paper"])
    return [
        trainer.observe(
            LabelledWindow(field.rgb, Box.of_shape(truth.shape), truth, None, seed), 400, replayable
        )
        for seed, field in enumerate(fields(split))
        for truth in [field.truth]
    ]


def main():
    train, test = observed("train", False), observed("test", True)
    patients, truths = [field.patient for field in fields("train")], [field.truth for field in fields("test")]
    figure, rows = Figure(figsize=(6.4, 5.6), layout="constrained"), []
    axes = figure.subplots()
    for name, changes in (TABLE | FIGURE_ONLY).items():
        cost, f1 = None, dict.fromkeys(sorted(WORDS), "")
        for words in WORDS if name in TABLE else WORDS[:1]:
            trainer = SlicTrainer(replace(PRESETS["paper"], words=words, cost=cost, **changes))
            model = trainer.fit(train, patients, FIELD_MPP, "cpu", 0)
            cost, total, by_probability = model.training["cost"], 0, np.zeros((2, 256))
            for observation, truth in zip(test, truths, strict=True):
                [probability] = trainer.replay(model, observation)
                total += counts(probability >= probability_level(model.threshold), truth)
                if words == WORDS[0]:
                    by_probability += [
                        np.bincount(probability[truth == kind], minlength=256) for kind in (0, 1)
                    ]
            f1[words] = f"{f1_of(total):.3f}"
            if words == WORDS[0]:
                precision, recall = precision_recall(by_probability)
                axes.plot(recall, precision, label=name)
                average_precision = np.nan_to_num(precision) @ np.diff(recall, prepend=0)
        rows.append([name, *f1.values(), f"{average_precision:.3f}", f"{cost:g}"])
    print_table(
        "F1 by the size of the codebook", ["context", *sorted(WORDS), "average precision", "cost"], rows
    )
    axes.set(xlabel="recall", ylabel="precision", xlim=(0.1, 1), ylim=(0.35, 0.9), title="OCELOT, 200 words")
    axes.legend()
    path = sys.argv[1] if len(sys.argv) > 1 else scratch_folder() / "risp-figure-3.png"
    figure.savefig(path, dpi=130)
    print(f"\nFigure 3 is in {path}")


if __name__ == "__main__":
    main()
