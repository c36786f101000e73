/* The extension module, its compiled tables and its pooled output blocks. _native.pyi describes them. */
#include "binding.h"

#include <string.h>

PyTypeObject *tables_type, *tokens_type;
static PyTypeObject *block_type;

/* Best first. */
static const Isa *const instruction_sets[] = {
#ifdef __x86_64__
    &isa_avx512, &isa_avx2,
#endif
#ifdef __aarch64__
    &isa_neon,
#endif
    &isa_scalar, NULL};

int find_isa(PyObject *name, void *found) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text) return false;
    const Isa *const *isa = instruction_sets;
    while (*isa && (strcmp((*isa)->name, text) || !(*isa)->available())) isa++;
    if (!*isa) PyErr_Format(PyExc_ValueError, "this CPU has no instruction set '%s'", text);
    return (*(const Isa **)found = *isa) != NULL;
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

typedef struct {
    PyObject_HEAD
    Buffer buffer;
    Py_ssize_t size;
} Block;

PyObject *new_block(size_t size, void **memory) {
    Block *block = (Block *)PyType_GenericAlloc(block_type, 0);
    if (!block) return NULL;
    block->buffer = take_buffer(size);
    block->size = (Py_ssize_t)size;
    if ((*memory = block->buffer.memory)) return (PyObject *)block;
    Py_DECREF(block);
    return PyErr_Format(PyExc_MemoryError, "no memory for an output of %zu bytes", size);
}

static int view_block(Block *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->buffer.memory, self->size, 0, flags);
}

static void free_block(Block *self) {
    return_buffer(self->buffer);
    free_instance((PyObject *)self);
}

static PyType_Slot block_slots[] = {{Py_bf_getbuffer, view_block}, {Py_tp_dealloc, free_block}, {0, NULL}};
static PyType_Spec block_spec = {"gputok.kernels.native._native.Block", sizeof(Block), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots};

static void derive_vector_tables(Tables *tables) {
    tables->direct_map.fits_bytes = tables->symbol_map.fits_bytes = true;
    for (int byte = 0; byte < 128; byte++) {
        int32_t entry = tables->scan.byte_entries[byte];
        int32_t values[2] = {tables->scan.direct_ids[byte], entry & (CONTEXT | SILENT) ? -1 : entry & SYMBOL};
        ByteMap *maps[2] = {&tables->direct_map, &tables->symbol_map};
        ByteSet *sets[2] = {tables->direct_sets, tables->symbol_sets};
        for (int which = 0; which < 2; which++) {
            if (values[which] < 0) continue;
            maps[which]->wide[byte] = values[which];
            maps[which]->narrow[byte] = (uint8_t)values[which];
            maps[which]->fits_bytes &= values[which] < 256;
            for (int watch = 0; watch < WATCH_COMBINATIONS; watch++)
                if (!(entry >> WATCH_SHIFT & watch)) add_to_set(&sets[which][watch], (uint8_t)byte);
        }
    }
}

static PyObject *new_tables(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *source;
    const Isa *isa;
    if (!PyArg_ParseTuple(args, "OO&", &source, find_isa, &isa)) return NULL;
    TablesObject *self = (TablesObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->views = PyList_New(0);
    if (!self->views || !read_tables(source, self->views, &self->tables)) {
        Py_DECREF(self);
        return NULL;
    }
    self->isa = isa;
    derive_vector_tables(&self->tables);
    if (prepare_shortcuts(&self->tables)) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void free_tables(TablesObject *self) {
    Py_XDECREF(self->views);
    free_derived_tables(&self->tables);
    free_instance((PyObject *)self);
}

static PyMethodDef tables_methods[] = {{"tokenize_texts", (PyCFunction)tokenize_texts, METH_VARARGS, NULL},
                                       {"tokenize_spans", (PyCFunction)tokenize_spans, METH_VARARGS, NULL},
                                       {"adopt_spans", (PyCFunction)adopt_spans, METH_VARARGS, NULL},
                                       {"expect_rows", (PyCFunction)expect_rows, METH_VARARGS, NULL},
                                       {NULL, NULL, 0, NULL}};
static PyType_Slot tables_slots[] = {
    {Py_tp_new, new_tables}, {Py_tp_dealloc, free_tables}, {Py_tp_methods, tables_methods}, {0, NULL}};
static PyType_Spec tables_spec = {"gputok.kernels.native._native.Tables", sizeof(TablesObject), 0,
                                  Py_TPFLAGS_DEFAULT, tables_slots};

static PyObject *available_isas(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *names = PyList_New(0);
    for (const Isa *const *isa = instruction_sets; names && *isa; isa++) {
        if (!(*isa)->available()) continue;
        PyObject *name = PyUnicode_FromString((*isa)->name);
        if (!name || PyList_Append(names, name)) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *empty_block(PyObject *Py_UNUSED(module), PyObject *number) {
    void *memory;
    size_t size = PyLong_AsSize_t(number);
    return PyErr_Occurred() ? NULL : new_block(size, &memory);
}

static PyMethodDef module_methods[] = {{"available_isas", available_isas, METH_NOARGS, NULL},
                                       {"decode", decode, METH_VARARGS, NULL},
                                       {"place_entries", place_entries, METH_VARARGS, NULL},
                                       {"one_hot", one_hot, METH_VARARGS, NULL},
                                       {"empty_block", empty_block, METH_O, NULL},
                                       {NULL, NULL, 0, NULL}};
static struct PyModuleDef module_definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = module_methods};

/* The type lives as long as the process. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && !PyModule_AddType(module, type) ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&module_definition);
    if (!module) return NULL;
    bool ok = (tables_type = add_type(module, &tables_spec)) && add_type(module, &placer_spec) &&
              (block_type = add_type(module, &block_spec)) && (tokens_type = add_type(module, &tokens_spec));
#define ADD_CONSTANT(name, value) ok = ok && !PyModule_AddIntConstant(module, #name, name);
    SHARED_CONSTANTS(ADD_CONSTANT)
    if (!ok) {
        Py_DECREF(module);
        return NULL;
    }
    /* This function may run again in one process, and two handlers that take one lock would hang a fork. */
    static bool is_prepared;
    if (!is_prepared) prepare_buffers_for_fork(), prepare_threads_for_fork();
    is_prepared = true;
    return module;
}
