"""Repeats a gradient step. It is hundreds of small operations, so it is replayed as a graph."""

from collections.abc import Callable

import torch

import cukiln
from trading import gpu


class Updates:
    """A gradient step, captured as a graph the first time that it runs.

    A graph holds addresses. So all that differs between steps must be written into fixed tensors,
    and an optimiser that has been restored needs new `Updates`.
    """

    def __init__(self, count: int) -> None:
        self._count, self._outcome = count, gpu.empty(2)
        self._graph: cukiln.Graph | None = None

    def run(
        self, draw: Callable[[], object], step: Callable[[], tuple[torch.Tensor, torch.Tensor]]
    ) -> torch.Tensor:
        """Takes the steps, and returns their results as two rows.

        `draw` fills the fixed tensors before each step. `step` returns a loss and a gradient norm.
        """
        outcomes = gpu.empty(2, self._count)
        for index in range(self._count):
            draw()
            if self._graph:
                self._graph.replay()
            else:
                # cuBLAS and Adam set themselves up in a first step, which a capture does not allow.
                torch.stack(step(), out=self._outcome)
                torch.cuda.empty_cache()  # a graph has its own memory, and cannot reuse that step's
                with cukiln.capture() as self._graph:
                    torch.stack(step(), out=self._outcome)
            outcomes[:, index] = self._outcome
        return outcomes
