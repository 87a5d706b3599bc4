// A kernel, and what is learnt about one call of it while the arguments are packed.
#pragma once

#include <Python.h>

#include "compat.h"
#include "lifetimes.h"
#include "parameters.h"

// What any launch may have without a look from Python. All are 0 until Python has said.
typedef struct {
    unsigned grid[3], block[3], threads, shared_bytes;
} Limits;

// In free-threaded Python, a lock on each Kernel does what the GIL otherwise would: it guards the
// kernel's code and what it remembers of its parameters, and is let go while the driver is called.
typedef struct {
    PyObject_HEAD
    Driver driver;
    void *context, *function;
    PyObject *code;  // keeps `function` loaded
    int device, carveout;
    Py_ssize_t bytes;     // for a call's slots, and the memory that they point into
    Parameter signature;  // its members are the parameters
    PyObject *positions;  // a parameter's name -> its index. Python fills it
    Lifetimes lifetimes;
    Limits limits;
} Kernel;

// An array that can be read only once the launch's stream is known. See exports.h.
typedef struct {
    const Parameter *parameter;
    PyObject *array;
    char *slot;
    bool any_dtype, any_layout;
} PendingExport;

enum { MOST_EXPORTS = 32 };

typedef struct {
    Kernel *kernel;
    PyObject *framework;   // the last one that was asked for its stream
    void *stream;          // that the arrays belong to
    PyObject *in_structs;  // a list of the arrays that were found inside structs, or NULL
    PyObject *kept;        // a list of what must outlive the kernel, such as exports, or NULL
    PyObject *spans;       // a dict for spans.h to fill, or NULL
    char *packed;          // where the arguments' bytes start, if there are `spans`
    int pending_count;
    PendingExport pending[MOST_EXPORTS];
} Call;

// FAILED leaves a Python exception set. UNUSUAL sends the whole call to `Kernel._launch_checked`.
typedef enum { FAILED = -1, UNUSUAL, PACKED } Outcome;

// Not an initializer, since that would clear all of `pending` at every launch.
static void begin_call(Call *call, Kernel *kernel) {
    call->kernel = kernel;
    call->framework = call->in_structs = call->kept = call->spans = call->stream = NULL;
    call->pending_count = 0;
}

static void end_call(Call *call) {
    Py_XDECREF(call->in_structs);
    Py_XDECREF(call->kept);
}

// Appends to a list, which is made when it is first needed.
static bool append(PyObject **list, PyObject *item) {
    return (*list || (*list = PyList_New(0))) && PyList_Append(*list, item) == 0;
}

// Python will meet the same error again and explain it; an interrupt must get through.
static Outcome leave_to_python(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
    PyErr_Clear();
    return UNUSUAL;
}
