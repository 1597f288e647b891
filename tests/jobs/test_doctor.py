import pytest

from gpuroi.cli.main import main
from gpuroi.jobs.doctor import command as doctor
from gpuroi.jobs.doctor.command import Finding
from tests.labelled import with_a_quick_default


@pytest.mark.parametrize(("driver", "extra"), [(None, "cu13"), ((12, 8), "cu12"), ((13, 0), "cu13")])
def test_the_install_command_fits_the_driver(monkeypatch, capsys, driver, extra):
    monkeypatch.setattr(doctor, "driver_version", lambda: driver)
    monkeypatch.setattr(doctor, "find_spec", lambda name: name == "gpuroi")
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("not installed") == 4 and f"pip install 'gpuroi[{extra}]'" in printed
    assert ("install an NVIDIA driver" in printed) == (driver is None)


def test_a_v100_gets_cuda_12_whatever_its_driver(monkeypatch, emulated_cupy):
    monkeypatch.setattr(doctor, "driver_version", lambda: (13, 0))
    monkeypatch.setattr(doctor, "compute_capability", lambda: (7, 0))
    assert "cu12" in doctor.remedies([Finding("driver", "works", ""), Finding("CuPy", "missing", "")])[0]
    runtime = emulated_cupy.cuda.runtime
    monkeypatch.setattr(runtime, "getDeviceProperties", lambda _: {"name": b"V100", "major": 7, "minor": 0})
    monkeypatch.setattr(runtime, "runtimeGetVersion", lambda: 13_000, raising=False)
    assert "CUDA 13 cannot compile for a V100" in doctor.attempt("CuPy").detail


def test_a_package_that_crashes_is_reported(monkeypatch, tmp_path):
    (tmp_path / "cucim.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(doctor, "find_spec", lambda name: name == "cucim")
    [finding] = [finding for finding in doctor.examine() if finding.part == "cuCIM"]
    assert finding.state == "fails" and "crashed" in finding.detail


def test_the_self_check_passes(cupy, monkeypatch):
    with_a_quick_default(monkeypatch)
    assert doctor.attempt("kernels") == Finding(
        "kernels", "works", "superpixels and both methods agree with the CPU"
    )


def test_the_self_check_sees_a_kernel_that_does_nothing(emulated_cupy, monkeypatch):
    with_a_quick_default(monkeypatch)
    monkeypatch.setattr(doctor, "METHODS", ["risp"])
    monkeypatch.setattr("gpuroi.ops.paint.launch", lambda *_: None)
    finding = doctor.attempt("kernels")
    assert finding.state == "fails" and "RISP" in finding.detail
