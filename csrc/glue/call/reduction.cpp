// Reads the dims and weights of a reduction, and widens the dtype that it computes in.
#include "glue/call/reduction.h"

#include "glue/call/weights.h"

namespace dimwise {

Reduction::Reduction(const Arguments& arguments, const Tensor& input)
    : Accumulation(arguments, input), keepdim_(arguments.flag("keepdim")) {
  along = arguments.reduced_dims(self().dim());
  if (const Tensor& weights = arguments.tensor("weights"); weights.defined())
    weights_ = add_weights(meta, along, "weights", weights);
}

Tensor Reduction::aligned(std::string_view argument, const Tensor& tensor) const {
  const bool are_weights = argument == "weights" || argument == "aweights";
  return Call::aligned(
      argument, are_weights ? aligned_weights(meta.op, self(), along, "weights", tensor) : tensor);
}

std::optional<int64_t> Reduction::empty_dim() const {
  const at::SymIntArrayRef sizes = whole_sizes();
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (along[d] && TORCH_GUARD_OR_FALSE(sizes[d].sym_eq(0))) return d;
  }
  return std::nullopt;
}

void Reduction::check_weights_are_a_mask() const {
  TORCH_CHECK(!weights_.defined() || weights_.scalar_type() == at::kBool, meta.op,
              "(): weights must be a bool mask, but have dtype ", weights_.scalar_type(),
              "; pass weights != 0");
}

at::ScalarType Reduction::weighted_dtype() const {
  return weights_.defined() ? result_dtype(self(), weights_) : self().scalar_type();
}

void Reduction::widen_for(at::ScalarType dtype) {
  if (dtype == at::kBool && !is_integral(element_)) return;
  if (is_integral(dtype)) dtype = c10::elementSize(dtype) <= 2 ? at::kFloat : at::kDouble;
  element_ = promoted(element_, dtype);
}

void Reduction::widen_for_outs(at::TensorList outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    check_out_castable(meta.op, outs[i], meta.results[i].dtype);
    const at::ScalarType wanted = c10::toRealValueType(outs[i].scalar_type());
    if (at::canCast(wanted, at::kLong) || wanted == meta.results[i].dtype) continue;
    widen_for(wanted);
    dtype_for_out = element_;
  }
}

}  // namespace dimwise
