// A test double of PyTorch's C shim, with its part for MPS. Both of its devices' tensors lie on the host.
#include "double.h"
#include <torch/csrc/inductor/aoti_torch/c/shim_mps.h>
#include <vector>

const int CPU = 0, MPS = 13;
#define ENTER if (fails(__func__)) return 1

struct AtenTensorOpaque { std::vector<int64_t> sizes, strides; int32_t dtype, device; char *data; size_t bytes; bool owns; };
struct AOTIMetalShaderLibraryOpaque { std::string source; };
struct AOTIMetalKernelFunctionOpaque { Entry run; unsigned most; int stage; std::vector<int64_t> values; std::vector<bool> is_set; };

template <class T> T *own(const char *kind, T value) { return new ((void *)make(kind, 0, sizeof value)) T(value); }
#define LIVE(tensor) DEMAND(is((uintptr_t)tensor, "tensor", 0))

extern "C" {
// The low bits of a dtype's number are its size.
#define DTYPE(name, bytes) int32_t aoti_torch_dtype_##name() { return __COUNTER__ * 16 + bytes; }
DTYPE(bool, 1) DTYPE(int8, 1) DTYPE(int16, 2) DTYPE(int32, 4) DTYPE(int64, 8) DTYPE(uint8, 1) DTYPE(uint16, 2)
DTYPE(uint32, 4) DTYPE(uint64, 8) DTYPE(float16, 2) DTYPE(bfloat16, 2) DTYPE(float32, 4) DTYPE(float64, 8)
int32_t aoti_torch_device_type_cpu() { return CPU; }
int32_t aoti_torch_device_type_mps() { return MPS; }

#define GET(name, T, value) AOTITorchError aoti_torch_get_##name(AtenTensorHandle tensor, T *out) { LIVE(tensor); ENTER; return *out = value, 0; }
GET(sizes, int64_t *, tensor->sizes.data()) GET(strides, int64_t *, tensor->strides.data()) GET(dim, int64_t, tensor->sizes.size())
GET(dtype, int32_t, tensor->dtype) GET(device_type, int32_t, tensor->device) GET(device_index, int32_t, tensor->device == MPS ? 0 : -1)
GET(storage_offset, int64_t, 0)

AOTITorchError aoti_torch_create_tensor_from_blob(void *data, int64_t rank, const int64_t *sizes, const int64_t *strides, int64_t,
                                                  int32_t dtype, int32_t device, int32_t, AtenTensorHandle *out) {
    ENTER; DEMAND(!data || device == CPU);
    size_t bytes = dtype % 16;
    for (int axis = 0; axis < rank; axis++) bytes *= sizes[axis];
    char *memory = data ? (char *)data : (char *)make("storage", 0, bytes + 1);
    return *out = own("tensor", AtenTensorOpaque{{sizes, sizes + rank}, {strides, strides + rank}, dtype, device, memory, bytes, !data}), 0;
}

AOTITorchError aoti_torch_empty_strided(int64_t rank, const int64_t *sizes, const int64_t *strides, int32_t dtype, int32_t device, int32_t index, AtenTensorHandle *out) {
    return aoti_torch_create_tensor_from_blob(nullptr, rank, sizes, strides, 0, dtype, device, index, out);
}

AOTITorchError aoti_torch_delete_tensor_object(AtenTensorHandle tensor) {
    LIVE(tensor);
    if (tensor->owns) end((uintptr_t)tensor->data);
    return end((uintptr_t)tensor), 0;
}

AOTITorchError aoti_torch_copy_(AtenTensorHandle to, AtenTensorHandle from, int32_t) {
    LIVE(to); LIVE(from); ENTER; DEMAND(to->sizes == from->sizes && to->dtype == from->dtype);
    return memcpy(to->data, from->data, to->bytes), 0;
}

AOTITorchError aoti_torch_mps_create_shader_library(const char *source, AOTIMetalShaderLibraryHandle *out) {
    ENTER;
    return *out = own("library", AOTIMetalShaderLibraryOpaque{source}), 0;
}

AOTITorchError aoti_torch_mps_delete_shader_library(AOTIMetalShaderLibraryHandle library) { return end((uintptr_t)library), 0; }

AOTITorchError aoti_torch_mps_get_kernel_function(AOTIMetalShaderLibraryHandle library, const char *name, AOTIMetalKernelFunctionHandle *out) {
    ENTER;
    const std::string &source = library->source;
    size_t at = source.find(std::string("kernel void ") + name + "("), end = source.find(") {", at), count = 0;
    DEMAND(at != source.npos && entry(name));
    for (size_t next = at; (next = source.find("[[buffer(", next + 1)) < end;) count++;
    unsigned most = atoi(&source[source.rfind('(', at) + 1]);
    return *out = new AOTIMetalKernelFunctionOpaque{entry(name), most, 0, std::vector<int64_t>(count), std::vector<bool>(count)}, 0;
}

AOTITorchError aoti_torch_mps_run_command_block(AOTIMetalKernelFunctionHandle function, aoti_torch_mps_command_block_callback_t callback, void *data) {
    ENTER; DEMAND(function->stage == 0);
    function->is_set.assign(function->is_set.size(), false);
    return function->stage = 1, callback(function, data), function->stage = 0, 0;
}

AOTITorchError aoti_torch_mps_start_encoding(AOTIMetalKernelFunctionHandle function) { ENTER; DEMAND(function->stage++ == 1); return 0; }

AOTITorchError aoti_torch_mps_set_arg_int(AOTIMetalKernelFunctionHandle function, unsigned index, int64_t value) {
    ENTER; DEMAND(function->stage == 2 && index < 31 && index < function->values.size());
    return function->values[index] = value, function->is_set[index] = true, 0;
}

AOTITorchError aoti_torch_mps_set_arg_tensor(AOTIMetalKernelFunctionHandle function, unsigned index, AtenTensorHandle tensor) {
    LIVE(tensor); DEMAND(tensor->device == MPS);
    return aoti_torch_mps_set_arg_int(function, index, (int64_t)tensor->data);
}

AOTITorchError aoti_torch_mps_dispatch_array_with_group_size(AOTIMetalKernelFunctionHandle function, const uint64_t *grid, size_t axes, const uint64_t *group, size_t) {
    ENTER; DEMAND(function->stage++ == 2);
    unsigned sizes[] = {1, 1, 1, 1, 1, 1};
    for (size_t axis = 0; axis < axes; axis++) {
        DEMAND(grid[axis] > 0 && grid[axis] % group[axis] == 0);
        sizes[axis] = grid[axis] / group[axis], sizes[3 + axis] = group[axis];
    }
    DEMAND(sizes[3] * sizes[4] * sizes[5] <= function->most);
    std::vector<void *> each;
    for (size_t index = 0; index < function->values.size(); index++) { DEMAND(function->is_set[index]); each.push_back(&function->values[index]); }
    return function->run(each.data(), nullptr, sizes), 0;
}

AOTITorchError aoti_torch_mps_dispatch_single_with_group_size(AOTIMetalKernelFunctionHandle function, uint64_t grid, uint64_t group) {
    return aoti_torch_mps_dispatch_array_with_group_size(function, &grid, 1, &group, 1);
}

AOTITorchError aoti_torch_mps_dispatch_single(AOTIMetalKernelFunctionHandle function, uint64_t grid) {
    return aoti_torch_mps_dispatch_single_with_group_size(function, grid, std::min<uint64_t>(grid, function->most));
}
}
