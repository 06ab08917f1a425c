// The C interface: the caller owns all memory, and may ask for its sizes first.
namespace {

struct Arguments {
    char *scratch;
    int64_t scratch_bytes, planned = 0;
    bool runs = true;
    std::vector<Shape> shapes;

    Arguments(void *scratch, size_t bytes) : scratch((char *)scratch), scratch_bytes(std::min<size_t>(bytes, INT64_MAX)) {
        demand((uintptr_t)scratch % 128 == 0, "`scratch` is not aligned to 128 bytes");
    }

    char *input(const void *given, const char *name, Type type, const Shape &shape, int64_t alignment) {
        demand_of(name, given || !runs || bytes_of(type, shape) == 0, "is null");
        demand_of(name, bytes_of(type, shape) == 0 || (uintptr_t)given % alignment == 0, "is not aligned");
        return (char *)given;
    }

    char *output(void *given, const char *name, Type type, const Shape &shape, int64_t alignment) {
        if (!runs) shapes.push_back(shape);
        return input(given, name, type, shape, alignment);
    }

    // Null if the caller gave no scratch memory.
    char *slot(int64_t bytes) {
        int64_t start = planned;
        planned = checked_add(start, checked_add(bytes, 127) & -128);
        demand(!scratch || planned <= scratch_bytes, "`scratch` is smaller than the plan says");
        return scratch ? scratch + start : nullptr;
    }

    void finish() {}
};

}  // namespace
