// A Metal kernel takes its scalars by reference, and last the places of its group and of its thread.
#include "grid.h"

struct uint3 {
    Ids ids;
    unsigned operator[](int axis) const { return (&ids.x)[axis]; }
};

template <class T> struct grid::Next<const T &> {
    static const T &from(Arguments &arguments) { return *(const T *)*arguments.each++; }
};

template <> struct grid::Next<uint3> {
    static uint3 from(Arguments &arguments) { return {arguments.offset++ ? threadIdx : blockIdx}; }
};
