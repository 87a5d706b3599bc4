// Packs the values that have parts: vectors, fixed arrays, and structs.
#pragma once

#include <Python.h>

#include "arrays.h"
#include "numbers.h"

static PyObject *dtype_name;

static Outcome pack_member(Call *call, Parameter *member, PyObject *value, char *slot);

static Outcome pack_sequence(Call *call, Parameter *sequence, PyObject *value, char *slot) {
    // A subclass, such as torch.Size, will do if Python would see the same items in it.
    bool is_tuple = PyTuple_Check(value) && Py_TYPE(value)->tp_iter == PyTuple_Type.tp_iter;
    if (!is_tuple && !PyList_CheckExact(value)) return UNUSUAL;
    PyObject *items = is_tuple ? Py_NewRef(value) : PyList_AsTuple(value);  // a list may change
    if (!items) return FAILED;
    Parameter *element = sequence->members;
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    Outcome outcome = count * element->size == sequence->size ? PACKED : UNUSUAL;
    for (Py_ssize_t index = 0; index < count && outcome == PACKED; index++, slot += element->size)
        if (!pack_number(element, PyTuple_GET_ITEM(items, index), slot))
            outcome = pack_member(call, element, PyTuple_GET_ITEM(items, index), slot);
    Py_DECREF(items);
    return outcome;
}

// Returns a new reference to a member's value, or NULL. An exception may then be set.
static PyObject *value_of(const Parameter *member, PyObject *whole) {
    if (!PyDict_CheckExact(whole)) return PyObject_GetAttr(whole, member->name);
    PyObject *value;
    if (PyDict_GetItemRef(whole, member->name, &value) == 0)
        PyDict_GetItemRef(whole, member->cpp_name, &value);
    return value;
}

static bool has_members(const Parameter *parameter, PyObject *value) {
    return PyDict_CheckExact(value) || is_approved_class(parameter, (PyObject *)Py_TYPE(value));
}

static Outcome pack_members(Call *call, Parameter *parameter, PyObject *whole, char *slot) {
    // No two members share a name, so a dict of the right size that has them all has no others.
    if (PyDict_CheckExact(whole) && PyDict_GET_SIZE(whole) != parameter->member_count)
        return UNUSUAL;
    Outcome outcome = PACKED;
    for (Py_ssize_t index = 0; index < parameter->member_count && outcome == PACKED; index++) {
        Parameter *member = &parameter->members[index];
        PyObject *value = value_of(member, whole);
        if (!value) return PyErr_Occurred() ? leave_to_python() : UNUSUAL;
        outcome = pack_member(call, member, value, slot + member->offset);
        Py_DECREF(value);
    }
    return outcome;
}

// Copies a ctypes struct or a NumPy record, if it is laid out as the one that Python last compared
// with the compiler's layout.
static Outcome pack_record(const Parameter *parameter, PyObject *value, char *slot) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (type != parameter->record_class) return UNUSUAL;
    if (type != parameter->record_layout) {
        PyObject *dtype = PyObject_GetAttr(value, dtype_name);
        if (!dtype) return leave_to_python();
        bool is_same = dtype == parameter->record_layout;
        Py_DECREF(dtype);
        if (!is_same) return UNUSUAL;
    }
    Py_buffer buffer;
    if (PyObject_GetBuffer(value, &buffer, PyBUF_SIMPLE) != 0) return leave_to_python();
    bool fits = buffer.len == parameter->size;
    if (fits) memcpy(slot, buffer.buf, buffer.len);
    PyBuffer_Release(&buffer);
    return fits;
}

// Tells whether it is an array for an accessor, from a framework that gives its strides at once.
static bool is_accessed_array(Parameter *parameter, PyObject *value) {
    return parameter->kind == ACCESSOR && framework_of(parameter->members, value) &&
           parameter->members->table;
}

// Packs an array's address, sizes and strides, by the rules of arguments/accessors.py.
static Outcome pack_accessor(Call *call, Parameter *accessor, PyObject *array, char *slot) {
    Parameter *data = accessor->members, *sizes = data + 1, *strides = data + 2;
    const Parameter *index = sizes->members;
    View view;
    Outcome outcome = accept_array(call, data, (Unwrapped){array, .any_layout = true}, &view);
    if (outcome != PACKED) return outcome;
    if (!view.strides || view.ndim * index->size != sizes->size ||
        item_size_of(view.dtype) != (uint64_t)data->item_size)
        return UNUSUAL;
    memcpy(slot + data->offset, &view.address, sizeof view.address);
    double items = 1, reach = 0;  // doubles, since they cannot overflow
    for (int axis = 0; axis < view.ndim; axis++) {
        char *place = slot + axis * index->size;
        if (!pack_integer(index, view.shape[axis], place + sizes->offset) ||
            !pack_integer(index, view.strides[axis], place + strides->offset))
            return UNUSUAL;
        items *= (double)view.shape[axis];
        reach += fabs((view.shape[axis] - 1.0) * (double)view.strides[axis]);
    }
    double limit = index->size == 8 ? 0x1p62 : (1LL << (8 * index->size - 1)) - 1;
    if (items > limit || reach > limit) return UNUSUAL;
    return call->spans ? note_span(call, array, &view, slot + data->offset) : PACKED;
}

// Packs any part of a value. The call holds each array itself, since a dict may be changed while
// the kernel still uses the arrays that were in it.
static Outcome pack_member(Call *call, Parameter *member, PyObject *value, char *slot) {
    if (member->kind == POINTER || member->last_axes)
        return append(&call->in_structs, value) ? pack_rows(call, member, value, slot) : FAILED;
    if (pack_number(member, value, slot)) return PACKED;
    if (is_struct(member) && has_members(member, value))
        return pack_members(call, member, value, slot);
    if (PyObject_TypeCheck(value, TensorMapBaseType))
        return append(&call->in_structs, value)
                   ? pack_tensor_map(call, member, (TensorMapBase *)value, slot)
                   : FAILED;
    if (member->kind == SEQUENCE) return pack_sequence(call, member, value, slot);
    if (is_accessed_array(member, value))
        return append(&call->in_structs, value) ? pack_accessor(call, member, value, slot) : FAILED;
    return pack_scalar(member, value, slot);
}
