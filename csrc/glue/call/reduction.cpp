#include "glue/call/reduction.h"

#include <ATen/ops/result_type.h>

#include "glue/call/device.h"
#include "glue/call/planner.h"
#include "glue/call/weights.h"

namespace dimwise {

ReductionCall::ReductionCall(const Arguments& arguments, Reduction op)
    : Call(arguments.name(), arguments.self()),
      op_(op),
      element_(self().scalar_type()),
      skips_nan_(arguments.skips_nan()),
      keepdim_(arguments.flag("keepdim")),
      weights_(arguments.tensor("weights")),
      centre_(arguments.tensor("mean")) {
  along = meta.reduced_dims(arguments.dims());
  if (weights_.defined()) add_weights(meta, along, "weights", weights_);
  if (centre_.defined()) {
    TORCH_CHECK(self().is_complex() || !centre_.is_complex(), meta.op,
                "(): mean is complex, but input is real");
    meta.add_broadcast_input("mean", centre_, reduced_sizes(self().sym_sizes(), along, true),
                             "the result's shape with keepdim=True");
  }
}

at::ScalarType ReductionCall::weighted_dtype() const {
  return weights_.defined() ? at::result_type(self(), weights_) : self().scalar_type();
}

void ReductionCall::widen_for(at::ScalarType dtype) {
  if (dtype == at::kBool && !is_integral(element_)) return;
  if (is_integral(dtype)) dtype = c10::elementSize(dtype) <= 2 ? at::kFloat : at::kDouble;
  element_ = at::promoteTypes(element_, dtype);
}

void ReductionCall::widen_for_outs(at::TensorList outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    check_out_castable(meta.op, outs[i], meta.results[i].dtype);
    const at::ScalarType wanted = c10::toRealValueType(outs[i].scalar_type());
    if (at::canCast(wanted, at::kLong) || wanted == meta.results[i].dtype) continue;
    widen_for(wanted);
    dtype_for_out = element_;
  }
}

void ReductionCall::run(at::TensorList results) const {
  warn_if_imaginary_part_is_lost(meta.op, self(), element_);
  Planner planner(self(), along);
  if (op_ == Reduction::ArgMin || op_ == Reduction::ArgMax) {
    planner.number_elements();
    planner.write(Results(results.rbegin(), results.rend()));  // the indices come first
  } else {
    planner.write(results);
  }
  if (weights_.defined()) planner.read(kSecondInput, weights_);
  if (centre_.defined()) planner.read(kThirdInput, centre_);

  ReduceCall call{op_, to_dtype(element_), parameter_, skips_nan_, analytic_};
  if (weights_.defined())
    call.rounding = rounding_of_weights(analytic_ ? at::kDouble : weights_.scalar_type());
  Plan& plan = planner.finish();
  const bool counts =
      op_ == Reduction::CountNonzero || op_ == Reduction::Any || op_ == Reduction::All;
  if (counts && self().element_size() == 1) call.dtype = plan.operands[kInput].dtype = DType::UInt8;
  Device device(self());
  device.kernels().reduce(call, plan, device);
}

}  // namespace dimwise
