# For type checkers: the names that `__init__.py` imports lazily. A test keeps the two in step.
from cukiln.api import compile as compile
from cukiln.api import jit as jit
from cukiln.binary.signature import KernelInfo as KernelInfo
from cukiln.binary.signature import Parameter as Parameter
from cukiln.binary.signature import VariableInfo as VariableInfo
from cukiln.compiler.build import Build as Build
from cukiln.errors import ArgumentError as ArgumentError
from cukiln.errors import CompileError as CompileError
from cukiln.errors import CompilerCrashError as CompilerCrashError
from cukiln.errors import CompileTimeoutError as CompileTimeoutError
from cukiln.errors import Diagnostic as Diagnostic
from cukiln.errors import DriverError as DriverError
from cukiln.errors import Error as Error
from cukiln.errors import FallbackWarning as FallbackWarning
from cukiln.errors import InputError as InputError
from cukiln.errors import LaunchError as LaunchError
from cukiln.errors import LoadError as LoadError
from cukiln.errors import NotFoundError as NotFoundError
from cukiln.errors import ToolkitError as ToolkitError
from cukiln.runtime._launcher import Launch as Launch
from cukiln.runtime.arrays import pointer as pointer
from cukiln.runtime.arrays import strided as strided
from cukiln.runtime.buffer import Buffer as Buffer
from cukiln.runtime.devices import Device as Device
from cukiln.runtime.devices import device as device
from cukiln.runtime.kernel import Kernel as Kernel
from cukiln.runtime.kernel import set_debug as set_debug
from cukiln.runtime.module import Module as Module
from cukiln.runtime.streams import Event as Event
from cukiln.runtime.streams import Stream as Stream

__version__: str
