"""Each example against its reference, and a planted fault for each check to find."""

import pytest
from support.examples import EXAMPLES, built, copied, failure, run
from support.processes import NO_COMPILER

pytestmark = pytest.mark.gpu

LIQUID = EXAMPLES / "lennard_jones"
MORSE = [
    "--potential=exp(-12 * (r - 1.12)) - 2 * exp(-6 * (r - 1.12))",
    "--force=12 * (exp(-12 * (r - 1.12)) - exp(-6 * (r - 1.12)))",
]


def success(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def lomb_scargle(tmp_path):
    pytest.importorskip("scipy")
    return copied("lomb_scargle", tmp_path)


def test_periodogram_matches_scipy_as_it_is_and_limited(lomb_scargle):
    built(lomb_scargle, "--fatbin=build")
    output = success(run(lomb_scargle, "--samples=501", "--frequencies=20001"))
    assert output.count("periodogram<") == 4
    assert "a cubin for" in output and "PTX" in output


def test_plain_float_phase_is_out_of_tolerance(lomb_scargle):
    careful = "fma(f, low, fma(f, high, -rint(f * high)))"
    replace(lomb_scargle / "lomb_scargle.cu", careful, "f * high")
    result = run(built(lomb_scargle, "--fatbin=build"), "--frequencies=20000")
    assert "periodogram<float> differs from SciPy" in failure(result)


def test_alp_is_bit_exact_with_every_compiler_hidden(tmp_path, cache):
    loaded = '[name for name in ("nvrtc", "nvJitLink", "ptxjit") if name in open("/proc/self/maps").read()]'
    folder = built(copied("alp", tmp_path))
    result = run(
        folder,
        "--values=3000001",
        before=NO_COMPILER,
        after=f"print({loaded})",
        CUKILN_CACHE_DIR=tmp_path / "empty",
    )
    assert success(result).count("bit-exact") == 9
    assert result.stdout.endswith("\n[]\n")


def test_decoder_that_rounds_otherwise_is_caught(tmp_path):
    folder = copied("alp", tmp_path)
    replace(folder / "alp.cu", "* up * down", "* (up * down)")
    assert failure(run(built(folder), "--values=5000")).startswith("Mismatch")


@pytest.mark.parametrize("flags", [[], ["--cells=3", *MORSE]], ids=["lennard-jones", "morse"])
def test_dynamics_match_numpy_and_conserve_energy(flags):
    assert "bit for bit" in success(run(LIQUID, "--rounds=20", *flags))


def test_force_that_is_off_by_a_hundredth_loses_the_energy():
    result = run(LIQUID, "--rounds=5", "--force=1.01 * (48 * pow(r, -13) - 24 * pow(r, -7))")
    assert "the energy is not conserved" in failure(result)


def test_force_that_numpy_reads_otherwise_is_caught():
    result = run(LIQUID, "--rounds=5", "--force=48 * pow(r, -13) - 49 / 2 * pow(r, -7)")
    assert "the forces differ from NumPy's" in failure(result)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_fused_norm_trains_as_the_frameworks_own_does(framework):
    pytest.importorskip(framework)
    rows = [line.split() for line in success(run(EXAMPLES / "rms_norm", framework)).splitlines()]
    assert float(rows[-2][1]) < float(rows[1][1]) / 2


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_norm_with_a_wrong_gradient_is_noticed(framework, tmp_path):
    pytest.importorskip(framework)
    folder = copied("rms_norm", tmp_path)
    replace(folder / "rms_norm.cu", " - normalised * mean", "")
    assert "over the tolerance" in failure(run(folder, framework))
