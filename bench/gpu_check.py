"""Everything that needs a real GPU, in under eight minutes.

    python -m bench.gpu_check [--emulated]

First the caches are filled, side by side. Then come the timings, one after another, and last the tests, the
comparisons with the CPU and compute-sanitizer, side by side again. What `python -m bench gpu.pack` has packed
is used, and a part that still lacks something is "not run". The report and the whole log are written as they
come, to $OUT or else to a new folder.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT))

from bench.gpu.missing import NOT_RUN_STATUS, unpacked  # noqa: E402
from gpuroi.errors import DeviceError  # noqa: E402
from gpuroi.ops.device import choose_device  # noqa: E402

ALL_SECONDS = 460
WARMING = (
    (60, ("mroid-model", "twins-1", "twins-2", "twins-3", "backbone", "slides", "kernel-files")),
    (30, ("default-model",)),
    (30, ("every-kernel",)),
)
"""Rounds of parts that run side by side, with the seconds that each round may take."""
TIMED = {"kernels": 30, "decoding": 25, "whole-slides": 100, "cucim": 30, "peers": 55}
"""The seconds that each may take. The checks that follow get all that is left."""
SIDE_BY_SIDE = "streams", "jpeg-slide", "real-slide", "cuML", "dask-cuda"
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"
_NO_TESTS_STATUS = 5
_SANITIZER_REFUSAL = r"=+ (Error: .*(?:not supported|Failed to initialize).*)"


class Ended(NamedTuple):
    status: int | None
    """None after a time-out."""
    lines: list[str]

    def outcome(self):
        if self.status is None:
            return FAILED, "not finished in time"
        last = next((line.strip("= ") for line in reversed(self.lines) if line.strip()), "")
        if self.status < 0:
            return FAILED, f"ended by signal {-self.status}"
        return {0: PASSED, NOT_RUN_STATUS: NOT_RUN}.get(self.status, FAILED), last


class Check:
    """Every part has a process of its own, so a crash, a hang or a poisoned context loses only that part."""

    def __init__(self, logs, scratch, emulated):
        self.logs, self.scratch, self.emulated = logs, scratch, emulated
        self.started, self.running = time.monotonic(), set()
        self.environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        # Every process would compile the pack's modules again.
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.data = {}
        """The pack's variables for the parts. The tests would take its few files for all of GPUROI_DATA."""

    def use_the_pack(self):
        self.data = unpacked(Path(self.scratch, "packages"))
        if self.data:
            self.say(f"\nFrom the pack: {', '.join(self.data)}")
        if "PYTHONPATH" in self.data:
            self.environment["PYTHONPATH"] = self.data.pop("PYTHONPATH")

    def _append(self, name, text):
        with (self.logs / name).open("a", encoding="utf-8") as file:
            file.write(text + "\n")

    def say(self, text):
        print(text, flush=True)
        self._append("gpu_check.md", text)

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def run(self, name, command, budget=ALL_SECONDS, aloud=False):
        lines, left = [], self.started + ALL_SECONDS - time.monotonic()
        seconds = None if self.emulated else min(budget, left)
        # Side by side, the threads of each process's BLAS would spin on the cores that the others need.
        own = {} if name in TIMED else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(
            command,
            cwd=CHECKOUT,
            env=self.environment | own | ({} if name.startswith("tests") else self.data),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self.running.add(process)

        def copy_output():
            with process.stdout:
                for line in map(str.rstrip, process.stdout):
                    lines.append(line)
                    self._append("gpu_check.log", f"[{name}] {line}")
                    if aloud:
                        self.say(line)

        (copying := threading.Thread(target=copy_output, daemon=True)).start()
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            self.kill(process)  # With any workers that it has left.
            process.wait()
            self.running.remove(process)
        copying.join(2)
        return Ended(status, lines)

    def _command(self, part):
        return sys.executable, "-m", "bench.gpu.parts", part, self.scratch, *["--emulated"] * self.emulated

    def part(self, name, budget=ALL_SECONDS):
        return self.run(name, self._command(name), budget, name in TIMED).outcome()

    def tests(self, name, files):
        command = sys.executable, "-m", "pytest", "-v", "-rs", "-m", "gpu", "-p", "bench.gpu.skipping"
        command += "-p", "no:cacheprovider", "--continue-on-collection-errors"
        ended = self.run(name, (*command, *["--collect-only"] * self.emulated, *files))
        state, detail = ended.outcome()
        if ended.status == _NO_TESTS_STATUS or (state == PASSED and " passed" not in detail):
            state = NOT_RUN
        skipped = {found[1] for line in ended.lines if (found := re.match(r"SKIPPED \S+ (.*)", line))}
        return state, "; not run: ".join([detail, *sorted(skipped)])

    def sanitizer(self, tool):
        workload = self._command("every-kernel")
        if self.emulated:
            return self.run(tool, workload).outcome()
        program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if not program:
            return NOT_RUN, "compute-sanitizer is not on the PATH"
        options = "--tool", tool, "--report-api-errors", "no", "--error-exitcode", "1"
        ended = self.run(tool, (program, *options, *workload))
        if refusal := re.search(_SANITIZER_REFUSAL, "\n".join(ended.lines)):
            return NOT_RUN, f"compute-sanitizer refuses this GPU ({refusal[1]})"
        return ended.outcome()

    def _side_by_side(self):
        for tool in ("memcheck",) if self.emulated else ("memcheck", "racecheck"):
            yield tool, self.sanitizer, tool
        for name in SIDE_BY_SIDE:
            yield name, self.part, name
        files = [
            path.relative_to(CHECKOUT)
            for path in sorted((CHECKOUT / "tests").rglob("test_*.py"))
            if re.search(r"def \w+\([^)]*\bcupy\b|mark\.gpu", path.read_text("utf-8"))
        ]
        shares = min(len(os.sched_getaffinity(0)), len(files))
        for share in range(shares):
            yield (name := f"tests {share + 1}"), self.tests, name, files[share::shares]

    def _rows(self, checks):
        """Run the checks side by side. Each is a name, a method and its arguments."""

        def row(name, method, *arguments):
            started = time.monotonic()
            state, detail = method(*arguments)
            state = "rehearsed" if self.emulated and state == PASSED else state
            return name, state, f"{time.monotonic() - started:.0f}", detail

        with ThreadPoolExecutor(1 if self.emulated else len(checks)) as threads:
            try:
                yield from threads.map(lambda check: row(*check), checks)
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
                for process in list(self.running):
                    self.kill(process)

    def states(self):
        rounds = (*WARMING, *((budget, [name]) for name, budget in TIMED.items()))
        rows = [
            row
            for budget, names in rounds
            for row in self._rows([(name, self.part, name, budget) for name in names])
        ]
        self.say("\n### Checks\n\n| check | result | seconds | detail |\n| --- | --- | --- | --- |")
        states = []
        with closing(self._rows(list(self._side_by_side()))) as last:
            for row in chain(rows, last):
                self.say(f"| {' | '.join(row)} |")
                states.append(row[1])
        return states


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--emulated", action="store_true", help="rehearse on the emulator, and time nothing")
    emulated = parser.parse_args().emulated
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logs = Path(os.environ.get("OUT") or tempfile.mkdtemp(prefix="gpu_check-")).absolute()
    logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(logs, scratch, emulated)
        if emulated:
            sys.modules["cupy"] = import_module("tests.emulator.cupy")
        try:
            _, gpu = choose_device("cuda")
        except DeviceError as error:
            sys.exit(f"{error.__cause__}; without a GPU, only --emulated can run")
        check.say("# EMULATED: nothing below ran on a GPU" if emulated else f"# {gpu}")
        check.say(f"\nThe logs are in {logs}")
        check.use_the_pack()
        failures = check.states().count(FAILED)
    seconds, cpu_seconds = time.monotonic() - check.started, sum(os.times()[:4])
    check.say(
        f"\n{failures} failed, in {seconds:.0f} s and {cpu_seconds:.0f} CPU seconds. The logs are in {logs}"
    )
    sys.exit(int(failures > 0))


if __name__ == "__main__":
    main()
