// The launch path.
//
// It accepts only what is plainly right: an exact Python number in range, or a contiguous array
// on the right device whose type Python has approved for that parameter before. Anything else goes
// to the methods of `Kernel` in kernel.py, which hold the rules and the error messages.
#include <Python.h>
#include <structmember.h>

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "abi.h"

enum { SLOT_ALIGNMENT = 16, STACK_BYTES = 1024 };
enum { NO_DTYPE = 0, ANY_DTYPE = UINT32_MAX };

typedef struct {
    // 'p'ointer, signed 'i'nteger, 'u'nsigned, integer of either sig'n', 'f'loat, 'b'ool, '?' for
    // an integer or a float, or 'x' for the rest
    int kind;
    int takes_arrays, writes;
    Py_ssize_t size, offset;
    uint64_t misalignment;  // the address bits that must be clear
    uint32_t dtype;         // the last one that Python approved
    PyObject *type, *framework;  // of the last array passed; `frameworks` keeps both alive
    DLExchangeTable *table;
} Parameter;

typedef struct {
    PyObject_HEAD
    Driver driver;
    void *context, *function;
    PyObject *code;  // keeps `function` loaded
    int device, carveout;
    Py_ssize_t count, bytes;
    Parameter *parameters;
} Kernel;

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Kernel *kernel;
    PyObject *settings;  // for Python: a Settings, or the key of `kernel[grid, block]`
    LaunchConfig config;
    LaunchAttribute attributes[3];
    int carveout, has_stream, ordered;
} Launch;

// Device memory of cukiln's own: the base of `Buffer`.
typedef struct {
    PyObject_HEAD
    unsigned long long address;
    int device;
    unsigned dtype;
} Memory;

// An array or address that the user has excused from some checks.
typedef struct {
    PyObject_HEAD
    PyObject *target;
    char any_dtype;
} Relaxed;

typedef struct {
    uint64_t address;
    int device_type, device;
    uint32_t dtype;
    bool contiguous, read_only, copied;
} View;

// The stream that a call's arrays belong to, and the last framework that was asked for it.
typedef struct {
    PyObject *framework;
    void *stream;
} Affinity;

// What a launch needs when its arrays belong to other streams than its own.
typedef struct {
    void **streams;
    Py_ssize_t count;
    PyObject *keep;  // what must stay alive until the kernel is done, or None
} Ordering;

typedef enum { FAILED = -1, UNUSUAL, PACKED } Outcome;

// The fields of `Framework` in frameworks.py.
enum { TABLE, EXPORT, CURRENT_STREAM, DTYPE_CODES };

static PyTypeObject *KernelType, *LaunchType, *MemoryType, *RelaxedType;
static PyObject *frameworks;  // array type -> Framework, filled by Python
static bool bypassed;         // every launch goes through Python: debugging, or after a fork

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
}

// ---- Reading arrays

static View view_of(const DLTensor *tensor, uint64_t flags) {
    bool dense = true, empty = false;
    int64_t step = 1;
    for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
        dense &= tensor->shape[axis] == 1 || tensor->strides[axis] == step;
        empty |= tensor->shape[axis] == 0;
        step *= tensor->shape[axis];
    }
    return (View){(uintptr_t)tensor->data + tensor->byte_offset, tensor->device_type,
                  tensor->device_id, tensor->dtype, dense || empty,
                  flags & DL_READ_ONLY, flags & DL_COPIED};
}

// The capsule is left unconsumed, so dropping it releases the export.
static int read_capsule(PyObject *capsule, View *view) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        *view = view_of(PyCapsule_GetPointer(capsule, "dltensor"), 0);
        return 0;
    }
    DLVersionedTensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!versioned) return -1;
    if (versioned->major != 1) {
        PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", versioned->major);
        return -1;
    }
    *view = view_of(&versioned->tensor, versioned->flags);
    return 0;
}

// An array's address, device, NumPy dtype and whether it is contiguous.
static int read_fields(PyObject *fields, PyObject *dtype_codes, View *view) {
    PyObject *code = PyObject_GetItem(dtype_codes, PyTuple_GET_ITEM(fields, 2));
    if (!code) return -1;
    *view = (View){PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(fields, 0)), DL_CUDA,
                   PyLong_AsLong(PyTuple_GET_ITEM(fields, 1)), PyLong_AsUnsignedLong(code),
                   .contiguous = PyTuple_GET_ITEM(fields, 3) == Py_True};
    Py_DECREF(code);
    return PyErr_Occurred() ? -1 : 0;
}

static DLExchangeTable *table_of(PyObject *framework) {
    return PyLong_AsVoidPtr(PyTuple_GET_ITEM(framework, TABLE));
}

static int read_array(PyObject *framework, DLExchangeTable *table, PyObject *array, View *view) {
    if (table) {
        DLTensor tensor;
        if (table->view(array, &tensor) != 0) return -1;
        *view = view_of(&tensor, 0);
        return 0;
    }
    PyObject *export = PyObject_CallOneArg(PyTuple_GET_ITEM(framework, EXPORT), array);
    if (!export) return -1;
    PyObject *codes = PyTuple_GET_ITEM(framework, DTYPE_CODES);
    int status = codes == Py_None ? read_capsule(export, view) : read_fields(export, codes, view);
    Py_DECREF(export);
    return status;
}

static int read_stream(PyObject *framework, DLExchangeTable *table, int device, void **stream) {
    if (table) return table->current_stream(DL_CUDA, device, stream);
    PyObject *handle =
        PyObject_CallFunction(PyTuple_GET_ITEM(framework, CURRENT_STREAM), "i", device);
    if (!handle) return -1;
    *stream = PyLong_AsVoidPtr(handle);
    Py_DECREF(handle);
    return PyErr_Occurred() ? -1 : 0;
}

// ---- Packing arguments

// Python will meet the same error again and explain it; an interrupt must get through.
static Outcome leave_to_python(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
    PyErr_Clear();
    return UNUSUAL;
}

static bool denies(PyObject *array, const char *question) {
    PyObject *answer = PyObject_CallMethod(array, question, NULL);
    if (!answer) PyErr_Clear();
    Py_XDECREF(answer);
    return answer == Py_False;
}

static Outcome pack_pointer(Kernel *kernel, Parameter *parameter, PyObject *value,
                            uint64_t *address, Affinity *affinity) {
    bool any_layout = Py_IS_TYPE(value, RelaxedType), any_dtype = false;
    if (any_layout) {
        any_dtype = ((Relaxed *)value)->any_dtype;
        value = ((Relaxed *)value)->target;
    }
    if (value == Py_None || (any_dtype && PyLong_CheckExact(value))) {
        *address = value == Py_None ? 0 : PyLong_AsUnsignedLongLong(value);
        return PyErr_Occurred() ? leave_to_python() : PACKED;
    }

    View view;
    PyObject *type = (PyObject *)Py_TYPE(value), *framework = parameter->framework;
    if (type != parameter->type && (framework = PyDict_GetItem(frameworks, type))) {
        parameter->type = type;
        parameter->framework = framework;
        parameter->table = table_of(framework);
    }
    DLExchangeTable *table = parameter->table;
    if (framework) {
        if (read_array(framework, table, value, &view) != 0) return leave_to_python();
        // A table does not tell that a tensor, or its imaginary part, is conjugated lazily.
        if (table && (view.dtype & 0xFF) == DL_COMPLEX && !denies(value, "is_conj")) return UNUSUAL;
        if (table && !view.contiguous && !denies(value, "is_neg")) return UNUSUAL;
    } else if (PyObject_TypeCheck(value, MemoryType)) {
        Memory *memory = (Memory *)value;
        view = (View){memory->address, DL_CUDA, memory->device, memory->dtype, .contiguous = true};
    } else {
        return UNUSUAL;
    }
    bool plainly_right =
        view.device_type == DL_CUDA && view.device == kernel->device &&
        (any_dtype || parameter->dtype == ANY_DTYPE || view.dtype == parameter->dtype) &&
        (any_layout || view.contiguous) && !(view.address & parameter->misalignment) &&
        !((view.read_only || view.copied) && parameter->writes);
    if (!plainly_right) return UNUSUAL;

    if (framework && framework != affinity->framework) {
        void *stream;
        if (read_stream(framework, table, kernel->device, &stream) != 0) return leave_to_python();
        if (affinity->framework && stream != affinity->stream) return UNUSUAL;
        *affinity = (Affinity){framework, stream};
    }
    *address = view.address;
    return PACKED;
}

static bool pack_number(const Parameter *parameter, PyObject *value, char *slot) {
    long long integer = 0;
    bool is_integer = PyLong_CheckExact(value) || PyBool_Check(value);
    if (is_integer) {
        int overflow;
        integer = PyLong_AsLongLongAndOverflow(value, &overflow);
        if (overflow) return false;
    }
    int kind = parameter->kind;
    if (kind == '?') kind = is_integer ? 'n' : 'f';
    if (kind == 'n') kind = integer < 0 ? 'i' : 'u';
    if (kind == 'f') {
        if (!is_integer && !PyFloat_CheckExact(value)) return false;
        double number = is_integer ? (double)integer : PyFloat_AS_DOUBLE(value);
        if (parameter->size == sizeof(double)) {
            *(double *)slot = number;
            return true;
        }
        if (isfinite(number) && fabs(number) > FLT_MAX) return false;
        *(float *)slot = (float)number;
        return true;
    }
    if (!is_integer || kind == 'x') return false;
    int bits = kind == 'b' ? 1 : 8 * (int)parameter->size - (kind == 'i');
    if (integer < 0 && kind != 'i') return false;
    if (bits < 63 && (integer < 0 ? ~integer : integer) >> bits) return false;
    *(long long *)slot = integer;  // little-endian: the driver reads only the low bytes
    return true;
}

static Outcome pack_in_python(Kernel *kernel, Py_ssize_t index, PyObject *value, char *slot) {
    PyObject *bytes = PyObject_CallMethod((PyObject *)kernel, "_pack", "nO", index, value);
    if (!bytes) return FAILED;
    bool fits = PyBytes_Check(bytes) && PyBytes_Size(bytes) == kernel->parameters[index].size;
    if (fits) memcpy(slot, PyBytes_AsString(bytes), PyBytes_Size(bytes));
    else PyErr_SetString(PyExc_SystemError, "_pack returned the wrong number of bytes");
    Py_DECREF(bytes);
    return fits ? PACKED : FAILED;
}

// `slots` is followed by the memory that they point into.
static Outcome pack(Kernel *kernel, PyObject *const *arguments, void **slots, Affinity *affinity) {
    Outcome outcome = PACKED;
    for (Py_ssize_t index = 0; index < kernel->count && outcome == PACKED; index++) {
        Parameter *parameter = &kernel->parameters[index];
        PyObject *value = arguments[index];
        char *slot = slots[index] = (char *)(slots + kernel->count) + parameter->offset;
        bool is_value = PyLong_Check(value) || PyFloat_CheckExact(value) || PyBytes_Check(value);
        if (parameter->kind == 'p' || (parameter->takes_arrays && !is_value))
            outcome = pack_pointer(kernel, parameter, value, (uint64_t *)slot, affinity);
        else if (!pack_number(parameter, value, slot))
            outcome = pack_in_python(kernel, index, value, slot);
    }
    return outcome;
}

// ---- Launch

// One launch, as the driver is given it while the GIL is released.
typedef struct {
    const Driver *driver;
    void *context, *function, **slots;
    LaunchConfig config;
    const int *new_carveout;
    const Ordering *ordering;  // set to NULL if it turns out not to apply
    void *event;
    bool joins;  // whether the other streams then wait for the kernel
} Dispatch;

static int launch_now(const Dispatch *it) {
    if (it->new_carveout) {
        int status = it->driver->set_attribute(it->function, FUNCTION_CARVEOUT, *it->new_carveout);
        if (status) return status;
    }
    return it->driver->launch(&it->config, it->function, it->slots, NULL);
}

// Leaves the event recorded after the kernel.
static int launch_in_order(Dispatch *it) {
    const Driver *driver = it->driver;
    const Ordering *others = it->ordering;
    void *stream = it->config.stream;
    // A capture cannot depend on work outside it, and its kernels run at some later time. The
    // default stream is never captured, and even asking about it can break another's capture.
    int capturing = 0, status = stream ? driver->is_capturing(stream, &capturing) : 0;
    if (capturing) return it->ordering = NULL, launch_now(it);
    for (Py_ssize_t index = 0; index < others->count && !status; index++) {
        status = driver->record(it->event, others->streams[index]);
        if (!status) status = driver->wait(stream, it->event, 0);
    }
    if (!status) status = launch_now(it);
    if (!status) status = driver->record(it->event, stream);
    for (Py_ssize_t index = 0; it->joins && index < others->count && !status; index++)
        status = driver->wait(others->streams[index], it->event, 0);
    return status;
}

static int launch_in_context(Dispatch *it) {
    void *current = NULL;
    int status = it->driver->get_context(&current);
    if (!status && current != it->context) status = it->driver->push_context(it->context);
    if (status) return status;
    status = it->ordering ? launch_in_order(it) : launch_now(it);
    if (current != it->context) it->driver->pop_context(&current);
    return status;
}

static PyObject *enqueue(Launch *self, void *stream, void **slots, const Ordering *ordering) {
    Kernel *kernel = self->kernel;
    PyObject *event = ordering ? PyObject_CallMethod((PyObject *)kernel, "_take_event", NULL) : NULL;
    if (ordering && !event) return NULL;
    Dispatch dispatch = {&kernel->driver, kernel->context, kernel->function, slots, self->config,
                   self->carveout == kernel->carveout ? NULL : &self->carveout, ordering,
                   event ? PyLong_AsVoidPtr(event) : NULL, !self->has_stream};
    dispatch.config.stream = stream;
    kernel->carveout = self->carveout;

    PyObject *code = Py_XNewRef(kernel->code);  // another thread may swap it meanwhile
    int status;
    Py_BEGIN_ALLOW_THREADS  // a full queue blocks, and a host callback in it may need the GIL
    status = launch_in_context(&dispatch);
    Py_END_ALLOW_THREADS
    Py_XDECREF(code);

    if (event) {
        PyObject *keep = dispatch.ordering && !status ? ordering->keep : Py_None;
        PyObject *held = PyObject_CallMethod((PyObject *)kernel, "_hold", "NKO", event,
                                             (unsigned long long)(uintptr_t)stream, keep);
        if (!held) return NULL;
        Py_DECREF(held);
    }
    if (!status) Py_RETURN_NONE;
    return PyObject_CallMethod((PyObject *)kernel, "_refused", "Oi", self->settings, status);
}

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t index = 0; tuple && index < count; index++)
        PyTuple_SET_ITEM(tuple, index, Py_NewRef(items[index]));
    return tuple;
}

// Room for a call's slots: the caller's own `stack` if they fit, or else memory to free.
static void **slots_for(const Kernel *kernel, void **stack) {
    void **slots = kernel->bytes <= STACK_BYTES ? stack : PyMem_Malloc(kernel->bytes);
    return slots ? slots : (void **)PyErr_NoMemory();
}

static PyObject *Launch_call(Launch *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    Kernel *kernel = self->kernel;
    if (keywords && PyTuple_GET_SIZE(keywords))
        return PyObject_CallMethod((PyObject *)kernel, "_refuse_keywords", "(O)", keywords);
    void *stack[STACK_BYTES / sizeof(void *)], **slots = slots_for(kernel, stack);
    if (!slots) return NULL;

    Affinity affinity = {0};
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    Outcome outcome = UNUSUAL;
    if (!bypassed && count == kernel->count) outcome = pack(kernel, arguments, slots, &affinity);
    void *stream = self->has_stream ? self->config.stream : affinity.stream;
    bool is_foreign = self->ordered && affinity.framework && affinity.stream != stream;

    PyObject *result = NULL, *tuple;
    if (outcome == PACKED && !is_foreign) {
        result = enqueue(self, stream, slots, NULL);
    } else if (outcome != FAILED && (tuple = tuple_of(arguments, count))) {
        result = outcome == PACKED
                     ? enqueue(self, stream, slots, &(Ordering){&affinity.stream, 1, tuple})
                     : PyObject_CallMethod((PyObject *)kernel, "_launch_checked", "OOO", self,
                                           self->settings, tuple);
        Py_DECREF(tuple);
    }
    if (slots != stack) PyMem_Free(slots);
    return result;
}

static PyObject *Launch_submit(Launch *self, PyObject *args) {
    unsigned long long stream;
    PyObject *arguments, *others, *keep, *result = NULL;
    if (!PyArg_ParseTuple(args, "KO!SO", &stream, &PyTuple_Type, &arguments, &others, &keep))
        return NULL;
    void *stack[STACK_BYTES / sizeof(void *)], **slots = slots_for(self->kernel, stack);
    if (!slots) return NULL;

    Outcome outcome = UNUSUAL;
    if (PyTuple_GET_SIZE(arguments) == self->kernel->count)
        outcome = pack(self->kernel, PySequence_Fast_ITEMS(arguments), slots, &(Affinity){0});
    Ordering ordering = {(void **)PyBytes_AS_STRING(others), Py_SIZE(others) / sizeof(void *), keep};
    if (outcome == PACKED)
        result = enqueue(self, (void *)(uintptr_t)stream, slots,
                         ordering.count || keep != Py_None ? &ordering : NULL);
    else if (outcome == UNUSUAL)
        PyErr_SetString(PyExc_SystemError, "_submit takes checked arguments only");
    if (slots != stack) PyMem_Free(slots);
    return result;
}

static Launch *new_launch(Kernel *kernel, PyObject *settings) {
    Launch *self = (Launch *)PyType_GenericAlloc(LaunchType, 0);
    if (!self) return NULL;
    self->call = (vectorcallfunc)Launch_call;
    self->kernel = (Kernel *)Py_NewRef((PyObject *)kernel);
    self->settings = Py_NewRef(settings);
    self->config.attributes = self->attributes;
    self->carveout = -1;
    return self;
}

static void add_attribute(Launch *self, int id, unsigned x, unsigned y, unsigned z) {
    self->attributes[self->config.attribute_count++] = (LaunchAttribute){id, {x, y, z}};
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

// ---- Kernel

static int Kernel_init(Kernel *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_buffer driver;
    unsigned long long context;
    PyObject *specs;
    if (!PyArg_ParseTuple(args, "y*KiO!", &driver, &context, &self->device, &PyList_Type, &specs))
        return -1;
    bool usable = driver.len == sizeof(Driver) && !self->parameters;
    if (usable) memcpy(&self->driver, driver.buf, sizeof(Driver));
    PyBuffer_Release(&driver);
    if (!usable) return PyErr_SetString(PyExc_SystemError, "a Kernel is set up once"), -1;

    Py_ssize_t count = PyList_Size(specs), offset = 0;
    if (!(self->parameters = PyMem_Calloc(count + 1, sizeof(Parameter)))) return PyErr_NoMemory(), -1;
    for (Py_ssize_t index = 0; index < count; index++) {
        Parameter *it = &self->parameters[index];
        Py_ssize_t alignment;
        int any_dtype;
        if (!PyArg_ParseTuple(PyList_GetItem(specs, index), "Cnnppp", &it->kind, &it->size,
                              &alignment, &it->takes_arrays, &it->writes, &any_dtype))
            return -1;
        it->misalignment = alignment ? alignment - 1 : 0;
        it->dtype = any_dtype ? ANY_DTYPE : NO_DTYPE;
        it->offset = offset;
        offset += (it->size + SLOT_ALIGNMENT) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    }
    self->context = (void *)(uintptr_t)context;
    self->count = count;
    self->bytes = count * sizeof(void *) + offset;
    return 0;
}

static PyObject *Kernel_bind(Kernel *self, PyObject *args) {
    unsigned long long function;
    PyObject *code, *previous = self->code;
    if (!PyArg_ParseTuple(args, "KO", &function, &code)) return NULL;
    self->function = (void *)(uintptr_t)function;
    self->code = Py_NewRef(code);
    self->carveout = -1;
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

static PyObject *Kernel_approve(Kernel *self, PyObject *args) {
    Py_ssize_t index;
    unsigned dtype;
    if (!PyArg_ParseTuple(args, "nI", &index, &dtype)) return NULL;
    if (index >= 0 && index < self->count && self->parameters[index].dtype != ANY_DTYPE)
        self->parameters[index].dtype = dtype;
    Py_RETURN_NONE;
}

static PyObject *Kernel_prepare(Kernel *self, PyObject *args) {
    PyObject *settings, *stream;
    LaunchConfig config;
    unsigned *grid = config.grid, *block = config.block, cluster[3];
    int cooperative, programmatic, carveout, ordered;
    if (!PyArg_ParseTuple(args, "O(III)(III)IO(III)ppip", &settings, grid, grid + 1, grid + 2,
                          block, block + 1, block + 2, &config.shared_bytes, &stream, cluster,
                          cluster + 1, cluster + 2, &cooperative, &programmatic, &carveout, &ordered))
        return NULL;
    config.stream = stream == Py_None ? NULL : PyLong_AsVoidPtr(stream);
    Launch *launch = PyErr_Occurred() ? NULL : new_launch(self, settings);
    if (!launch) return NULL;
    config.attributes = launch->attributes;
    config.attribute_count = 0;
    launch->config = config;
    launch->carveout = carveout;
    launch->has_stream = stream != Py_None;
    launch->ordered = ordered;
    if (cluster[0]) add_attribute(launch, LAUNCH_CLUSTER, cluster[0], cluster[1], cluster[2]);
    if (cooperative) add_attribute(launch, LAUNCH_COOPERATIVE, 1, 0, 0);
    if (programmatic) add_attribute(launch, LAUNCH_PROGRAMMATIC, 1, 0, 0);
    return (PyObject *)launch;
}

// Reads a positive int, or a tuple of up to three. The driver checks them against its limits.
static bool read_shape(PyObject *value, unsigned shape[3]) {
    bool is_tuple = PyTuple_CheckExact(value);
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(value) : 1;
    if (count < 1 || count > 3) return false;
    shape[1] = shape[2] = 1;
    for (Py_ssize_t axis = 0; axis < count; axis++) {
        PyObject *item = is_tuple ? PyTuple_GET_ITEM(value, axis) : value;
        int overflow;
        long long extent = PyLong_CheckExact(item) ? PyLong_AsLongLongAndOverflow(item, &overflow) : 0;
        if (extent < 1 || extent > INT32_MAX) return false;
        shape[axis] = (unsigned)extent;
    }
    return true;
}

static PyObject *Kernel_subscript(Kernel *self, PyObject *key) {
    unsigned grid[3], block[3];
    if (!PyTuple_CheckExact(key) || PyTuple_GET_SIZE(key) != 2 ||
        !read_shape(PyTuple_GET_ITEM(key, 0), grid) || !read_shape(PyTuple_GET_ITEM(key, 1), block))
        return PyObject_CallMethod((PyObject *)self, "_configure_key", "(O)", key);
    Launch *launch = new_launch(self, key);
    if (!launch) return NULL;
    memcpy(launch->config.grid, grid, sizeof grid);
    memcpy(launch->config.block, block, sizeof block);
    return (PyObject *)launch;
}

static void Kernel_dealloc(Kernel *self) {
    Py_XDECREF(self->code);
    PyMem_Free(self->parameters);
    free_object((PyObject *)self);
}

// ---- Relaxed, and the module's functions

static PyObject *Relaxed_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *target;
    int any_dtype;
    if (!PyArg_ParseTuple(args, "Op", &target, &any_dtype)) return NULL;
    Relaxed *self = (Relaxed *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->target = Py_NewRef(target);
    self->any_dtype = (char)any_dtype;
    return (PyObject *)self;
}

static void Relaxed_dealloc(Relaxed *self) {
    Py_DECREF(self->target);
    free_object((PyObject *)self);
}

static PyObject *view_as_tuple(const View *view) {
    return Py_BuildValue("KiiINN", (unsigned long long)view->address, view->device_type,
                         view->device, view->dtype, PyBool_FromLong(view->contiguous),
                         PyBool_FromLong(view->read_only || view->copied));
}

static PyObject *py_read_array(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *framework, *array;
    View view;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &framework, &array)) return NULL;
    return read_array(framework, table_of(framework), array, &view) == 0 ? view_as_tuple(&view) : NULL;
}

static PyObject *py_read_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
    View view;
    return read_capsule(capsule, &view) == 0 ? view_as_tuple(&view) : NULL;
}

static PyObject *py_read_stream(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *framework;
    int device;
    void *stream;
    if (!PyArg_ParseTuple(args, "O!i", &PyTuple_Type, &framework, &device)) return NULL;
    return read_stream(framework, table_of(framework), device, &stream) == 0 ? PyLong_FromVoidPtr(stream) : NULL;
}

static PyObject *py_exchange_table(PyObject *Py_UNUSED(module), PyObject *capsule) {
    DLExchangeTable *table = NULL;
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
        table = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    while (table && table->major != 1) table = table->previous;
    return PyLong_FromVoidPtr(table && table->view ? table : NULL);
}

static PyObject *py_bypass(PyObject *Py_UNUSED(module), PyObject *flag) {
    bypassed = flag == Py_True;
    Py_RETURN_NONE;
}

// ---- Tables. _launcher.pyi documents these names.

static PyType_Spec kernel_spec = {
    "cukiln.runtime._launcher.Kernel", sizeof(Kernel), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){
        {Py_tp_init, Kernel_init},
        {Py_tp_dealloc, Kernel_dealloc},
        {Py_mp_subscript, Kernel_subscript},
        {Py_tp_methods, (PyMethodDef[]){
            {"_bind", (PyCFunction)Kernel_bind, METH_VARARGS, NULL},
            {"_approve", (PyCFunction)Kernel_approve, METH_VARARGS, NULL},
            {"_prepare", (PyCFunction)Kernel_prepare, METH_VARARGS, NULL},
            {0}}},
        {0}}};

static PyType_Spec launch_spec = {
    "cukiln.Launch", sizeof(Launch), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_HAVE_VECTORCALL |
        Py_TPFLAGS_HAVE_GC,
    (PyType_Slot[]){
        {Py_tp_doc, "A kernel with its grid, block and settings. Call it with the arguments."},
        {Py_tp_call, PyVectorcall_Call},
        {Py_tp_members, (PyMemberDef[]){
            {"__vectorcalloffset__", T_PYSSIZET, offsetof(Launch, call), READONLY, NULL},
            {0}}},
        {Py_tp_traverse, Launch_traverse},
        {Py_tp_dealloc, Launch_dealloc},
        {Py_tp_methods, (PyMethodDef[]){
            {"_submit", (PyCFunction)Launch_submit, METH_VARARGS, NULL},
            {0}}},
        {0}}};

static PyType_Spec memory_spec = {
    "cukiln.runtime._launcher.Memory", sizeof(Memory), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){
        {Py_tp_members, (PyMemberDef[]){
            {"_address", T_ULONGLONG, offsetof(Memory, address), 0, NULL},
            {"_device", T_INT, offsetof(Memory, device), 0, NULL},
            {"_dtype", T_UINT, offsetof(Memory, dtype), 0, NULL},
            {0}}},
        {0}}};

static PyType_Spec relaxed_spec = {
    "cukiln.runtime._launcher.Relaxed", sizeof(Relaxed), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, Relaxed_new},
        {Py_tp_dealloc, Relaxed_dealloc},
        {Py_tp_members, (PyMemberDef[]){
            {"target", T_OBJECT, offsetof(Relaxed, target), READONLY, NULL},
            {"any_dtype", T_BOOL, offsetof(Relaxed, any_dtype), READONLY, NULL},
            {0}}},
        {0}}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "cukiln.runtime._launcher", .m_size = -1,
    .m_methods = (PyMethodDef[]){
        {"read_array", py_read_array, METH_VARARGS, NULL},
        {"read_capsule", py_read_capsule, METH_O, NULL},
        {"read_stream", py_read_stream, METH_VARARGS, NULL},
        {"exchange_table", py_exchange_table, METH_O, NULL},
        {"bypass", py_bypass, METH_O, NULL},
        {0}}};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__launcher(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (frameworks = PyDict_New()) &&
        PyModule_AddObjectRef(module, "frameworks", frameworks) == 0 &&
        add_type(module, &kernel_spec, &KernelType) && add_type(module, &launch_spec, &LaunchType) &&
        add_type(module, &memory_spec, &MemoryType) && add_type(module, &relaxed_spec, &RelaxedType))
        return module;
    Py_XDECREF(module);
    return NULL;
}
