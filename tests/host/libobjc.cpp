// A test double of Objective-C's runtime, with the few classes of Metal that an export uses.
#include "double.h"
#include <cstdarg>
#include <functional>
#include <vector>

struct Object {
    std::string text;
    std::vector<char> bytes;
    Entry run;
    std::map<size_t, int64_t> values;
    std::vector<std::function<void()>> work;
    Object *owner;
    int stage;
};

struct Size { int64_t x, y, z; };
static std::vector<std::vector<Object *>> pools;

static Object *fresh(const char *kind) { return new ((void *)make(kind, 0, sizeof(Object))) Object{}; }
static Object *pooled(Object *object) { DEMAND(!pools.empty()); return pools.back().push_back(object), object; }

extern "C" {
const char *sel_registerName(const char *name) { return name; }
const char *objc_getClass(const char *name) { return name; }
void *objc_autoreleasePoolPush() { return &pools.emplace_back(); }

void objc_autoreleasePoolPop(void *) {
    for (Object *object : pools.back()) { DEMAND(object->stage != 1); end((uintptr_t)object); }
    pools.pop_back();
}

void *objc_msgSend(Object *self, const char *selector, ...) {
    va_list args;
    va_start(args, selector);
    auto next = [&] { return va_arg(args, size_t); };
    auto text = [&] { Object *string = (Object *)next(); DEMAND(is((uintptr_t)string, "string", 0)); return string->text; };
    std::string name = selector;
    if (!self || fails(selector)) return nullptr;
#define ON(message, kind) if (name == message && (is((uintptr_t)self, kind, 0) || !strcmp((const char *)self, kind)))
    if (name == "autorelease") return pooled(self);
    if (name == "release") return end((uintptr_t)self), nullptr;
    ON("stringWithUTF8String:", "NSString") { Object *string = pooled(fresh("string")); return string->text = (const char *)next(), string; }
    ON("new", "MTLCompileOptions") return fresh("options");
    ON("setFastMathEnabled:", "options") return self->text = (char)next() ? "fast" : "exact", nullptr;
    ON("setLanguageVersion:", "options") return nullptr;
    ON("device", "queue") return (void *)"device";
    ON("supportsFamily:", "device") return (void *)(next() <= 1007);
    ON("newBufferWithLength:options:", "device") { Object *buffer = fresh("buffer"); return buffer->bytes.resize(next(), 0xcd), buffer; }
    ON("length", "buffer") return (void *)self->bytes.size();
    ON("contents", "buffer") return self->bytes.data();
    ON("newLibraryWithSource:options:error:", "device") {
        std::string source = text();
        DEMAND(((Object *)next())->text == "exact");
        return new Object{source};
    }
    if (name == "newFunctionWithName:") {
        std::string kernel = text();
        DEMAND(self->text.find("kernel void " + kernel + "(") != kernel.npos);
        Object *function = fresh("function");
        return function->run = entry(kernel), function;
    }
    ON("newComputePipelineStateWithFunction:error:", "device") return (void *)((Object *)next())->run;
    ON("commandBuffer", "queue") return pooled(fresh("commands"));
    ON("computeCommandEncoder", "commands") { Object *encoder = pooled(fresh("encoder")); return encoder->owner = self, encoder->stage = self->stage = 1, encoder; }
    ON("setComputePipelineState:", "encoder") return self->run = (Entry)next(), nullptr;
    ON("setBuffer:offset:atIndex:", "encoder") { char *start = ((Object *)next())->bytes.data(); start += next(); return self->values[next()] = (int64_t)start, nullptr; }
    ON("setBytes:length:atIndex:", "encoder") { void *bytes = (void *)next(); size_t size = next(); return memcpy(&self->values[next()], bytes, size), nullptr; }
    ON("dispatchThreadgroups:threadsPerThreadgroup:", "encoder") {
        Size groups = va_arg(args, Size), threads = va_arg(args, Size);
        DEMAND(self->stage == 1 && groups.x * groups.y * groups.z > 0);
        return self->owner->work.push_back([=, run = self->run, values = self->values]() mutable {
            std::vector<void *> each;
            for (auto &value : values) each.push_back(&value.second);
            unsigned sizes[] = {unsigned(groups.x), unsigned(groups.y), unsigned(groups.z), unsigned(threads.x), unsigned(threads.y), unsigned(threads.z)};
            run(each.data(), nullptr, sizes);
        }), nullptr;
    }
    ON("endEncoding", "encoder") { DEMAND(self->stage == 1); return self->stage = self->owner->stage = 2, nullptr; }
    ON("commit", "commands") { DEMAND(self->stage++ == 2); return nullptr; }
    ON("waitUntilCompleted", "commands") { DEMAND(self->stage == 3); for (auto &work : self->work) work(); return nullptr; }
    ON("error", "commands") return nullptr;
    fprintf(stderr, "double: an object does not take %s\n", selector), _Exit(70);
}
}
