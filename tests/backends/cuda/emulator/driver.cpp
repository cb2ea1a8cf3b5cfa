// A stand-in for libcuda.so.1, with the calls that cnnctl makes, on the host's memory.
//
// It is strict where a card is: it wants a current context, checks each copy against its
// allocation, and hands out memory full of NaN, which ends at a page that may not be touched.
#include "grid.h"

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <list>
#include <map>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

// What tests may set or read.
int64_t emulator_cards = 1, emulator_version = 13000, emulator_memory = int64_t(1) << 32;
int64_t emulator_used, emulator_launches, emulator_graphs;

namespace {

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_FAILED = 719,
};

struct KernelParameters {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments;
};

using Clock = std::chrono::steady_clock;
using Event = Clock::time_point;

struct Node {
    void *kernel;
    unsigned blocks, threads;
    std::vector<char> argument;
    Event *event;
};

using Graph = std::list<Node>;

thread_local void *context;
std::map<char *, size_t> allocations;
bool events_pending;
const size_t PAGE = sysconf(_SC_PAGESIZE);

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

template <typename Value, typename Given> Status give(Value *result, Given value) {
    *result = value;
    return SUCCESS;
}

Status check(char *address, size_t size) {
    if (!context)
        return INVALID_CONTEXT;
    auto found = allocations.upper_bound(address);
    if (found-- == allocations.begin())
        return INVALID_VALUE;
    return address + size <= found->first + found->second ? SUCCESS : INVALID_VALUE;
}

Status copy(char *on_card, void *target, const void *source, size_t size) {
    Status status = check(on_card, size);
    if (!status)
        memcpy(target, source, size);
    return status;
}

// Only a chain is accepted: a card would run other nodes side by side.
Status append(Node **result, Graph *graph, Node **after, size_t count, Node node) {
    if (graph->empty() ? count != 0 : count != 1 || *after != &graph->back())
        return INVALID_VALUE;
    return give(result, &graph->emplace_back(node));
}

Status cuInit(unsigned) { return emulator_cards ? SUCCESS : NO_DEVICE; }
Status cuDriverGetVersion(int *version) { return give(version, emulator_version); }
Status cuDeviceGetCount(int *count) { return give(count, emulator_cards); }

Status cuDeviceGet(int *card, int number) {
    return number < emulator_cards ? give(card, number) : INVALID_DEVICE;
}

Status cuDeviceGetName(char *name, int length, int) {
    snprintf(name, length, "Emulator");
    return SUCCESS;
}

Status cuDeviceGetAttribute(int *value, int attribute, int) {
    constexpr int MAJOR = 75, MINOR = 76;
    return attribute == MAJOR ? give(value, 8) : attribute == MINOR ? give(value, 6) : NOT_FOUND;
}

Status cuDevicePrimaryCtxRetain(void **result, int) { return give(result, &allocations); }
Status cuCtxSetCurrent(void *current) { return give(&context, current); }
Status cuCtxSynchronize() { return context ? give(&events_pending, false) : INVALID_CONTEXT; }

// The kernels are in this very library, so the image is not needed.
Status cuModuleLoadData(void **module, const void *) {
    return context ? give(module, dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) : INVALID_CONTEXT;
}

Status cuModuleGetFunction(void **function, void *module, const char *name) {
    return (*function = dlsym(module, name)) ? SUCCESS : NOT_FOUND;
}

Status cuMemGetInfo(size_t *free, size_t *total) {
    *total = emulator_memory;
    return context ? give(free, emulator_memory - emulator_used) : INVALID_CONTEXT;
}

Status cuMemAlloc(char **result, size_t size) {
    if (!context || !size)
        return context ? INVALID_VALUE : INVALID_CONTEXT;
    if (int64_t(size) > emulator_memory - emulator_used)
        return OUT_OF_MEMORY;
    size_t usable = round_up(size, PAGE);
    void *pages = mmap(0, usable + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    char *end = static_cast<char *>(memset(pages, 0xFF, usable)) + usable;
    mprotect(end, PAGE, PROT_NONE);
    *result = end - round_up(size, 8);
    emulator_used += allocations[*result] = size;
    return SUCCESS;
}

Status cuMemFree(char *address) {
    if (!allocations.count(address))
        return INVALID_VALUE;
    size_t size = allocations.extract(address).mapped(), usable = round_up(size, PAGE);
    munmap(address + round_up(size, 8) - usable, usable + PAGE);
    return give(&emulator_used, emulator_used - size);
}

Status cuMemsetD8(char *address, unsigned char value, size_t size) {
    Status status = check(address, size);
    if (!status)
        memset(address, value, size);
    return status;
}

Status cuMemcpyHtoD(char *card, void *host, size_t size) { return copy(card, card, host, size); }
Status cuMemcpyDtoH(void *host, char *card, size_t size) { return copy(card, host, card, size); }

Status cuGraphCreate(Graph **graph, unsigned) { return give(graph, new Graph); }

Status cuGraphAddKernelNode(Node **result, Graph *graph, Node **after, size_t count,
                            const KernelParameters *launch) {
    const unsigned *grid = launch->grid, *block = launch->block;
    if (!grid[0] || grid[1] * grid[2] * block[1] * block[2] != 1 || launch->shared_bytes)
        return INVALID_VALUE;
    char *bytes = static_cast<char *>(launch->arguments[0]);
    Node node = {launch->function, grid[0], block[0], {bytes, bytes + ARGUMENT_BYTES}, nullptr};
    return append(result, graph, after, count, node);
}

Status cuGraphAddEventRecordNode(Node **result, Graph *graph, Node **after, size_t count,
                                 Event *event) {
    return append(result, graph, after, count, {nullptr, 0, 0, {}, event});
}

Status cuGraphInstantiateWithFlags(Graph **result, Graph *graph, uint64_t) {
    emulator_graphs++;
    return give(result, new Graph(*graph));
}

Status cuGraphLaunch(Graph *graph, void *stream) {
    if (!context || stream)
        return INVALID_CONTEXT;
    emulator_launches++;
    for (Node &node : *graph)
        if (node.event) {
            *node.event = Clock::now();
            events_pending = true;
        } else if (!run_grid(node.kernel, node.blocks, node.threads, node.argument.data())) {
            return LAUNCH_FAILED;
        }
    return SUCCESS;
}

Status cuEventCreate(Event **event, unsigned) { return give(event, new Event); }

Status cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    std::chrono::duration<float, std::milli> elapsed = *end - *start;
    return events_pending ? NOT_READY : give(milliseconds, elapsed.count());
}

template <typename Object> Status destroy(Object *object) {
    delete object;
    return SUCCESS;
}

constexpr auto cuGraphDestroy = destroy<Graph>, cuGraphExecDestroy = destroy<Graph>;
constexpr auto cuEventDestroy = destroy<Event>;

// clang-format off
#define ENTRY(name) {#name, reinterpret_cast<void *>(name)}
const std::map<std::string, void *> ENTRIES = {
    ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuDeviceGetCount), ENTRY(cuDeviceGet),
    ENTRY(cuDeviceGetName), ENTRY(cuDeviceGetAttribute), ENTRY(cuDevicePrimaryCtxRetain),
    ENTRY(cuCtxSetCurrent), ENTRY(cuCtxSynchronize), ENTRY(cuModuleLoadData),
    ENTRY(cuModuleGetFunction), ENTRY(cuMemGetInfo), ENTRY(cuMemAlloc), ENTRY(cuMemFree),
    ENTRY(cuMemsetD8), ENTRY(cuMemcpyHtoD), ENTRY(cuMemcpyDtoH), ENTRY(cuGraphCreate),
    ENTRY(cuGraphAddKernelNode), ENTRY(cuGraphAddEventRecordNode),
    ENTRY(cuGraphInstantiateWithFlags), ENTRY(cuGraphLaunch), ENTRY(cuGraphDestroy),
    ENTRY(cuGraphExecDestroy), ENTRY(cuEventCreate), ENTRY(cuEventElapsedTime),
    ENTRY(cuEventDestroy),
};
// clang-format on

} // namespace

// NVIDIA's bindings find every function through this one.
extern "C" int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, void *) {
    auto entry = ENTRIES.find(name);
    return give(function, entry == ENTRIES.end() ? nullptr : entry->second);
}
