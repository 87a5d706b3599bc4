import re
from itertools import permutations, product

import pytest
from support.trading import FOLDER, small
from trading import kernels
from trading.algorithms import ALGORITHMS
from trading.books.levels import BOOK_LEVELS, LEVEL
from trading.dqn.settings import DqnArchitecture
from trading.errors import InputError
from trading.results import Metrics

import cukiln

TARGETS = ["sm_86", "sm_90", "sm_120"]
BOTH = pytest.mark.parametrize("algorithm", ALGORITHMS)


def searched_architectures(settings):
    choices = settings.sizes | {"branching": (False, True), "order_flow": (False, True)}
    for values in product(*choices.values()):
        yield settings.with_flags(dict(zip(choices, values, strict=True))).architecture


def name_of(architecture):
    sizes = architecture.state_width, architecture.hidden, architecture.layout.outputs
    return "-".join(map(str, (architecture.algorithm, *sizes)))


def last_axes(kernel):
    members = [
        member for parameter in kernel.parameters for member in parameter.fields or [parameter]
    ]
    return {member.name: member.extents[-1] for member in members if member.extents}


@pytest.mark.parametrize(
    "architecture",
    [
        *(each for settings in ALGORITHMS.values() for each in searched_architectures(settings)),
        *(small(name, order_flow=True, order_book=True).architecture for name in ALGORITHMS),
    ],
    ids=name_of,
)
def test_specialisation_builds_within_its_budgets_and_has_pythons_layout(architecture):
    builds = cukiln.compile(target=TARGETS, **kernels.agent_job(architecture))
    assert [build.variant for build in builds] == ["float4", "tma", "tma"]
    assert ["cp.async.bulk" in build.ptx for build in builds] == [False, True, True]
    axes, layout = last_axes(builds[0].kernels["collect"]), architecture.layout
    assert (axes["weights"], axes["states"]) == (layout.weight_count, layout.inputs)
    assert axes.get("noise") == (layout.noise_count if layout.noisy else None)


@BOTH
@pytest.mark.parametrize("warps", kernels.LAUNCH_SHAPES["WARPS"][1:])
def test_each_size_of_block_builds_with_the_most_shared_memory(algorithm, warps):
    shape = {"WARPS": warps, "SHARED_KIB": max(kernels.LAUNCH_SHAPES["SHARED_KIB"])}
    job = kernels.agent_job(ALGORITHMS[algorithm].architecture, shape=shape)
    assert cukiln.compile(target="sm_90", **job).kernels["collect"].max_threads == 32 * warps


@BOTH
@pytest.mark.parametrize("toolkit", ["12", "13"])
def test_either_variant_builds_with_either_toolkit(toolkit, algorithm, assert_builds):
    job = kernels.agent_job(small(algorithm, hidden=48, atoms=7, order_flow=True).architecture)
    for variant in kernels.VARIANTS:
        options = {"defines": job["defines"], "variants": [variant], **kernels.BUDGETS}
        builds = assert_builds(
            job["source"], targets=TARGETS[1:], toolkit=toolkit, ptx=False, **options
        )
        assert [build.variant for build in builds] == [variant.name] * 2


def test_metrics_build_with_no_stack_and_a_column_for_each():
    for build in cukiln.compile(target=TARGETS, **kernels.METRICS_JOB):
        assert last_axes(build.kernels["measure"]) == {"metrics": len(Metrics._fields)}
        assert build.kernels["measure"].stack_bytes == 0


@pytest.mark.parametrize("missing", kernels.agent_job(DqnArchitecture())["defines"])
def test_no_dimension_has_a_default(missing):
    job = kernels.agent_job(DqnArchitecture())
    del job["defines"][missing]
    with pytest.raises(cukiln.CompileError, match=f"{missing} must be defined"):
        cukiln.compile(target="sm_90", **job)


@pytest.mark.parametrize(
    ("defines", "words"),
    [
        ({"STATE_DIM": 56}, "the sum of the features"),
        ({"SHARED_KIB": 20}, "does not fit"),
        ({"ATOMS": 50}, "a row of atoms"),
    ],
)
def test_sizes_that_cannot_work_do_not_compile(defines, words):
    job = kernels.agent_job(DqnArchitecture())
    job["defines"] |= defines
    with pytest.raises(cukiln.CompileError, match=words):
        cukiln.compile(target="sm_90", **job)


@pytest.mark.parametrize("sizes", [{"hidden": 100}, {"hidden": 0}, {"atoms": 1}])
def test_impossible_architecture_is_refused(sizes):
    with pytest.raises(InputError, match=f"{next(iter(sizes))} must be"):
        DqnArchitecture(**sizes)


def test_prepared_kernels_load_with_no_further_compile(standin, cache, compiles):
    tiny = DqnArchitecture(hidden=16, atoms=3)
    assert kernels.prepare([tiny, tiny]) == 2
    assert kernels.prepare([tiny]) == 0
    assert kernels.Kernels(tiny).variant == "tma" and kernels.configure_metrics(3)
    assert len(compiles) == 2


@BOTH
def test_kernels_take_pythons_structs(algorithm, standin, torch, torch_on_cpu):
    from support.scenes import Scene

    scene = Scene(algorithm, hidden=16, atoms=3)
    collector = scene.collector()
    collector.collect(scene.weights, scene.rollout)
    collector.reestimate(scene.rollout)
    scene.market.features.resize_(3000, 41)
    with pytest.raises(cukiln.ArgumentError, match=r"market\.features"):
        collector.collect(scene.weights, scene.rollout)


def test_imbalance_kernel_has_pythons_layout():
    for build in cukiln.compile(kernels.CUDA / "imbalance.cu", TARGETS, max_stack_bytes=0):
        books = build.kernels["imbalance"].parameters[0]
        assert (books.extents, books.item_size) == ((BOOK_LEVELS,), LEVEL.itemsize)


@pytest.mark.parametrize(("algorithm", "other"), list(permutations(ALGORITHMS)))
def test_no_algorithm_knows_of_another(algorithm, other):
    files = [*(FOLDER / "trading" / algorithm).glob("*.py"), kernels.CUDA / f"{algorithm}.cu"]
    files += kernels.CUDA.glob("*.cuh")
    assert [file.name for file in files if re.search(rf"(?i)\b{other}", file.read_text())] == []


def test_only_cukilns_public_names_are_used():
    code = "".join(path.read_text() for path in FOLDER.rglob("*.py"))
    used = set(re.findall(r"\bcukiln\.(\w+)", code))
    assert "jit" in used and used <= set(cukiln.__all__) and "from cukiln" not in code
