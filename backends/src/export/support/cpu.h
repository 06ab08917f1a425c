// One call on the CPU.
namespace {

#ifdef UPAT_TENSORS
struct Call : Tensors {
    Call() : Tensors(aoti_torch_device_type_cpu(), "is not on the CPU") {}
    char *slot(int64_t) { return nullptr; }
#else
struct Call : Arguments {
    Call(void *scratch = nullptr, size_t bytes = 0) : Arguments(scratch, bytes) {}
#endif
    HostSlots host;

    template <class Given> Host accept(Given given, const char *name, Type type, const Shape &shape) { return {input(given, name, type, shape, type.bytes)}; }
    template <class Given> Host produce(Given given, const char *name, Type type, const Shape &shape) { return {output(given, name, type, shape, type.bytes)}; }

    Host reserve(int64_t bytes) {
        char *given = slot(bytes);
        return given || !runs ? Host{given} : host.reserve(bytes);
    }

    void copy(Host to, Host from, int64_t bytes) { if (to.data != from.data) std::copy_n(from.data, bytes, to.data); }
};

}  // namespace
