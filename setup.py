"""The native launcher; everything else is declared in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "cukiln.runtime._launcher",
            sources=["src/cukiln/runtime/_launcher.c"],
            depends=["src/cukiln/runtime/abi.h"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
