"""`function`: one definition of an operator, which serves PyTorch, JAX, CuPy and buffers."""

import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakValueDictionary

from cukiln.errors import ArgumentError
from cukiln.interop import eager
from cukiln.memo import Memo
from cukiln.operators.choices import chooser_of
from cukiln.operators.definition import Definition
from cukiln.operators.inputs import library_of
from cukiln.operators.parameters import name_of
from cukiln.operators.rules import definition_error, require_qualified
from cukiln.operators.unrolling import Run
from cukiln.runtime.launch.kernel import Kernel

if TYPE_CHECKING:
    from cukiln.interop.torch.function import TorchFunction
    from cukiln.tuning.kernel import TunedKernel

_Function = TypeVar("_Function", bound=Callable[..., object])

_functions: "WeakValueDictionary[str, Function]" = (
    WeakValueDictionary()
)  # by their operators' names
_registration_lock = threading.Lock()


def function(
    kernel: "Kernel | TunedKernel",
    *,
    grid: Any = None,
    block: Any = None,
    outputs: Mapping[str, Any] | None = None,
    derived: Mapping[str, Any] | None = None,
    scratch: Mapping[str, Any] | None = None,
    zeroed: Iterable[str] = (),
    mutates: Iterable[str] | None = None,
    backward: Callable[..., Mapping[str, Any]] | None = None,
    name: str | None = None,
    **settings: Any,
) -> "Function":
    """Makes a function of arrays from a kernel, for PyTorch, JAX, CuPy and `Buffer` alike.

    The function takes the kernel's parameters, less those in `outputs`, `derived` and `scratch`.
    Each size or value here is a rule: a constant, or a function of the kernel parameters that it
    names. A rule sees an array's `shape`, `ndim`, `size` and `dtype`, and its answer is remembered.

    Args:
        kernel: A kernel, a template, or a tuned kernel, which has its own grid and settings.
        grid: As for `Kernel.configure`. If it is 0, nothing is launched.
        block: As for `Kernel.configure`.
        outputs: For each array that is allocated and returned, its shape, or its shape and dtype.
        derived: The parameters that the caller does not pass, as `{"n": lambda x: x.size}`.
        scratch: As `outputs`, for the arrays that are not returned.
        zeroed: The outputs and scratch arrays that start as zeros.
        mutates: The inputs that are updated in place, and are returned after the outputs. With no
            outputs, the default is every pointer that is not const.
        backward: Returns the inputs' gradients by name. It may also name `grad_<output>`.
        name: A lasting name for PyTorch's operator, as `namespace::op`.
        **settings: Other arguments of `Kernel.configure`, such as `shared_bytes`.
    """
    shapes = {"grid": grid, "block": block}
    settings |= {key: rule for key, rule in shapes.items() if rule is not None}
    tuned = chooser_of(kernel)
    example = tuned.example if tuned else cast(Kernel, kernel)
    shown = name_of(example) if isinstance(example, Kernel) else "for function()"
    shown = shown.partition("<")[0] if tuned else shown
    if tuned and settings:
        evidence = "A tuned kernel is launched as it was tuned."
        raise definition_error(shown, evidence, f"give {', '.join(settings)} only to tune")
    if not tuned and not settings.keys() >= {"grid", "block"}:
        raise definition_error(shown, "It needs a grid and a block.", "pass grid= and block=")
    definition = Definition(
        shown if name is None else require_qualified(name),
        example,
        settings,
        derived=derived,
        outputs=outputs,
        scratch=scratch,
        zeroed=zeroed,
        mutates=mutates,
        backward=backward,
        tuned=tuned,
    )
    if not definition.arrays:
        evidence = "It takes no array, so nothing tells which library's arrays it is to return."
        raise definition_error(definition.name, evidence, "make one of its pointers an input")
    if mutates is None and definition.outputs and definition.mutated:
        raise definition_error(
            definition.name,
            f"Its input {definition.mutated[0]} is not const, so the kernel may write to it.",
            "pass mutates=[], if the kernel only reads its inputs",
            f"pass mutates={definition.mutated}, to have those returned after the outputs",
        )
    return Function(definition, name)


class Function:
    """A kernel as a function of arrays. Get it from `function`.

    Call it with the inputs, by position or by name. It returns the outputs and then the updated
    inputs, as arrays of the library that it was given. Several come as a tuple.
    """

    def __init__(self, definition: Definition, name: str | None) -> None:
        self._definition, self._inputs = definition, tuple(definition.inputs)
        self._mutated = tuple(definition.positions_of(definition.mutated))
        self._libraries: dict[tuple[type, ...], str] = {}  # by the inputs' types
        self.__name__ = re.sub(r".*::", "", definition.name.partition("<")[0])
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(key, kind) for key in self._inputs]
        )
        self._take_name(name)

    def _take_name(self, name: str | None) -> None:
        """Makes this the function behind an operator's name, or else behind a new one."""
        if name is None:  # torch.compile caches by the name, and would not notice an edited rule
            stem = re.sub(r"[^A-Za-z0-9]", "_", self.__name__)
            self._qualified_name = f"cukiln::{stem}_{os.urandom(6).hex()}"
        else:
            self._qualified_name = name
            if earlier := _functions.get(name):
                earlier._take_name(None)  # or it would run this one's operator
        _functions[self._qualified_name] = self
        self._in_torch: TorchFunction | None = None
        self._runs: dict[str, Run] = Memo(self._run_in)  # by the library
        self._run: Run = self._run_in_any_library  # until PyTorch's shortcut goes before it
        self._token = os.urandom(6).hex()  # by which compiled code tells it from its successor
        if name and _is_torch_imported():
            self._torch_function()

    def __repr__(self) -> str:
        results = ", ".join(self._definition.outputs + self._definition.mutated)
        return f"<cukiln.Function {self.__name__}{self.__signature__} -> {results}>"

    def __deepcopy__(self, _: object) -> "Function":
        return self  # as for any function, so that a model which holds one can be copied

    @property
    def torch_op(self) -> Any:
        """The operator that PyTorch knows it as, for tools such as `torch.library.opcheck`.

        That returns only the outputs, and not the updated inputs.
        """
        return self._torch_function().operator

    def __call__(self, /, *inputs: Any, **by_name: Any) -> Any:
        if by_name or len(inputs) != len(self._inputs):
            inputs = self._in_order(inputs, by_name)
        run = self._run
        if _is_torch_imported():
            import torch

            if torch.compiler.is_dynamo_compiling():
                _register_operator(self._qualified_name, self._token)
                namespace, operator = self._qualified_name.split("::")
                run = getattr(getattr(torch.ops, namespace), operator)
        results = run(*inputs)
        return self._with_updated(results, inputs) if self._mutated else results

    def _with_updated(self, results: Any, inputs: tuple[Any, ...]) -> Any:
        """Adds the updated inputs to the outputs. JAX has done so itself, with new arrays."""
        arrays = results if isinstance(results, tuple) else () if results is None else (results,)
        if len(arrays) == len(self._definition.outputs):
            arrays = *arrays, *(inputs[position] for position in self._mutated)
        return arrays[0] if len(arrays) == 1 else arrays

    def _in_order(self, inputs: tuple[Any, ...], by_name: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._inputs[len(inputs) :]
        if len(inputs) + len(by_name) == len(self._inputs) and all(key in by_name for key in rest):
            return *inputs, *(by_name[key] for key in rest)
        given = [f"{len(inputs)} by position", *(f"{key}=" for key in by_name)]
        raise ArgumentError(
            f"{self._definition.name} takes the inputs {self.__signature__}",
            cause="argument-mismatch",
            evidence=f"Given: {', '.join(given)}.",
            fix="pass each of them once, and leave out what the function computes or allocates",
        )

    def _run_in_any_library(self, *inputs: Any) -> Any:
        if (library := self._libraries.get(types := tuple(map(type, inputs)))) is None:
            library = self._libraries[types] = library_of(self._definition, inputs)
        return self._runs[library](*inputs)

    def _run_in(self, library: str) -> Run:
        if library == "JAX":
            from cukiln.interop.jax import run_in_jax

            return run_in_jax(self._definition)
        if library == "PyTorch":
            return self._torch_function().dispatch
        return (eager.run_in_cupy if library == "CuPy" else eager.run_on_buffers)(self._definition)

    def _torch_function(self) -> "TorchFunction":
        from cukiln.interop.torch.function import TorchFunction

        with _registration_lock:
            if not self._in_torch:
                self._in_torch = TorchFunction(self._qualified_name, self._definition)
                self._run = self._in_torch.shortcut(self._run_in_any_library)
            return self._in_torch


def _untraced(function: _Function) -> _Function:
    """Has torch.compile run the function once, and not trace it.

    `torch.compiler.assume_constant_result` sets the same mark, but PyTorch may not be imported yet.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


@_untraced
def _is_torch_imported() -> bool:
    return sys.modules.get("torch") is not None


@_untraced
def _register_operator(name: str, _token: str) -> None:
    _functions[name]._torch_function()
