// Packs an array's address, for a pointer or a tensor map, and notes the array's stream.
#pragma once

#include <Python.h>
#include <string.h>

#include "call.h"
#include "spans.h"
#include "wrappers.h"

static PyObject *frameworks;      // an array's type -> its Framework. Python fills it
static PyObject *exported_types;  // a set of the array types that exports.h reads. Python fills it
static PyObject *shape_name;

// An argument for a pointer, with the checks that `pointer()` or `strided()` has lifted.
typedef struct {
    PyObject *array;
    bool any_dtype, any_layout;
} Unwrapped;

static inline Unwrapped unwrap(PyObject *value) {
    if (!Py_IS_TYPE(value, UncheckedArrayType)) return (Unwrapped){value, false, false};
    UncheckedArray *wrapper = (UncheckedArray *)value;
    return (Unwrapped){wrapper->target, wrapper->any_dtype, true};
}

static inline bool is_acceptable(const Kernel *kernel, const Parameter *parameter, const View *view,
                                 bool any_dtype, bool any_layout) {
    return view->device_type == DL_CUDA && view->device == kernel->device &&
           (any_dtype || parameter->dtype == UNCHECKED_DTYPE || view->dtype == parameter->dtype) &&
           (any_layout || view->contiguous) && !(view->address & parameter->misalignment) &&
           !((view->read_only || view->copied) && parameter->writes);
}

// Returns the array's framework, or NULL. If there is one, the parameter remembers it.
static inline PyObject *framework_of(Parameter *parameter, PyObject *array) {
    PyObject *type = (PyObject *)Py_TYPE(array), *framework = parameter->framework;
    if (type != parameter->type && (framework = PyDict_GetItem(frameworks, type))) {
        parameter->type = type;
        parameter->framework = framework;
        parameter->table = table_of(framework);
        parameter->layout = layout_of(framework);
    }
    return framework;
}

// Reads and checks a framework's array or a buffer.
static inline Py_ALWAYS_INLINE Outcome accept_array(Call *call, Parameter *parameter,
                                                    Unwrapped given, View *view) {
    PyObject *framework = framework_of(parameter, given.array);
    DLExchangeTable *table = parameter->table;
    const TensorLayout *layout = parameter->layout;
    if (framework) {
        if (read_array(framework, table, given.array, view) != 0) return leave_to_python();
        if (layout && !is_plain_tensor(layout, given.array, view)) return UNUSUAL;
        if (!view->address && !view->empty) return UNUSUAL;
    } else if (PyObject_TypeCheck(given.array, MemoryType)) {
        Memory *memory = (Memory *)given.array;
        *view = (View){memory->address, DL_CUDA, memory->device, memory->dtype, .contiguous = true};
    } else {
        return UNUSUAL;
    }
    if (!is_acceptable(call->kernel, parameter, view, given.any_dtype, given.any_layout))
        return UNUSUAL;

    if (framework && framework != call->framework) {
        void *stream;
        if (read_stream(framework, table, view->device, &stream) != 0) return leave_to_python();
        if (call->framework && stream != call->stream) return UNUSUAL;
        call->framework = framework;
        call->stream = stream;
    }
    return PACKED;
}

// Leaves an array for `pack_exports`, if it is of a type that is read there.
Py_NO_INLINE static Outcome defer_export(Call *call, const Parameter *parameter, Unwrapped given,
                                         char *slot) {
    int is_known = PySet_Contains(exported_types, (PyObject *)Py_TYPE(given.array));
    if (is_known < 0) return leave_to_python();
    if (!is_known || call->pending_count == MOST_EXPORTS) return UNUSUAL;
    call->pending[call->pending_count++] =
        (PendingExport){parameter, given.array, slot, given.any_dtype, given.any_layout};
    return PACKED;
}

static inline Py_ALWAYS_INLINE Outcome pack_pointer(Call *call, Parameter *parameter,
                                                    PyObject *value, char *slot) {
    Unwrapped given = unwrap(value);
    if (given.array == Py_None || (given.any_dtype && PyLong_CheckExact(given.array))) {
        uint64_t address = given.array == Py_None ? 0 : PyLong_AsUnsignedLongLong(given.array);
        memcpy(slot, &address, sizeof address);
        if (PyErr_Occurred()) return leave_to_python();
        return call->spans ? note_span(call, given.array, NULL, slot) : PACKED;
    }
    View view;
    Outcome outcome = accept_array(call, parameter, given, &view);
    if (outcome == PACKED) memcpy(slot, &view.address, sizeof view.address);
    if (outcome == PACKED && call->spans) return note_span(call, given.array, &view, slot);
    return outcome == UNUSUAL ? defer_export(call, parameter, given, slot) : outcome;
}

// Packs a tensor map. Its array decides the stream as any other does, and must not have moved.
static Outcome pack_tensor_map(Call *call, Parameter *parameter, TensorMapBase *value, char *slot) {
    if (parameter->size != sizeof value->bytes || !value->target) return UNUSUAL;
    memcpy(slot, value->bytes, sizeof value->bytes);
    View view;
    Outcome outcome = accept_array(call, parameter, unwrap(value->target), &view);
    return outcome == PACKED && view.address != value->address ? UNUSUAL : outcome;
}

static bool ends_with(PyObject *shape, PyObject *last_axes) {
    if (!PyTuple_Check(shape)) return false;
    Py_ssize_t skipped = PyTuple_GET_SIZE(shape) - PyTuple_GET_SIZE(last_axes);
    bool same = skipped >= 0;
    for (Py_ssize_t axis = 0; same && axis < PyTuple_GET_SIZE(last_axes); axis++) {
        PyObject *extent = PyTuple_GET_ITEM(shape, skipped + axis);
        same = PyLong_CheckExact(extent) &&
               PyObject_RichCompareBool(extent, PyTuple_GET_ITEM(last_axes, axis), Py_EQ) == 1;
    }
    return same;
}

// Packs any pointer, even one with extents, such as `float (*x)[42]`. It is kept out of line, so
// that plain pointers pay nothing for it.
Py_NO_INLINE static Outcome pack_rows(Call *call, Parameter *parameter, PyObject *value,
                                      char *slot) {
    Unwrapped given = unwrap(value);
    if (parameter->last_axes && value != Py_None && !given.any_dtype) {
        PyObject *shape = PyObject_GetAttr(given.array, shape_name);
        if (!shape) return leave_to_python();
        bool fits = ends_with(shape, parameter->last_axes);
        Py_DECREF(shape);
        if (!fits) return UNUSUAL;
    }
    return pack_pointer(call, parameter, value, slot);
}
