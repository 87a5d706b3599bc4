"""The doctor on made-up machines, whose libraries are really loaded. A fix is tried in a shell."""

import os
import subprocess
import threading

import pytest
from support.machine import CUDA, JIT, Machine, causes
from support.processes import eventually, is_running

from cukiln.diagnose.doctor.checkup import snapshot_of
from cukiln.diagnose.doctor.collect import host, libraries, processes

STUB = "-DFAKE_INIT=34"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def only_finding(machine, cause, severity="error", **options):
    checkup = machine.examine(packages=False, **options)
    faults = [finding for finding in checkup.findings if finding.severity != "note"]
    assert [(fault.cause, fault.severity) for fault in faults] == [(cause, severity)]
    assert checkup.ok == (severity != "error")
    return checkup.findings[0]


def first_fix_works(machine, finding):
    machine.apply(finding)
    return causes(machine.examine(packages=False)) == ["toolkit-missing"]  # the note


def test_machine_with_nothing_is_all_clear(machine):
    machine.card("vfio-pci")
    machine.file("dev/nvidiactl")
    assert machine.examine().findings == ()


def test_build_machine_may_have_the_drivers_libraries(machine):
    machine.library("usr/lib", CUDA, "580.65.06", "-DFAKE_INIT=100")
    machine.set(CUDA_VISIBLE_DEVICES="", CUDA_DISABLE_PTX_JIT=1)
    assert machine.examine().findings == ()


def test_jit_is_probed_with_no_compiler_and_nothing_is_written(machine):
    machine.gpu()
    before = set(machine.root.rglob("*"))
    checkup = machine.examine()
    (finding,) = checkup.findings
    assert (finding.cause, finding.severity) == ("toolkit-missing", "note")
    trials = snapshot_of(checkup).driver.trials
    outcomes = [(trial.code, trial.failure) for trial in trials]
    assert outcomes == [("PTX 4.0", None), ("PTX 9.0", None)]
    assert set(machine.root.rglob("*")) == before


@pytest.mark.parametrize("folder", ["cuda/lib64/stubs", "it's a `$(folder)` \\ \x1b\n"])
def test_stub_first_on_the_path(machine, folder):
    machine.gpu()
    machine.library(folder, CUDA, "1", STUB)
    finding = only_finding(machine, "stub-driver")
    assert f"It shadows {machine.root}/driver/{CUDA} (580.65.06" in finding.evidence
    assert first_fix_works(machine, finding)


def test_preloaded_stub(machine):
    machine.gpu()
    stub = machine.library("stubs", "libcuda.so", "1", STUB, f"-Wl,-soname,{CUDA}")
    machine.set(LD_PRELOAD=stub, LD_LIBRARY_PATH=machine.root / "driver")
    finding = only_finding(machine, "stub-driver")
    assert finding.fix == "unset LD_PRELOAD"


def test_stubs_folder_catches_only_those_who_load_the_unversioned_name(machine):
    machine.gpu()
    machine.library("cuda/lib64/stubs", "libcuda.so", "1", STUB).with_name(CUDA).rename(
        machine.root / "cuda/lib64/stubs/libcuda.so"
    )
    assert first_fix_works(machine, only_finding(machine, "stub-driver", "warning"))


@pytest.mark.parametrize(
    ("version", "status", "cause"),
    [
        ("550.54.14", 803, "driver-library-mismatch"),
        ("595.45.04", 804, "forward-compat-unsupported"),
    ],
)
def test_compat_library_that_does_not_suit(machine, version, status, cause):
    machine.gpu()
    machine.library("cuda/compat", CUDA, version, f"-DFAKE_INIT={status}")
    finding = only_finding(machine, cause)
    assert version in finding.evidence and "The kernel module is 580.65.06" in finding.evidence
    assert first_fix_works(machine, finding)


def test_compat_library_that_works_is_no_fault(machine):
    machine.gpu("550.54.14", ptx=84)
    machine.library("cuda/compat", CUDA, "580.65.06")
    machine.library("cuda/compat", JIT, "580.65.06", "-DJIT=90")
    assert causes(machine.examine()) == ["toolkit-missing"]


@pytest.mark.parametrize("status", [803, 804, 999])
def test_driver_updated_with_no_reboot(machine, status):
    machine.kernel("575.51.03")
    machine.library("usr/lib", CUDA, "580.65.06")
    machine.set(FAKE_INIT=status, LD_LIBRARY_PATH=machine.root / "usr/lib")
    assert "sudo reboot" in only_finding(machine, "driver-library-mismatch").fix


def test_linux_driver_hides_that_of_wsl(machine):
    machine.file("proc/sys/kernel/osrelease", "5.15.1-microsoft-standard-WSL2")
    machine.library("usr/lib/wsl/lib", CUDA, "1.1")
    machine.library("usr/lib/wsl/lib", JIT, "1", "-DJIT=90")
    machine.set(LD_LIBRARY_PATH="")
    machine.library("linux", CUDA, "535.54.03", "-DFAKE_INIT=100")
    assert first_fix_works(machine, only_finding(machine, "wsl-driver-library"))


@pytest.mark.parametrize(("visible_devices", "status"), [("", 100), ("3", 100), ("0,0", 101)])
def test_wrong_list_of_gpus(machine, visible_devices, status):
    machine.gpu()
    machine.set(CUDA_VISIBLE_DEVICES=visible_devices)
    finding = only_finding(machine, "no-visible-device")
    assert f"returned {status}" in finding.evidence and "finds GPU 0, Stand-in" in finding.evidence
    assert first_fix_works(machine, finding)


def test_list_of_gpus_that_is_cut_short(machine):
    machine.gpu()
    machine.set(CUDA_VISIBLE_DEVICES="0,7")
    assert first_fix_works(machine, only_finding(machine, "no-visible-device", "warning"))


def test_older_jit_library_beside_a_13_0_driver(machine):
    machine.gpu()
    machine.library("old", JIT, "550.54.14", "-DJIT=84")
    finding = only_finding(machine, "library-shadowed")
    assert "returned 222" in finding.evidence and "nothing to rebuild" in finding.evidence
    assert first_fix_works(machine, finding)


def test_older_jit_library_with_no_version_to_its_name(machine):
    machine.gpu()
    machine.library("old", JIT, "1", "-DJIT=84")
    finding = only_finding(machine, "library-shadowed")
    assert "older than the driver" in finding.summary and first_fix_works(machine, finding)


def test_missing_jit_library(machine):
    machine.gpu()
    (machine.root / "driver" / JIT).unlink()
    only_finding(machine, "jit-compiler-missing")


@pytest.mark.parametrize(
    ("variable", "cause", "severity"),
    [
        ("CUDA_DISABLE_PTX_JIT", "jit-disabled", "error"),
        ("CUDA_FORCE_JIT", "slow-jit", "warning"),
        ("CUDA_CACHE_DISABLE", "jit-cache-off", "warning"),
    ],
)
def test_variables_that_control_the_jit(machine, variable, cause, severity):
    machine.gpu()
    machine.set(**{variable: 1})
    assert first_fix_works(machine, only_finding(machine, cause, severity))


@pytest.mark.parametrize(
    ("variables", "cause", "severity", "message"),
    [
        ({"FAKE_CRASH": "loading"}, "driver-crash", "error", "Loading libcuda.so.1 crashed"),
        ({"FAKE_CRASH": "cuInit"}, "driver-crash", "error", "cuInit crashed: Segmentation fault"),
        ({"FAKE_EXIT": "cuInit"}, "driver-crash", "error", "cuInit crashed: it exited"),
        ({"FAKE_HANG": "cuCtxSynchronize"}, "driver-hang", "error", "cuCtxSynchronize hung"),
        ({"FAKE_INIT": 802, "FAKE_NOISE": "cuInit"}, "fabric-manager", "error", "returned 802"),
        ({"FAKE_INIT": 999}, "driver-call-failed", "error", "returned 999"),
        ({"FAKE_SUM": 5}, "probe-failed", "error", "it gave 1000005, not 1000001"),
        ({"FAKE_CONTEXT": 46}, "device-busy", "warning", "returned 46"),
    ],
)
def test_driver_that_misbehaves(machine, variables, cause, severity, message):
    machine.gpu()
    machine.set(**variables)
    timeout = 1.5 if "FAKE_HANG" in variables else 20
    assert message in only_finding(machine, cause, severity, timeout=timeout).evidence


def test_file_that_is_no_library(machine):
    machine.gpu()
    machine.put_first(machine.file(f"junk/{CUDA}", "version https://git-lfs").parent)
    assert first_fix_works(machine, only_finding(machine, "driver-library-missing"))


def test_library_for_another_cpu_is_called_so_and_is_no_fix(machine):
    machine.kernel("580.65.06")
    data = (path := machine.library("cross", CUDA, "580.65.06")).read_bytes()
    path.write_bytes(data[:18] + b"\x15\0" + data[20:])
    assert "foreign" in only_finding(machine, "driver-library-missing").evidence
    machine.library("stubs", CUDA, "1", STUB)
    assert "cross" not in only_finding(machine, "stub-driver").fix


def test_library_that_crashes_where_none_is_needed(machine):
    machine.library("stray", CUDA, "1")
    machine.set(FAKE_CRASH="loading")
    machine.apply(only_finding(machine, "driver-crash"))
    assert machine.examine().findings == ()


@pytest.mark.parametrize(
    ("message", "in_container", "cause"),
    [
        ("Unable to determine the device handle for GPU0: Unknown Error", False, "gpu-lost"),
        ("Failed to initialize NVML: Unknown Error", True, "device-permission"),
        ("No devices were found", False, "kernel-module-missing"),
        ("No devices were found", True, "no-visible-device"),
    ],
)
def test_nvidia_smi_says_why_there_is_no_device(machine, message, in_container, cause):
    machine.gpu()
    machine.set(FAKE_INIT=100)
    machine.program("bin/nvidia-smi", f"echo {message}; exit 6")
    machine.file(".dockerenv" if in_container else "other")
    assert message in only_finding(machine, cause).evidence


def test_jetson_whose_user_may_not_open_the_gpu(machine, monkeypatch):
    machine.file("sys/module/nvgpu/refcnt")
    machine.file("dev/nvmap")
    machine.library("tegra", CUDA, "1.1")
    machine.library("tegra", JIT, "1", "-DJIT=90")
    assert causes(machine.examine()) == ["toolkit-missing"]
    machine.set(FAKE_INIT=100)
    only_finding(machine, "no-visible-device")
    monkeypatch.setattr(os, "access", lambda path, _: "/dev/nvmap" not in path)
    assert "/dev/nvmap" in only_finding(machine, "device-permission").evidence


def test_dangling_link_and_odd_folders_do_no_harm(machine):
    machine.gpu()
    (machine.root / "links").mkdir()
    (machine.root / "links" / CUDA).symlink_to("gone")
    (machine.root / "loop").symlink_to("loop")
    for name in ("links", "loop", "absent", "dev/nvidia0"):
        machine.put_first(machine.root / name)
    checkup = machine.examine()
    assert causes(checkup) == ["toolkit-missing"]
    assert [copy.kind for copy in snapshot_of(checkup).library(CUDA).others] == ["dangling"]


@pytest.mark.parametrize("bound_driver", ["nouveau", ""])
def test_card_with_no_kernel_module(machine, bound_driver):
    machine.card(bound_driver)
    machine.file("etc/os-release", "ID=ubuntu\n")
    finding = only_finding(machine, "kernel-module-missing")
    assert f"has {bound_driver or 'no'} driver" in finding.evidence
    assert finding.fix.startswith("sudo ubuntu-drivers install")


def test_container_without_gpus(machine):
    machine.kernel("580.65.06", nodes=())
    machine.file(".dockerenv")
    assert only_finding(machine, "driver-library-missing").fix == "docker run --gpus all IMAGE"
    machine.library("usr/lib", CUDA, "580.65.06", "-DFAKE_INIT=100")
    assert only_finding(machine, "no-visible-device").fix == "docker run --gpus all IMAGE"


def test_device_files_that_are_missing_or_locked(machine, monkeypatch):
    machine.gpu()
    machine.set(FAKE_INIT=999)
    (machine.root / "dev/nvidia-uvm").unlink()
    assert "no /dev/nvidia-uvm" in only_finding(machine, "kernel-module-missing").evidence
    monkeypatch.setattr(os, "access", lambda path, _: "/dev/nvidia0" not in path)
    monkeypatch.setattr(host, "_group_of", lambda _: "root")
    fix = only_finding(machine, "device-permission").fix
    assert fix.startswith("srun --gres=gpu:1") and "chmod a+rw /dev/nvidia0" in fix


@pytest.mark.parametrize(
    ("model", "version", "cause"),
    [
        ("NVIDIA B200", "550.54.14", "driver-older-than-gpu"),
        ("Tesla K80", "550.54.14", "driver-dropped-gpu"),
    ],
)
def test_gpu_that_the_driver_does_not_know(machine, model, version, cause):
    machine.kernel(version, model)
    machine.library("driver", CUDA, version, "-DFAKE_INIT=100")
    only_finding(machine, cause)


def test_nvml_of_another_driver_accounts_for_nvidia_smi(machine):
    machine.gpu()
    machine.program("bin/nvidia-smi", "echo Driver/library version mismatch; exit 18")
    assert "returned 18" in only_finding(machine, "check-incomplete", "warning").evidence
    machine.library("driver", "libnvidia-ml.so.1", "580.65.06")
    machine.library("old", "libnvidia-ml.so.1", "550.54.14")
    assert "It should be 580.65.06" in only_finding(machine, "library-shadowed", "warning").evidence


def test_hanging_nvidia_smi_is_killed_with_its_children(machine):
    machine.gpu()
    machine.program("bin/nvidia-smi", f"sleep 99 & echo $! > {machine.root}/pid; wait")
    finding = only_finding(machine, "check-incomplete", "warning", timeout=1.5)
    assert "nvidia-smi hung" in finding.evidence
    assert eventually(lambda: not is_running(int((machine.root / "pid").read_text())))


def test_old_nvidia_smi_is_asked_again_and_garbage_is_noted(machine):
    machine.program(
        "bin/nvidia-smi", 'case $1 in *cap) exit 2;; esac; echo "GeForce GTX 1080, 390.87"'
    )
    listing = snapshot_of(machine.examine()).listing
    assert (str(listing.gpus[0]), listing.driver) == ("GeForce GTX 1080 (sm_61)", "390.87")
    machine.program("bin/nvidia-smi", r"printf '\377\033[2J, ,,'")
    listing = snapshot_of(machine.examine()).listing
    assert not listing.gpus and listing.failure.kind == "unusable"


def test_child_that_no_signal_ends_is_left_behind(monkeypatch):
    started, popen = [], subprocess.Popen

    def recording_popen(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[0]

    monkeypatch.setattr(os, "killpg", lambda *_: None)
    monkeypatch.setattr(subprocess, "Popen", recording_popen)
    with processes.ChildRunner(0.1) as runner:
        assert runner.run(["sleep", "99"]).failure.kind == "hung"
    assert started[0].returncode is None  # not `poll`, since its lifeline may have ended it by now
    started[0].kill()
    started[0].wait()


def test_part_that_is_stuck_on_a_mount_is_a_gap(machine, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(libraries, "collect_libraries", lambda _: released.wait())
    gaps = snapshot_of(machine.examine(packages=False, timeout=0.01)).gaps
    released.set()
    assert "Examining the libraries took too long." in gaps


@pytest.mark.parametrize("script", ["sleep 99", "exit 1"])
def test_python_that_does_not_start_is_not_the_drivers_fault(machine, script):
    machine.gpu()
    machine.patch.setattr(processes.sys, "executable", str(machine.program("python", script)))
    finding = only_finding(machine, "check-incomplete", "warning", timeout=0.3)
    assert "Examining the driver" in finding.evidence


def test_caches_that_cannot_be_written(machine):
    machine.gpu()
    machine.set(CUKILN_CACHE_DIR=machine.file("plain") / "cache")
    machine.patch.delenv("HOME")
    checkup = machine.examine()
    assert causes(checkup)[:2] == ["unwritable-cache", "jit-cache-off"]
    machine.apply(checkup.findings[0])
    assert first_fix_works(machine, checkup.findings[1])
