// The handler through which XLA launches a kernel, for JAX. It runs without Python or the GIL,
// unless launches are being sanitized.
//
// One handler serves every kernel. All that it needs is in the call's one attribute, which
// launch/frozen.py writes: a `FrozenLaunch`, each argument's bytes, and the `Address`es.
#pragma once

#include <Python.h>
#include <alloca.h>
#include <stdatomic.h>

#include "kernel.h"
#include "xla_abi.h"

typedef struct {
    uint64_t kernel_id, shapes_digest;  // the second only tells launches apart, for Python
    uint32_t grid[3], block[3], shared_bytes, cluster[3], cooperative, programmatic;
    int32_t carveout;
    uint32_t address_count;
} FrozenLaunch;

// The place in an argument for a buffer's address. The results are counted after the operands.
typedef struct {
    uint32_t argument, offset, buffer;
} Address;

// XLA never says that a compiled function is gone, so a kernel stays in this list for good.
typedef struct Pinned {
    uint64_t id;
    Kernel *kernel;
    struct Pinned *next;
} Pinned;

static _Atomic(Pinned *) pinned_kernels;
static PyObject *run_sanitized;  // in launch/frozen.py

static Kernel *find_pinned(uint64_t id) {
    Pinned *pinned = pinned_kernels;
    while (pinned && pinned->id != id) pinned = pinned->next;
    return pinned ? pinned->kernel : NULL;
}

// ---- Calls to XLA

#define XLA_HEADER(type, last) {offsetof(type, last) + sizeof(((type *)0)->last), NULL}

static void *xla_error_of(const XlaApi *api, const char *message) {
    XlaErrorRequest request = {XLA_HEADER(XlaErrorRequest, code), message, XLA_FAILED_PRECONDITION};
    return api->create_error(&request);
}

__attribute__((format(printf, 2, 3))) static void *xla_error(const XlaApi *api, const char *format,
                                                             ...) {
    char message[400];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return xla_error_of(api, message);
}

static bool is_known(XlaVersion version) {
    return version.major == XLA_MAJOR && version.minor >= XLA_OLDEST_MINOR &&
           version.minor <= XLA_NEWEST_MINOR;
}

// Answers the call that XLA makes when the handler is registered. An unknown version is refused
// only at a launch, since the error from a registration may never reach the user.
static void describe_handler(const XlaApi *api, XlaMetadata *metadata) {
    int minor = XLA_OLDEST_MINOR;  // which gives this call no API
    if (api) minor = is_known(api->version) ? api->version.minor : XLA_NEWEST_MINOR;
    metadata->version = (XlaVersion){XLA_HEADER(XlaVersion, minor), XLA_MAJOR, minor};
    metadata->traits = XLA_CAN_BE_CAPTURED;
}

// Sets `stream`, or returns an error if XLA is not running on the kernel's GPU.
static void *find_stream(const XlaCallFrame *frame, const Kernel *kernel, void **stream) {
    const XlaApi *api = frame->api;
    XlaStreamRequest request = {XLA_HEADER(XlaStreamRequest, stream), frame->context, NULL};
    void *error = api->get_stream(&request);
    if (error) {
        api->destroy_error(&(XlaErrorRelease){XLA_HEADER(XlaErrorRelease, error), error});
        return xla_error(api, "A cukiln function was given host arrays [argument-mismatch]. Fix: "
                              "move them to GPU %d, with a JAX that has CUDA", kernel->device);
    }
    *stream = request.stream;
    XlaDeviceRequest gpu = {XLA_HEADER(XlaDeviceRequest, device), frame->context, kernel->device};
    if (api->header.size >= sizeof *api && (error = api->get_device(&gpu))) return error;
    if (gpu.device == kernel->device) return NULL;
    return xla_error(api, "A cukiln function was given arrays on GPU %d [argument-mismatch]. Fix: "
                          "move them to GPU %d, where its kernel is loaded", gpu.device,
                     kernel->device);
}

// ---- A launch

// Copies the next bytes of the attribute, if it has that many.
static bool take(XlaBytes *bytes, void *destination, size_t size) {
    if (size > bytes->size) return false;
    memcpy(destination, bytes->data, size);
    *bytes = (XlaBytes){bytes->data + size, bytes->size - size};
    return true;
}

// Returns the address of one of the call's operands, or of the results that follow them.
static void *buffer_at(const XlaCallFrame *frame, int64_t index) {
    const XlaBuffers *operands = &frame->operands, *results = &frame->results;
    return index < operands->count ? operands->items[index]->data
                                   : results->items[index - operands->count]->data;
}

// Fills the slots as `pack` does. Returns false if the rest of the attribute does not fit the call.
static bool thaw_arguments(const XlaCallFrame *frame, const Kernel *kernel, XlaBytes rest,
                           uint32_t address_count, void **slots) {
    const Parameter *parameters = kernel->signature.members;
    Py_ssize_t count = kernel->signature.member_count;
    for (Py_ssize_t index = 0; index < count; index++) {
        slots[index] = (char *)(slots + count) + parameters[index].offset;
        if (!take(&rest, slots[index], parameters[index].size)) return false;
    }
    for (Address at; address_count; address_count--) {
        if (!take(&rest, &at, sizeof at) || at.argument >= count ||
            at.offset + sizeof(void *) > (size_t)parameters[at.argument].size ||
            at.buffer >= frame->operands.count + frame->results.count)
            return false;
        void *address = buffer_at(frame, at.buffer);
        memcpy((char *)slots[at.argument] + at.offset, &address, sizeof address);
    }
    return !rest.size;
}

static int launch_frozen(Kernel *kernel, const FrozenLaunch *frozen, void *stream, void **slots) {
    LaunchAttribute attributes[MOST_ATTRIBUTES];
    LaunchConfig config = {.shared_bytes = frozen->shared_bytes, .attributes = attributes};
    memcpy(config.grid, frozen->grid, sizeof config.grid);
    memcpy(config.block, frozen->block, sizeof config.block);
    add_attributes(&config, frozen->cluster, frozen->cooperative, frozen->programmatic);
    Dispatch dispatch = dispatch_for(kernel, &config, &frozen->carveout, stream, slots);
    return launch_in_context(&dispatch);
}

// Turns the Python exception that is set into an error for XLA.
static void *xla_error_of_exception(const XlaApi *api) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    PyObject *text = PyObject_Str(exception);
    const char *message = text ? PyUnicode_AsUTF8(text) : NULL;
    void *error = xla_error_of(api, message ? message : "A sanitized cukiln function failed");
    PyErr_Clear();
    Py_XDECREF(text), Py_XDECREF(type), Py_XDECREF(exception), Py_XDECREF(traceback);
    return error;
}

// Has Python run the launch through its kernel's twin. Returns false if it is still to be made.
static bool launch_frozen_sanitized(const XlaCallFrame *frame, void *stream, void **error) {
    PyGILState_STATE state = PyGILState_Ensure();
    const XlaBytes *frozen = frame->attributes.values[0];
    int64_t count = frame->operands.count + frame->results.count;
    void **addresses = alloca(count * sizeof *addresses);
    for (int64_t index = 0; index < count; index++) addresses[index] = buffer_at(frame, index);
    PyObject *result = PyObject_CallFunction(
        run_sanitized, "y#Ky#", frozen->data, (Py_ssize_t)frozen->size,
        (unsigned long long)(uintptr_t)stream, addresses, (Py_ssize_t)(count * sizeof *addresses));
    if (!result) *error = xla_error_of_exception(frame->api);
    bool is_done = result != Py_False;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return is_done;
}

static void *handle_xla_call(XlaCallFrame *frame) {
    const XlaApi *api = frame->api;
    const XlaExtension *extension = frame->header.extension;
    if (extension && extension->type == XLA_METADATA)
        return describe_handler(api, extension->metadata), NULL;
    if (!is_known(api->version))
        return xla_error(api, "cukiln knows versions %d.%d to %d.%d of XLA's foreign function "
                              "interface, and this JAX has %d.%d [unsupported-framework]. Fix: "
                              "update cukiln, or install another release of JAX",
                         XLA_MAJOR, XLA_OLDEST_MINOR, XLA_MAJOR, XLA_NEWEST_MINOR,
                         api->version.major, api->version.minor);

    const XlaAttributes *attributes = &frame->attributes;
    bool has_bytes = attributes->count == 1 && attributes->types[0] == XLA_STRING;
    XlaBytes rest = has_bytes ? *attributes->values[0] : (XlaBytes){0};
    FrozenLaunch frozen;
    Kernel *kernel = take(&rest, &frozen, sizeof frozen) ? find_pinned(frozen.kernel_id) : NULL;
    void **slots = kernel ? alloca(kernel->bytes) : NULL;  // a kernel takes at most 32 KiB
    if (!kernel || !thaw_arguments(frame, kernel, rest, frozen.address_count, slots))
        return xla_error(api, "This call is of a cukiln function that this process has not traced "
                              "[invalid-operator]. Fix: compile it here, with jax.jit");

    void *stream = NULL, *error = find_stream(frame, kernel, &stream);
    if (error) return error;
    if (PySet_GET_SIZE(sanitize_reasons) && launch_frozen_sanitized(frame, stream, &error))
        return error;
    int status = launch_frozen(kernel, &frozen, stream, slots);
    if (!status) return NULL;
    return xla_error(api, "The driver refused to launch a cukiln function, with CUDA error %d "
                          "[launch-refused]. Fix: run cukiln explain \"CUDA error %d\"", status,
                     status);
}

// ---- For Python

static PyObject *py_xla_handler(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyCapsule_New((void *)handle_xla_call, NULL, NULL);
}

static PyObject *py_pin_kernel(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *kernel, *sanitizer;
    unsigned long long id;
    if (!PyArg_ParseTuple(args, "O!KO", KernelType, &kernel, &id, &sanitizer)) return NULL;
    if (!run_sanitized) run_sanitized = Py_NewRef(sanitizer);
    Pinned *pinned = malloc(sizeof *pinned);
    if (!pinned) return PyErr_NoMemory();
    *pinned = (Pinned){id, (Kernel *)Py_NewRef(kernel), pinned_kernels};
    while (!atomic_compare_exchange_weak(&pinned_kernels, &pinned->next, pinned)) continue;
    Py_RETURN_NONE;
}
