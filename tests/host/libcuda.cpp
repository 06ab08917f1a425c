// A test double of NVIDIA's driver, with an sm_90 and an sm_86. A stream does its work only when it is waited for.
#include "double.h"
#include <functional>
#include <vector>

typedef uintptr_t Handle;
static bool started;
static Handle contexts[2];
static int users[2];
static thread_local std::vector<int> current;
static auto &waiting = *new std::map<Handle, std::vector<std::function<void()>>>;

#define START DEMAND(started); if (fails(__func__)) return 700
#define ENTER DEMAND(!current.empty()); START
#define OWN(object, kind, ...) DEMAND(!current.empty() && is(object, kind, current.back(), ##__VA_ARGS__))

#define INSIDE(at, size) DEMAND(holds(at, current.back(), size))

static void drain(Handle stream) {
    for (auto &work : waiting[stream]) work();
    waiting.erase(stream);
}

extern "C" {
int cuDriverGetVersion(int *version) { return *version = atoi(getenv("DOUBLE_VERSION") ?: "13000"), 0; }
int cuGetErrorName(int status, const char **name) { return status == 700 ? (*name = "CUDA_ERROR_ILLEGAL_ADDRESS", 0) : 1; }
// NVRTC starts the driver again, and asks it for a table of private functions.
int cuInit(unsigned flags) { DEMAND(flags == 0); if (started) return 0; started = true; START; return 0; }
int cuGetExportTable(const void **table, const void *) { return *table = nullptr, 801; }
int cuDeviceGetCount(int *count) { START; *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { START; DEMAND(ordinal < 2); *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { START; snprintf(name, size, "Double %d", device); return 0; }
int cuCtxGetDevice(int *device) { return current.empty() ? 201 : (*device = current.back(), 0); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    START;
    *value = std::map<int, int>{{16, 128}, {75, device ? 8 : 9}, {76, device ? 6 : 0}}.at(attribute);
    return 0;
}

int cuDevicePrimaryCtxRetain(Handle *context, int device) {
    START;
    if (users[device]++ == 0) contexts[device] = make("context", device);
    return *context = contexts[device], 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    DEMAND(users[device] > 0 && current.empty());
    if (--users[device] > 0) return 0;
    end(contexts[device]);
    for (auto &thing : things) DEMAND(thing.second.owner != device);
    return 0;
}

int cuCtxPushCurrent_v2(Handle context) { DEMAND(is(context, "context", 0) || is(context, "context", 1)); current.push_back(things[context].owner); return 0; }
int cuCtxPopCurrent_v2(Handle *context) { DEMAND(!current.empty()); *context = contexts[current.back()]; current.pop_back(); return 0; }

int cuMemAlloc_v2(Handle *memory, size_t size) { ENTER; DEMAND(size > 0); *memory = make("buffer", current.back(), size); return 0; }
int cuMemFree_v2(Handle memory) { OWN(memory, "buffer"); end(memory); return 0; }
int cuStreamCreate(Handle *stream, unsigned) { ENTER; *stream = make("stream", current.back()); return 0; }
int cuStreamDestroy_v2(Handle stream) { OWN(stream, "stream"); DEMAND(!waiting.count(stream)); end(stream); return 0; }
int cuStreamSynchronize(Handle stream) { OWN(stream, "stream"); drain(stream); ENTER; return 0; }

int cuMemcpyHtoDAsync_v2(Handle to, const void *from, size_t size, Handle stream) {
    ENTER; INSIDE(to, size); OWN(stream, "stream");
    return waiting[stream].push_back([=] { memcpy((void *)to, from, size); }), 0;
}

int cuMemcpyDtoHAsync_v2(void *to, Handle from, size_t size, Handle stream) {
    ENTER; INSIDE(from, size); OWN(stream, "stream");
    return waiting[stream].push_back([=] { memcpy(to, (void *)from, size); }), 0;
}

int cuMemcpyDtoDAsync_v2(Handle to, Handle from, size_t size, Handle stream) {
    ENTER; INSIDE(to, size); INSIDE(from, size); OWN(stream, "stream");
    return waiting[stream].push_back([=] { memcpy((void *)to, (void *)from, size); }), 0;
}

int cuModuleLoadData(Handle *module, const unsigned char *image) {
    ENTER;
    // An ELF file for NVIDIA's machine.
    DEMAND(!memcmp(image, "\177ELF", 4) && image[18] == 190);
    return *module = make("module", current.back()), 0;
}

int cuModuleUnload(Handle module) { OWN(module, "module"); end(module); return 0; }

struct Function { Handle module; Entry run; };

int cuModuleGetFunction(Function **function, Handle module, const char *name) {
    ENTER; OWN(module, "module");
    *function = new Function{module, entry(name)};
    return (*function)->run ? 0 : 500;
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned wide, unsigned high, unsigned deep,
                   unsigned shared, Handle stream, void **params, void **extra) {
    ENTER; OWN(function->module, "module"); OWN(stream, "stream");
    DEMAND(x && y && z && y < 65536 && z < 65536 && wide * high * deep - 1 < 1024 && !shared && !extra);
    // The arguments are the caller's only until it returns, so the kernel runs now.
    drain(stream);
    unsigned sizes[] = {x, y, z, wide, high, deep};
    function->run(params, nullptr, sizes);
    return 0;
}

int cuEventCreate(Handle *event, unsigned) { ENTER; *event = make("event", current.back()); return 0; }
int cuEventDestroy_v2(Handle event) { OWN(event, "event"); end(event); return 0; }
int cuEventSynchronize(Handle event) { ENTER; OWN(event, "event"); return 0; }
// Each launch takes a millisecond.
int cuEventRecord(Handle event, Handle stream) { ENTER; OWN(event, "event"); OWN(stream, "stream"); *(int *)event = calls["cuLaunchKernel"]; return 0; }
int cuEventElapsedTime(float *time, Handle start, Handle stop) { ENTER; *time = *(int *)stop - *(int *)start; return 0; }
}
