// One call on an Apple GPU, through PyTorch's MPS shim. Each buffer there is a tensor.
#include <exception>
#include <torch/csrc/inductor/aoti_torch/c/shim_mps.h>

// The shim cannot ask the GPU whether it has groups of 32 threads and their matrices, as each one of Apple's own does.
#if defined(__APPLE__) && !defined(__aarch64__)
#error "the kernels need one of Apple's own GPUs"
#endif

namespace {

struct Shaders {
    AOTIMetalShaderLibraryHandle library;

    explicit Shaders(const char *source) { CHECK(aoti_torch_mps_create_shader_library(source, &library)); }
    ~Shaders() { aoti_torch_mps_delete_shader_library(library); }

    AOTIMetalKernelFunctionHandle function(const char *name) {
        AOTIMetalKernelFunctionHandle handle;
        return CHECK(aoti_torch_mps_get_kernel_function(library, name, &handle)), handle;
    }
};

// The block runs on PyTorch's queue, which no exception may cross.
template <class Work> void command_block(AOTIMetalKernelFunctionHandle function, Work work) {
    struct Block { Work &work; std::exception_ptr failure; } block{work, nullptr};
    auto callback = [](AOTIMetalKernelFunctionHandle function, void *block) {
        try {
            ((Block *)block)->work(function);
        } catch (...) {
            ((Block *)block)->failure = std::current_exception();
        }
    };
    CHECK(aoti_torch_mps_run_command_block(function, callback, &block));
    if (block.failure) std::rethrow_exception(block.failure);
}

struct Device { AtenTensorHandle tensor; int64_t bytes; };

struct Call : Tensors {
    HostSlots host;

    Call() : Tensors(aoti_torch_device_type_mps(), "is not on the MPS device") {}

    Device accept(AtenTensorHandle given, const char *name, Type type, const Shape &shape) { return {checked(given, name, type, shape, 16), bytes_of(type, shape)}; }
    Device produce(AtenTensorHandle *place, const char *name, Type type, const Shape &shape) { return {result(place, name, type, shape), bytes_of(type, shape)}; }
    Device reserve(int64_t bytes) { return {make(type_u8, {bytes}), bytes}; }

    // A copy that is made once, and that this call does not delete.
    Device keep(PerDevice &copies, Host from, int64_t bytes) {
        void *tensor = copies.get(0, [&](void **kept) {
            size_t place = made.size();
            copy(reserve(bytes), from, bytes);
            *kept = made[place].first;
            made[place].first = nullptr;
        });
        return {(AtenTensorHandle)tensor, bytes};
    }

    // The host's memory as a tensor like another.
    AtenTensorHandle view(char *data, AtenTensorHandle like) {
        Shape shape = shape_of(like);
        made.push_back({});
        CHECK(aoti_torch_create_tensor_from_blob(data, shape.size(), shape.data(), strides_of(shape).data(), 0, ask(aoti_torch_get_dtype, like),
                                                 aoti_torch_device_type_cpu(), -1, &made.back().first));
        return made.back().first;
    }

    void copy(Host to, Host from, int64_t bytes) { std::copy_n(from.data, bytes, to.data); }
    void copy(Device to, Device from, int64_t bytes) { if (bytes) CHECK(aoti_torch_copy_(to.tensor, from.tensor, 0)); }
    void copy(Device to, Host from, int64_t bytes) { if (bytes) CHECK(aoti_torch_copy_(to.tensor, view(from.data, to.tensor), 0)); }

    // The shim copies whole tensors, and a slot may be larger than what it holds.
    void copy(Host to, Device from, int64_t bytes) {
        if (bytes < from.bytes) std::copy_n(fetch(*this, from, from.bytes).data(), bytes, to.data);
        else if (bytes) CHECK(aoti_torch_copy_(view(to.data, from.tensor), from.tensor, 0));
    }
};

}  // namespace
