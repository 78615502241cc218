// Stands in for libcuda. It is compiled against NVIDIA's own cuda.h, so it reads a launch as the driver would.
// A module is a library of kernels for the CPU (cuda_on_cpu.h), and a launch runs at once.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

struct CUctx_st {};
struct CUfunc_st {
  std::string name;
  const char* (*launch)(const unsigned* grid, unsigned threads, unsigned cluster, unsigned shared, void** parameters);
  const unsigned* sizes;
  unsigned shared_limit = 48 * 1024;
};

namespace {

constexpr unsigned MOST_SHARED_BYTES = 227 * 1024;
CUctx_st primary;
thread_local std::vector<CUcontext> contexts;
thread_local std::string fault;
std::mutex device;
std::string journal;

bool in_context() { return !contexts.empty() && contexts.back() == &primary; }

CUresult refuse(const char* why, CUresult result = CUDA_ERROR_INVALID_VALUE) { return fault = why, result; }

}  // namespace

extern "C" {

// For tests: the stream that is being captured, whether kernels run at all, and a line for each call since the last look.
CUstream captured_stream;
bool runs_kernels = true;
const char* take_journal() {
  static std::string taken;
  return (taken = std::move(journal), journal.clear(), taken.c_str());
}
int contexts_pushed() { return contexts.size(); }

CUresult cuGetErrorName(CUresult, const char** name) { return *name = fault.c_str(), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* found, int) { return *found = 0, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = &primary, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = contexts.empty() ? nullptr : contexts.back(), CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = contexts.back(), contexts.pop_back(), CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* path) {
  if (!in_context()) return refuse("no context", CUDA_ERROR_INVALID_CONTEXT);
  *module = static_cast<CUmodule>(dlopen(static_cast<const char*>(path), RTLD_NOW));
  return *module ? CUDA_SUCCESS : refuse(dlerror(), CUDA_ERROR_INVALID_IMAGE);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void *launch = dlsym(module, (std::string("launch_") + name).c_str()), *sizes = dlsym(module, (std::string("sizes_of_") + name).c_str());
  if (!launch) return refuse("CUDA_ERROR_NOT_FOUND", CUDA_ERROR_NOT_FOUND);
  *function = new CUfunc_st{name, reinterpret_cast<decltype(CUfunc_st::launch)>(launch), reinterpret_cast<const unsigned* (*)()>(sizes)()};
  return CUDA_SUCCESS;
}

#ifndef BEFORE_CUDA_12_4
CUresult cuFuncGetParamInfo(CUfunction function, size_t number, size_t*, size_t* size) {
  return (*size = function->sizes[number]) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
#endif

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || unsigned(value) > MOST_SHARED_BYTES)
    return refuse("too much shared memory");
  return function->shared_limit = value, CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = stream == captured_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  if (!in_context() || captured_stream) return refuse("an allocation during a capture, or with no context");
  return *address = CUdeviceptr(memset(aligned_alloc(256, size), 0xa5, size)), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  if (!in_context()) return refuse("no context", CUDA_ERROR_INVALID_CONTEXT);
  if (!runs_kernels) return CUDA_SUCCESS;
  const std::lock_guard lock(device);
  journal += "memset stream=" + std::to_string(size_t(stream)) + "\n";
  return memset(reinterpret_cast<void*>(address), value, size), CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  if (!in_context()) return refuse("no context", CUDA_ERROR_INVALID_CONTEXT);
  const unsigned grid[] = {config->gridDimX, config->gridDimY, config->gridDimZ}, threads = config->blockDimX;
  if (extra || !grid[0] || grid[0] >> 31 || !grid[1] || grid[1] >> 16 || !grid[2] || grid[2] >> 16 || threads > 1024)
    return refuse("CUDA_ERROR_INVALID_VALUE");
  if (threads % 32 || config->blockDimY != 1 || config->blockDimZ != 1) return refuse("a block that is not emulated");
  if (config->sharedMemBytes > function->shared_limit) return refuse("more shared memory than the kernel was given");
  bool overlaps = false;
  unsigned cluster = 1;
  for (const CUlaunchAttribute* one = config->attrs; one < config->attrs + config->numAttrs; one++) {
    const auto& size = one->value.clusterDim;
    if (one->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) overlaps = one->value.programmaticStreamSerializationAllowed == 1;
    else if (one->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && size.y == 1 && size.z == 1) cluster = size.x;
    else return refuse("an unknown attribute");
  }
  if (!cluster || cluster > 8 || grid[0] % cluster) return refuse("CUDA_ERROR_INVALID_CLUSTER_SIZE");
  if (!runs_kernels) return CUDA_SUCCESS;

  const std::lock_guard lock(device);
  journal += function->name + " stream=" + std::to_string(size_t(config->hStream)) + (overlaps ? " overlap\n" : "\n");
  const char* problem = function->launch(grid, threads, cluster, config->sharedMemBytes, parameters);
  return problem ? refuse(problem, CUDA_ERROR_LAUNCH_FAILED) : CUDA_SUCCESS;
}

}  // extern "C"
