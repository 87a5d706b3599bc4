"""An operator's schema, and its run on real tensors and on fake ones."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from cukiln.binary.signature import VAGUE_DTYPES, Parameter
from cukiln.errors import nearest
from cukiln.interop.torch.rules import Rule, refusal
from cukiln.runtime.kernel import Kernel
from cukiln.runtime.keywords import python_name


class Operator:
    def __init__(
        self,
        name: str,
        kernel: Kernel,
        settings: Mapping[str, Any],
        outputs: Mapping[str, Any],
        derived: Mapping[str, Any],
        mutates: Iterable[str] | None,
    ) -> None:
        self.name, self._kernel = name, kernel
        self._parameters = {python_name(it.name): it for it in kernel.info.parameters}
        if any(not it.name or it.dtype in VAGUE_DTYPES for it in kernel.info.parameters):
            raise refusal(
                name,
                f"Not every parameter's name and type is known: {kernel.info.signature}.",
                "name each parameter in the source, and get the kernel from jit or a bundle",
                "give load the kernel's declaration, in signatures=",
            )
        self._require("derived", derived, self._parameters)
        pointers = [it for it in self._parameters if self._parameters[it].pointer]
        self._require("outputs", outputs, [it for it in pointers if it not in derived])
        self.inputs = [it for it in self._parameters if it not in outputs and it not in derived]
        self.tensors = [it for it in self.inputs if it in pointers]
        writable = [it for it in self.tensors if not self._parameters[it].const]
        named = [mutates] if isinstance(mutates, str) else mutates
        self.mutated = writable if named is None else list(map(python_name, named))
        self._require("mutates", self.mutated, self.tensors)
        if shared := [key for key, it in outputs.items() if isinstance(it, torch.Tensor)]:
            evidence = f"The output {shared[0]} would be one and the same tensor at every call."
            raise refusal(name, evidence, "give a function that makes a new one")
        if not outputs and not self.mutated:
            evidence = "It has no output and mutates nothing, so torch.compile would drop it."
            raise refusal(name, evidence, "name what it writes in outputs= or mutates=")
        options = list(inspect.signature(kernel.configure).parameters)
        self._require(
            "a setting", settings, [it for it in options if it not in ("stream", "ordered")]
        )

        # Each rule can use the inputs, and what the rules before it gave.
        known, self.rules = list(self.inputs), {}
        for key, given in {**derived, **outputs}.items():
            self.rules[key] = Rule(name, key, given, known)
            known.append(key)
        self.outputs = list(outputs)
        self._settings = {key: Rule(name, key, it, known) for key, it in settings.items()}
        self._device = torch.device("cuda", kernel.device.index)

    def _require(self, what: str, names: Iterable[str], known: Collection[str]) -> None:
        for it in names:
            if it not in known:
                evidence = f"{it!r} cannot be named as {what}.\n{self._kernel.info.signature}"
                raise refusal(self.name, evidence, nearest(it, known))

    def schema(self) -> str:
        inputs = ", ".join(f"{self._type_of(it)} {it}" for it in self.inputs)
        returns = ", ".join(["Tensor"] * len(self.outputs))
        return f"({inputs}) -> {returns if len(self.outputs) == 1 else f'({returns})'}"

    def _type_of(self, key: str) -> str:
        parameter = self._parameters[key]
        if key in self.mutated:
            return f"Tensor(a{self.mutated.index(key)}!)"
        if parameter.pointer:
            return "Tensor"
        dtype = _dtype_of(parameter)
        if not dtype or dtype.itemsize != parameter.size:
            evidence = f"An operator cannot take {parameter}."
            raise refusal(self.name, evidence, f'make it in derived={{"{key}": ...}}')
        if dtype.is_complex or dtype.is_floating_point:
            return "complex" if dtype.is_complex else "float"
        return "bool" if dtype == torch.bool else "SymInt"

    def run(self, *arguments: Any) -> Any:
        values = self.values_of(arguments)
        settings = {key: it(values) for key, it in self._settings.items()}
        grid = settings["grid"]
        if all(grid if isinstance(grid, (tuple, list)) else [grid]):  # empty tensors give none
            self._launch(settings)(*(values[it] for it in self._parameters))
        for key in self.mutated:
            if values[key] is not (given := arguments[self.inputs.index(key)]):
                given.copy_(values[key])
        return self._returned(values)

    def _launch(self, settings: dict[str, Any]) -> Any:
        if len(settings) == 2:
            return self._kernel[settings["grid"], settings["block"]]
        return self._kernel.configure(**settings)

    def run_fake(self, *arguments: Any) -> Any:
        """On tensors that have shapes and no data."""
        return self._returned(self.values_of(arguments, self._needed_by(self.outputs)))

    def values_of(
        self, arguments: Iterable[Any], only: Collection[str] | None = None
    ) -> dict[str, Any]:
        values = dict(zip(self.inputs, arguments, strict=True))
        # Gradients often come as views of one number. A tensor that is given twice stays one.
        tensors = {id(it): it for it in map(values.get, self.tensors) if it is not None}
        dense = {identity: it.contiguous() for identity, it in tensors.items()}
        values |= {key: dense.get(id(values[key])) for key in self.tensors}
        device = next((it.device for it in dense.values()), self._device)
        for key, rule in self.rules.items():
            if only is None or key in only:
                made = rule(values)
                values[key] = self._output(key, made, device) if key in self.outputs else made
        return values

    def _needed_by(self, keys: Iterable[str]) -> set[str]:
        """No more, since other rules may want real numbers where tracing has only symbols."""
        needed = set(keys)
        for key in reversed(self.rules):
            needed.update(self.rules[key].needs if key in needed else ())
        return needed

    def _output(self, key: str, made: Any, device: Any) -> Any:
        if isinstance(made, torch.Tensor):
            return made
        if not (dtype := _dtype_of(self._parameters[key])):
            evidence = f"A shape is not enough for the output {self._parameters[key]}."
            raise refusal(self.name, evidence, "have its function return a new tensor")
        return torch.empty(made, dtype=dtype, device=device)

    def _returned(self, values: Mapping[str, Any]) -> Any:
        made = tuple(values[it] for it in self.outputs)
        return made[0] if len(made) == 1 else made or None


def _dtype_of(parameter: Parameter) -> Any:
    return getattr(torch, "int8" if parameter.dtype == "char" else parameter.dtype, None)
