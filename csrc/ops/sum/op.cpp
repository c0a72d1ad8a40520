// sum, mean, prod, their forms that skip NaN, trace, and the ops that count.
#include "glue/forms/library.h"
#include "ops/ops.h"
#include "glue/call/reduction.h"

namespace dimwise {
namespace {

class Arithmetic final : public ReductionCall {
 public:
  Arithmetic(const Arguments& arguments, Reduction op)
      : ReductionCall(arguments, op), kind_(op), given_dtype_(arguments.dtype()) {
    const at::ScalarType own = weighted_dtype();
    if (op == Reduction::Mean) {
      TORCH_CHECK_NOT_IMPLEMENTED(
          !is_integral(given_dtype_.value_or(at::kFloat)), meta.op,
          "(): could not infer output dtype. Optional dtype must be either a floating point "
          "or complex dtype. Got: ",
          given_dtype_.value_or(own));
    }
    const at::ScalarType usual = op == Reduction::Mean ? floating_dtype(own)
                                 : is_integral(own)    ? at::kLong
                                                       : own;
    add_result(given_dtype_.value_or(usual));
    compute_in(meta.results[0].dtype, given_dtype_.has_value());
  }

  Results with_aten(const Arguments& arguments) const override {
    if (skips_nan_) return arguments.call_aten(meta.op);
    if (!arguments.dims() && !keepdim_) return arguments.call_aten(meta.op);
    return arguments.call_aten(meta.op, kind_ == Reduction::Sum    ? "dim_IntList"
                                        : kind_ == Reduction::Mean ? "dim"
                                                                   : "dim_int");
  }

  // Without `dtype`, the elements are cast to out's.
  void take_outs(at::TensorList outs) override {
    const at::ScalarType dtype = outs[0].scalar_type();
    if (given_dtype_) check_out_dtype(meta.op, outs[0], *given_dtype_);
    if (kind_ == Reduction::Mean) check_out_castable(meta.op, outs[0], meta.results[0].dtype);
    if (dtype == meta.results[0].dtype) return;
    dtype_for_out = dtype;
    compute_in(dtype, true);
  }

 private:
  void compute_in(at::ScalarType dtype, bool casts_first) {
    op_ = kind_;
    element_ = dtype;
    cleans_first_ = skips_nan_ && hides_nan(self().scalar_type(), dtype);
    if (weights_.defined()) {
      TORCH_CHECK(
          dtype != at::kBool && (!is_integral(dtype) || is_integral(weights_.scalar_type())),
          meta.op, "(): weights of dtype ", weights_.scalar_type(), " cannot be summed in ", dtype);
      if (!is_integral(dtype)) widen_for(weights_.scalar_type());
    } else if (dtype == at::kBool && !cleans_first_) {
      op_ = kind_ == Reduction::Sum ? Reduction::Any : Reduction::All;
      element_ = self().scalar_type();
    } else if (kind_ == Reduction::Sum && self().scalar_type() == at::kBool) {
      op_ = Reduction::CountNonzero;
    }
    if (!casts_first && !is_integral(dtype)) widen_for(self().scalar_type());
  }

  void run(at::TensorList results) const override {
    if (!cleans_first_) return ReductionCall::run(results);
    const bool sums = kind_ == Reduction::Sum;
    const Tensor clean = self().masked_fill(self().isnan(), sums ? 0 : 1);
    const at::DimVector dims = dims_in(along, self().dim());
    OptionalTensor weights;
    if (weights_.defined()) weights = with_rank(weights_, self().dim());
    results[0].copy_(sums ? dimwise::sum(clean, dims, keepdim_, element_, weights)
                          : dimwise::prod(clean, dims, keepdim_, element_));
  }

  Reduction kind_;
  OptionalDtype given_dtype_;
  bool cleans_first_ = false;
};

class Counting final : public ReductionCall {
 public:
  Counting(const Arguments& arguments, Reduction op) : ReductionCall(arguments, op) {
    if (op == Reduction::CountNonzero) {
      add_result(at::kLong);
      return;
    }
    if (const auto dims = arguments.dims(); dims && dims->empty()) along.reset();
    add_result(element_ == at::kByte ? at::kByte : at::kBool);
  }

  Results with_aten(const Arguments& arguments) const override {
    if (!arguments.dims() && !keepdim_) return arguments.call_aten(meta.op);
    return arguments.call_aten(meta.op, op_ == Reduction::CountNonzero ? "dim_IntList" : "dims");
  }

  void take_outs(at::TensorList outs) override {
    if (op_ == Reduction::CountNonzero) return Call::take_outs(outs);
    const at::ScalarType dtype = outs[0].scalar_type();
    TORCH_CHECK(dtype == at::kBool || dtype == at::kByte, meta.op,
                "(): out must have dtype Bool or Byte, but has ", dtype);
  }
};

Tensor diagonal_of(const Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace(): expected a matrix, but got input with ", self.dim(),
              " dims");
  TORCH_CHECK_NOT_IMPLEMENTED(self.layout() == at::kStrided,
                              "trace(): there is no sparse form of it; use .to_dense()");
  return self.diagonal();
}

Tensor trace(const Tensor& self) { return dimwise::sum(diagonal_of(self)); }

Tensor& trace_into(const Tensor& self, Tensor& out) {
  const at::ScalarType own = self.scalar_type();
  check_out_dtype("trace", out, is_integral(own) ? at::kLong : own);
  invoke("sum", {diagonal_of(self), {}, false, {}, {}, out}, "out");
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  using enum Reduction;
  const std::string typed = kReductionArguments + std::string(", *, ScalarType? dtype=None");
  const std::string weighted = typed + ", Tensor? weights=None";
  define_op(library, {"sum", weighted}, describe_as<Arithmetic>(Sum));
  define_op(library, {"mean", weighted}, describe_as<Arithmetic>(Mean));
  define_op(library, {"prod", typed}, describe_as<Arithmetic>(Product));
  define_op(library, {"nansum", weighted}, describe_as<Arithmetic>(Sum));
  define_op(library, {"nanmean", weighted}, describe_as<Arithmetic>(Mean));
  define_op(library, {"nanprod", typed}, describe_as<Arithmetic>(Product));
  define_op(library, {"count_nonzero", kReductionArguments}, describe_as<Counting>(CountNonzero));
  define_op(library, {"any", kReductionArguments}, describe_as<Counting>(Any));
  define_op(library, {"all", kReductionArguments}, describe_as<Counting>(All));
  define_composite<trace>(library, "trace(Tensor self) -> Tensor");
  define_composite<trace_into>(library, "trace.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)");

  for (const char* name : {"sum", "prod"})
    autocast_to_float(library, name, c10::DispatchKey::AutocastCUDA);
  for (const char* name : {"prod", "trace"})
    autocast_to_float(library, name, c10::DispatchKey::AutocastCPU);
}

}  // namespace dimwise
