// `KernelBase`: it is set up by Python, remembers what Python approves, and makes launches.
#pragma once

#include <Python.h>

#include "launch.h"

static PyTypeObject *KernelType;

static int Kernel_init(Kernel *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    unsigned long long context;
    PyObject *driver, *specs, *positions, *lifetimes;
    if (!PyArg_ParseTuple(args, "SKiO!O!O", &driver, &context, &self->device, &PyTuple_Type, &specs,
                          &PyDict_Type, &positions, &lifetimes))
        return -1;
    if (PyBytes_GET_SIZE(driver) != sizeof(Driver) || self->positions)
        return PyErr_SetString(PyExc_SystemError, "a Kernel is set up once"), -1;
    memcpy(&self->driver, PyBytes_AS_STRING(driver), sizeof(Driver));
    self->context = (void *)(uintptr_t)context;
    self->positions = Py_NewRef(positions);
    if (!join_lifetimes(&self->lifetimes, lifetimes) || !read_members(&self->signature, specs))
        return -1;

    Py_ssize_t count = self->signature.member_count, offset = 0;
    for (Py_ssize_t index = 0; index < count; index++) {
        Parameter *parameter = &self->signature.members[index];
        parameter->offset = offset;
        offset += (parameter->size + SLOT_ALIGNMENT) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    }
    self->bytes = count * sizeof(void *) + offset;
    return 0;
}

static PyObject *Kernel_bind(Kernel *self, PyObject *args) {
    unsigned long long function;
    PyObject *code, *previous;
    if (!PyArg_ParseTuple(args, "KO", &function, &code)) return NULL;
    Py_BEGIN_CRITICAL_SECTION(self);
    previous = self->code;
    self->function = (void *)(uintptr_t)function;
    self->code = Py_NewRef(code);
    self->carveout = -1;
    self->limits = (Limits){0};
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

// ---- Approvals

static PyObject *Kernel_approve_array(Kernel *self, PyObject *args) {
    unsigned dtype;
    PyObject *route, *last_axes;
    if (!PyArg_ParseTuple(args, "O!IO!", &PyTuple_Type, &route, &dtype, &PyTuple_Type, &last_axes))
        return NULL;
    Parameter *parameter = member_at(&self->signature, route);
    if (!parameter) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    Py_BEGIN_CRITICAL_SECTION(self);
    if (parameter->dtype != UNCHECKED_DTYPE) parameter->dtype = dtype;
    if (parameter->last_axes) Py_SETREF(parameter->last_axes, Py_NewRef(last_axes));
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

static PyObject *Kernel_approve_class(Kernel *self, PyObject *args) {
    PyObject *route, *type;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &route, &PyType_Type, &type)) return NULL;
    Parameter *parameter = member_at(&self->signature, route);
    if (!parameter) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    Py_BEGIN_CRITICAL_SECTION(self);
    approve_class(parameter, type);
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

static PyObject *Kernel_approve_record(Kernel *self, PyObject *args) {
    Py_ssize_t index;
    PyObject *type, *layout;
    if (!PyArg_ParseTuple(args, "nO!O", &index, &PyType_Type, &type, &layout)) return NULL;
    if (index < 0 || index >= self->signature.member_count) Py_RETURN_NONE;
    Parameter *parameter = &self->signature.members[index];
    Py_BEGIN_CRITICAL_SECTION(self);
    Py_XSETREF(parameter->record_layout, Py_NewRef(layout));
    Py_XSETREF(parameter->record_class, Py_NewRef(type));
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

static PyObject *Kernel_approve_limits(Kernel *self, PyObject *args) {
    unsigned long long function;
    Limits limits;
    unsigned *grid = limits.grid, *block = limits.block;
    if (!PyArg_ParseTuple(args, "K(III)(III)II", &function, grid, grid + 1, grid + 2, block,
                          block + 1, block + 2, &limits.threads, &limits.shared_bytes))
        return NULL;
    Py_BEGIN_CRITICAL_SECTION(self);
    if (function == (uintptr_t)self->function) self->limits = limits;
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

// ---- Launches

static PyObject *Kernel_prepare(Kernel *self, PyObject *args) {
    PyObject *settings, *stream;
    LaunchConfig config = {0};
    unsigned *grid = config.grid, *block = config.block, cluster[3];
    int cooperative, programmatic, carveout, ordered;
    if (!PyArg_ParseTuple(args, "O(III)(III)IO(III)ppip", &settings, grid, grid + 1, grid + 2,
                          block, block + 1, block + 2, &config.shared_bytes, &stream, cluster,
                          cluster + 1, cluster + 2, &cooperative, &programmatic, &carveout,
                          &ordered))
        return NULL;
    config.stream = stream == Py_None ? NULL : PyLong_AsVoidPtr(stream);
    Launch *launch = PyErr_Occurred() ? NULL : new_launch(self, settings);
    if (!launch) return NULL;
    config.attributes = launch->attributes;
    launch->config = config;
    launch->carveout = carveout;
    launch->has_stream = stream != Py_None;
    launch->ordered = ordered;
    add_attributes(&launch->config, cluster, cooperative, programmatic);
    return (PyObject *)launch;
}

// Returns the value of an int from 0 to INT32_MAX, and -1 for anything else.
static inline long long count_in(PyObject *value) {
    int overflow;
    if (!PyLong_CheckExact(value)) return -1;
    long long count = PyLong_AsLongLongAndOverflow(value, &overflow);
    return count < 0 || count > INT32_MAX ? -1 : count;
}

// Reads a positive int, or a tuple of up to three.
static inline bool read_shape(PyObject *value, unsigned shape[3]) {
    bool is_tuple = PyTuple_CheckExact(value);
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(value) : 1;
    if (count < 1 || count > 3) return false;
    shape[1] = shape[2] = 1;
    for (Py_ssize_t axis = 0; axis < count; axis++) {
        long long extent = count_in(is_tuple ? PyTuple_GET_ITEM(value, axis) : value);
        if (extent < 1) return false;
        shape[axis] = (unsigned)extent;
    }
    return true;
}

// Returns a launch whose grid and block are the first two items of `key`, or None if they are not
// plain. The caller, or else the driver, checks them against the limits.
static inline PyObject *launch_for_key(Kernel *self, PyObject *key) {
    unsigned grid[3], block[3];
    if (!read_shape(PyTuple_GET_ITEM(key, 0), grid) || !read_shape(PyTuple_GET_ITEM(key, 1), block))
        Py_RETURN_NONE;
    Launch *launch = new_launch(self, key);
    if (!launch) return NULL;
    memcpy(launch->config.grid, grid, sizeof grid);
    memcpy(launch->config.block, block, sizeof block);
    return (PyObject *)launch;
}

static PyObject *Kernel_subscript(Kernel *self, PyObject *key) {
    if (PyTuple_CheckExact(key) && PyTuple_GET_SIZE(key) == 2) {
        PyObject *launch = launch_for_key(self, key);
        if (launch != Py_None) return launch;
        Py_DECREF(launch);
    }
    return PyObject_CallMethod((PyObject *)self, "_configure_key", "(O)", key);
}

static bool is_within(const LaunchConfig *config, const Limits *limits, long long granted_bytes) {
    for (int axis = 0; axis < 3; axis++)
        if (config->grid[axis] > limits->grid[axis] || config->block[axis] > limits->block[axis])
            return false;
    return (uint64_t)config->block[0] * config->block[1] * config->block[2] <= limits->threads &&
           (config->shared_bytes <= limits->shared_bytes || config->shared_bytes <= granted_bytes);
}

// The items of the key that `_prepare_plain` takes, after the grid and the block.
enum { KEY_SHARED_BYTES = 2, KEY_STREAM, KEY_ORDERED, KEY_STREAM_OWNER, KEY_SIZE };

static PyObject *Kernel_prepare_plain(Kernel *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyTuple_CheckExact(args[0]) || PyTuple_GET_SIZE(args[0]) != KEY_SIZE)
        return PyErr_Format(PyExc_SystemError, "_prepare_plain takes a key and a number");
    PyObject *const *key = PySequence_Fast_ITEMS(args[0]);
    long long shared_bytes = count_in(key[KEY_SHARED_BYTES]), granted_bytes = count_in(args[1]);
    void *stream = key[KEY_STREAM] == Py_None ? NULL : PyLong_AsVoidPtr(key[KEY_STREAM]);
    if (!stream && key[KEY_STREAM] != Py_None && PyErr_Occurred()) return NULL;
    if (shared_bytes < 0 || !PyBool_Check(key[KEY_ORDERED])) Py_RETURN_NONE;

    PyObject *result = launch_for_key(self, args[0]);
    if (!result || result == Py_None) return result;
    Launch *launch = (Launch *)result;
    launch->config.shared_bytes = (unsigned)shared_bytes;
    launch->config.stream = stream;
    launch->has_stream = key[KEY_STREAM] != Py_None;
    launch->ordered = key[KEY_ORDERED] == Py_True;
    bool fits;
    Py_BEGIN_CRITICAL_SECTION(self);
    fits = is_within(&launch->config, &self->limits, granted_bytes);
    Py_END_CRITICAL_SECTION();
    if (!fits) Py_SETREF(result, Py_NewRef(Py_None));
    return result;
}

// ---- The type. A subclass need not call `__init__`, so any of the fields may be NULL.

static int Kernel_traverse(Kernel *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    return visit_members(&self->signature, visit, arg);  // a user's class may refer to the kernel
}

static void Kernel_dealloc(Kernel *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->code);
    Py_XDECREF(self->positions);
    leave_lifetimes(&self->lifetimes);
    clear_members(&self->signature);
    free_object((PyObject *)self);
}

static PyType_Spec kernel_spec = {
    "cukiln.runtime.native.launcher.KernelBase", sizeof(Kernel), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    (PyType_Slot[]){
        {Py_tp_init, Kernel_init},
        {Py_tp_traverse, Kernel_traverse},
        {Py_tp_dealloc, Kernel_dealloc},
        {Py_mp_subscript, Kernel_subscript},
        {Py_tp_methods,
         (PyMethodDef[]){
             {"_bind", (PyCFunction)Kernel_bind, METH_VARARGS, NULL},
             {"_approve_array", (PyCFunction)Kernel_approve_array, METH_VARARGS, NULL},
             {"_approve_class", (PyCFunction)Kernel_approve_class, METH_VARARGS, NULL},
             {"_approve_record", (PyCFunction)Kernel_approve_record, METH_VARARGS, NULL},
             {"_approve_limits", (PyCFunction)Kernel_approve_limits, METH_VARARGS, NULL},
             {"_prepare", (PyCFunction)Kernel_prepare, METH_VARARGS, NULL},
             {"_prepare_plain", (PyCFunction)(void *)Kernel_prepare_plain, METH_FASTCALL, NULL},
             {0}}},
        {0}}};
