/* A read-only map of a file that keeps no file descriptor, as Python's own does before 3.13. */
#include "gather.h"

#include <sys/mman.h>

typedef struct {
    PyObject_HEAD
    void *memory;
    Py_ssize_t size;
} Mapping;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    int descriptor;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "in", &descriptor, &size)) return NULL;
    void *memory = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
    Mapping *mapping = (Mapping *)PyType_GenericAlloc(type, 0);
    if (mapping) {
        mapping->memory = memory;
        mapping->size = size;
    } else {
        munmap(memory, (size_t)size);
    }
    return (PyObject *)mapping;
}

static void destroy(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    munmap(((Mapping *)self)->memory, (size_t)((Mapping *)self)->size);
    PyObject_Free(self);
    Py_DECREF(type);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, self, ((Mapping *)self)->memory, ((Mapping *)self)->size, 1, flags);
}

PyObject *new_mapping_type(void) {
    static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_bf_getbuffer, get_buffer}, {0, NULL}};
    static PyType_Spec spec = {"gputok.io.gather._gather.Mapping", sizeof(Mapping), 0, Py_TPFLAGS_DEFAULT, slots};
    return PyType_FromSpec(&spec);
}
