// The launch path's Python module. Its other parts are headers, so that they inline into one call.
// launcher.pyi documents the names, and __init__.py says what each header is for.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "capsules.h"
#include "kernel.h"
#include "launch.h"
#include "lifetimes.h"
#include "notices.h"
#include "readers.h"
#include "wrappers.h"
#include "xla.h"

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "cukiln.runtime.native.launcher", .m_size = -1,
    .m_methods = (PyMethodDef[]){{"read_array", py_read_array, METH_VARARGS, NULL},
                                 {"read_capsule", py_read_capsule, METH_O, NULL},
                                 {"capsule_shape", py_capsule_shape, METH_O, NULL},
                                 {"read_stream", py_read_stream, METH_VARARGS, NULL},
                                 {"exchange_table", py_exchange_table, METH_O, NULL},
                                 {"new_capsule", py_new_capsule, METH_VARARGS, NULL},
                                 {"finished_batches", py_finished_batches, METH_VARARGS, NULL},
                                 {"notifier", py_notifier, METH_O, NULL},
                                 {"xla_handler", py_xla_handler, METH_NOARGS, NULL},
                                 {"pin_kernel", py_pin_kernel, METH_VARARGS, NULL},
                                 {0}}};

static bool make_constants(void) {
    return (shape_name = PyUnicode_InternFromString("shape")) &&
           (dtype_name = PyUnicode_InternFromString("dtype")) &&
           (pop_name = PyUnicode_InternFromString("pop")) &&
           (is_polling_name = PyUnicode_InternFromString("is_polling")) &&
           (dlpack_name = PyUnicode_InternFromString("__dlpack__")) &&
           (stream_keyword = Py_BuildValue("(N)", PyUnicode_InternFromString("stream"))) &&
           (imported_modules = Py_NewRef(PyImport_GetModuleDict())) &&
           (framework_names = Py_BuildValue("NN", PyUnicode_InternFromString("torch"),
                                            PyUnicode_InternFromString("cupy")));
}

// Adds the containers that Python fills and the launcher reads.
static bool add_registries(PyObject *module) {
    return !PyModule_AddObjectRef(module, "frameworks", frameworks = PyDict_New()) &&
           !PyModule_AddObjectRef(module, "stream_sources", stream_sources = PyDict_New()) &&
           !PyModule_AddObjectRef(module, "scalar_types", scalar_types = PyDict_New()) &&
           !PyModule_AddObjectRef(module, "exported_types", exported_types = PySet_New(NULL)) &&
           !PyModule_AddObjectRef(module, "sanitize_reasons", sanitize_reasons = PySet_New(NULL)) &&
           !PyModule_AddObjectRef(module, "slow_path_reasons", slow_path_reasons = PySet_New(NULL));
}

PyMODINIT_FUNC PyInit_launcher(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (module && make_constants() && add_registries(module) &&
        add_type(module, &kernel_spec, &KernelType) &&
        add_type(module, &launch_spec, &LaunchType) &&
        add_type(module, &batch_spec, &BatchType) &&
        add_type(module, &memory_spec, &MemoryType) &&
        add_type(module, &tensor_map_spec, &TensorMapBaseType) &&
        add_type(module, &unchecked_array_spec, &UncheckedArrayType))
        return module;
    Py_XDECREF(module);
    return NULL;
}
