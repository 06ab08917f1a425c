// One call on an Apple GPU, through Objective-C's runtime. Each buffer there is an `id<MTLBuffer>`.
extern "C" {
void objc_msgSend(), objc_autoreleasePoolPop(void *pool);
void *sel_registerName(const char *name), *objc_getClass(const char *name), *objc_autoreleasePoolPush();
}

namespace {

template <class Result = void *, class... Args> Result send(void *object, const char *selector, Args... args) {
    return ((Result(*)(void *, void *, Args...))objc_msgSend)(object, sel_registerName(selector), args...);
}

void *string(const char *text) { return send(objc_getClass("NSString"), "stringWithUTF8String:", text); }

void succeed(bool holds, void *error) {
    if (!holds) need(false, error ? send<const char *>(send(error, "localizedDescription"), "UTF8String") : "Metal failed");
}

struct Module { const char *source; PerDevice loaded{}; };
struct Function { Module &module; const char *name; PerDevice loaded{}; };
struct Place { void *buffer; size_t offset; };
struct Device { Place address; };

struct Call : Arguments {
    void *given_scratch, *queue, *device, *pool = objc_autoreleasePoolPush(), *commands = nullptr, *encoder = nullptr;
    PlannedSlots host{runs};

    Call(void *scratch = nullptr, size_t bytes = 0, void *queue = nullptr)
        : Arguments(nullptr, scratch ? std::min(bytes, send<size_t>(scratch, "length")) : 0), given_scratch(scratch), queue(queue),
          device(queue ? send(queue, "device") : nullptr) {}

    ~Call() {
        if (encoder) send<void>(encoder, "endEncoding");
        objc_autoreleasePoolPop(pool);
    }

    Device checked(void *buffer, const char *name, Type type, const Shape &shape) {
        demand(queue || !runs, "`queue` is null");
        demand_of(name, !buffer || send<size_t>(buffer, "length") >= (size_t)bytes_of(type, shape), "is too short");
        return {{buffer, 0}};
    }

    Device accept(void *given, const char *name, Type type, const Shape &shape) { return checked(input(given, name, type, shape, 1), name, type, shape); }
    Device produce(void *given, const char *name, Type type, const Shape &shape) { return checked(output(given, name, type, shape, 1), name, type, shape); }

    Device reserve(int64_t bytes) {
        size_t start = planned, shared_storage = 0;
        slot(bytes), demand(!given_scratch || planned <= scratch_bytes, "`scratch` is smaller than the plan says");
        if (given_scratch || !runs) return {{given_scratch, start}};
        void *buffer = send(device, "newBufferWithLength:options:", std::max<size_t>(bytes, 1), shared_storage);
        return buffer ? Device{{send(buffer, "autorelease"), 0}} : throw std::bad_alloc();
    }

    // A copy that is made once for each GPU.
    Device keep(PerDevice &copies, Host from, size_t bytes) {
        void *buffer = copies.get((intptr_t)device, [&](void **made) {
            size_t shared_storage = 0;
            *made = send(device, "newBufferWithLength:options:", std::max<size_t>(bytes, 1), shared_storage);
            if (!*made) throw std::bad_alloc();
            std::copy_n(from.data, bytes, send<char *>(*made, "contents"));
        });
        return {{buffer, 0}};
    }

    void *encoding() {
        if (!encoder) commands = send(queue, "commandBuffer"), encoder = send(commands, "computeCommandEncoder");
        return succeed(encoder, nullptr), encoder;
    }

    void set(size_t index, Place place) { send<void>(encoding(), "setBuffer:offset:atIndex:", place.buffer, place.offset, index); }
    template <class T> void set(size_t index, T value) { send<void>(encoding(), "setBytes:length:atIndex:", &value, sizeof value, index); }

    void *compile(Module &code) {
        const long APPLE_7 = 1007;
        need(send<bool>(device, "supportsFamily:", APPLE_7), "the kernels need one of Apple's own GPUs, from the M1 and the A14 on");
        void *error = nullptr, *options = send(send(objc_getClass("MTLCompileOptions"), "new"), "autorelease");
        send<void>(options, "setFastMathEnabled:", false), send<void>(options, "setLanguageVersion:", size_t{3 << 16 | 1});
        void *library = send(device, "newLibraryWithSource:options:error:", string(code.source), options, &error);
        return succeed(library, error), library;
    }

    // `sizes` has the groups and then the threads along each axis.
    void launch(Function &kernel, const int64_t (&sizes)[6]) {
        void *pipeline = kernel.loaded.get((intptr_t)device, [&](void **made) {
            void *error = nullptr, *library = kernel.module.loaded.get((intptr_t)device, [&](void **made) { *made = compile(kernel.module); });
            void *function = send(send(library, "newFunctionWithName:", string(kernel.name)), "autorelease");
            succeed(function, error), *made = send(device, "newComputePipelineStateWithFunction:error:", function, &error), succeed(*made, error);
        });
        struct Size { int64_t x, y, z; } groups{sizes[0], sizes[1], sizes[2]}, threads{sizes[3], sizes[4], sizes[5]};
        send<void>(encoding(), "setComputePipelineState:", pipeline);
        send<void>(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", groups, threads);
    }

    void finish() {
        if (!encoder) return;
        send<void>(encoder, "endEncoding"), encoder = nullptr;
        send<void>(commands, "commit"), send<void>(commands, "waitUntilCompleted");
        succeed(!send(commands, "error"), send(commands, "error"));
    }

    char *contents(Host buffer) { return buffer.data; }

    char *contents(Device buffer) {
        char *start = (finish(), send<char *>(buffer.address.buffer, "contents"));
        return demand(start, "a buffer that the CPU copies must have shared storage"), start + buffer.address.offset;
    }

    template <class To, class From> void copy(To to, From from, int64_t bytes) { if (bytes && contents(from) != contents(to)) std::copy_n(contents(from), bytes, contents(to)); }
};

}  // namespace
