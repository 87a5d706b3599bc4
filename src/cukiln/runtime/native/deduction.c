// Finds the kernel that a template or an overload stands for in one call, without running Python.
//
// A call's arguments are reduced to a key, which has two items for each: its Python type, and a
// detail such as its dtype. Calls with equal keys choose the same kernel, so Python is asked once.
// A tuned kernel chooses its whole launch, so its key also has shapes and some numbers' values.
// This is a module of its own, so that a program with no templates does not load it.
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <structmember.h>

#include "abi.h"
#include "compat.h"
#include "forwarding.h"
#include "objects.h"

typedef struct {
    PyObject_HEAD
    PyObject *choose, *describe;
    PyObject *choices, *last_choice;  // by key. A choice is a tuple of its key and its kernel
    PyObject *watched;  // None, or the positions and names of the arguments whose values count
    int reads_shapes;
} Deducer;

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Deducer *deducer;
    PyObject *grid_and_block, *launches;  // one of them is None
} DeducedLaunch;

enum { KEY, KERNEL };
enum { MOST_CHOICES = 1024, DEEPEST = 32 };

static PyTypeObject *DeducerType, *DeducingType, *DeducedLaunchType, *ForwardingType;
static PyObject *attributes, *frameworks, *deducer_name, *shape_name;

// ---- Keys

// Where a value lies: how deep inside an argument, and whether that argument is watched.
typedef struct {
    int depth;
    bool is_watched;
} Place;

static PyObject *detail_of(Deducer *self, PyObject *value, Place place);

// `keywords` is None, or the names of the last ones among a call's `count` arguments.
static inline Py_ALWAYS_INLINE Place place_of_argument(Deducer *self, Py_ssize_t index,
                                                       Py_ssize_t count, PyObject *keywords) {
    if (self->watched == Py_None) return (Place){0};
    Py_ssize_t keyword = index - count + (keywords == Py_None ? 0 : PyTuple_GET_SIZE(keywords));
    PyObject *label =
        keyword < 0 ? PyLong_FromSsize_t(index) : Py_NewRef(PyTuple_GET_ITEM(keywords, keyword));
    Place place = {.is_watched = !label || PySet_Contains(self->watched, label)};
    Py_XDECREF(label);
    return place;
}

// Returns the key of the members of the value at `outer`, or without that, of a call's arguments.
static PyObject *key_of(Deducer *self, PyObject *const *values, Py_ssize_t count, PyObject *names,
                        const Place *outer) {
    PyObject *key = PyTuple_New(2 * count + 1);
    if (key) PyTuple_SET_ITEM(key, 2 * count, Py_NewRef(names));
    for (Py_ssize_t index = 0; key && index < count; index++) {
        Place place = outer ? (Place){outer->depth + 1, outer->is_watched}
                            : place_of_argument(self, index, count, names);
        PyObject *detail = detail_of(self, values[index], place);
        PyTuple_SET_ITEM(key, 2 * index, Py_NewRef(Py_TYPE(values[index])));
        PyTuple_SET_ITEM(key, 2 * index + 1, detail);
        if (!detail) Py_CLEAR(key);
    }
    return key;
}

// Returns the key of a struct's or a sequence's members, and releases `members` and `names`.
static PyObject *key_of_members(Deducer *self, PyObject *members, PyObject *names, Place place) {
    PyObject *key = NULL;
    if (members && names)
        key = key_of(self, PySequence_Fast_ITEMS(members), Py_SIZE(members), names, &place);
    Py_XDECREF(members);
    Py_XDECREF(names);
    return key;
}

static PyObject *attributes_of(PyObject *value, PyObject *names) {
    PyObject *members = PyTuple_New(PyTuple_GET_SIZE(names));
    for (Py_ssize_t index = 0; members && index < PyTuple_GET_SIZE(names); index++) {
        PyObject *member = PyObject_GetAttr(value, PyTuple_GET_ITEM(names, index));
        PyTuple_SET_ITEM(members, index, member);
        if (!member) Py_CLEAR(members);
    }
    return members;
}

// Tells integers apart as C++ does its literals: `int`, `long long`, or wider.
static PyObject *width_of(PyObject *integer) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    return PyLong_FromLong(overflow ? 2 : value < INT32_MIN || value > INT32_MAX);
}

static PyObject *described(Deducer *self, PyObject *value, Place place) {
    PyObject *arguments[] = {value, place.is_watched ? Py_True : Py_False};
    return PyObject_Vectorcall(self->describe, arguments, 1 + (self->watched != Py_None), NULL);
}

// Returns an array's dtype and shape as bytes, if DLPack's table has them. Otherwise returns NULL,
// with no error. PyTorch's own attributes take three times as long.
static PyObject *packed_layout_of(PyObject *array) {
    PyObject *framework = PyDict_GetItem(frameworks, (PyObject *)Py_TYPE(array)), *packed = NULL;
    DLExchangeTable *table = framework ? PyLong_AsVoidPtr(PyTuple_GET_ITEM(framework, 0)) : NULL;
    DLTensor tensor;
    if (table && table->view(array, &tensor) == 0)
        packed = PyBytes_FromStringAndSize(NULL, sizeof tensor.dtype + tensor.ndim * 8);
    if (!packed) return PyErr_Clear(), NULL;
    char *end = mempcpy(PyBytes_AS_STRING(packed), &tensor.dtype, sizeof tensor.dtype);
    if (tensor.ndim) memcpy(end, tensor.shape, tensor.ndim * 8);
    return packed;
}

// Returns an array's dtype and shape. A watched value with no axes may be a NumPy number.
Py_NO_INLINE static PyObject *dtype_and_shape(Deducer *self, PyObject *value, PyObject *dtype_name,
                                              Place place) {
    PyObject *packed = packed_layout_of(value);
    if (packed) return packed;
    PyObject *shape = PyObject_GetAttr(value, shape_name), *layout = NULL;
    PyObject *dtype = shape ? PyObject_GetAttr(value, dtype_name) : NULL;
    if (dtype && place.is_watched && PyTuple_Check(shape) && !PyTuple_GET_SIZE(shape))
        layout = described(self, value, place);
    else if (dtype)
        layout = PyTuple_Pack(2, dtype, shape);
    Py_XDECREF(shape);
    Py_XDECREF(dtype);
    return layout;
}

static PyObject *detail_of(Deducer *self, PyObject *value, Place place) {
    if (place.is_watched && (PyLong_Check(value) || PyFloat_CheckExact(value)))
        return Py_NewRef(value);
    if (PyLong_CheckExact(value)) return width_of(value);
    if (PyFloat_CheckExact(value) || PyBool_Check(value) || value == Py_None) Py_RETURN_NONE;
    // An entry is never replaced or removed, so the borrowed reference is safe.
    PyObject *names = PyDict_GetItem(attributes, (PyObject *)Py_TYPE(value));
    if (names && PyUnicode_Check(names)) {
        if (!self->reads_shapes) return PyObject_GetAttr(value, names);
        if (self->watched != Py_None) return dtype_and_shape(self, value, names, place);
    }
    if (place.depth < DEEPEST) {
        if (names && PyTuple_Check(names))
            return key_of_members(self, attributes_of(value, names), Py_NewRef(Py_None), place);
        if (PyDict_CheckExact(value))
            return key_of_members(self, PyDict_Values(value), PySequence_Tuple(value), place);
        if (PyTuple_Check(value) || PyList_CheckExact(value))
            return key_of_members(self, PySequence_Tuple(value), Py_NewRef(Py_None), place);
    }
    return described(self, value, place);
}

// ---- Launches

// Tells whether the arguments would give that key, without making one. An error counts as no, since
// `key_of` will meet it again.
static bool has_key(Deducer *self, PyObject *const *arguments, Py_ssize_t count, PyObject *names,
                    PyObject *key) {
    PyObject **items = PySequence_Fast_ITEMS(key);
    bool same = Py_SIZE(key) == 2 * count + 1 && items[2 * count] == names;
    for (Py_ssize_t index = 0; same && index < count; index++, items += 2) {
        if (items[0] != (PyObject *)Py_TYPE(arguments[index])) return false;
        Place place = place_of_argument(self, index, count, names);
        PyObject *detail = detail_of(self, arguments[index], place);
        same = detail == items[1] ||
               (detail && (self->watched != Py_None || PyTuple_CheckExact(detail)) &&
                PyObject_RichCompareBool(detail, items[1], Py_EQ) == 1);
        Py_XDECREF(detail);
    }
    if (!same && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return same;
}

static PyObject *look_up(Deducer *self, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *names) {
    PyObject *key = key_of(self, arguments, count, names, NULL);
    if (!key) return NULL;
    PyObject *choice = PyObject_GetItem(self->choices, key);
    if (!choice && PyErr_ExceptionMatches(PyExc_KeyError)) {
        PyErr_Clear();
        if (PyDict_Size(self->choices) >= MOST_CHOICES) PyDict_Clear(self->choices);
        PyObject *kernel =
            PyObject_CallFunction(self->choose, "NO", tuple_of(arguments, count), names);
        choice = Py_BuildValue("ON", key, kernel);
        if (choice && PyDict_SetItem(self->choices, key, choice) < 0) Py_CLEAR(choice);
    }
    Py_DECREF(key);
    return choice;
}

// Returns a call's choice. Most calls are like the last one.
static PyObject *choice_for(Deducer *self, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *names) {
    PyObject *choice, *replaced;
    Py_BEGIN_CRITICAL_SECTION(self);
    choice = Py_XNewRef(self->last_choice);
    Py_END_CRITICAL_SECTION();
    if (choice && has_key(self, arguments, count, names, PyTuple_GET_ITEM(choice, KEY)))
        return choice;
    Py_XDECREF(choice);
    if (PyErr_Occurred() || !(choice = look_up(self, arguments, count, names))) return NULL;
    Py_BEGIN_CRITICAL_SECTION(self);
    replaced = self->last_choice;
    self->last_choice = Py_NewRef(choice);
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(replaced);
    return choice;
}

static PyObject *DeducedLaunch_call(DeducedLaunch *self, PyObject *const *arguments, size_t flags,
                                    PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *choice = choice_for(self->deducer, arguments, count, keywords ? keywords : Py_None);
    if (!choice) return NULL;
    PyObject *kernel = PyTuple_GET_ITEM(choice, KERNEL);
    PyObject *launch = self->deducer->watched != Py_None ? Py_NewRef(kernel)  // a launch already
                       : self->launches == Py_None ? PyObject_GetItem(kernel, self->grid_and_block)
                                                   : PyObject_GetItem(self->launches, kernel);
    Py_DECREF(choice);
    if (!launch) return NULL;
    PyObject *result = PyObject_Vectorcall(launch, arguments, flags, keywords);
    Py_DECREF(launch);
    return result;
}

static int DeducedLaunch_traverse(DeducedLaunch *self, visitproc visit, void *arg) {
    Py_VISIT(self->deducer);
    Py_VISIT(self->grid_and_block);
    Py_VISIT(self->launches);
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static void DeducedLaunch_dealloc(DeducedLaunch *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->deducer);
    Py_DECREF(self->grid_and_block);
    Py_DECREF(self->launches);
    free_object((PyObject *)self);
}

// ---- Deducer

static PyObject *Deducer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *choose, *describe, *watched = Py_None;
    int reads_shapes;
    if (!PyArg_ParseTuple(args, "OOp|O!", &choose, &describe, &reads_shapes, &PyFrozenSet_Type,
                          &watched))
        return NULL;
    Deducer *self = (Deducer *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->choose = Py_NewRef(choose);
    self->describe = Py_NewRef(describe);
    self->watched = Py_NewRef(watched);
    self->reads_shapes = reads_shapes;
    if (!(self->choices = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *new_launch(Deducer *self, PyObject *grid_and_block, PyObject *launches) {
    DeducedLaunch *launch = (DeducedLaunch *)PyType_GenericAlloc(DeducedLaunchType, 0);
    if (!launch) return NULL;
    launch->call = (vectorcallfunc)DeducedLaunch_call;
    launch->deducer = (Deducer *)Py_NewRef(self);
    launch->grid_and_block = Py_NewRef(grid_and_block);
    launch->launches = Py_NewRef(launches);
    return (PyObject *)launch;
}

static PyObject *Deducing_subscript(PyObject *self, PyObject *grid_and_block) {
    PyObject *deducer = PyObject_GetAttr(self, deducer_name), *launch = NULL;
    if (deducer && Py_IS_TYPE(deducer, DeducerType))
        launch = new_launch((Deducer *)deducer, grid_and_block, Py_None);
    else if (deducer)
        PyErr_SetString(PyExc_SystemError, "_deducer must be a Deducer");
    Py_XDECREF(deducer);
    return launch;
}

static PyObject *Deducer_configured(Deducer *self, PyObject *launches) {
    return new_launch(self, Py_None, launches);
}

static int Deducer_traverse(Deducer *self, visitproc visit, void *arg) {
    Py_VISIT(self->choose);
    Py_VISIT(self->describe);
    Py_VISIT(self->choices);
    Py_VISIT(self->last_choice);
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static void Deducer_dealloc(Deducer *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->choose);
    Py_DECREF(self->describe);
    Py_DECREF(self->watched);
    Py_XDECREF(self->choices);
    Py_XDECREF(self->last_choice);
    free_object((PyObject *)self);
}

// ---- Tables. deduction.pyi documents these names.

static PyType_Spec deducer_spec = {
    "cukiln.runtime.native.deduction.Deducer", sizeof(Deducer), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    (PyType_Slot[]){
        {Py_tp_new, Deducer_new},
        {Py_tp_traverse, Deducer_traverse},
        {Py_tp_dealloc, Deducer_dealloc},
        {Py_tp_methods,
         (PyMethodDef[]){{"configured", (PyCFunction)Deducer_configured, METH_O, NULL}, {0}}},
        {0}}};

static PyType_Spec deducing_spec = {
    "cukiln.runtime.native.deduction.Deducing", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){{Py_mp_subscript, Deducing_subscript}, {0}}};

static PyType_Spec launch_spec = {
    "cukiln.runtime.native.deduction.DeducedLaunch", sizeof(DeducedLaunch), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_HAVE_VECTORCALL |
        Py_TPFLAGS_HAVE_GC,
    (PyType_Slot[]){
        {Py_tp_doc, "A launch whose arguments choose its kernel. Call it with them."},
        {Py_tp_call, PyVectorcall_Call},
        {Py_tp_members,
         (PyMemberDef[]){
             {"__vectorcalloffset__", T_PYSSIZET, offsetof(DeducedLaunch, call), READONLY}, {0}}},
        {Py_tp_traverse, DeducedLaunch_traverse},
        {Py_tp_dealloc, DeducedLaunch_dealloc},
        {0}}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                 .m_name = "cukiln.runtime.native.deduction", .m_size = -1};

PyMODINIT_FUNC PyInit_deduction(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    PyObject *launcher = module ? PyImport_ImportModule("cukiln.runtime.native.launcher") : NULL;
    frameworks = launcher ? PyObject_GetAttrString(launcher, "frameworks") : NULL;
    Py_XDECREF(launcher);
    bool is_ready = frameworks && (attributes = PyDict_New()) &&
                    PyModule_AddObjectRef(module, "attributes", attributes) == 0 &&
                    (deducer_name = PyUnicode_InternFromString("_deducer")) &&
                    (shape_name = PyUnicode_InternFromString("shape")) &&
                    add_type(module, &deducer_spec, &DeducerType) &&
                    add_type(module, &deducing_spec, &DeducingType) &&
                    add_type(module, &forwarding_spec, &ForwardingType) &&
                    add_type(module, &launch_spec, &DeducedLaunchType);
    if (!is_ready) Py_CLEAR(module);
    return module;
}
