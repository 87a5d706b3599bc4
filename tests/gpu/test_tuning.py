"""What only a real GPU shows of `bench` and `tune`. tests/tuning has more that run on one."""

import numpy as np
import pytest
from support.tuning import tune, tune_stretch

import cukiln
from cukiln.runtime.arguments import frameworks
from cukiln.runtime.native import launcher

pytestmark = pytest.mark.gpu


def test_bench_takes_the_work_of_pytorch_and_cupy_on_their_current_streams(torch, cupy):
    x, other = torch.randn(1 << 20, device="cuda"), cupy.ones(1 << 20)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert cukiln.bench(torch.sin, x, cold=True).samples
    with cupy.cuda.Stream(non_blocking=True):
        assert cukiln.bench(cupy.sin, other).bytes is None
    with pytest.warns(cukiln.FallbackWarning, match="waits for the GPU"):
        cukiln.bench(lambda: x.sum().item(), seconds=0.2)


def test_bench_refuses_work_that_it_cannot_see(jnp):
    with pytest.raises(cukiln.InputError, match="put nothing on the stream"):
        cukiln.bench(jnp.sin, jnp.ones(1 << 20), seconds=0.2)


def test_variables_reach_every_configuration():
    source = """__constant__ float factor;
    template <int ITEMS> __global__ void scale(float* y) { y[threadIdx.x] = factor; }"""
    scale = cukiln.tune(
        source, "scale", space={"ITEMS": [1, 2]}, grid=1, block=8, expect=lambda: {"y": [5] * 8}
    )
    scale.set_variable("factor", 5.0)
    scale(y := cukiln.Buffer(8, "float32"))
    assert y.numpy().tolist() == [5] * 8
    scale.set_variable("factor", 7.0)
    scale(y)
    assert y.numpy().tolist() == [7] * 8


def test_search_takes_cupys_views_and_a_function_its_arrays(cupy):
    x, y = cupy.arange(400, dtype="float32"), cupy.zeros(400, "float32")
    grouped = tune(
        "grouped", grid=lambda BLOCK: cukiln.cdiv(200, BLOCK), expect=lambda: {"p.y": x[::2] + 1}
    )
    grouped({"n": 200, "x": cukiln.strided(x[::2]), "y": cukiln.strided(y[::2]), "step": 2})
    assert y[:4].tolist() == [1, 0, 3, 0]
    stretch = cukiln.function(
        tune_stretch(), derived={"n": lambda x: x.size}, outputs={"y": lambda x: x}
    )
    assert (stretch(x) == 3 * x).all()


def test_search_takes_the_views_of_a_pytorch_without_an_exchange_table(torch, monkeypatch):
    monkeypatch.setitem(launcher.frameworks, torch.Tensor, frameworks._torch(torch, table=0))
    x, y = torch.arange(400.0, device="cuda"), torch.zeros(400, device="cuda")
    grouped = tune(
        "grouped", grid=lambda BLOCK: cukiln.cdiv(200, BLOCK), expect=lambda: {"p.y": x[::2] + 1}
    )
    grouped({"n": 200, "x": cukiln.strided(x[::2]), "y": cukiln.strided(y[::2]), "step": 2})
    assert y[:4].tolist() == [1, 0, 3, 0]


def test_pytorchs_capture_refuses_a_new_key_and_replays_a_known_one(torch):
    twice, x, y = tune(), torch.ones(777, device="cuda"), torch.zeros(777, device="cuda")
    twice.search(x, y, 777)
    later = tune()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        later(x, y, 777)
        with pytest.raises(cukiln.TuningError, match="a graph is being captured"):
            later(x[:5], y[:5], 5)
    graph.replay()
    assert y.tolist() == [2] * 777


def test_tensor_map_follows_its_array_into_the_search(hopper):
    source = """#include <cuda.h>
    __global__ void store(const __grid_constant__ CUtensorMap map) {
      __shared__ alignas(128) float tile[64];
      for (int i = threadIdx.x; i < 64; i += blockDim.x) tile[i] = i;
      asm volatile("fence.proxy.async.shared::cta;");
      __syncthreads();
      if (threadIdx.x) return;
      asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];"
                   "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                   :: "l"(&map), "r"(0), "r"(unsigned(__cvta_generic_to_shared(tile))) : "memory");
    }"""
    store = cukiln.tune(
        source, "store", space={"block": [32, 64]}, grid=1, expect=lambda: {"map": np.arange(64)}
    )
    tensor_map = cukiln.TensorMap(y := cukiln.Buffer(64, "float32"), 64)
    assert all(trial.seconds for trial in store.search(tensor_map).trials)
    assert not y.numpy().any()
    store(tensor_map)
    assert y.numpy().tolist() == list(range(64))
