"""Functions that are tested in every framework, on a GPU and against the stand-in driver."""

from pathlib import Path

import cukiln

SOURCE = Path(__file__).with_name("functions.cu")
SIZES = {"derived": {"n": lambda x: x.size}, "grid": lambda n: cukiln.cdiv(n, 64), "block": 64}


def like_x(x):
    return x.shape


def define(name, /, **arguments):
    return cukiln.function(cukiln.jit(SOURCE)[name], **SIZES | arguments)


def define_wave(**arguments):
    """Returns `w * sin(a * x)`. Its backward calls itself, and a function that has no backward."""
    slope = define("wave_slope", outputs={"dx": like_x})

    def backward(grad_y, a, x, w):
        return {"x": slope(a, grad_y, x, w), "w": wave(a, x, grad_y)}

    wave = define("wave", **{"outputs": {"y": like_x}, "backward": backward} | arguments)
    return wave


def define_energy():
    """Returns the sum of the squares, in at least float32."""
    return define(
        "energy",
        outputs={"total": ()},
        scratch={"squares": like_x, "calls": lambda n: n},
        zeroed=["total", "calls"],
        backward=lambda grad_total, x: {"x": 2 * grad_total * x},
    )


def define_both(backward=lambda grad_y: {"x": 2 * grad_y}):
    """Returns `2 * x` and `3 * x`. By default, backward ignores the last."""
    return define("both", outputs={"y": like_x, "z": lambda y: y.shape}, backward=backward)


def define_line():
    """Returns `2 * x + 3`, by way of a struct, and adds 1 to `count`."""
    derived = SIZES["derived"] | {"by": {"slope": 2.0, "offset": 3}}
    return define("line", derived=derived, outputs={"y": like_x}, mutates="count")


def define_saxpy():
    return define("saxpy", derived={"n": lambda y: y.size})
