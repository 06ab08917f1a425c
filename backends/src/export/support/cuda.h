// One call on an NVIDIA card, in its primary context. The driver is loaded at the first.
#include <dlfcn.h>

#ifdef UPAT_TENSORS
extern "C" AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device_index, void **stream);
#endif

namespace {

// Calls one of the driver's functions, and gives its status.
#define TRY_DRIVER(name, ...) [&] { static void *entry = symbol(#name); return invoke(entry, __VA_ARGS__); }()
#define DRIVER(name, ...) succeed(#name, TRY_DRIVER(name, __VA_ARGS__))

void *symbol(const char *name) {
    static void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = library ? dlsym(library, name) : nullptr;
    return need(function, "NVIDIA's driver (libcuda.so.1) was not found, or is too old"), function;
}

template <class... Args> int invoke(void *function, Args... args) { return ((int (*)(Args...))function)(args...); }

void succeed(const char *name, int status) {
    const int OUT_OF_MEMORY = 2;
    if (status) throw Failure{status == OUT_OF_MEMORY ? UPAT_NO_MEMORY : UPAT_DEVICE_FAILED, name + (" failed with status " + std::to_string(status))};
}

// The driver compiles the PTX for a card that the cubin does not suit.
struct Module { const void *cubin, *ptx; PerDevice loaded{}; };
struct Function { Module &module; const char *name; unsigned shared_bytes = 0; PerDevice loaded{}; };
struct Device { char *address; };

#ifdef UPAT_TENSORS
struct Call : Tensors {
    Call() : Tensors(aoti_torch_device_type_cuda(), "is not on a CUDA card") {}
    char *slot(int64_t bytes) { return (char *)ask(aoti_torch_get_data_ptr, make(type_u8, {std::max<int64_t>(bytes, 1)})); }
    void find_card() { card = std::max(device_index, 0), CHECK(aoti_torch_get_current_cuda_stream(card, &stream)); }
    using Base = Tensors;
#else
struct Call : Arguments {
    Call(void *scratch = nullptr, size_t bytes = 0, void *stream = nullptr) : Arguments(scratch, bytes), stream(stream) {}
    void find_card() { if (TRY_DRIVER(cuCtxGetDevice, &card)) card = 0; }
    using Base = Arguments;
#endif
    void *stream = nullptr, *context = nullptr;
    int card = 0;
    std::vector<char *> allocated;
    int64_t values[512];
    void *addresses[512];

    PlannedSlots host{runs};

    ~Call() {
        if (!allocated.empty()) TRY_DRIVER(cuStreamSynchronize, stream);
        for (char *memory : allocated) if (memory) TRY_DRIVER(cuMemFree_v2, memory);
        if (context) TRY_DRIVER(cuCtxPopCurrent_v2, &context);
    }

    void enter() {
        static PerDevice contexts;
        if (context) return;
        DRIVER(cuInit, 0u), find_card();
        void *primary = contexts.get(card, [&](void **made) { DRIVER(cuDevicePrimaryCtxRetain, made, card); });
        DRIVER(cuCtxPushCurrent_v2, primary), context = primary;
    }

    template <class Given> Device accept(Given given, const char *name, Type type, const Shape &shape) { return {input(given, name, type, shape, 16)}; }
    template <class Given> Device produce(Given given, const char *name, Type type, const Shape &shape) { return {output(given, name, type, shape, 16)}; }

    Device reserve(int64_t bytes) {
        if (char *given = slot(bytes); given || !runs) return {given};
        enter(), allocated.push_back(nullptr), DRIVER(cuMemAlloc_v2, &allocated.back(), std::max<size_t>(bytes, 1));
        return {allocated.back()};
    }

    // A copy that is made once for each card.
    Device keep(PerDevice &copies, Host from, size_t bytes) {
        enter();
        return {(char *)copies.get(card, [&](void **made) {
            DRIVER(cuMemAlloc_v2, made, std::max<size_t>(bytes, 1));
            copy(Device{(char *)*made}, from, bytes);
        })};
    }

    void copy(Host to, Host from, size_t bytes) { std::copy_n(from.data, bytes, to.data); }
    void copy(Device to, Device from, size_t bytes) { if (bytes && to.address != from.address) enter(), DRIVER(cuMemcpyDtoDAsync_v2, to.address, from.address, bytes, stream); }
    void copy(Device to, Host from, size_t bytes) { if (bytes) enter(), DRIVER(cuMemcpyHtoDAsync_v2, to.address, from.data, bytes, stream), wait(); }
    void copy(Host to, Device from, size_t bytes) { if (bytes) enter(), DRIVER(cuMemcpyDtoHAsync_v2, to.data, from.address, bytes, stream), wait(); }
    void wait() { DRIVER(cuStreamSynchronize, stream); }

    template <class T> void set(int index, T value) { values[index] = bits_of(value), addresses[index] = values + index; }

    // `sizes` has the groups and then the threads along each axis.
    void launch(Function &kernel, const int64_t (&sizes)[6]) {
        enter();
        void *function = kernel.loaded.get(card, [&](void **found) {
            Module &code = kernel.module;
            void *module = code.loaded.get(card, [&](void **made) { if (TRY_DRIVER(cuModuleLoadData, made, code.cubin)) DRIVER(cuModuleLoadData, made, code.ptx); });
            DRIVER(cuModuleGetFunction, found, module, kernel.name);
            const int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
            if (kernel.shared_bytes) DRIVER(cuFuncSetAttribute, *found, MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes);
        });
        auto size = [&](int axis) { return (unsigned)sizes[axis]; };
        DRIVER(cuLaunchKernel, function, size(0), size(1), size(2), size(3), size(4), size(5), kernel.shared_bytes, stream, addresses + 0, nullptr);
    }

    void finish() {
        if (!allocated.empty()) wait();
        Base::finish();
    }
};

}  // namespace
