// The interface of PyTorch's stable C shim: tensors come and go as handles.
#define UPAT_TENSORS
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#define CHECK(call) need((call) == AOTI_TORCH_SUCCESS, "PyTorch's " #call " failed")

namespace {

inline int32_t dtype_of(Type type) {
    const std::pair<const char *, int32_t (*)()> all[] = {
        {"bool", aoti_torch_dtype_bool},   {"i8", aoti_torch_dtype_int8},       {"i16", aoti_torch_dtype_int16},
        {"i32", aoti_torch_dtype_int32},   {"i64", aoti_torch_dtype_int64},     {"u8", aoti_torch_dtype_uint8},
        {"u16", aoti_torch_dtype_uint16},  {"u32", aoti_torch_dtype_uint32},    {"u64", aoti_torch_dtype_uint64},
        {"f16", aoti_torch_dtype_float16}, {"bf16", aoti_torch_dtype_bfloat16}, {"f32", aoti_torch_dtype_float32},
        {"f64", aoti_torch_dtype_float64}};
    return std::find_if(std::begin(all), std::end(all), [&](auto &row) { return row.first == type.name; })->second();
}

template <class T> T ask(AOTITorchError (*question)(AtenTensorHandle, T *), AtenTensorHandle tensor) {
    T answer;
    return need(question(tensor, &answer) == AOTI_TORCH_SUCCESS, "PyTorch cannot describe a tensor"), answer;
}

inline Shape shape_of(AtenTensorHandle tensor) {
    int64_t *sizes = ask(aoti_torch_get_sizes, tensor);
    return {sizes, sizes + ask(aoti_torch_get_dim, tensor)};
}

// A tensor that lacks the axis is refused when it is accepted.
inline int64_t size(AtenTensorHandle tensor, size_t axis) {
    demand(tensor, "a tensor is null");
    Shape shape = shape_of(tensor);
    return axis < shape.size() ? shape[axis] : 1;
}

inline Shape strides_of(const Shape &shape) {
    Shape strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis > 1; axis--) strides[axis - 2] = checked_mul(strides[axis - 1], std::max<int64_t>(shape[axis - 1], 1));
    return strides;
}

// The tensors of one call. Those that it made are deleted with it, but for the results of one that finished.
struct Tensors {
    int32_t device_type, device_index = -1;
    const char *misplaced;
    static constexpr bool runs = true;
    std::vector<std::pair<AtenTensorHandle, AtenTensorHandle *>> made;

    Tensors(int32_t device_type, const char *misplaced) : device_type(device_type), misplaced(misplaced) {}
    Tensors(const Tensors &) = delete;
    ~Tensors() { for (auto &own : made) if (own.first) aoti_torch_delete_tensor_object(own.first); }

    AtenTensorHandle checked(AtenTensorHandle tensor, const char *name, Type type, const Shape &shape, int64_t alignment) {
        demand_of(name, tensor, "is null");
        demand_of(name, ask(aoti_torch_get_device_type, tensor) == device_type, misplaced);
        int32_t index = ask(aoti_torch_get_device_index, tensor);
        demand_of(name, device_index < 0 || index == device_index, "is on another card than the tensors before it");
        device_index = index;
        if (ask(aoti_torch_get_dtype, tensor) != dtype_of(type) || shape_of(tensor) != shape) {
            demand_of(name, false, ("must be " + text_of(type, shape) + (shape_of(tensor) != shape ? ", but has the shape " + text_of({}, shape_of(tensor)) : ", but has another dtype")).c_str());
        }
        int64_t *strides = ask(aoti_torch_get_strides, tensor);
        Shape wanted = strides_of(shape);
        for (size_t axis = 0; axis < shape.size() && bytes_of(type, shape) > 0; axis++) {
            demand_of(name, shape[axis] == 1 || strides[axis] == wanted[axis], "has other strides than row-major ones; call `contiguous` on it");
        }
        demand_of(name, ask(aoti_torch_get_storage_offset, tensor) * type.bytes % alignment == 0, "starts where no vector can; call `clone` on it");
        return tensor;
    }

    AtenTensorHandle make(Type type, const Shape &shape, AtenTensorHandle *place = nullptr) {
        bytes_of(type, shape), made.push_back({nullptr, place});
        int32_t index = device_type == aoti_torch_device_type_cpu() ? -1 : std::max(device_index, 0);
        if (aoti_torch_empty_strided(shape.size(), shape.data(), strides_of(shape).data(), dtype_of(type), device_type, index, &made.back().first)) throw std::bad_alloc();
        return made.back().first;
    }

    AtenTensorHandle result(AtenTensorHandle *place, const char *name, Type type, const Shape &shape) {
        return demand_of(name, place, "is null"), make(type, shape, place);
    }

    char *input(AtenTensorHandle tensor, const char *name, Type type, const Shape &shape, int64_t alignment) {
        char *data = (char *)ask(aoti_torch_get_data_ptr, checked(tensor, name, type, shape, alignment));
        demand_of(name, data || bytes_of(type, shape) == 0, "has no memory");
        return demand_of(name, (uintptr_t)data % alignment == 0, "starts where no vector can; call `clone` on it"), data;
    }

    char *output(AtenTensorHandle *place, const char *name, Type type, const Shape &shape, int64_t) {
        return (char *)ask(aoti_torch_get_data_ptr, result(place, name, type, shape));
    }

    void finish() { for (auto &own : made) if (own.second) *own.second = own.first, own.first = nullptr; }
};

}  // namespace
