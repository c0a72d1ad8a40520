// The kernels of a tensor's device, with the threads and memory that torch lends them.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/util/SmallVector.h>

#include "core/kernels.h"
#include "glue/call/meta.h"

namespace dimwise {

// True for a CUDA device, and for the simulated one on which the tests run the same code.
bool is_gpu(c10::Device device);

bool has_cuda_kernels();
// False where ATen has to serve: for other devices, layouts and dtypes, and for a card that this
// build has no code for.
bool has_kernels(const Tensor& tensor);

// Whether a tensor is defined, and the host can read its values with a kernel or through a pointer.
bool is_readable(const Tensor& tensor);

// Whether a kernel has started torch's threads in this process, or in one that it was forked from.
bool has_used_threads();

class Device final : public Context {
 public:
  explicit Device(const Tensor& tensor);

  // Runs the kernel that takes this kind of call.
  void run(const auto& call, const Plan& plan) { (*kernels_)(call, plan, *this); }

  void parallel_for(int64_t count, int64_t grain, Body body, void* closure) override;
  int threads() override;
  void* scratch(size_t bytes) override;
  void* stream() override;

 private:
  c10::OptionalDeviceGuard guard_;
  const Kernels* kernels_;
  c10::SmallVector<c10::DataPtr, 2> scratch_;
};

}  // namespace dimwise
