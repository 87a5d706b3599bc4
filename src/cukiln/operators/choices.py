"""What an operator needs of a tuned kernel, which chooses its own code and launch for each call."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence, Set
from typing import Any, NamedTuple

from cukiln.runtime.launch.kernel import Kernel


class Choice(NamedTuple):
    """The kernel for a call, and the arguments of its `configure`.

    Unless it `is_final`, it only stands in for a better choice, and must not be remembered.
    """

    kernel: Kernel
    settings: dict[str, Any]
    is_final: bool = True


class CallSite(NamedTuple):
    """What a search must know of a call, beside its arguments.

    Attributes:
        scratch: The arrays whose contents do not matter afterwards.
        zeroed: Those of the arrays that are yet to be made which will start as zeros.
        stream: The launch's own stream, if it has one.
    """

    scratch: Collection[str] = ()
    zeroed: Collection[str] = ()
    stream: int = 0


class Chooser(ABC):
    """Chooses among the configurations of one kernel.

    Attributes:
        example: One configuration's kernel or template, which shows the parameters of them all.
        needs: The parameters whose values may bear on the choice, beside the arrays' layouts.
    """

    example: Kernel
    needs: Set[str]

    @abstractmethod
    def choose(self, arguments: Sequence[object], site: CallSite) -> Choice:
        """Returns the choice for a call. An `ArrayLayout` stands for an array yet to be made."""

    def examples(self) -> list[Kernel]:
        """Returns kernels that, between them, take every dtype that a call may have."""
        return [self.example]

    def example_for(self, arguments: Sequence[object]) -> Kernel:
        """Returns an `example` that takes arguments of these types."""
        return self.example


class Choosing:
    """The base of `TunedKernel`, by which an operator knows one."""

    _chooser: Chooser


def chooser_of(kernel: object) -> Chooser | None:
    return kernel._chooser if isinstance(kernel, Choosing) else None
