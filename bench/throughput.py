"""Slides an hour, megapixels a second and scaling, on your own slides and hardware.

    python -m bench throughput SLIDES --workers 1,4,16 [--model MODEL] [any option of gpuroi predict]

Each figure is a whole run, from starting the workers to the last file. Without --model, a model with the
default settings is fitted to a drawn image: its kernels take as long as a real one's, but its outlines
mean nothing.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.common import print_table
from bench.speed.measured_run import measured_run
from gpuroi.jobs.demo.synthetic import stained_image, write_pyramid
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.models.model_file import model_bytes


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("slides", nargs="+")
    parser.add_argument("--workers", default="1", help="worker counts, separated by commas")
    parser.add_argument("--model")
    arguments, options = parser.parse_known_args()
    counts = [int(count) for count in arguments.workers.split(",")]
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or Path(folder, "model.safetensors")
        if not arguments.model:
            model.write_bytes(model_bytes(synthetic_model("risp")))
        write_pyramid(warm_up := Path(folder, "warm-up.tif"), stained_image(600, 600)[0], 0.5)
        measured_run([warm_up], model)  # Compiles the kernels.
        runs = [measured_run(arguments.slides, model, "--workers", count, *options) for count in counts]
    print_table(
        f"Throughput on {len(runs[0].results)} slides with {runs[0].tissue_mpx:,.0f} Mpx of tissue",
        ("workers", "device", "seconds", "slides an hour", "tissue Mpx/s", "scaling", "GB a worker"),
        (
            (
                count,
                "+".join(sorted({result.device for result in run.results})),
                f"{run.seconds:.1f}",
                f"{3600 * len(run.results) / run.seconds:,.0f}",
                f"{run.tissue_mpx / run.seconds:.1f}",
                f"{runs[0].seconds / run.seconds:.2f}×",
                f"{run.worker_gb:.2f}",
            )
            for count, run in zip(counts, runs, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
