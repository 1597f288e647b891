"""Building kernel files with g++, cached by their contents."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from tests.emulator import nvrtc

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".emulator_cache"

_COMMON = ("-std=c++17", "-shared", "-fPIC", "-fno-exceptions", "-U_FORTIFY_SOURCE")
_KERNEL = (
    *(
        "-O1",
        "-w",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fwrapv",
        "-fsigned-char",
        "-fno-strict-aliasing",
    ),
    # runtime.cpp answers these checks, so no sanitizer library is linked.
    *("-fsanitize=bounds-strict,alignment,shift-exponent", "-fno-sanitize-recover=all", "-nostdlib"),
    # With these, .bss holds the library's own shared memory and nothing else.
    *("-fvisibility=hidden", "-fno-gnu-unique", "-fno-zero-initialized-in-bss"),
    *("-include", str(HERE / "cuda.h")),
)


class CompileException(Exception):
    pass


def _gxx(source, *options):
    command = ["g++", *_COMMON, f"-I{HERE}", "-x", "c++", "-", *options]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise CompileException(done.stderr)
    return done.stdout


def _cached(key, build):
    recipe = [path.read_bytes() for path in (Path(__file__), *sorted(HERE.glob("*.h")))]
    path = CACHE / f"{hashlib.sha256(repr((key, recipe, _COMMON, _KERNEL)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        build(str(partial))
        partial.replace(path)
    return str(path)


@cache
def support_library(name):
    """A file of this folder, whose functions the kernels' libraries call."""
    source = (HERE / name).read_text("utf-8")
    return ctypes.CDLL(_cached(source, lambda out: _gxx(source, "-O2", "-o", out)), ctypes.RTLD_GLOBAL)


def runtime():
    return support_library("runtime.cpp")


def _exports(source, defines):
    """An EMULATOR_EXPORT line for each kernel that the preprocessor leaves, with its launch bounds.

    Without bounds a thread may take 255 registers, and then a block of more than 256 cannot start.
    """
    text = _gxx(source, "-E", "-P", *defines, "-D__CUDA_ARCH__=900")
    head = r"__global__\s+(?:void\s+)?(?:__launch_bounds__\s*\((.*?)\)\s+)?(?:void\s+)?(\w+)\s*\("
    kernels = {name: bounds or "256" for bounds, name in re.findall(head, text, re.DOTALL)}
    return "".join(f"\nEMULATOR_EXPORT({name}, {bounds})" for name, bounds in kernels.items())


def _ptx_as_calls(source):
    """Each asm statement of one instruction, as a call to its `ptx_` function in intrinsics.h."""

    def call(statement):
        opcode, template, bindings = statement.groups()
        operands = re.findall(r'"[=+]?\w"\(([^()]*)\)', bindings)
        ordered = ", ".join(operands[int(number)] for number in re.findall(r"%(\d+)", template))
        return f"ptx_{opcode.replace('.', '_')}({ordered});" + "\n" * statement[0].count("\n")

    return re.sub(r'\basm(?: volatile)?\(\s*"([\w.]+) ([^";]*);"([^;]*)\);', call, source)


def kernel_library(source, defines):
    def build(out):
        # Some faults, such as too much shared memory, show only with the defines of a real launch.
        if nvrtc.is_installed():
            nvrtc.compile_source(source, "sm_90", defines)
        text = _ptx_as_calls(source)
        _gxx(text + _exports(text, defines), *_KERNEL, *defines, "-lm", "-lc", "-lgcc", "-o", out)

    runtime()
    return ctypes.CDLL(_cached((source, defines), build))
