// `cukiln.Launch`: a kernel with its settings, and what happens when it is called.
#pragma once

#include <Python.h>
#include <structmember.h>

#include "current_stream.h"
#include "dispatch.h"
#include "exports.h"
#include "packing.h"

enum { MOST_ATTRIBUTES = 3 };

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Kernel *kernel;
    PyObject *settings;  // for Python: what `settings_of` in launch/settings.py takes
    LaunchConfig config;
    int carveout, has_stream, ordered;
    LaunchAttribute attributes[MOST_ATTRIBUTES];
} Launch;

enum { STACK_BYTES = 1024, MOST_BY_NAME = 128 };

static PyTypeObject *LaunchType;
static PyObject *slow_path_reasons;  // a set of reasons for every launch to go through Python

static inline Dispatch dispatch_for(Kernel *kernel, const LaunchConfig *config, const int *carveout,
                                    void *stream, void **slots) {
    Dispatch dispatch = {
        .driver = &kernel->driver,
        .device = kernel->device,
        .context = kernel->context,
        .function = kernel->function,
        .slots = slots,
        .config = *config,
        .new_carveout = *carveout == kernel->carveout ? NULL : carveout,
    };
    dispatch.config.stream = stream;
    kernel->carveout = *carveout;
    return dispatch;
}

static inline int call_driver(Kernel *kernel, Dispatch *dispatch) {
    PyObject *code = Py_XNewRef(kernel->code);  // another thread may swap it meanwhile
    int status;
    Py_BEGIN_ALLOW_THREADS  // a full queue blocks, and a host callback in it may need the GIL
    status = launch_in_context(dispatch);
    Py_END_ALLOW_THREADS
    Py_XDECREF(code);
    return status;
}

static inline PyObject *result_of(Launch *self, const Dispatch *dispatch, int status) {
    if (!status) return Py_NewRef(dispatch->capturing ? Py_True : Py_False);
    return PyObject_CallMethod((PyObject *)self->kernel, "_refused", "Oi", self->settings, status);
}

// Hands packed arguments to the driver. Returns whether the launch was captured.
static inline Py_ALWAYS_INLINE PyObject *enqueue(Launch *self, void *stream, void **slots) {
    Dispatch dispatch = dispatch_for(self->kernel, &self->config, &self->carveout, stream, slots);
    return result_of(self, &dispatch, call_driver(self->kernel, &dispatch));
}

// As `enqueue`, for the sanitizer's function in place of the kernel's own.
static PyObject *enqueue_twin(Launch *self, void *stream, void **slots, void *function) {
    Kernel *kernel = self->kernel;
    Dispatch dispatch = dispatch_for(kernel, &self->config, &kernel->carveout, stream, slots);
    dispatch.function = function;
    return result_of(self, &dispatch, call_driver(kernel, &dispatch));
}

// As `enqueue`, for a launch that waits for other streams, or keeps objects alive, or both.
static PyObject *enqueue_ordered(Launch *self, void *stream, void **slots, void **others,
                                 Py_ssize_t other_count, Objects keep) {
    if (!other_count && !keep.count) return enqueue(self, stream, slots);
    Lifetimes *lifetimes = &self->kernel->lifetimes;
    PyObject *event = take_event(lifetimes);
    if (!event) return NULL;
    Ordering ordering = {others, other_count, !self->has_stream, PyLong_AsVoidPtr(event)};
    Batch *batch = keep.count ? claim_batch(lifetimes, stream) : NULL;
    if (batch) {
        ordering.batch_event = (void *)(uintptr_t)batch->event;
        ordering.batch_stream_id = batch->stream_id;
    }
    Dispatch dispatch = dispatch_for(self->kernel, &self->config, &self->carveout, stream, slots);
    dispatch.ordering = &ordering;
    int status = call_driver(self->kernel, &dispatch);

    if (status || dispatch.capturing) keep.count = 0;
    bool is_done = !batch || return_batch(batch, ordering.batch_event ? keep : (Objects){0});
    if (is_done)
        is_done = keep.count && !ordering.batch_event
                      ? start_batch(lifetimes, stream, ordering.stream_id, ordering.event, keep)
                      : return_event(lifetimes, event);
    Py_DECREF(event);
    return is_done ? result_of(self, &dispatch, status) : NULL;
}

// Enqueues a call whose arrays belong to another stream, or were exported.
Py_NO_INLINE static PyObject *enqueue_call(Launch *self, Call *call, PyObject *const *arguments,
                                           void *stream, void **slots, bool is_foreign) {
    // A framework's stream waits for an implicit launch, and so does its reuse of freed memory.
    bool keeps_all = is_foreign && self->has_stream;
    Objects keep = {arguments, keeps_all ? self->kernel->signature.member_count : 0};
    if (keeps_all && (call->in_structs || call->kept)) {
        PyObject *flat = flat_arguments(call, arguments);
        bool is_added = flat && append(&call->kept, flat);
        Py_XDECREF(flat);
        if (!is_added) return NULL;
    }
    if (call->kept && self->ordered) keep = objects_in(call->kept);
    return enqueue_ordered(self, stream, slots, &call->stream, is_foreign, keep);
}

// Returns room for a call's slots: the caller's own `stack` if they fit, or else memory to free.
static void **slots_for(const Kernel *kernel, void **stack) {
    void **slots = kernel->bytes <= STACK_BYTES ? stack : PyMem_Malloc(kernel->bytes);
    return slots ? slots : (void **)PyErr_NoMemory();
}

// Finds the stream for a packed call, and whether its arrays belong to another.
static inline Py_ALWAYS_INLINE Outcome find_stream_of(const Launch *self, const Call *call,
                                                      void **stream, bool *is_foreign) {
    *stream = self->has_stream ? self->config.stream : call->stream;
    *is_foreign = self->ordered && call->framework && call->stream != *stream;
    if (call->framework || self->has_stream) return PACKED;
    Outcome outcome = find_current_stream(self->kernel->device, stream);
    *is_foreign = *stream != NULL;  // such arguments count as being on the default stream
    return outcome;
}

// Hands a usual call to the sanitizer, with its arrays' spans. Returns False if that did not run it.
static PyObject *launch_sanitized(Launch *self, PyObject *arguments, void **slots) {
    Call call;
    begin_call(&call, self->kernel);
    if (!(call.spans = PyDict_New())) return NULL;
    call.packed = (char *)(slots + PyTuple_GET_SIZE(arguments));
    void *stream;
    bool is_foreign;
    Outcome outcome = pack(&call, PySequence_Fast_ITEMS(arguments), slots);
    if (outcome == PACKED)
        outcome = call.pending_count ? UNUSUAL : find_stream_of(self, &call, &stream, &is_foreign);
    PyObject *result = outcome == UNUSUAL ? Py_NewRef(Py_False) : NULL;
    if (outcome == PACKED)
        result = PyObject_CallMethod((PyObject *)self->kernel, "_launch_sanitized", "OOOOKK", self,
                                     self->settings, arguments, call.spans,
                                     (unsigned long long)(uintptr_t)stream,
                                     (unsigned long long)(uintptr_t)(is_foreign ? call.stream : stream));
    Py_DECREF(call.spans);
    end_call(&call);
    return result;
}

Py_NO_INLINE static PyObject *launch_in_python(Launch *self, PyObject *const *items,
                                               Py_ssize_t count, void **slots) {
    PyObject *arguments = tuple_of(items, count), *is_done = Py_NewRef(Py_False);
    Py_ssize_t reasons = PySet_GET_SIZE(slow_path_reasons);
    if (arguments && reasons && reasons == PySet_GET_SIZE(sanitize_reasons) &&
        count == self->kernel->signature.member_count)
        Py_SETREF(is_done, launch_sanitized(self, arguments, slots));
    PyObject *result = NULL;
    if (arguments && is_done)
        result = is_done == Py_True ? Py_NewRef(Py_None)
                                    : PyObject_CallMethod((PyObject *)self->kernel, "_launch_checked",
                                                          "OOO", self, self->settings, arguments);
    Py_XDECREF(arguments);
    Py_XDECREF(is_done);
    return result;
}

// Launches with positional arguments. It stays in C if `pack` accepts them all.
static PyObject *launch_with(Launch *self, PyObject *const *arguments, Py_ssize_t count) {
    Kernel *kernel = self->kernel;
    void *stack[STACK_BYTES / sizeof(void *)], **slots = slots_for(kernel, stack);
    if (!slots) return NULL;

    Call call;
    begin_call(&call, kernel);
    Outcome outcome = UNUSUAL;
    if (!PySet_GET_SIZE(slow_path_reasons) && count == kernel->signature.member_count)
        outcome = pack(&call, arguments, slots);
    void *stream = NULL;
    bool is_foreign = false;
    if (outcome == PACKED) outcome = find_stream_of(self, &call, &stream, &is_foreign);
    if (outcome == PACKED && call.pending_count) outcome = pack_exports(&call, stream);

    PyObject *result = NULL;
    if (outcome == PACKED && !is_foreign && !call.kept)
        result = enqueue(self, stream, slots);
    else if (outcome == PACKED)
        result = enqueue_call(self, &call, arguments, stream, slots, is_foreign);
    else if (outcome == UNUSUAL)
        result = launch_in_python(self, arguments, count, slots);
    if (result == Py_True)
        Py_SETREF(result, PyObject_CallMethod((PyObject *)kernel, "_captured", "KN",
                                              (unsigned long long)(uintptr_t)stream,
                                              flat_arguments(&call, arguments)));
    end_call(&call);
    if (slots != stack) PyMem_Free(slots);
    if (!result) return NULL;
    Py_DECREF(result);
    Py_RETURN_NONE;
}

// Puts the arguments in the parameters' order. Returns false unless there is just one for each.
static bool put_in_order(const Kernel *kernel, PyObject *const *arguments, Py_ssize_t positional,
                         PyObject *names, PyObject **ordered) {
    Py_ssize_t count = positional + PyTuple_GET_SIZE(names);
    if (count != kernel->signature.member_count || count > MOST_BY_NAME) return false;
    for (Py_ssize_t index = 0; index < count; index++)
        ordered[index] = index < positional ? arguments[index] : NULL;
    for (Py_ssize_t given = positional; given < count; given++) {
        PyObject *name = PyTuple_GET_ITEM(names, given - positional);
        PyObject *position = PyDict_GetItem(kernel->positions, name);
        Py_ssize_t index = position ? PyLong_AsSsize_t(position) : -1;
        if (index < 0 || index >= count || ordered[index]) return false;
        ordered[index] = arguments[given];
    }
    return true;
}

Py_NO_INLINE static PyObject *launch_by_name(Launch *self, PyObject *const *arguments,
                                             Py_ssize_t positional, PyObject *names) {
    PyObject *ordered[MOST_BY_NAME];
    Py_ssize_t count = positional + PyTuple_GET_SIZE(names);
    if (put_in_order(self->kernel, arguments, positional, names, ordered))
        return launch_with(self, ordered, count);
    return PyObject_CallMethod((PyObject *)self->kernel, "_launch_by_name", "ONO", self,
                               tuple_of(arguments, count), names);
}

// Every launch starts here.
static PyObject *Launch_call(Launch *self, PyObject *const *arguments, size_t flags,
                             PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    PyObject *result;
    Py_BEGIN_CRITICAL_SECTION(self->kernel);
    result = names && PyTuple_GET_SIZE(names) ? launch_by_name(self, arguments, count, names)
                                              : launch_with(self, arguments, count);
    Py_END_CRITICAL_SECTION();
    return result;
}

static PyObject *Launch_submit(Launch *self, PyObject *args) {
    unsigned long long stream, twin = 0;
    PyObject *arguments, *others, *keep, *result = NULL;
    if (!PyArg_ParseTuple(args, "KO!SO!|K", &stream, &PyTuple_Type, &arguments, &others,
                          &PyList_Type, &keep, &twin))
        return NULL;
    void *stack[STACK_BYTES / sizeof(void *)], **slots = slots_for(self->kernel, stack);
    if (!slots) return NULL;

    Call call;
    begin_call(&call, self->kernel);
    Py_BEGIN_CRITICAL_SECTION(self->kernel);
    Outcome outcome = UNUSUAL;
    if (PyTuple_GET_SIZE(arguments) == self->kernel->signature.member_count)
        outcome = pack(&call, PySequence_Fast_ITEMS(arguments), slots);
    if (outcome == PACKED && !call.pending_count && twin)
        result = enqueue_twin(self, (void *)(uintptr_t)stream, slots, (void *)(uintptr_t)twin);
    else if (outcome == PACKED && !call.pending_count)
        result = enqueue_ordered(self, (void *)(uintptr_t)stream, slots,
                                 (void **)PyBytes_AS_STRING(others),
                                 Py_SIZE(others) / sizeof(void *), objects_in(keep));
    else if (outcome != FAILED)
        PyErr_SetString(PyExc_SystemError, "_submit takes checked arguments only");
    Py_END_CRITICAL_SECTION();
    end_call(&call);
    if (slots != stack) PyMem_Free(slots);
    return result;
}

// Returns a launch with the default settings. The caller gives it its grid and block.
static Launch *new_launch(Kernel *kernel, PyObject *settings) {
    Launch *self = PyObject_GC_New(Launch, LaunchType);
    if (!self) return NULL;
    self->call = (vectorcallfunc)Launch_call;
    self->kernel = (Kernel *)Py_NewRef((PyObject *)kernel);
    self->settings = Py_NewRef(settings);
    self->config = (LaunchConfig){.attributes = self->attributes};
    self->carveout = -1;
    self->has_stream = false;
    self->ordered = true;
    PyObject_GC_Track(self);
    return self;
}

// A cluster of zeros is none. The config must have room for MOST_ATTRIBUTES.
static void add_attributes(LaunchConfig *config, const unsigned cluster[3], bool cooperative,
                           bool programmatic) {
    LaunchAttribute *end = config->attributes;
    if (cluster[0])
        *end++ = (LaunchAttribute){LAUNCH_CLUSTER, {cluster[0], cluster[1], cluster[2]}};
    if (cooperative) *end++ = (LaunchAttribute){LAUNCH_COOPERATIVE, {1}};
    if (programmatic) *end++ = (LaunchAttribute){LAUNCH_PROGRAMMATIC, {1}};
    config->attribute_count = end - config->attributes;
}

static int Launch_traverse(Launch *self, visitproc visit, void *arg) {
    Py_VISIT(self->kernel);
    Py_VISIT(self->settings);
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static void Launch_dealloc(Launch *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->kernel);
    Py_DECREF(self->settings);
    free_object((PyObject *)self);
}

static PyType_Spec launch_spec = {
    "cukiln.Launch", sizeof(Launch), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_HAVE_VECTORCALL |
        Py_TPFLAGS_HAVE_GC,
    (PyType_Slot[]){
        {Py_tp_doc, "A kernel with its grid, block and settings. Call it with the arguments."},
        {Py_tp_call, PyVectorcall_Call},
        {Py_tp_members,
         (PyMemberDef[]){
             {"__vectorcalloffset__", T_PYSSIZET, offsetof(Launch, call), READONLY, NULL}, {0}}},
        {Py_tp_traverse, Launch_traverse},
        {Py_tp_dealloc, Launch_dealloc},
        {Py_tp_methods,
         (PyMethodDef[]){{"_submit", (PyCFunction)Launch_submit, METH_VARARGS, NULL}, {0}}},
        {0}}};
