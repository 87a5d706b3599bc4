from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

import cukiln


class BuildWithKernels(build_py):
    def run(self):
        super().run()
        root = "src" if self.editable_mode else self.build_lib
        cukiln.build("pyproject.toml", Path(root, "tiny_blas", "kernels.kiln"))


setup(cmdclass={"build_py": BuildWithKernels})
