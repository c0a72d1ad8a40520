// Chooses the dtype in which a sum or product is computed and returned, from the input, `dtype=`
// and `out`.
#include "glue/call/arithmetic.h"

namespace dimwise {

void ArithmeticReduction::add_arithmetic_result(at::ScalarType usual) {
  add_result(given_dtype_.value_or(usual));
  compute_in(meta.results[0].dtype, given_dtype_.has_value());
}

void ArithmeticReduction::take_outs(at::TensorList outs) {
  const at::ScalarType dtype = outs[0].scalar_type();
  if (given_dtype_) check_out_dtype(meta.op, outs[0], *given_dtype_);
  if (dtype == meta.results[0].dtype) return;
  dtype_for_out = dtype;
  compute_in(dtype, true);
}

void ArithmeticReduction::compute_in(at::ScalarType dtype, bool casts_first) {
  const at::ScalarType own = self().scalar_type();
  is_logical_ = dtype == at::kBool;
  element_ = is_logical_ ? own : dtype;
  nan_replacement_.reset();
  if (skips_nan_ && hides_nan(own, dtype)) nan_replacement_ = identity_;
  if (weights_.defined()) {
    TORCH_CHECK(!is_logical_ && (!is_integral(dtype) || is_integral(weights_.scalar_type())),
                meta.op, "(): weights of dtype ", weights_.scalar_type(), " cannot be summed in ",
                dtype);
    if (!is_integral(dtype)) widen_for(weights_.scalar_type());
  }
  if (!casts_first && !is_integral(dtype)) widen_for(own);
}

ArithmeticScan::ArithmeticScan(const Arguments& arguments, int identity)
    : Scan(arguments), given_dtype_(arguments.dtype()), identity_(identity) {
  compute_in(given_dtype_.value_or(summed_dtype(element_)));
  meta.add_result_like_self(element_);
}

void ArithmeticScan::take_outs(at::TensorList outs) {
  compute_in(outs[0].scalar_type());
  TORCH_CHECK(arguments_.form() != Form::InPlace || given_dtype_.value_or(element_) == element_,
              meta.op, "(): Bad in-place call: dtype must be input's, ", element_, ", but is ",
              given_dtype_.value_or(element_));
  if (given_dtype_) check_out_dtype(meta.op, outs[0], *given_dtype_);
  dtype_for_out = element_;
}

void ArithmeticScan::compute_in(at::ScalarType dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(dtype != at::kBool, meta.op,
                              "(): the result cannot be Bool; give it an integer dtype");
  element_ = dtype;
  nan_replacement_.reset();
  if (skips_nan_ && hides_nan(self().scalar_type(), dtype)) nan_replacement_ = identity_;
}

}  // namespace dimwise
