"""`agree` on the counted Ki-67 fields: with the default cuts, and with cuts that it fits to the counts.

python -m bench accuracy.agreement

The defaults were chosen on fields 00 to 11, so the other eight are also given apart.
"""

from pathlib import Path

import gpuroi
from bench.accuracy.ihc import FIELD_MPP, LAST_TUNING_FIELD
from bench.common import data_folder, print_table
from bench.data.ocelot import scratch

CUTOFFS = 20, 50


def cells(figures):
    def text(figure, form):
        return "{estimate:{form}} ({low:{form}} to {high:{form}})".format(**figure, form=form)

    limits = " to ".join(f"{limit['estimate']:+.1f}" for limit in figures["limits"].values())
    return text(figures["bias"], "+z.1f"), limits, text(figures["icc"], ".3f"), text(figures["kappa"], ".2f")


def main():
    fields = data_folder() / "ki67"
    heading, *counts = (fields / "counts.csv").read_text().splitlines()
    options = {"ours": "percent_positive", "theirs": "percent_positive", "cutoffs": CUTOFFS}
    with scratch() as folder:
        gpuroi.measure(
            fields / "images", output := Path(folder, "out"), ihc="nuclear", mpp=FIELD_MPP, workers=1
        )
        unseen = [line for line in counts if int(line.partition(".")[0]) > LAST_TUNING_FIELD]
        (table := Path(folder, "unseen.csv")).write_text("\n".join([heading, *unseen]))
        apart = gpuroi.agree(output, table, **options)
        whole = gpuroi.agree(output, fields / "counts.csv", fit_cuts=True, **options)
    rows = [
        (f"the {apart['pairs']} that the defaults were not chosen on", *cells(apart)),
        (f"all {whole['pairs']}", *cells(whole)),
        (
            f"all, cross-validated; the fitted cut is {whole['fitted']['dab_cuts'][0]}",
            *cells(whole["fitted"]),
        ),
    ]
    print_table(
        "Percent positive against the counts", ("fields", "bias", "limits", "ICC(2,1)", "kappa"), rows
    )


if __name__ == "__main__":
    main()
