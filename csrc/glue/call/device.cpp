// Finds the table of kernels for a tensor's device, and lends those kernels torch's threads, stream
// and memory.
#include "glue/call/device.h"

#include <ATen/Parallel.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <cfenv>

#include "cpu/dispatch.h"
#include "glue/call/planner.h"
#include "glue/memory/large_results.h"

#ifdef DIMWISE_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "core/architectures.h"
#endif

namespace dimwise {

namespace cuda {
extern const Kernels kKernels;
}

namespace {

constexpr char kHowToRebuild[] =
    "DIMWISE_CUDA=ON pip install --force-reinstall --no-deps --no-cache-dir .";

#ifdef DIMWISE_WITH_CUDA
const Kernels* cuda_kernels() { return &cuda::kKernels; }

bool check_card(int card) {
  int major = 0, minor = 0, driver = 0;
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, card) != cudaSuccess ||
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, card) != cudaSuccess ||
      cudaDriverGetVersion(&driver) != cudaSuccess) {
    cudaGetLastError();
    return true;  // a fake tensor, traced for a card that is elsewhere
  }
  if (runs_on_card(DIMWISE_CUDA_ARCHITECTURES, 10 * major + minor, driver >= CUDART_VERSION))
    return true;
  TORCH_WARN_ONCE("dimwise has no kernels for cuda:", card, ", of compute capability ", major, ".",
                  minor,
                  ", so its tensors are handed to torch. This build has " DIMWISE_CUDA_ARCHITECTURES
                  ". To rebuild it, run in its source folder: TORCH_CUDA_ARCH_LIST=",
                  major, ".", minor, " ", kHowToRebuild);
  return false;
}

bool has_kernels_for_card(c10::DeviceIndex card) {
  enum Answer : uint8_t { kNotAsked, kYes, kNo };
  static std::atomic<Answer> answers[std::numeric_limits<c10::DeviceIndex>::max() + 1];
  if (card < 0) return true;
  if (answers[card] == kNotAsked) answers[card] = check_card(card) ? kYes : kNo;
  return answers[card] == kYes;
}
#else
const Kernels* cuda_kernels() { return nullptr; }

bool has_kernels_for_card(c10::DeviceIndex /*card*/) {
  TORCH_WARN_ONCE(
      "dimwise was built without CUDA kernels, so CUDA tensors are handed to torch. To rebuild it, "
      "put an nvcc that matches torch on PATH and run, in its source folder: ",
      kHowToRebuild);
  return false;
}
#endif

std::atomic<bool> used_threads = false;

// A child has none of its parent's threads, and OpenMP would wait for them for ever.
bool is_forked = false;
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

}  // namespace

// The tests' simulated GPU sets this from outside the library. It is null everywhere else.
const Kernels* private_device_kernels = nullptr;

bool is_gpu(c10::Device device) {
  return device.is_cuda() || (device.is_privateuseone() && private_device_kernels);
}

bool has_cuda_kernels() { return cuda_kernels() != nullptr; }

bool has_kernels(const Tensor& tensor) {
  if (tensor.layout() != at::kStrided || !kernel_dtype(tensor.scalar_type())) return false;
  return tensor.is_cuda() ? has_kernels_for_card(tensor.device().index())
                          : tensor.is_cpu() || tensor.is_meta() || is_gpu(tensor.device());
}

bool is_readable(const Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && has_kernels(tensor) &&
         !at::isTensorSubclassLike(tensor);
}

bool has_used_threads() { return used_threads; }

Device::Device(const Tensor& tensor) {
  if (is_gpu(tensor.device())) {
    guard_.reset_device(tensor.device());
    kernels_ = tensor.is_cuda() ? cuda_kernels() : private_device_kernels;
  } else {
    kernels_ = active_instruction_set().kernels;
  }
}

void* Device::stream() {
#ifdef DIMWISE_WITH_CUDA
  if (kernels_ == cuda_kernels()) return c10::cuda::getCurrentCUDAStream().stream();
#endif
  return nullptr;
}

// at::parallel_for is a template, and would need this build's compiler to bring an OpenMP runtime
// of its own. This entry point runs it inside torch, on torch's.
void Device::parallel_for(int64_t count, int64_t grain, Body body, void* closure) {
  used_threads.store(true, std::memory_order_relaxed);
  // set_flush_denormal() affects only the thread that calls it. The workers take on the caller's
  // mode, so that results do not depend on which thread computes them.
  struct Job {
    Body body;
    void* closure;
    std::fenv_t mode;
  } job{body, closure, {}};
  std::fegetenv(&job.mode);
  const auto in_callers_mode = [](int64_t begin, int64_t end, void* given) {
    const Job& shared = *static_cast<const Job*>(given);
    std::fenv_t own;
    std::fegetenv(&own);
    const auto restore = c10::make_scope_exit([&] { std::fesetenv(&own); });
    std::fesetenv(&shared.mode);
    shared.body(begin, end, shared.closure);
  };
  TORCH_CHECK(torch_parallel_for(0, count, grain, in_callers_mode, &job) == AOTI_TORCH_SUCCESS,
              "dimwise could not start torch's threads, or allocate their buffers");
}

int Device::threads() { return is_forked ? 1 : at::get_num_threads(); }

// On CUDA, scratch is freed while the kernels still run. torch's allocator reuses it in stream
// order.
void* Device::scratch(size_t bytes) {
#ifdef DIMWISE_WITH_CUDA
  // This is the allocator that tensors come from. c10::GetAllocator() does not follow a pluggable
  // one.
  if (kernels_ == cuda_kernels())
    return scratch_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).get();
#endif
  if (const std::optional<c10::Device> gpu = guard_.current_device()) {
    const Tensor room = at::empty(int64_t(bytes), at::device(*gpu).dtype(at::kByte));
    return scratch_.emplace_back(room.storage().set_data_ptr({})).get();
  }
  void* const memory = scratch_.emplace_back(result_allocator(bytes)->allocate(bytes)).get();
  advise_huge_pages(memory, bytes);
  return memory;
}

}  // namespace dimwise
