// A test double of AMD's runtime, with a CPU, a gfx1100 and a gfx942. It is built against the real header.
// A queue has four places, and runs its packets only when it is full or is waited for.
#include "double.h"
#include <hsa/hsa_ext_amd.h>

enum { CPU = 10, GROUP_REGION = 1, KERNARG_REGION = 2, DEVICE_REGION = 3, GROUP_BYTES = 1234, PRIVATE_BYTES = 56, KERNARG_BYTES = 400 };
static int users;
static const hsa_status_t OK = HSA_STATUS_SUCCESS;

struct Queue {
    hsa_queue_t shown;
    uint64_t read, written, rung;
    long agent;
    void (*alarm)(hsa_status_t, hsa_queue_t *, void *);
    void *data;
    bool stopped;
};
struct Executable { long agent; uint64_t reader; bool frozen; };
struct Symbol { uint64_t executable; Entry run; };

#define ENTER DEMAND(users > 0); if (fails(__func__)) return HSA_STATUS_ERROR_OUT_OF_RESOURCES
#define END(object, kind) DEMAND(users > 0 && is(object, kind, 0)); end(object); return OK

template <class T> hsa_status_t give(void *out, T value) { return *(T *)out = value, OK; }

static void run_packets(Queue *queue) {
    for (; queue->read < queue->rung && !queue->stopped; queue->read++) {
        auto &packet = ((hsa_kernel_dispatch_packet_t *)queue->shown.base_address)[queue->read % queue->shown.size];
        unsigned fences = HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
        DEMAND(packet.header == (HSA_PACKET_TYPE_KERNEL_DISPATCH << HSA_PACKET_HEADER_TYPE | 1 << HSA_PACKET_HEADER_BARRIER | fences));
        DEMAND(packet.setup == 3 << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS && !packet.reserved0 && !packet.reserved2);
        DEMAND(packet.group_segment_size == GROUP_BYTES && packet.private_segment_size == PRIVATE_BYTES);
        unsigned grid[] = {packet.grid_size_x, packet.grid_size_y, packet.grid_size_z};
        unsigned sizes[] = {0, 0, 0, packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z};
        for (int axis = 0; axis < 3; axis++) {
            DEMAND(grid[axis] > 0 && grid[axis] % sizes[3 + axis] == 0);
            sizes[axis] = grid[axis] / sizes[3 + axis];
        }
        auto *symbol = (Symbol *)packet.kernel_object;
        DEMAND(is(symbol->executable, "executable", 0) && ((Executable *)symbol->executable)->agent == queue->agent);
        uintptr_t arguments = (uintptr_t)packet.kernarg_address, block = (--things.upper_bound(arguments))->first;
        DEMAND(arguments % 16 == 0 && is(block, "kernarg", 0, arguments - block + KERNARG_BYTES) && (!packet.completion_signal.handle || is(packet.completion_signal.handle, "signal", 0)));
        if ((queue->stopped = fails("dispatch"))) return queue->alarm(HSA_STATUS_ERROR_INVALID_PACKET_FORMAT, &queue->shown, queue->data);
        symbol->run(nullptr, (const char *)arguments, sizes);
        if (packet.completion_signal.handle) --*(int64_t *)packet.completion_signal.handle;
        packet.header = HSA_PACKET_TYPE_INVALID;
    }
}

hsa_status_t hsa_init() { return fails(__func__) ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : (users++, OK); }
hsa_status_t hsa_shut_down() { DEMAND(users > 0 && (--users > 0 || things.empty())); return OK; }
hsa_status_t hsa_status_string(hsa_status_t, const char **text) { return give(text, "injected"); }

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    ENTER;
    for (uint64_t agent = CPU; agent < CPU + 3; agent++) visit({agent}, data);
    return OK;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t what, void *out) {
    ENTER;
    const char *names[] = {"a CPU", "gfx1100", "gfx942"};
    if (what == HSA_AGENT_INFO_NAME) return strncpy((char *)out, names[agent.handle - CPU], 64), OK;
    if (what == HSA_AGENT_INFO_DEVICE) return give(out, agent.handle == CPU ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    if (what == HSA_AGENT_INFO_PROFILE) return give(out, HSA_PROFILE_BASE);
    if (what == HSA_AGENT_INFO_QUEUE_MAX_SIZE) return give(out, 4u);
    DEMAND(what == 0xA002);  // HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT
    return give(out, 96u);
}

hsa_status_t hsa_agent_iterate_regions(hsa_agent_t agent, hsa_status_t (*visit)(hsa_region_t, void *), void *data) {
    ENTER; DEMAND(agent.handle != CPU);
    // Only the first card's own memory is listed as a region.
    for (uint64_t region : {GROUP_REGION, KERNARG_REGION, DEVICE_REGION})
        if (region != DEVICE_REGION || agent.handle == CPU + 1) visit({region}, data);
    return OK;
}

hsa_status_t hsa_region_get_info(hsa_region_t region, hsa_region_info_t what, void *out) {
    ENTER;
    if (what == HSA_REGION_INFO_SEGMENT) return give(out, region.handle == GROUP_REGION ? HSA_REGION_SEGMENT_GROUP : HSA_REGION_SEGMENT_GLOBAL);
    if (what == HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED) return give(out, region.handle != GROUP_REGION);
    DEMAND(what == HSA_REGION_INFO_GLOBAL_FLAGS && region.handle != GROUP_REGION);
    unsigned host = HSA_REGION_GLOBAL_FLAG_KERNARG | HSA_REGION_GLOBAL_FLAG_FINE_GRAINED;
    return give(out, region.handle == KERNARG_REGION ? host : unsigned(HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED));
}

hsa_status_t hsa_memory_allocate(hsa_region_t region, size_t size, void **out) {
    ENTER;
    DEMAND(size > 0 && region.handle == KERNARG_REGION);
    return give(out, make("kernarg", 0, size));
}
hsa_status_t hsa_memory_free(void *memory) { END((uintptr_t)memory, "kernarg"); }
// A card has a pool of local memory, and then one of its own memory.
hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data) {
    ENTER;
    DEMAND(agent.handle != CPU);
    for (uint64_t pool : {GROUP_REGION, DEVICE_REGION}) visit({pool}, data);
    return OK;
}
hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t what, void *out) {
    ENTER;
    if (what == HSA_AMD_MEMORY_POOL_INFO_SEGMENT) return give(out, pool.handle == GROUP_REGION ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    if (what == HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED) return give(out, pool.handle != GROUP_REGION);
    DEMAND(what == HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS && pool.handle == DEVICE_REGION);
    return give(out, unsigned(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED));
}
hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **out) {
    ENTER;
    DEMAND(size > 0 && pool.handle == DEVICE_REGION && flags == 0);
    return give(out, make("buffer", 0, size));
}
hsa_status_t hsa_amd_memory_pool_free(void *memory) { END((uintptr_t)memory, "buffer"); }
hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size) {
    ENTER; DEMAND(holds((uintptr_t)to, 0, size) || holds((uintptr_t)from, 0, size));
    return memcpy(to, from, size), OK;
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void *code, size_t size, hsa_code_object_reader_t *out) {
    ENTER;
    // An ELF file for AMD's machine.
    DEMAND(size > 64 && !memcmp(code, "\177ELF", 4) && ((unsigned char *)code)[18] == 224);
    // Its ABI version 3 is code object 5, the newest that ROCm 6.0 loads.
    DEMAND(((unsigned char *)code)[8] == 3);
    return give(out, make("reader", 0));
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) {
    for (auto &thing : things) DEMAND(thing.second.kind != "executable" || ((Executable *)thing.first)->reader != reader.handle);
    END(reader.handle, "reader");
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t profile, hsa_default_float_rounding_mode_t rounding, const char *, hsa_executable_t *out) {
    ENTER; DEMAND(profile == HSA_PROFILE_BASE && rounding == HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT);
    return give(out, new ((void *)make("executable", 0)) Executable{});
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t own, hsa_agent_t agent, hsa_code_object_reader_t reader, const char *, hsa_loaded_code_object_t *) {
    ENTER; DEMAND(is(own.handle, "executable", 0) && is(reader.handle, "reader", 0) && !((Executable *)own.handle)->frozen);
    return give((void *)own.handle, Executable{(long)agent.handle, reader.handle, false});
}

hsa_status_t hsa_executable_freeze(hsa_executable_t own, const char *) {
    ENTER; DEMAND(((Executable *)own.handle)->reader && !((Executable *)own.handle)->frozen);
    return give(&((Executable *)own.handle)->frozen, true);
}

hsa_status_t hsa_executable_destroy(hsa_executable_t own) { END(own.handle, "executable"); }

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t own, const char *text, const hsa_agent_t *agent, hsa_executable_symbol_t *out) {
    ENTER;
    std::string name = text;
    DEMAND(((Executable *)own.handle)->frozen && ((Executable *)own.handle)->agent == (long)agent->handle && name.substr(name.size() - 3) == ".kd");
    Entry run = entry(name.substr(0, name.size() - 3));
    return run ? give(out, new Symbol{own.handle, run}) : HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t what, void *out) {
    ENTER;
    if (what == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) return give(out, symbol.handle);
    if (what == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE) return give(out, KERNARG_BYTES);
    if (what == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE) return give(out, GROUP_BYTES);
    DEMAND(what == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE);
    return give(out, PRIVATE_BYTES);
}

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type, void (*alarm)(hsa_status_t, hsa_queue_t *, void *),
                              void *data, uint32_t, uint32_t, hsa_queue_t **out) {
    ENTER; DEMAND(size == 4 && type == HSA_QUEUE_TYPE_SINGLE && agent.handle != CPU);
    auto *queue = new ((void *)make("queue", 0)) Queue{{}, 0, 0, 0, (long)agent.handle, alarm, data, false};
    queue->shown.base_address = calloc(size, 64), queue->shown.size = size, queue->shown.doorbell_signal = {(uint64_t)queue};
    return give(out, queue);
}

hsa_status_t hsa_queue_destroy(hsa_queue_t *shown) {
    DEMAND(((Queue *)shown)->stopped || ((Queue *)shown)->read == ((Queue *)shown)->written);
    END((uintptr_t)shown, "queue");
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *shown, uint64_t count) { return (((Queue *)shown)->written += count) - count; }

uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *shown) {
    Queue *queue = (Queue *)shown;
    uint64_t read = queue->read;
    if (queue->written - read > shown->size) run_packets(queue);
    return read;
}

hsa_status_t hsa_signal_create(hsa_signal_value_t first, uint32_t, const hsa_agent_t *, hsa_signal_t *out) {
    ENTER;
    return give(out, new ((void *)make("signal", 0)) int64_t(first));
}

hsa_status_t hsa_signal_destroy(hsa_signal_t signal) { END(signal.handle, "signal"); }
void hsa_signal_store_screlease(hsa_signal_t doorbell, hsa_signal_value_t index) {
    Queue *queue = (Queue *)doorbell.handle;
    DEMAND(is(doorbell.handle, "queue", 0) && (uint64_t)index == queue->rung++ && queue->rung - queue->read <= queue->shown.size);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t value, uint64_t, hsa_wait_state_t state) {
    DEMAND(is(signal.handle, "signal", 0) && condition == HSA_SIGNAL_CONDITION_EQ && state == HSA_WAIT_STATE_BLOCKED);
    bool has_stopped = false;
    for (auto &thing : things) {
        if (thing.second.kind != "queue") continue;
        run_packets((Queue *)thing.first);
        has_stopped |= ((Queue *)thing.first)->stopped;
    }
    // Otherwise the wait would never end.
    DEMAND(has_stopped || *(int64_t *)signal.handle == value);
    return *(int64_t *)signal.handle;
}
