// Runs a GPU's kernel on the host. The threads of a group are fibres, which take turns wherever they must meet.
#include <setjmp.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Ids { unsigned x, y, z; };
static Ids blockIdx, threadIdx;

namespace grid {
const int MOST = 1024, STACK = 1 << 16;
static jmp_buf scheduler, fibres[MOST];
static char stacks[MOST][STACK];
static bool made[MOST], done[MOST];
static unsigned number;
static void (*body)();

static void meet() {
    if (!_setjmp(fibres[number])) _longjmp(scheduler, 1);
}

// Runs the current thread until it meets the others or ends. Only the start of a fibre needs the system.
static void resume() {
    static ucontext_t start;
    if (_setjmp(scheduler)) return;
    if (made[number]) _longjmp(fibres[number], 1);
    getcontext(&start), made[number] = true, start.uc_stack = {stacks[number], 0, STACK};
    makecontext(&start, [] { for (;;) body(), done[number] = true, meet(); }, 0);
    setcontext(&start);
}

// Shows a value to the group, and gives what `read` makes of those of the subgroup and this thread's place in it.
template <class T, class Read> auto share(T own, unsigned subgroup, Read read) {
    static T all[MOST];
    all[number] = own;
    meet();
    auto result = read(all + number / subgroup * subgroup, number % subgroup);
    meet();
    return result;
}

static void run_group(const unsigned *size) {
    unsigned count = size[0] * size[1] * size[2];
    for (number = 0; number < count; number++) done[number] = false;
    for (unsigned left = count; left > 0;) {
        for (number = 0; number < count; number++) {
            threadIdx = {number % size[0], number / size[0] % size[1], number / size[0] / size[1]};
            if (!done[number]) resume(), left -= done[number];
        }
    }
}

// The arguments come as a pointer to each, or else in one block with natural alignment.
struct Arguments {
    void **each;
    const char *block;
    unsigned long offset = 0;
};

template <class T> struct Next {
    static T from(Arguments &given) {
        T value;
        if (!given.each) given.offset = (given.offset + sizeof value - 1) / sizeof value * sizeof value + sizeof value;
        __builtin_memcpy(&value, given.each ? *given.each++ : given.block + given.offset - sizeof value, sizeof value);
        return value;
    }
};

// `sizes` has the groups and then the threads along each axis.
template <class... Params> void launch(void (*kernel)(Params...), Arguments arguments, const unsigned *sizes) {
    static void (*function)(Params...);
    static Arguments given;
    struct Call { Call(Params... values) { function(values...); } };
    function = kernel, given = arguments;
    body = [] { Arguments left = given; Call{Next<Params>::from(left)...}; };
    for (blockIdx.z = 0; blockIdx.z < sizes[2]; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < sizes[1]; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < sizes[0]; blockIdx.x++) run_group(sizes + 3);
}

// The bytes of each parameter, and then 0.
template <class... Params> const unsigned *widths(void (*)(Params...)) {
    static const unsigned all[] = {sizeof(Params)..., 0};
    return all;
}

inline float from_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline float from_bf16(unsigned short bits) { return __builtin_bit_cast(float, (unsigned)bits << 16); }
}  // namespace grid

#define ENTRY(name) \
    extern "C" const unsigned *widths_##name() { return grid::widths(name); } \
    extern "C" void run_##name(void **each, const char *block, const unsigned *sizes) { grid::launch(name, {each, block}, sizes); }
