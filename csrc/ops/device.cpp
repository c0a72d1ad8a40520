#include "ops/device.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include "cpu/dispatch.h"
#include "ops/planner.h"

#ifdef DIMWISE_WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

namespace dimwise {

namespace cuda {
extern const Kernels kKernels;
}

namespace {

#ifdef DIMWISE_WITH_CUDA
const Kernels* cuda_kernels() { return &cuda::kKernels; }
#else
const Kernels* cuda_kernels() { return nullptr; }
#endif

const Kernels* substitute = nullptr;

}  // namespace

bool has_cuda_kernels() { return cuda_kernels() != nullptr; }

bool has_kernels(const Tensor& tensor) {
  if (tensor.layout() != at::kStrided || !kernel_dtype(tensor.scalar_type())) return false;
  if (!tensor.is_cuda()) return tensor.is_cpu() || tensor.is_meta();
  if (has_cuda_kernels()) return true;
  TORCH_WARN_ONCE(
      "dimwise was built without CUDA kernels, so CUDA tensors are handed to torch. To rebuild it, "
      "put an nvcc that matches torch on PATH and run, in its source folder: DIMWISE_CUDA=ON pip "
      "install --force-reinstall --no-deps --no-cache-dir .");
  return false;
}

void substitute_cpu_kernels(const Kernels* kernels) { substitute = kernels; }

Device::Device(const Tensor& tensor) : type_(tensor.is_cuda() ? c10::kCUDA : c10::kCPU) {
  if (tensor.is_cuda()) {
    guard_.reset_device(tensor.device());
    kernels_ = cuda_kernels();
  } else {
    kernels_ = substitute ? substitute : active_instruction_set().kernels;
  }
}

void* Device::stream() {
#ifdef DIMWISE_WITH_CUDA
  if (guard_.current_device()) return c10::cuda::getCurrentCUDAStream().stream();
#endif
  return nullptr;
}

// at::parallel_for is a template, and would need this build's compiler to bring an OpenMP runtime
// of its own. This entry point runs it inside torch, on torch's.
void Device::parallel_for(int64_t count, int64_t grain, Body body, void* closure) {
  TORCH_CHECK(torch_parallel_for(0, count, grain, body, closure) == AOTI_TORCH_SUCCESS,
              "dimwise could not start torch's threads");
}

int Device::threads() { return at::get_num_threads(); }

// On CUDA it is freed while the kernels still run. torch's allocator reuses it in stream order.
void* Device::scratch(size_t bytes) {
  return scratch_.emplace_back(c10::GetAllocator(type_)->allocate(bytes)).get();
}

}  // namespace dimwise
