"""Our declarations of the driver's interface and of XLA's, against their own headers."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
from support.standin import include_flags
from support.toolkits import wheel

from cukiln.runtime import native
from cukiln.runtime.arguments.tensor_maps import DataType
from cukiln.runtime.driver import library
from cukiln.runtime.driver.devices import DeviceAttribute
from cukiln.runtime.driver.ptx_jit import JitOption
from cukiln.runtime.launch.settings import FunctionAttribute

LAYOUTS = """
sizeof(CUtensorMap) == 128
(int)NOT_READY == (int)CUDA_ERROR_NOT_READY
sizeof(LaunchConfig) == sizeof(CUlaunchConfig)
offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes)
offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream)
offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs)
sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute)
offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value)
"""

# Our struct, XLA's, and the fields that we use, each with XLA's name for it.
XLA_STRUCTS = """
XlaVersion Api_Version major=major_version minor=minor_version
XlaMetadata Metadata version=api_version traits=traits
XlaExtension Metadata_Extension type=extension_base.type metadata=metadata
XlaErrorRequest Error_Create_Args message=message code=errc
XlaErrorRelease Error_Destroy_Args error=error
XlaStreamRequest Stream_Get_Args context=ctx stream=stream
XlaDeviceRequest DeviceOrdinal_Get_Args context=ctx device=device_ordinal
XlaApi Api version=api_version create_error=XLA_FFI_Error_Create destroy_error=XLA_FFI_Error_Destroy get_stream=XLA_FFI_Stream_Get get_device=XLA_FFI_DeviceOrdinal_Get
XlaBuffer Buffer data=data
XlaBuffers Args count=size items=args
XlaBuffers Rets count=size items=rets
XlaBytes ByteSpan data=ptr size=len
XlaAttributes Attrs count=size types=types values=attrs
XlaCallFrame CallFrame header.size=struct_size header.extension=extension_start api=api context=ctx operands=args results=rets attributes=attrs
"""
XLA_CONSTANTS = """
XLA_MAJOR == XLA_FFI_API_MAJOR
XLA_OLDEST_MINOR <= XLA_FFI_API_MINOR && XLA_FFI_API_MINOR <= XLA_NEWEST_MINOR
(int)XLA_METADATA == XLA_FFI_Extension_Metadata
(int)XLA_STRING == XLA_FFI_AttrType_STRING
(int)XLA_CAN_BE_CAPTURED == XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE
(int)XLA_FAILED_PRECONDITION == XLA_FFI_Error_Code_FAILED_PRECONDITION
"""


def assert_in_c(conditions, headers=("cuda.h", "abi.h")):
    code = "".join(f'#include "{header}"\n' for header in ("stddef.h", *headers))
    code += "".join(f'_Static_assert({condition}, "{condition}");\n' for condition in conditions)
    command = [
        "cc",
        "-fsyntax-only",
        "-xc",
        "-",
        f"-I{Path(native.__file__).parent}",
        *include_flags(),
    ]
    result = subprocess.run(command, input=code, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_constants_and_layouts():
    assert_in_c(
        [
            *(
                f"CU_DEVICE_ATTRIBUTE_{attribute.name} == {attribute.value}"
                for attribute in DeviceAttribute
            ),
            *(
                f"CU_FUNC_ATTRIBUTE_{attribute.name} == {attribute.value}"
                for attribute in FunctionAttribute
            ),
            *(f"CU_JIT_{option.name} == {option.value}" for option in JitOption),
            *(
                f"CU_TENSOR_MAP_DATA_TYPE_{data_type.name} == {data_type.value}"
                for data_type in DataType
            ),
            *LAYOUTS.strip().splitlines(),
            f"sizeof(Driver) == {len(library.LAUNCHER_FUNCTIONS)} * sizeof(void*)",
        ]
    )


def test_each_function_has_the_headers_parameters():
    header = next(
        path for folder in wheel(12).include_dirs if (path := Path(folder, "cuda.h")).exists()
    )
    text, conditions = header.read_text(errors="replace"), []
    for symbol, ours in library.FUNCTIONS.items():
        name = symbol.removesuffix("_v2")
        if name != "cuEventElapsedTime":  # its _v2 came with CUDA 12.8, too late for driver 525
            assert bool(re.search(rf"#define {name} +\S*\b{name}_v2\b", text)) == (
                name != symbol
            ), name
        name = name.replace("InstantiateWithFlags", "Instantiate")  # a macro gives the symbol
        listed = re.search(rf"CUresult CUDAAPI\s{name}\((.*?)\);", text, re.DOTALL)[1]
        theirs = (
            []
            if listed == "void"
            else [re.sub(r"\w+$", "", parameter.strip()) for parameter in listed.split(",")]
        )
        for declared, used in zip(theirs, ours, strict=True):
            conditions.append(f"sizeof({declared}) == {ctypes.sizeof(used)}")
            if issubclass(used, ctypes._Pointer):
                conditions.append(f"sizeof(*({declared})0) == {ctypes.sizeof(used._type_)}")
    assert_in_c(conditions)


def test_xla_layouts_are_those_of_jaxlibs_header():
    conditions = XLA_CONSTANTS.strip().splitlines()
    for ours, name, *fields in map(str.split, XLA_STRUCTS.strip().splitlines()):
        for field, their_field in (pair.split("=") for pair in fields):
            conditions += [
                f"offsetof({ours}, {field}) == offsetof(XLA_FFI_{name}, {their_field})",
                f"sizeof((({ours}*)0)->{field}) == sizeof(((XLA_FFI_{name}*)0)->{their_field})",
            ]
    header = Path(pytest.importorskip("jax").ffi.include_dir(), "xla/ffi/api/c_api.h")
    assert_in_c(conditions, [header, "xla_abi.h"])


def test_the_comparison_can_fail():
    with pytest.raises(AssertionError, match="static assertion failed"):
        assert_in_c(["sizeof(CUdeviceptr) == 4"])
