// What each wrapper needs: errors, sizes that cannot overflow, scratch memory on the host, and summaries of tensors.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct Failure { int status; std::string message; };
thread_local std::string last_error;

template <class Work> int guarded(Work work) {
    try {
        return work(), UPAT_OK;
    } catch (Failure &failure) {
        return last_error.swap(failure.message), failure.status;
    } catch (std::exception &) {
        return last_error = "out of memory", UPAT_NO_MEMORY;
    }
}

inline void demand(bool holds, const char *message) { if (!holds) throw Failure{UPAT_BAD_ARGUMENT, message}; }
inline void need(bool holds, const char *message) { if (!holds) throw Failure{UPAT_DEVICE_FAILED, message}; }
inline void demand_of(const char *name, bool holds, const char *what) {
    if (!holds) throw Failure{UPAT_BAD_ARGUMENT, std::string("`") + name + "` " + what};
}

inline int64_t checked_add(int64_t a, int64_t b) { return demand(!__builtin_add_overflow(a, b, &a), "a size is too large"), a; }
inline int64_t checked_sub(int64_t a, int64_t b) { return demand(!__builtin_sub_overflow(a, b, &a), "a size is too large"), a; }
inline int64_t checked_mul(int64_t a, int64_t b) { return demand(!__builtin_mul_overflow(a, b, &a), "a size is too large"), a; }

template <class T> int64_t bits_of(T value) {
    int64_t bits = 0;
    return std::memcpy(&bits, &value, sizeof value), bits;
}

using Shape = std::vector<int64_t>;
struct Type { std::string_view name; int64_t bytes; };
constexpr Type type_bool{"bool", 1}, type_i8{"i8", 1}, type_i16{"i16", 2}, type_i32{"i32", 4}, type_i64{"i64", 8},
    type_index{"i64", 8}, type_u8{"u8", 1}, type_u16{"u16", 2}, type_u32{"u32", 4}, type_u64{"u64", 8},
    type_f16{"f16", 2}, type_bf16{"bf16", 2}, type_f32{"f32", 4}, type_f64{"f64", 8};

inline int64_t bytes_of(Type type, const Shape &shape) {
    for (int64_t size : shape) demand(size >= 0, "a size is negative"), type.bytes = checked_mul(type.bytes, size);
    return type.bytes;
}

inline std::string text_of(Type type, const Shape &shape) {
    std::string text;
    for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
    return std::string(type.name) + "[" + text + "]";
}

// A buffer in the host's memory.
struct Host { char *data; };

// Memory that grows to the most that it was asked for.
struct Block {
    std::unique_ptr<char, void (*)(void *)> data{nullptr, std::free};
    int64_t size = 0;

    char *at_least(int64_t bytes) {
        if (bytes >= size) {
            size = 0, data.reset((char *)std::aligned_alloc(128, checked_add(bytes, 128) & -128));
            if (!data) throw std::bad_alloc();
            size = bytes + 1;
        }
        return data.get();
    }
};

// Each thread keeps its slots from one call to the next.
struct HostSlots {
    size_t taken = 0;

    Host reserve(int64_t bytes) {
        static thread_local std::vector<Block> blocks;
        if (taken == blocks.size()) blocks.emplace_back();
        return {blocks[taken++].at_least(bytes)};
    }
};

// A plan needs no memory.
struct PlannedSlots {
    const bool &runs;
    HostSlots slots{};

    Host reserve(int64_t bytes) { return runs ? slots.reserve(bytes) : Host{}; }
};

// What is made once for each GPU, and lasts as long as the process.
struct PerDevice {
    std::mutex mutex;
    std::map<intptr_t, void *> made;

    template <class Make> void *get(intptr_t device, Make make) {
        std::lock_guard<std::mutex> lock(mutex);
        void *&own = made[device], *fresh = nullptr;
        return own ? own : (make(&fresh), own = fresh);
    }
};

template <class Call, class Buffer> std::vector<char> fetch(Call &call, Buffer buffer, int64_t bytes) {
    std::vector<char> copy(bytes);
    return call.copy(Host{copy.data()}, buffer, bytes), copy;
}

template <class T> void demand_all(const std::vector<char> &bytes, T least, T most, const char *message) {
    for (const T *at = (const T *)bytes.data(), *end = at + bytes.size() / sizeof(T); at < end; at++) demand(least <= *at && *at <= most, message);
}

// `bits` is a 16-bit float with so many bits after its point.
inline double widened(unsigned bits, int digits) {
    int top = (1 << (15 - digits)) - 1, exponent = bits >> digits & top, rest = bits & ((1 << digits) - 1);
    double size = exponent == top ? (rest ? NAN : INFINITY)
                                  : std::ldexp(exponent ? rest + (1 << digits) : rest, std::max(exponent, 1) - top / 2 - digits);
    return bits >> 15 ? -size : size;
}

template <class T, class Call, class Buffer> void show(Call &call, Buffer buffer, const char *label, Type type, const Shape &shape) {
    std::vector<char> bytes = fetch(call, buffer, bytes_of(type, shape));
    double least = INFINITY, most = -INFINITY, total = 0, count = bytes.size() / sizeof(T);
    for (size_t at = 0; at < count; at++) {
        double value = type.name == "bool" ? bytes[at] != 0 : ((const T *)bytes.data())[at];
        if (type.name == "f16" || type.name == "bf16") value = widened(value, type.name == "f16" ? 10 : 7);
        least = value < least || value != value ? value : least, most = value > most || value != value ? value : most, total += value;
    }
    if (count == 0) std::fprintf(stderr, "%s %s empty\n", label, text_of(type, shape).c_str());
    else std::fprintf(stderr, "%s %s min %g max %g mean %g\n", label, text_of(type, shape).c_str(), least, most, total / count);
}

}  // namespace
