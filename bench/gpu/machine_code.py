"""The kernels' machine code for sm_90, as NVRTC makes it and nvdisasm reads it."""

import re
import subprocess
import sys
import tempfile
from functools import cache
from typing import NamedTuple

from gpuroi.ops.cuda.launch import kernel_source
from tests.emulator import nvrtc

PRODUCTS_IN_A_WARP = {"IMMA.16832": 16 * 8 * 32, "IDP.4A": 32 * 4, "IDP.2A": 32 * 2}


class Loop(NamedTuple):
    instructions: int
    multiplying: int
    products: int
    """In one pass of a warp."""


@cache
def instructions(operation, defines=()):
    """By kernel, each instruction and the label before it."""
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (nvdisasm := find_nvidia_binary_utility("nvdisasm")):
        sys.exit("This needs nvdisasm: pip install nvidia-cuda-nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(nvrtc.build(kernel_source(operation), "sm_90", [f"-D{n}={v}" for n, v in defines])[0])
        file.flush()
        text = subprocess.run([nvdisasm, "-c", file.name], capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"(?m)^\.text\.(\w+):", text)
    line = r"(?:(\.L\w+):\s+)?/\*[0-9a-f]+\*/\s+(?!NOP)(.*?) ?;"
    return {kernel: re.findall(line, code) for kernel, code in zip(parts[::2], parts[1::2], strict=True)}


def loops(code):
    """The instructions of each loop."""
    places = {}
    for place, (label, instruction) in enumerate(code):
        places[label] = place
        if (jump := re.search(r"\bBRA\b.*`\((\.L\w+)\)", instruction)) and jump[1] in places:
            yield [text for _, text in code[places[jump[1]] : place + 1]]


def product_loop(code):
    """The loop that makes the most integer products in a pass."""

    def counted(body):
        products = [count for text in body for name, count in PRODUCTS_IN_A_WARP.items() if name in text]
        return Loop(len(body), len(products), sum(products))

    return max(map(counted, loops(code)), key=lambda loop: loop.products)
