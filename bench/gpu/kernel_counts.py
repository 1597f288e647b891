"""Each CUDA kernel's bytes and operations, counted without a GPU.

The emulator runs the kernels with every load, store and atomic counted. These are requests: caches answer
many of them. The instructions are those in the kernel's sm_90 machine code, not those executed.
"""

import gpuroi
from bench.common import print_table, tiled_image
from bench.gpu.machine_code import instructions, product_loop
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.models.base import Model
from tests.emulator import cupy
from tests.emulator.accesses import watched

SIDE_PX = 512
PRODUCT_KERNELS = (
    *(("convolve", "convolve"), ("tensor_cores", "convolve_mma"), ("tensor_cores", "stem_mma")),
    *(("dense", "dense"), ("tensor_cores", "dense_mma")),
)


def report_products() -> None:
    loops = {kernel: product_loop(instructions(operation)[kernel]) for operation, kernel in PRODUCT_KERNELS}
    print_table(
        "One pass of a warp through each product's loop, in sm_90 machine code",
        ("kernel", "instructions", "that multiply", "products", "products for each instruction"),
        ((kernel, *loop, round(loop.products / loop.instructions)) for kernel, loop in loops.items()),
    )


def report(model: Model) -> None:
    rgb, rows = cupy.asarray(tiled_image(SIDE_PX)), []
    runs = {
        "gpuroi.slic": lambda: gpuroi.slic(rgb, SIDE_PX**2 // 256, compactness=5),
        "block superpixels": lambda: gpuroi.block_superpixels(rgb, n_segments=SIDE_PX**2 // 256),
        "default prediction": lambda: model.predict_working(rgb),
    }
    with watched() as totals:
        model.predict_working(rgb[:64, :64])  # The first time, the tensor cores are tried.
        for name, run in runs.items():
            totals.clear()
            run()
            totals["", (), "all"] = sum(totals.values())
            for (operation, defines, kernel), (launches, *counts) in totals.items():
                per_pixel = (f"{value / SIDE_PX**2:.3f}" for value in counts)
                size = len(instructions(operation, defines)[kernel]) if operation else ""
                rows.append((name, kernel, launches, *per_pixel, size))
    print_table(
        f"CUDA kernels, counted on the emulator at {SIDE_PX} × {SIDE_PX} and not timed",
        (
            "run",
            "kernel",
            "launches",
            "threads/px",
            "bytes read/px",
            "written/px",
            "global atomics/px",
            "instructions",
        ),
        rows,
    )


if __name__ == "__main__":
    report_products()
    report(synthetic_model("risp"))
