// Runs a CPU kernel's tasks on a lasting pool of threads. The caller works too, and never waits for a thread to wake.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>
#ifdef __linux__
#include <sched.h>
#endif

using Kernel = void(void *const *args, int64_t first, int64_t last);

namespace {

struct Pool {
    using Job = std::function<void(int thread)>;
    std::atomic<int> limit{0}, visitors{0}, sleepers{0};
    std::atomic<uint64_t> opened{0};
    std::atomic<Job *> job{nullptr};
    std::mutex busy, asleep;
    std::condition_variable wake;
    int workers = 0, cores = std::max(1u, std::thread::hardware_concurrency());

    Pool() {
#ifdef __linux__
        cpu_set_t set;
        if (sched_getaffinity(0, sizeof set, &set) == 0) cores = CPU_COUNT(&set);
#endif
    }

    // An idle thread looks for the next job for a while, and then sleeps.
    void serve(int number) {
        for (uint64_t seen = 0;;) {
            auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
            while (opened == seen && std::chrono::steady_clock::now() < end) {}
            if (opened == seen) {
                std::unique_lock<std::mutex> lock(asleep);
                sleepers++, wake.wait(lock, [&] { return opened != seen; }), sleepers--;
            }
            seen = opened, visitors++;
            if (Job *open = job) (*open)(number);
            visitors--;
        }
    }

    // While one caller has the pool, others work by themselves.
    void run(int threads, Job work) {
        std::unique_lock<std::mutex> lock(busy, std::defer_lock);
        if (threads < 2 || !lock.try_lock()) return work(0);
        for (; workers + 1 < threads; workers++) std::thread(&Pool::serve, this, workers + 1).detach();
        job = &work, opened++;
        if (sleepers > 0) asleep.lock(), asleep.unlock(), wake.notify_all();
        work(0);
        for (job = nullptr; visitors > 0;) std::this_thread::yield();
    }
};

Pool &pool() {
    static Pool &pool = *new Pool;
    return pool;
}

// A place in the memory that each thread has to itself.
struct Own { int64_t offset; };

inline void *address(Host &buffer, char *) { return buffer.data; }
inline void *address(Own &own, char *start) { return start + own.offset; }
template <class T> void *address(T &scalar, char *) { return &scalar; }

template <class... Args> void run_tasks(Kernel *kernel, int64_t tasks, int64_t own_bytes, Args... args) {
    static thread_local Block memory;
    int limit = pool().limit, threads = std::min<int64_t>(tasks, limit > 0 ? std::min(limit, pool().cores) : pool().cores);
    char *own = memory.at_least(checked_mul(own_bytes, threads));
    std::atomic<int64_t> next{0};
    pool().run(threads, [&](int thread) {
        void *addresses[] = {address(args, own + thread * own_bytes)...};
        // The runs shrink towards the end, so that all threads finish together.
        for (int64_t first = next; thread < threads && first < tasks;) {
            int64_t last = first + std::max<int64_t>(1, (tasks - first) / (3 * threads));
            if (next.compare_exchange_weak(first, last)) kernel(addresses, first, last), first = next;
        }
        // Streaming stores are not ordered as others are.
        std::atomic_thread_fence(std::memory_order_seq_cst);
    });
}

}  // namespace
