// Checks and transposes the bounds of windows, and brings a call's tensors into the dtype that
// their kernel reads.
#include "ops/moving/bounds.h"

#include <ATen/ops/empty_like.h>

#include "glue/call/device.h"
#include "glue/call/functions.h"
#include "glue/call/planner.h"

namespace dimwise::moving {

void describe_bounds(const Arguments& call, Meta& meta, int64_t dim) {
  const Tensor& bounds = call.tensor("bounds");
  if (!bounds.defined()) return;
  meta.add_input("bounds", bounds);
  TORCH_CHECK_TYPE(bounds.scalar_type() == at::kLong, meta.op, "(): bounds must be int64, but is ",
                   bounds.scalar_type());
  const c10::SymInt length = meta.self().dim() > 0 ? meta.self().sym_size(dim) : 1;
  const auto message = [&] {
    return c10::str(meta.op, "(): bounds must have the shape [2, ", length, "], but has ",
                    bounds.sym_sizes());
  };
  TORCH_CHECK(bounds.dim() == 2, message());
  TORCH_SYM_CHECK(bounds.sym_size(0).sym_eq(2).sym_and(bounds.sym_size(1).sym_eq(length)),
                  message());
}

Bounds::Bounds(const Arguments& call) : Bounds(call.name(), call.tensor("bounds")) {}

Bounds::Bounds(const char* op, const Tensor& bounds)
    : op_(op), bounds_(bounds.resolve_neg().contiguous()) {
  const int64_t length = bounds_.size(1), *const starts = bounds_.const_data_ptr<int64_t>();
  const StepRanges ranges{starts, starts + length, length, length};
  ranges_ = ranges;
  if (!is_readable(bounds_)) return;
  // Every one of these numbers must be at least 0, so one sign bit tells if the bounds are valid.
  uint64_t signs = 0, sizes = 0, start = 0, end = 0;
  for (int64_t k = 0; k < length; ++k) {
    const uint64_t next_start = ranges.starts[k], next_end = ranges.ends[k];
    signs |= next_start | next_end | (next_start - start) | (next_end - end);
    start = next_start, end = next_end, sizes |= end - start;
  }
  const bool is_valid = int64_t(signs | sizes) >= 0 && end <= uint64_t(length);
  for (int64_t k = 0; !is_valid && k < length; ++k) {
    TORCH_CHECK_VALUE(ranges.is_valid(k), op, "(): ", StepRanges::kRule, ", but those of step ", k,
                      " are ", ranges.starts[k], " and ", ranges.ends[k]);
  }
  ranges_.longest = std::min(int64_t(sizes), length);
}

// The results that cover a step follow those that have ended by it, and end with the last that has
// started by it.
Bounds Bounds::transposed() const {
  const Tensor ones = bounds_.new_ones({}).expand_as(bounds_);
  const Tensor counts = bounds_.new_zeros({2, ranges_.length + 1});
  counts.scatter_add_(1, bounds_.flip(0), ones);
  return {op_, dimwise::cumsum(counts.narrow(1, 0, ranges_.length), 1)};
}

namespace {

// Launches a kernel on tensors of `dtype`, or on a GPU of any that its kernels convert.
void launch_in(at::ScalarType dtype, const auto& kernel, int64_t dim, at::TensorList inputs,
               const Tensor& step_input, at::TensorList results) {
  const auto is_ready = [&](const Tensor& each) {
    if (!each.defined()) return true;
    const at::ScalarType own = each.scalar_type();
    const bool is_converted = own == at::kFloat || own == at::kDouble || own == at::kLong;
    return (own == dtype || (!each.is_cpu() && is_converted)) && !each.is_neg();
  };
  const auto ready = [&](const Tensor& each) {
    return is_ready(each) ? each : as_native(each, dtype);
  };
  const Tensor x = with_rank(ready(inputs[0]), 1), y = ready(inputs[1]), extra = ready(step_input);
  Results targets;
  for (const Tensor& result : results)
    targets.push_back(with_rank(is_ready(result) ? result : at::empty_like(result, dtype), 1));

  Planner planner(x, dim);
  planner.read(StatisticSpec::kOther, y);
  planner.read(StatisticSpec::kStepInput, extra);
  planner.write(targets);
  Device(x).run(kernel, planner.finish());
  for (size_t k = 0; k < results.size(); ++k) {
    if (!is_ready(results[k])) with_rank(results[k], 1).copy_(targets[k]);
  }
}

}  // namespace

void slide(StatisticSpec spec, const Bounds& bounds, int64_t dim, at::TensorList inputs,
           Tensor extra, at::TensorList results) {
  const bool is_narrow = spec.dtype != DType::Double && spec.pass == Pass::Results &&
                         !extra.defined() &&
                         BoundedCall::has_narrow_results(row_of(spec.statistic).state);
  if (!is_integral(spec.dtype) || spec.pass != Pass::Indices)
    spec.dtype = is_narrow ? DType::Float : DType::Double;
  if (spec.pass == Pass::Indices)
    extra = lying_along(bounds.starts(), dim, std::max<int64_t>(inputs[0].dim(), 1));
  launch_in(is_narrow ? at::kFloat : at::kDouble, BoundedCall{spec, bounds.ranges()}, dim, inputs,
            extra, results);
}

void slide_gradient(const BoundedGradientCall& kernel, int64_t dim, at::TensorList inputs,
                    const Tensor& grad, const Tensor& result) {
  launch_in(at::kDouble, kernel, dim, inputs, grad, result);
}

}  // namespace dimwise::moving
