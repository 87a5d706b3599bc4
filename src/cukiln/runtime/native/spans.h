// Notes the memory that each array of a call spans, while launches are sanitized.
#pragma once

#include <Python.h>

#include "call.h"
#include "views.h"

static PyObject *sanitize_reasons;  // a set, which is empty unless launches are sanitized

// Tells whether a view's `span` is right. That takes strides, of which none may go backwards.
static bool has_span(const View *view) {
    for (int axis = 0; view->strides && axis < view->ndim; axis++)
        if (view->strides[axis] < 0) return false;
    return view->strides;
}

// Adds to the call's `spans`, which launch/pending.py describes. `view` is NULL for no array.
Py_NO_INLINE static Outcome note_span(Call *call, PyObject *array, const View *view, char *slot) {
    const Parameter *signature = &call->kernel->signature;
    Py_ssize_t offset = slot - call->packed, index = signature->member_count - 1;
    while (signature->members[index].offset > offset) index--;
    if (view ? !view->contiguous && !has_span(view) : array != Py_None) return UNUSUAL;
    PyObject *size = view && view->contiguous ? PyObject_GetAttrString(array, "nbytes")
                                              : PyLong_FromUnsignedLongLong(view ? view->span : 0);
    if (!size) return leave_to_python();
    PyObject *place = Py_BuildValue("nn", index, offset - signature->members[index].offset);
    PyObject *span = Py_BuildValue("KNN", (unsigned long long)(view ? view->address : 0), size,
                                   PyBool_FromLong(!view || !view->read_only));
    bool is_noted = place && span && PyDict_SetItem(call->spans, place, span) == 0;
    Py_XDECREF(place);
    Py_XDECREF(span);
    return is_noted ? PACKED : FAILED;
}
