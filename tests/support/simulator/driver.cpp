// A strict libcuda.so.1 in host memory, which calls itself an Orin.
// A stream's work waits for a synchronize, new memory is dirty, freed memory faults, and contexts are per thread.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

using Work = std::vector<std::function<void()>>;
struct Index {
    unsigned x, y;
};
using BindLaunch = void (*)(Index, Index, const std::string&, std::function<void()>&);

struct CUstream_st {
    Work queued;
    Work* capture = nullptr;
};
struct CUmod_st {
    void* library;
    bool loaded;
};
struct CUfunc_st {
    CUmodule module;
    BindLaunch bind;
};

static const CUcontext PRIMARY = (CUcontext)0x7f0012345670;
static thread_local std::vector<CUcontext> context_stack;
static std::recursive_mutex mutex;  // never held while work runs, since work may wait for Python's lock
static std::map<CUdeviceptr, size_t> buffers;
static std::set<CUstream> streams;
static std::atomic<int> retains, graphs, modules;
static std::string faults;
static CUresult sticky_error;
static void* kernels;

#define LOCKED std::lock_guard guard(mutex)
#define REQUIRE(condition, error) \
    if (!(condition)) return fault(__func__, #error, error)
#define IN_CONTEXT                                             \
    REQUIRE(context_stack.size(), CUDA_ERROR_INVALID_CONTEXT); \
    REQUIRE(retains, CUDA_ERROR_CONTEXT_IS_DESTROYED);         \
    if (sticky_error) return sticky_error

static CUresult fault(const char* call, const char* name, CUresult error) {
    LOCKED;
    faults += std::string(call) + ": " + name + "\n";
    return error;
}

static bool is_allocated(CUdeviceptr address, size_t size) {
    LOCKED;
    auto buffer = buffers.upper_bound(address);
    return buffer != buffers.begin() && (--buffer, address + size <= buffer->first + buffer->second);
}

static CUresult enqueue(CUstream stream, std::function<void()> work) {
    LOCKED;
    REQUIRE(streams.contains(stream), CUDA_ERROR_INVALID_HANDLE);
    (stream->capture ? *stream->capture : stream->queued).push_back(work);
    return CUDA_SUCCESS;
}

static CUresult drain(CUstream stream) {
    REQUIRE(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    Work queued;
    {
        LOCKED;
        queued.swap(stream->queued);
    }
    for (auto& work : queued) work();
    return CUDA_SUCCESS;
}

static std::set<CUstream> live_streams() {
    LOCKED;
    return streams;
}

extern "C" {

// For the tests. A fault is a call that a real driver refuses; reading the faults clears them.
void simulator_fail_with(int error) { sticky_error = (CUresult)error; }
void simulator_use_kernels(const char* path) { kernels = dlopen(path, RTLD_NOW); }

const char* simulator_faults() {
    LOCKED;
    static std::string read;
    return (read = std::exchange(faults, "")).c_str();
}

const char* simulator_leaks() {
    LOCKED;
    static char text[200];
    const char* format = "%d retains, %zu contexts pushed, %zu buffers, %d graphs, %d modules";
    snprintf(text, sizeof text, format, +retains, context_stack.size(), buffers.size(), +graphs, +modules);
    return retains || context_stack.size() || buffers.size() || graphs || modules ? text : "";
}

// The device
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "simulated error", CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int) { return *device = 0, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return strcpy(name, "Orin"), CUDA_SUCCESS; }
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { return *major = 8, *minor = 7, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    *value = 1;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 8;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = 7;
    return CUDA_SUCCESS;
}

CUresult cuGetExportTable(const void** table, const CUuuid*) { return *table = nullptr, CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
    void* self = dlopen("libcuda.so.1", RTLD_NOW);
    *function = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(self, name);
    return CUDA_SUCCESS;
}

// Contexts
CUresult cuCtxDetach(CUcontext) { return fault(__func__, "not for the primary context", CUDA_ERROR_INVALID_CONTEXT); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return retains++, *context = PRIMARY, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    REQUIRE(retains, CUDA_ERROR_INVALID_CONTEXT);
    retains--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context == PRIMARY, CUDA_ERROR_INVALID_CONTEXT);
    context_stack.push_back(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    REQUIRE(context_stack.size(), CUDA_ERROR_INVALID_CONTEXT);
    if (context) *context = context_stack.back();
    context_stack.pop_back();
    return CUDA_SUCCESS;
}

// Streams
CUresult cuStreamCreate(CUstream* stream, unsigned) {
    IN_CONTEXT;
    LOCKED;
    streams.insert(*stream = new CUstream_st);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    return drain(stream);
}

CUresult cuStreamDestroy(CUstream stream) {
    IN_CONTEXT;
    CUresult result = drain(stream);
    LOCKED;
    streams.erase(stream);
    return result;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    IN_CONTEXT;
    return enqueue(stream, [=] { function(data); });
}

// Memory
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
    IN_CONTEXT;
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(memory, 0xff, size);
    LOCKED;
    buffers[*address = (CUdeviceptr)memory] = size;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    for (CUstream stream : live_streams())  // freeing waits for the whole device
        if (CUresult error = drain(stream)) return error;
    LOCKED;
    REQUIRE(buffers.contains(address), CUDA_ERROR_INVALID_VALUE);
    mmap((void*)address, buffers[address], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    buffers.erase(address);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) { return cuMemAlloc((CUdeviceptr*)address, size); }
CUresult cuMemFreeHost(void* address) { return cuMemFree((CUdeviceptr)address); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
    IN_CONTEXT;
    *address = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t size, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(target, size), CUDA_ERROR_INVALID_VALUE);
    return enqueue(stream, [=] { memset((void*)target, value, size); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(target, size), CUDA_ERROR_INVALID_VALUE);
    bool is_pinned = is_allocated((CUdeviceptr)source, size);
    REQUIRE(is_pinned || !stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return enqueue(stream, [=] { memcpy((void*)target, source, size); });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(source, size), CUDA_ERROR_INVALID_VALUE);
    return enqueue(stream, [=] { memcpy(target, (void*)source, size); });
}

// Kernels
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
    IN_CONTEXT;
    REQUIRE(!memcmp(image, "\177ELF", 4), CUDA_ERROR_INVALID_IMAGE);
    *module = new CUmod_st{kernels, true};
    modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    module->loaded = false;
    modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT;
    *function = new CUfunc_st{module, (BindLaunch)dlsym(module->library, (std::string("bind_") + name).c_str())};
    REQUIRE((*function)->bind, CUDA_ERROR_NOT_FOUND);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream, void**, void** extra) {
    IN_CONTEXT;
    REQUIRE(function->module->loaded, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(grid_x && grid_y && grid_y <= 65535 && block_x * block_y <= 1024, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(grid_z == 1 && block_z == 1, CUDA_ERROR_NOT_SUPPORTED);
    std::function<void()> launch;
    function->bind({grid_x, grid_y}, {block_x, block_y}, std::string((char*)extra[1], *(size_t*)extra[3]), launch);
    REQUIRE(launch, CUDA_ERROR_INVALID_VALUE);
    return enqueue(stream, launch);
}

// Graphs
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    IN_CONTEXT;
    stream->capture = new Work;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    IN_CONTEXT;
    *graph = (CUgraph)std::exchange(stream->capture, nullptr);
    graphs++;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    IN_CONTEXT;
    *executable = (CUgraphExec) new Work(*(Work*)graph);
    graphs++;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    IN_CONTEXT;
    delete (Work*)graph;
    graphs--;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy((CUgraph)executable); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    for (auto& work : *(Work*)executable) enqueue(stream, work);
    return CUDA_SUCCESS;
}
}
