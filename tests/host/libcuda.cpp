// A test double of NVIDIA's driver, with an sm_90 and an sm_86. A stream does its work only when it is waited for.
// Work must then find its memory and its code alive, and may not overtake another stream's on the same memory.
// A card has DOUBLE_MEMORY bytes. A module may also be `host:PATH`, a library of kernels that were built for the host.
#include "double.h"
#include "ptx.h"
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <vector>

typedef uintptr_t Handle;
static bool started;
static Handle contexts[2];
static int users[2];
static thread_local std::vector<int> current;
static auto &mutex = *new std::recursive_mutex;
static auto &trace = *new std::string;

#define LOCK std::lock_guard<std::recursive_mutex> guard(mutex); (trace += __func__) += ' '
#define START LOCK; DEMAND(started); if (fails(__func__)) return 700
#define ENTER DEMAND(!current.empty()); START
#define OWN(object, kind, ...) DEMAND(!current.empty() && is(object, kind, current.back(), ##__VA_ARGS__))
#define END(object, kind) LOCK; OWN(object, kind); end(object)

#define INSIDE(at, size) DEMAND(holds(at, current.back(), size))

// Work is numbered in the order in which it is given, to any stream.
struct Work { long number; std::vector<Handle> memory; std::function<void()> run; };
static long given, launches;
static auto &waiting = *new std::map<Handle, std::deque<Work>>;
static auto &freed = *new std::set<Handle>;
static size_t allocated[2];

static size_t card_bytes() { return atol(getenv("DOUBLE_MEMORY") ?: "8000000000"); }

// The allocations, on a card or pinned, in which any of these addresses lie.
static std::vector<Handle> memory_at(const std::vector<Handle> &addresses) {
    std::vector<Handle> found;
    for (Handle address : addresses) {
        DEMAND(!freed.count(address));
        auto thing = things.upper_bound(address);
        if (thing-- == things.begin() || address >= thing->first + thing->second.size) continue;
        DEMAND(thing->second.owner == current.back());
        found.push_back(thing->first);
    }
    return found;
}

static int enqueue(Handle stream, const std::vector<Handle> &addresses, std::function<void()> run) {
    return waiting[stream].push_back({++given, memory_at(addresses), run}), 0;
}

static bool overtakes(const Work &work, Handle memory) {
    for (auto &stream : waiting)
        for (auto &other : stream.second) {
            if (other.number > work.number) break;
            for (Handle used : other.memory) if (used == memory) return true;
        }
    return false;
}

// Does a stream's work up to this number.
static void drain(Handle stream, long last) {
    for (auto &queue = waiting[stream]; !queue.empty() && queue.front().number <= last;) {
        Work work = queue.front();
        queue.pop_front();
        for (Handle memory : work.memory) DEMAND(!freed.count(memory) && !overtakes(work, memory));
        work.run();
    }
}

// `widths` has the bytes of each parameter.
struct Function { Handle module; Entry run; std::vector<unsigned> widths; unsigned asked_shared; std::string name; };

// CUDA_KERNEL_NODE_PARAMS_v2
struct Params { Function *function; unsigned x, y, z, wide, high, deep, shared; void **args, **extra, *kernel, *context; };

// A launch with copies of its arguments, which are the caller's only until it returns.
struct Launch { Params params; std::vector<Handle> values, addresses; };

static Launch copy_launch(const Params &own) {
    OWN(own.function->module, "module");
    DEMAND(own.x && own.y && own.z && own.y < 65536 && own.z < 65536 && own.wide * own.high * own.deep - 1 < 1024 && !own.extra);
    DEMAND(own.function->asked_shared ? own.shared == own.function->asked_shared : own.shared <= 48 << 10);
    Launch launch{own};
    for (unsigned width : own.function->widths) {
        Handle value = 0;
        memcpy(&value, own.args[launch.values.size()], width);
        launch.values.push_back(value);
        if (width == sizeof value) launch.addresses.push_back(value);
    }
    return launch;
}

static int start(Handle stream, Launch launch) {
    launches++;
    return enqueue(stream, launch.addresses, [launch]() mutable {
        const Params &own = launch.params;
        DEMAND(things.count(own.function->module));
        std::vector<void *> args;
        for (Handle &value : launch.values) args.push_back(&value);
        unsigned sizes[] = {own.x, own.y, own.z, own.wide, own.high, own.deep};
        if (ptx::has(own.function->module)) return ptx::run(own.function->module, own.function->name, sizes, own.shared, args.data());
        own.function->run(args.data(), nullptr, sizes);
    });
}

// A node is named by its graph's handle plus 1 more than its place. An executable has a copy of the nodes.
struct Graph { Handle source; std::vector<Launch> nodes; };
static auto &graphs = *new std::map<Handle, Graph>;

struct Event { Handle stream; long last, launches; bool is_timed; };

extern "C" {
// For tests: the names of the functions that were called since it was last asked.
const char *double_take_trace() {
    static std::string taken;
    return taken = trace, trace.clear(), taken.c_str();
}

int cuDriverGetVersion(int *version) { return *version = atoi(getenv("DOUBLE_VERSION") ?: "13000"), 0; }
int cuGetErrorName(int status, const char **name) {
    *name = status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : status == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr;
    return *name ? 0 : 1;
}

// NVRTC starts the driver again, and asks it for a table of private functions.
int cuInit(unsigned flags) { DEMAND(flags == 0); if (started) return 0; started = true; START; return 0; }
int cuGetExportTable(const void **table, const void *) { return *table = nullptr, 801; }
int cuDeviceGetCount(int *count) { START; *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { START; DEMAND(ordinal < 2); *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { START; snprintf(name, size, "Double %d", device); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { START; *bytes = card_bytes(); return 0; }
int cuCtxGetDevice(int *device) { return current.empty() ? 201 : (*device = current.back(), 0); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    START;
    int major = getenv("DOUBLE_MAJOR") ? atoi(getenv("DOUBLE_MAJOR")) : device ? 8 : 9;
    *value = std::map<int, int>{{16, 128}, {75, major}, {76, device ? 6 : 0}}.at(attribute);
    return 0;
}

int cuDevicePrimaryCtxRetain(Handle *context, int device) {
    START;
    if (users[device]++ == 0) contexts[device] = make("context", device);
    return *context = contexts[device], 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    LOCK; DEMAND(users[device] > 0 && current.empty());
    if (--users[device] > 0) return 0;
    end(contexts[device]);
    for (auto &thing : things) DEMAND(thing.second.owner != device);
    return 0;
}

int cuCtxPushCurrent_v2(Handle context) { LOCK; DEMAND(is(context, "context", 0) || is(context, "context", 1)); current.push_back(things[context].owner); return 0; }
int cuCtxPopCurrent_v2(Handle *context) { DEMAND(!current.empty()); *context = contexts[current.back()]; current.pop_back(); return 0; }

int cuMemAlloc_v2(Handle *memory, size_t size) {
    ENTER; DEMAND(size > 0);
    if (allocated[current.back()] + size > card_bytes()) return 2;
    allocated[current.back()] += size;
    return *memory = make("buffer", current.back(), size), 0;
}

int cuMemFree_v2(Handle memory) {
    LOCK; OWN(memory, "buffer");
    allocated[current.back()] -= things[memory].size;
    return freed.insert(memory), end(memory), 0;
}

int cuMemAllocHost_v2(Handle *memory, size_t size) { ENTER; *memory = make("pinned area", current.back(), size); return 0; }
int cuMemFreeHost(Handle memory) { END(memory, "pinned area"); freed.insert(memory); return 0; }
int cuStreamCreate(Handle *stream, unsigned) { ENTER; *stream = make("stream", current.back()); return 0; }
int cuStreamDestroy_v2(Handle stream) { END(stream, "stream"); DEMAND(waiting[stream].empty()); return 0; }

int cuStreamSynchronize(Handle stream) {
    LOCK; OWN(stream, "stream");
    drain(stream, given);
    return fails(__func__) ? 700 : 0;
}

int cuStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
    ENTER; OWN(stream, "stream"); OWN(event, "event"); DEMAND(flags == 0);
    return enqueue(stream, {}, [point = *(Event *)event] { drain(point.stream, point.last); });
}

// A copy with ordinary memory may wait for the stream, so the trace notes it.
static void note_host_memory(const void *start, size_t size) {
    std::vector<Handle> area = memory_at({(Handle)start});
    if (area.empty()) trace += "pageable ";
    else OWN(area[0], "pinned area", (Handle)start + size - area[0]);
}

int cuMemcpyHtoDAsync_v2(Handle to, const void *from, size_t size, Handle stream) {
    ENTER; INSIDE(to, size); OWN(stream, "stream"); note_host_memory(from, size);
    return enqueue(stream, {to, (Handle)from}, [=] { memcpy((void *)to, from, size); });
}

int cuMemcpyDtoHAsync_v2(void *to, Handle from, size_t size, Handle stream) {
    ENTER; INSIDE(from, size); OWN(stream, "stream"); note_host_memory(to, size);
    return enqueue(stream, {(Handle)to, from}, [=] { memcpy(to, (void *)from, size); });
}

int cuMemcpyDtoDAsync_v2(Handle to, Handle from, size_t size, Handle stream) {
    ENTER; INSIDE(to, size); INSIDE(from, size); OWN(stream, "stream");
    return enqueue(stream, {to, from}, [=] { memcpy((void *)to, (void *)from, size); });
}

static int load_module(Handle *module, const char *image) {
    if (ptx::is_text(image)) return *module = ptx::load(image, current.back()), 0;
    bool is_for_host = !strncmp(image, "host:", 5);
    // Or an ELF file for NVIDIA's machine.
    DEMAND(is_for_host || !memcmp(image, "\177ELF", 4) && (unsigned char)image[18] == 190);
    *module = make("module", current.back());
    return *(void **)*module = dlopen(is_for_host ? image + 5 : getenv("DOUBLE_KERNELS"), RTLD_NOW), 0;
}

int cuModuleLoadData(Handle *module, const char *image) { ENTER; return load_module(module, image); }

int cuModuleLoadDataEx(Handle *module, const char *image, unsigned count, int *options, void **values) {
    ENTER;
    DEMAND(count == 2 && options[0] == 5 && options[1] == 6);  // CU_JIT_ERROR_LOG_BUFFER, and its size
    if (auto *log = getenv("DOUBLE_REJECTS")) return snprintf((char *)values[0], (size_t)values[1], "%s", log), 218;
    return load_module(module, image);
}

int cuModuleUnload(Handle module) { END(module, "module"); ptx::unload(module); return 0; }

int cuModuleGetFunction(Function **function, Handle module, const char *name) {
    ENTER; OWN(module, "module");
    if (ptx::has(module)) return *function = new Function{module, nullptr, {}, 0, name}, ptx::find(module, name, (*function)->widths) ? 0 : 500;
    auto symbol = [&](std::string prefix) { return dlsym(*(void **)module, (prefix + name).c_str()); };
    if (!symbol("run_")) return 500;
    *function = new Function{module, (Entry)symbol("run_")};
    for (auto *width = ((const unsigned *(*)())symbol("widths_"))(); *width; width++) (*function)->widths.push_back(*width);
    return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    ENTER; OWN(function->module, "module");
    DEMAND(attribute == 8 && value >= 0);  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    return value > (current.back() ? 99 : 227) << 10 ? 1 : (function->asked_shared = value, 0);
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned wide, unsigned high, unsigned deep,
                   unsigned shared, Handle stream, void **args, void **extra) {
    ENTER; OWN(stream, "stream");
    return start(stream, copy_launch({function, x, y, z, wide, high, deep, shared, args, extra}));
}

int cuGraphCreate(Handle *graph, unsigned flags) { ENTER; DEMAND(flags == 0); *graph = make("graph", current.back()); return 0; }
int cuGraphDestroy(Handle graph) { END(graph, "graph"); return 0; }
// One that is running goes on.
int cuGraphExecDestroy(Handle executable) { END(executable, "executable graph"); return 0; }

int cuGraphAddKernelNode_v2(Handle *node, Handle graph, const Handle *before, size_t count, const Params *params) {
    ENTER; OWN(graph, "graph");
    auto &nodes = graphs[graph].nodes;
    // Nodes that are not in one chain would run in any order.
    DEMAND(nodes.empty() ? count == 0 : count == 1 && *before == graph + nodes.size());
    nodes.push_back(copy_launch(*params));
    return *node = graph + nodes.size(), 0;
}

int cuGraphInstantiateWithFlags(Handle *executable, Handle graph, unsigned long long flags) {
    ENTER; OWN(graph, "graph"); DEMAND(flags == 0);
    *executable = make("executable graph", current.back());
    return graphs[*executable] = {graph, graphs[graph].nodes}, 0;
}

int cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle node, const Params *params) {
    ENTER; OWN(executable, "executable graph");
    Graph &own = graphs[executable];
    size_t place = node - own.source - 1;
    OWN(own.source, "graph"); DEMAND(place < own.nodes.size() && own.nodes[place].params.function == params->function);
    return own.nodes[place] = copy_launch(*params), 0;
}

int cuGraphLaunch(Handle executable, Handle stream) {
    ENTER; OWN(executable, "executable graph"); OWN(stream, "stream");
    for (const Launch &node : graphs[executable].nodes) start(stream, node);
    return 0;
}

int cuEventCreate(Handle *event, unsigned flags) {
    ENTER; DEMAND(flags == 0 || flags == 2);  // CU_EVENT_DISABLE_TIMING
    *event = make("event", current.back());
    return *(Event *)*event = {0, 0, 0, flags == 0}, 0;
}

int cuEventDestroy_v2(Handle event) { END(event, "event"); return 0; }

int cuEventRecord(Event *event, Handle stream) {
    ENTER; OWN((Handle)event, "event"); OWN(stream, "stream");
    return *event = {stream, given, launches, event->is_timed}, 0;
}

int cuEventSynchronize(Event *event) {
    ENTER; OWN((Handle)event, "event");
    return drain(event->stream, event->last), 0;
}

// Each launch takes a millisecond.
int cuEventElapsedTime(float *time, Event *first, Event *last) {
    ENTER;
    for (Event *event : {first, last}) {
        auto &queue = waiting[event->stream];
        DEMAND(event->is_timed && event->stream && (queue.empty() || queue.front().number > event->last));
    }
    return *time = last->launches - first->launches, 0;
}
}
