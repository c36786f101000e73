/* Pooled buffers as tensors. Handing them to torch by DLPack takes two thirds of the time that going through NumPy does. */
#include "placer.h"

#include <stdlib.h>

#define UNUSED_CAPSULE "dltensor" /* torch renames a capsule when it takes the memory over */
enum { ON_CPU = 1 };

typedef struct Lent {
    /* Up to `deleter`, this is DLPack's `DLManagedTensor`. */
    void *data;
    int32_t device_type, device_id, dimensions;
    ItemType type;
    int64_t *shape, *strides;
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct Lent *self);
    Buffer buffer;
    int64_t own_shape[3], own_strides[3];
} Lent;

/* Any thread may call this, with or without the GIL. */
static void take_back(Lent *lent) {
    return_buffer(lent->buffer);
    free(lent);
}

static void free_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, UNUSED_CAPSULE)) take_back(PyCapsule_GetPointer(capsule, UNUSED_CAPSULE));
}

PyObject *new_capsule(ItemType type, int dimensions, const int64_t *shape, void **memory) {
    Lent *lent = malloc(sizeof *lent);
    if (!lent) return PyErr_NoMemory();
    *lent = (Lent){NULL, ON_CPU, 0, dimensions, type, lent->own_shape, lent->own_strides, .deleter = take_back};
    size_t size = type.bits / 8;
    for (int64_t axis = dimensions - 1, stride = 1; axis >= 0; stride *= GREATER(shape[axis], 1), axis--) {
        lent->shape[axis] = shape[axis], lent->strides[axis] = stride;
        if (__builtin_mul_overflow(size, shape[axis], &size)) size = SIZE_MAX;
    }
    lent->buffer = take_buffer(size);
    PyObject *capsule = (*memory = lent->data = lent->buffer.memory) ? PyCapsule_New(lent, UNUSED_CAPSULE, free_capsule)
                                                                     : PyErr_Format(PyExc_MemoryError, "no memory for an output of %zu bytes", size);
    if (!capsule) take_back(lent);
    return capsule;
}
