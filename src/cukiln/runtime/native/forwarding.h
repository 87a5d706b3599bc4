// The base of a tuned kernel. Calling it calls its `_launch`.
#pragma once

#include <Python.h>
#include <structmember.h>

#include "compat.h"
#include "objects.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *launch;
} Forwarding;

static PyObject *Forwarding_call(Forwarding *self, PyObject *const *arguments, size_t flags,
                                 PyObject *keywords) {
    PyObject *launch;
    Py_BEGIN_CRITICAL_SECTION(self);
    launch = Py_NewRef(self->launch ? self->launch : Py_None);
    Py_END_CRITICAL_SECTION();
    PyObject *result = PyObject_Vectorcall(launch, arguments, flags, keywords);
    Py_DECREF(launch);
    return result;
}

static PyObject *Forwarding_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Forwarding *self = (Forwarding *)PyType_GenericNew(type, args, keywords);
    if (self) self->call = (vectorcallfunc)Forwarding_call;
    return (PyObject *)self;
}

static int Forwarding_traverse(Forwarding *self, visitproc visit, void *arg) {
    Py_VISIT(self->launch);
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static int Forwarding_clear(Forwarding *self) {
    Py_CLEAR(self->launch);
    return 0;
}

static void Forwarding_dealloc(Forwarding *self) {
    PyObject_GC_UnTrack(self);
    Forwarding_clear(self);
    free_object((PyObject *)self);
}

static PyType_Spec forwarding_spec = {
    "cukiln.runtime.native.deduction.Forwarding", sizeof(Forwarding), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    (PyType_Slot[]){
        {Py_tp_new, Forwarding_new},
        {Py_tp_call, PyVectorcall_Call},
        {Py_tp_members,
         (PyMemberDef[]){{"__vectorcalloffset__", T_PYSSIZET, offsetof(Forwarding, call), READONLY},
                         {"_launch", T_OBJECT, offsetof(Forwarding, launch)},
                         {0}}},
        {Py_tp_traverse, Forwarding_traverse},
        {Py_tp_clear, Forwarding_clear},
        {Py_tp_dealloc, Forwarding_dealloc},
        {0}}};
