// Runs modules of PTX for the double of NVIDIA's driver, with the library of tests/ptx that DOUBLE_PTX names.
// It follows double.h. A module is known by the double's handle for it.
#include <cstdint>
#include <vector>

namespace ptx {

static auto &modules = *new std::map<uintptr_t, void *>;

static void *symbol(const char *name) {
    static void *library = getenv("DOUBLE_PTX") ? dlopen(getenv("DOUBLE_PTX"), RTLD_NOW) : nullptr;
    DEMAND(library);
    return dlsym(library, name);
}

static bool is_text(const void *image) { return !strncmp((const char *)image, ".version ", 9); }

static uintptr_t load(const void *text, long card) {
    void *parsed = ((void *(*)(const void *))symbol("ptx_load"))(text);
    DEMAND(parsed);
    uintptr_t module = make("module", card);
    return modules[module] = parsed, module;
}

static bool has(uintptr_t module) { return modules.count(module); }

static void unload(uintptr_t module) {
    if (has(module)) ((void (*)(void *))symbol("ptx_unload"))(modules[module]);
    modules.erase(module);
}

// The bytes of each of a kernel's parameters. It gives whether there is such a kernel.
static bool find(uintptr_t module, const char *kernel, std::vector<unsigned> &widths) {
    auto size = (long (*)(void *, const char *, size_t))symbol("ptx_parameter_size");
    long width;
    while ((width = size(modules[module], kernel, widths.size())) > 0) widths.push_back(width);
    return width == 0;
}

// The kernel may touch each buffer that its card has now. `sizes` has those of the grid, and then those of a group.
static void run(uintptr_t module, const std::string &kernel, const unsigned *sizes, size_t shared, void **arguments) {
    auto launch = (int (*)(void *, const char *, const unsigned *, size_t, void **, const uint64_t *, size_t))symbol("ptx_run");
    std::vector<uint64_t> bounds;
    for (auto &[start, thing] : things)
        if (is(start, "buffer", things[module].owner)) bounds.insert(bounds.end(), {start, start + thing.size});
    DEMAND(launch(modules[module], kernel.c_str(), sizes, shared, arguments, bounds.data(), bounds.size() / 2) == 0);
}

}
