// The backward pass of `gradient` over several dims, which reads each incoming gradient once and
// writes their sum. Threads lie along the result's fastest axis, and each walks a few steps along
// the next. Nothing is staged: the caches serve the second read of each element.
#pragma once

#include <span>

#include "cuda/memory/access.h"
#include "ops/gradient/adjoint.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct GradientAdjointsJob {
  static constexpr int kMostDims = GradientAdjointsCall::kMostDims;
  static constexpr int kWalk = 8;  // steps that pay for the divisions which find a thread's place

  struct Dim {
    Operand grad;
    int axis = -1;
    int64_t stride = 0;
    UniformAdjoint<T> stencil{};
    double inverse_width = 0;
    bool is_periodic = false;

    // For the element at `offset`, which is at position i along the dim.
    __device__ __forceinline__ double term(int64_t i, int64_t offset) const {
      if (!is_periodic && stencil.is_near_edge(i)) return edge_term(i, offset);
      const double across =
          read(offset, i > 0 ? -1 : stencil.last) - read(offset, i < stencil.last ? 1 : -i);
      return is_double_precision<T> ? across / (stencil.spacing * 2) : across * inverse_width;
    }
    __device__ __attribute__((noinline)) double edge_term(int64_t i, int64_t offset) const {
      double taps[5];
      DIMWISE_UNROLL
      for (int k = 0; k < 5; ++k) taps[k] = read(offset, stencil.tap(i, k).position - i);
      return stencil.apply(i, taps);
    }
    __device__ __forceinline__ double read(int64_t offset, int64_t steps) const {
      return convert<double>(read_element<T>(grad, offset + steps * stride));
    }
  };

  Dim dims[kMostDims];
  Operand result;
  int rank = 0;
  int64_t threads = 1;
  Axis axes[Layout::kMostOthers];  // the result's fastest first

  // How many places a thread can start at along an axis.
  DIMWISE_INLINE int64_t starts(int axis) const {
    return axis == 1 ? (axes[1].size + kWalk - 1) / kWalk : axes[axis].size;
  }
};

template <class T>
DIMWISE_KERNEL(kResidentBlocks)
add_gradient_adjoints(const __grid_constant__ GradientAdjointsJob<T> job) {
  using Job = GradientAdjointsJob<T>;
  int64_t rest = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, positions[Job::kMostDims]{};
  if (rest >= job.threads) return;
  Offsets at{};
  int steps = 0;
  DIMWISE_NO_UNROLL
  for (int axis = 0; axis < job.rank; ++axis) {
    const int64_t index = rest % job.starts(axis) * (axis == 1 ? Job::kWalk : 1);
    rest /= job.starts(axis);
    at.advance(job.axes[axis].stride, index);
    if (axis == 1) steps = int(min(job.axes[1].size - index, int64_t{Job::kWalk}));
    DIMWISE_UNROLL
    for (int k = 0; k < Job::kMostDims; ++k)
      positions[k] = job.dims[k].axis == axis ? index : positions[k];
  }
  DIMWISE_NO_UNROLL
  for (; steps > 0; --steps) {
    double sum = 0;
    DIMWISE_UNROLL
    for (int k = 0; k < Job::kMostDims; ++k) {
      if (job.dims[k].grad.data) sum += job.dims[k].term(positions[k], at[input_slot(k)]);
      positions[k] += job.dims[k].axis == 1;
    }
    write_element<T>(job.result, at[kResult], sum);
    at.advance(job.axes[1].stride, 1);
  }
}

template <class T>
void add_adjoints(const GradientAdjointsCall& call, const Plan& plan, Context& context) {
  GradientAdjointsJob<T> job{};
  job.result = plan.operands[kResult];
  job.rank = plan.along.rank() + plan.kept.rank();
  if (job.rank > Layout::kMostOthers)
    throw std::runtime_error("dimwise: too many elements for one CUDA call");
  for (int i = 0; i < job.rank; ++i)
    job.axes[i] = i < plan.along.rank() ? plan.along[i] : plan.kept[i - plan.along.rank()];
  const auto result_stride = [](const Axis& axis) { return axis.stride[kResult]; };
  const std::span axes(job.axes, job.rank);
  std::ranges::sort(axes, {}, result_stride);
  for (int i = 0; i < job.rank; ++i) job.threads *= job.starts(i);
  for (int k = 0; k < plan.along.rank(); ++k) {
    const Axis& dim = plan.along[k];
    job.dims[k] = {plan.operands[input_slot(k)],
                   int(std::ranges::find(axes, result_stride(dim), result_stride) - axes.begin()),
                   dim.stride[input_slot(k)],
                   {{dim.size - 1, call.edge_order}, call.spacing[k]},
                   0.5 / call.spacing[k],
                   bool(call.periodic >> k & 1)};
  }
  launch(add_gradient_adjoints<T>, ceil_div(job.threads, tuning().block_threads), 0, job,
         context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
