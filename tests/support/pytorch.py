"""PyTorch without a GPU: its tensors lie in host memory, and the stand-in driver takes them."""

import contextlib
import ctypes
import importlib.util
from unittest import mock

from cukiln.runtime.native import launcher
from support.arrays import CUDA, NAMES, StreamFunction, Table, Tensor, ViewFunction, new_capsule
from support.servers import require

CURRENT_STREAM = 0x70

capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def require_torch():
    """Fails in CI where PyTorch is missing, and skips elsewhere."""
    require(importlib.util.find_spec("torch"), "PyTorch, which `make torch` installs")


@contextlib.contextmanager
def tensors_on_standin():
    """Makes `device="cuda"` give host tensors, and makes cukiln take those for ones on GPU 0.

    The stand-in computes nothing, so a kernel's new output is all zeros. `torch.compile` traces as
    usual, forward and backward, but generates no code.
    """
    import torch

    class OnHost(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if keywords and str(keywords.get("device")).startswith("cuda"):
                keywords = keywords | {"device": "cpu"}
            return function(*arguments, **keywords or {})

    def without_nans(tensor):  # `opcheck` compares two runs, and NaN equals nothing
        if tensor.is_contiguous():
            tensor.data.nan_to_num_()

    with (
        host_tensors_as_cuda(without_nans),
        torch.compiler.set_stance(force_backend="aot_eager"),
        OnHost(),
    ):
        torch.use_deterministic_algorithms(True)  # so that `torch.empty` fills with NaN
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def host_tensors_as_cuda(before_view=id):
    """Makes cukiln take host tensors for ones on GPU 0."""
    import torch

    from cukiln.interop.torch import allocation

    table = _table_that_says_cuda(torch.Tensor.__dlpack_c_exchange_api__, before_view)
    capsule = new_capsule(ctypes.addressof(table), NAMES[0], None)
    with (
        mock.patch.object(torch.Tensor, "__dlpack_c_exchange_api__", capsule),
        mock.patch.object(allocation, "BACKEND", "CPU"),
        mock.patch.dict(launcher.frameworks, clear=True),  # it remembers each type's table
        mock.patch.dict(launcher.stream_sources, clear=True),
    ):
        yield


def _table_that_says_cuda(capsule, before_view):
    """Wraps PyTorch's DLPack exchange table. All but the device and stream remain PyTorch's."""
    own = Table.from_address(capsule_address(capsule, NAMES[0]))

    def view(tensor, out):
        before_view(tensor)
        try:
            own.view(tensor, out)
            out[0].kind, out[0].device = CUDA, 0
        except RuntimeError:  # which a ctypes callback cannot pass on
            out[0] = Tensor()
        return 0

    def current_stream(_kind, _device, out):
        out[0] = CURRENT_STREAM
        return 0

    return Table(own.version, view=ViewFunction(view), stream=StreamFunction(current_stream))
