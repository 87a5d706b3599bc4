"""`TunedKernel`: what `tune` returns, and what `load` does for a bundle's winners."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from cukiln.errors import ArgumentError, InputError
from cukiln.loader.templates.calls import TypeReader
from cukiln.operators.choices import CallSite, Choosing
from cukiln.operators.definition import is_empty
from cukiln.operators.parameters import declaration_of, name_of
from cukiln.runtime.arguments.keywords import python_name
from cukiln.runtime.driver.devices import context_of
from cukiln.runtime.driver.streams import stream_handle
from cukiln.runtime.native import deduction
from cukiln.tuning.calls import arrays_in, outline_of
from cukiln.validation import StrPath, strings_of

if TYPE_CHECKING:  # since a bundle's user needs nothing of the search
    from cukiln.tuning.results import Tuning
    from cukiln.tuning.shipped import ShippedWinners
    from cukiln.tuning.tuner import Tuner


class TunedKernel(deduction.Forwarding, Choosing):
    """A kernel that runs the fastest configuration for each call. Get it from `tune` or `load`.

    Call it with the kernel's arguments, by position or by name. It has its own grid and block.

    Attributes:
        device: The GPU.
    """

    _chooser: "Tuner | ShippedWinners"

    def __init__(self, chooser: "Tuner | ShippedWinners") -> None:
        self._chooser, self.device = chooser, chooser.example.device
        self.__name__ = name_of(chooser.example).partition("<")[0]
        self._declaration = declaration_of(self.__name__, chooser.example, ())
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, kind) for name in self._declaration.parameters]
        )
        self._launch = self.configure()

    def __repr__(self) -> str:
        return f"<cukiln.TunedKernel {self.__name__}{self.__signature__}>"

    def __deepcopy__(self, _: object) -> "TunedKernel":
        return self  # so that a model which holds one can be copied

    def __reduce__(self) -> NoReturn:
        raise TypeError("A tuned kernel cannot be pickled. Call tune or load in each process.")

    def __getitem__(self, _: object) -> None:
        raise InputError(
            f"{self.__name__} is tuned, so it has its own grid and block",
            cause="invalid-option",
            fix="call it with just the arguments",
        )

    def configure(self, *, stream: object = None, ordered: bool = True) -> Callable[..., None]:
        """Returns a function that launches the winners on another stream.

        Args:
            stream: As for `Kernel.configure`.
            ordered: As for `Kernel.configure`.
        """
        types = TypeReader(context_of(self.device), None)  # which also teaches C each array's class

        def describe(value: object, is_watched: bool) -> object:
            outline = outline_of(value)
            return types(value), repr(outline if is_watched else list(arrays_in([""], [outline])))

        watched = {
            label
            for index, (name, parameter) in enumerate(self._declaration.parameters.items())
            if name in self._chooser.needs and not parameter.is_array
            for label in (index, name, name.removesuffix("_"))
        }
        choose = partial(self._launch_for, {"stream": stream, "ordered": ordered})
        return deduction.Deducer(choose, describe, True, frozenset(watched)).configured({})

    def search(self, /, *arguments: object, **by_name: object) -> "Tuning":
        """Finds the winner for these arguments, unless it is known. No array is written."""
        return self._tuner("search").tuning_for(self._in_order(arguments, by_name))

    @property
    def results(self) -> "tuple[Tuning, ...]":
        """The search behind each key that has been used so far. One from a bundle has none."""
        return tuple(record.tuning for record in self._chooser.records.values())

    def save(self, path: StrPath) -> None:
        """Writes the winners of `results` to a file, for `cukiln.toml` to name.

        Any winners that the file has for other keys or GPUs are kept.
        """
        from cukiln.tuning.export import save_winners

        save_winners(self._tuner("save"), *strings_of("path", [path]))

    def set_variable(self, name: str, values: object) -> None:
        """Writes a `__constant__` or `__device__` variable in every configuration, now and later.

        Args:
            name: The variable's name.
            values: As for `Buffer.write`.
        """
        self._chooser.variables.set(name, values)

    def _launch_for(
        self, on_stream: dict[str, Any], values: tuple[object, ...], names: tuple[str, ...] | None
    ) -> Callable[..., None]:
        """Returns the launch for a new kind of call, which C then remembers."""
        positional = len(values) - len(names or ())
        by_name = dict(zip(names or (), values[positional:], strict=True))
        launch, is_final = self._chosen(on_stream, self._in_order(values[:positional], by_name))
        return launch if is_final else partial(self._launch_afresh, on_stream)

    def _launch_afresh(
        self, on_stream: dict[str, Any], /, *values: object, **by_name: object
    ) -> None:
        arguments = self._in_order(values, by_name)
        launch, is_final = self._chosen(on_stream, arguments)
        if is_final and on_stream["stream"] is None:  # so that C forgets this detour
            self._launch = self.configure()
        launch(*arguments)

    def _chosen(
        self, on_stream: dict[str, Any], arguments: list[object]
    ) -> tuple[Callable[..., None], bool]:
        stream = on_stream["stream"]
        kernel, settings, is_final = self._chooser.choose(
            arguments, CallSite(stream=0 if stream is None else stream_handle(stream))
        )
        if is_empty(settings["grid"]):
            return (lambda *_, **__: None), is_final
        return kernel.configure(**settings, **on_stream), is_final

    def _in_order(self, values: tuple[object, ...], by_name: dict[str, object]) -> list[object]:
        try:
            named = {python_name(name): value for name, value in by_name.items()}
            return list(self.__signature__.bind(*values, **named).args)
        except TypeError as error:
            raise ArgumentError(
                f"{self.__name__}: {error}",
                cause="argument-mismatch",
                evidence=self._declaration.signature,
                fix="pass one argument for each parameter",
            ) from None

    def _tuner(self, method: str) -> "Tuner":
        from cukiln.tuning.tuner import Tuner

        if not isinstance(self._chooser, Tuner):
            raise InputError(
                f"{self.__name__} comes from a bundle, so it cannot {method}",
                cause="usage",
                fix="get it from cukiln.tune, on a machine with a compiler",
            )
        return self._chooser
