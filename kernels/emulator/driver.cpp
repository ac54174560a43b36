// The CUDA driver functions that candle and `src/gpu/driver.rs` call. There is one GPU, and all work runs synchronously
// under one lock.

#include <cuda.h>
#include <fcntl.h>
#include <signal.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "emulator.h"

using namespace emulator;

struct CUctx_st {};
struct CUmod_st { std::string ptx; };
struct CUfunc_st { std::string name; Kernel kernel; unsigned max_threads; };
struct CUgraph_st { std::vector<Work> nodes; };
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st { CUgraph_st* captured = nullptr; };

namespace {

CUctx_st context;
std::mutex gpu;
thread_local CUcontext current_context;
thread_local CUstream capturing;

auto& get_kernels() {
    static auto& by_name = *new std::map<std::string, CUfunc_st>;
    return by_name;
}

// Appends the call's `kind`, `bytes` and thread to the file named by `EMULATED_GPU_TRACE`.
void trace_call(const char* kind, size_t bytes = 0) {
    static const char* path = getenv("EMULATED_GPU_TRACE");
    static int file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND, 0644) : -1;
    if (file >= 0 && !capturing) dprintf(file, "%s %zu %s\n", kind, bytes, gettid() == getpid() ? "main" : "other");
}

// Aborts if `operation` is called during capture: a real GPU would run it once, immediately, and omit it from the
// graph.
void fail_if_capturing(const char* operation) {
    if (capturing) fail(std::string(operation) + " while a graph is being captured");
}

CUresult copy_memory(void* target, const void* source, size_t bytes, CUstream stream, bool to_device, bool from_device) {
    if (!to_device || !from_device) fail_if_capturing("a copy between host and device");
    if (bytes == 0) return CUDA_SUCCESS;
    require(is_on_device(target) == to_device && is_on_device(source) == from_device, "memcpy direction mismatch");
    if (to_device != from_device) trace_call(to_device ? "upload" : "download", bytes);
    // The host waits for a download to pageable memory.
    if (!to_device) trace_call("synchronisation");
    submit(stream, [=] { running = "a copy", memcpy(target, source, bytes); });
    return CUDA_SUCCESS;
}

template <typename T>
CUresult set_output(T* target, std::type_identity_t<T> value) {
    *target = value;
    return CUDA_SUCCESS;
}

}

void emulator::fail(const std::string& problem) {
    fprintf(stderr, "emulated GPU, in or after %s: %s\n", running, problem.c_str());
    _Exit(70);
}

bool emulator::add_kernel(const char* name, Kernel kernel) {
    require(get_kernels().emplace(name, CUfunc_st{name, kernel, 1024}).second, "duplicate kernel name");
    return true;
}

void emulator::submit(void* stream, Work work) {
    require(current_context, "this thread has no current CUDA context");
    if (capturing && stream == capturing) return capturing->captured->nodes.push_back(std::move(work));
    fail_if_capturing("work on another stream");
    trace_call("submission");
    std::lock_guard lock(gpu);
    work();
}

CUresult cuInit(unsigned) {
    struct sigaction action = {};
    action.sa_handler = [](int) { fail("an access is out of bounds or misaligned"); };
    action.sa_flags = SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGILL, SIGTRAP}) sigaction(signal, &action, nullptr);
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) { return set_output(text, "emulated"); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return ordinal ? CUDA_ERROR_INVALID_DEVICE : set_output(device,
0); }
CUresult cuDeviceGetName(char* name, int capacity, CUdevice) { return snprintf(name, capacity, "emulated GPU"),
CUDA_SUCCESS; }
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice) { return set_output(pool, nullptr); }
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }
CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* retained, CUdevice) { return set_output(retained, &context); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* current) { return set_output(current, current_context); }
CUresult cuCtxSetCurrent(CUcontext current) { return set_output(&current_context, current); }
CUresult cuCtxSynchronize() { return fail_if_capturing("a wait"), trace_call("synchronisation"), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    if (attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) return set_output(value, 1);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return set_output(value, 8);
    return attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? set_output(value, 0) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return set_output(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream) {
    fail_if_capturing("an allocation");
    if (bytes == 0) return set_output(address, 0);
    trace_call("allocation", bytes);
    std::lock_guard lock(gpu);
    *address = CUdeviceptr(allocate(bytes));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
    std::lock_guard lock(gpu);
    if (address) release((void*)address);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    submit(stream, [=] { running = "a memset", std::fill_n((unsigned char*)address, bytes, value); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
    return copy_memory((void*)target, source, bytes, stream, true, false);
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
    return copy_memory(target, (void*)source, bytes, stream, false, true);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    return copy_memory((void*)target, (void*)source, bytes, stream, true, true);
}

CUresult cuModuleLoadData(CUmodule* module, const void* ptx) { return set_output(module,
new CUmod_st{(const char*)ptx}); }
CUresult cuModuleUnload(CUmodule module) { return delete module, CUDA_SUCCESS; }

// The kernel must also be in the module's PTX, whose `.maxntid` gives its maximum block size.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    static auto& loaded_functions = *new std::map<std::pair<CUmodule, std::string>, CUfunc_st>;
    std::lock_guard lock(gpu);
    if (auto known = loaded_functions.find({module, name}); known != loaded_functions.end()) {
        return set_output(function, &known->second);
    }
    size_t start = module->ptx.find(".entry " + std::string(name) + "(");
    if (start == std::string::npos) return CUDA_ERROR_NOT_FOUND;
    if (!get_kernels().contains(name)) fail(std::string("the kernel ") + name + " is not emulated");
    CUfunc_st& loaded = loaded_functions[{module, name}] = get_kernels()[name];
    std::string head = module->ptx.substr(start, module->ptx.find('{', start) - start);
    if (size_t bound = head.find(".maxntid "); bound != std::string::npos) loaded.max_threads = atoi(&head[bound + 9]);
    return set_output(function, &loaded);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void**) {
    unsigned threads = block_x * block_y * block_z;
    bool grid_fits = grid_x - 1 < 0x7fffffffu && grid_y - 1 < 0xffffu && grid_z - 1 < 0xffffu;
    if (!grid_fits || threads - 1 >= function->max_threads || shared_bytes > 48 << 10) return CUDA_ERROR_INVALID_VALUE;
    submit(stream, [=, thread = function->kernel(arguments)] {
        running = function->name.c_str();
        run_grid({grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, thread);
    });
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
    require(config->numAttrs == 0, "compute capability 8.0 has no programmatic dependent launch");
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, arguments,
                          extra);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    fail_if_capturing("a second capture");
    stream->captured = new CUgraph_st;
    return set_output(&capturing, stream);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    if (std::exchange(capturing, nullptr) != stream) return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    return set_output(graph, std::exchange(stream->captured, nullptr));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* runnable, CUgraph graph, unsigned long long flags) {
    return flags ? CUDA_ERROR_NOT_SUPPORTED : set_output(runnable, new CUgraphExec_st{*graph});
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    submit(stream, [=] {
        for (const Work& node : graph->nodes) node();
    });
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete graph, CUDA_SUCCESS; }
