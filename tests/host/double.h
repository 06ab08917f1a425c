// What the test doubles of the vendors' libraries share. They check how they are called, and run kernels that were
// built for the host, from the library that DOUBLE_KERNELS names. DOUBLE_FAILS=NAME:N fails that function's Nth call.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <string>

#define DEMAND(condition) \
    if (!(condition)) fprintf(stderr, "double: %s breaks `%s`\n", __func__, #condition), _Exit(70)

typedef void (*Entry)(void **each, const char *block, const unsigned *sizes);

// What has been made and not yet ended: each object's kind, its owner and its size.
struct Thing { std::string kind; long owner; size_t size; };
static std::map<uintptr_t, Thing> &things = *new std::map<uintptr_t, Thing>;
static std::map<std::string, int> &calls = *new std::map<std::string, int>;

static uintptr_t make(const char *kind, long owner, size_t size = 256) {
    void *memory = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xcd, size);
    things[(uintptr_t)memory] = {kind, owner, size};
    return (uintptr_t)memory;
}

static bool is(uintptr_t object, const char *kind, long owner, size_t size = 0) {
    auto found = things.find(object);
    return found != things.end() && found->second.kind == kind && found->second.owner == owner && size <= found->second.size;
}

// Whether these bytes lie in one buffer.
static bool holds(uintptr_t start, long owner, size_t size) {
    auto found = things.upper_bound(start);
    return found-- != things.begin() && is(found->first, "buffer", owner, start + size - found->first);
}

static void end(uintptr_t object) {
    memset((void *)object, 0xdd, things[object].size);
    things.erase(object);
}

static bool fails(const char *function) {
    const char *wanted = getenv("DOUBLE_FAILS");
    return std::string(function) + ":" + std::to_string(++calls[function]) == (wanted ? wanted : "");
}

static Entry entry(const std::string &kernel) {
    return (Entry)dlsym(dlopen(getenv("DOUBLE_KERNELS"), RTLD_NOW), ("run_" + kernel).c_str());
}

__attribute__((destructor)) static void report() {
    for (auto &thing : things) fprintf(stderr, "double: a %s leaked\n", thing.second.kind.c_str());
    if (FILE *log = getenv("DOUBLE_CALLS") ? fopen(getenv("DOUBLE_CALLS"), "w") : nullptr) {
        for (auto &call : calls) fprintf(log, "%s %d\n", call.first.c_str(), call.second);
        fclose(log);
    }
}
