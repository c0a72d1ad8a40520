// vector_norm, norm, normalize and logsumexp.
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/norm.h>

#include "glue/forms/library.h"
#include "ops/map/op.h"
#include "glue/call/reduction.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

enum class Precision : uint8_t { Own, Unrounded };

class Norm : public ReductionCall {
 public:
  Norm(const Arguments& arguments, Precision precision)
      : ReductionCall(arguments, Reduction::Norm) {
    parameter_ = arguments.order();
    TORCH_CHECK_NOT_IMPLEMENTED(!is_integral(element_), meta.op,
                                "(): Expected a floating point or complex tensor as input. Got ",
                                element_);
    if (const OptionalDtype dtype = arguments.dtype()) widen_to(*dtype);
    if (parameter_ < 0 || std::isinf(parameter_)) check_has_elements();
    if (parameter_ == 0) op_ = Reduction::CountNonzero;
    add_result(precision == Precision::Unrounded ? at::kDouble : c10::toRealValueType(element_));
  }

  Results with_aten(const Arguments& arguments) const override {
    const at::DimVector dims = dims_in(along, self().dim());
    const OptionalDtype dtype = arguments.dtype();
    if (self().layout() == at::kStrided) {
      return {at::linalg_vector_norm(self(), parameter_, dims, keepdim_, dtype)};
    }
    TORCH_CHECK_NOT_IMPLEMENTED(
        self().is_sparse() && arguments.position("p") >= 0, meta.op,
        "(): there is no sparse form of it, but for norm of COO tensors; use .to_dense()");
    return {dtype ? at::norm(self(), parameter_, dims, keepdim_, *dtype)
                  : at::norm(self(), parameter_, dims, keepdim_)};
  }

 private:
  void widen_to(at::ScalarType dtype) {
    const char* const kind = self().is_complex() ? "complex" : "real";
    TORCH_CHECK_NOT_IMPLEMENTED(!is_integral(dtype), meta.op,
                                "(): dtype should be floating point or complex, but got ", dtype);
    TORCH_CHECK(at::isComplexType(dtype) == self().is_complex(), meta.op, "(): dtype should be ",
                kind, " for ", kind, " inputs, but got ", dtype);
    TORCH_CHECK(at::promoteTypes(element_, dtype) == dtype, meta.op, "(): the dtype of the input (",
                element_, ") should be convertible without narrowing to the specified dtype (",
                dtype, ")");
    element_ = dtype;
  }

  void check_has_elements() const {
    for (const int64_t d : dims_in(along, self().dim())) {
      TORCH_CHECK(!TORCH_GUARD_OR_FALSE(self().sym_size(d).sym_eq(0)), meta.op,
                  "(): cannot compute the ", parameter_, " norm on the dimension ", d,
                  " because this dimension is empty and the operation does not have an identity");
    }
  }
};

class Normalize final : public Norm {
 public:
  explicit Normalize(const Arguments& arguments)
      : Norm(arguments, Precision::Unrounded), least_(arguments.real("eps", 0)) {
    meta.results.clear();
    meta.add_result_in_order_of_self(element_);
  }

  void run(at::TensorList results) const override {
    const Tensor norms =
        allocate({reduced_sizes(self().sym_sizes(), along, true), at::kDouble}, self());
    Norm::run(norms);
    run_map(Map::Quotient, element_, self(), norms.clamp_min_(least_).unsqueeze(0), results[0]);
  }

  Results with_aten(const Arguments& /*arguments*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(self().layout() == at::kStrided,
                                "normalize(): there is no sparse form of it; use .to_dense()");
    const Tensor norms =
        at::linalg_vector_norm(self(), parameter_, dims_in(along, self().dim()), true);
    return {self().div(norms.clamp_min(least_))};
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  double least_;
};

class LogSumExp final : public ReductionCall {
 public:
  LogSumExp(const Arguments& arguments, Precision precision)
      : ReductionCall(arguments, Reduction::LogSumExp) {
    const at::ScalarType dtype = floating_dtype(element_);
    widen_for(element_);
    widen_for(dtype);
    if (precision == Precision::Own) {
      add_result(dtype);
      return;
    }
    for (const at::ScalarType each : {widest_dtype(dtype), at::kDouble, widest_dtype(dtype)})
      add_result(each);
  }

  Results with_aten(const Arguments& arguments) const override {
    Stack all_dims = arguments.values().vec();
    all_dims[arguments.position("dim")] = at::IntArrayRef(dims_in(along, self().dim()));
    return Arguments(arguments.op(), all_dims).call_aten(meta.op);
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string rest = "int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None";
  define_op(library, {"vector_norm", "Tensor self, Scalar ord=2, " + rest},
            describe_as<Norm>(Precision::Own));
  define_op(library, {"norm", "Tensor self, Scalar? p=2, " + rest},
            describe_as<Norm>(Precision::Own));
  define_op(library, {"_norm", "Tensor self, Scalar ord=2, " + rest},
            describe_as<Norm>(Precision::Unrounded));
  define_op(library, {"normalize", "Tensor self, Scalar p=2, int[1]? dim=1, float eps=1e-12"},
            describe_as<Normalize>());
  define_op(library, {"logsumexp", kReductionArguments}, describe_as<LogSumExp>(Precision::Own));
  // The result in float64, and as the sum of a term and the excess over it.
  define_op(library, {"_logsumexp", kReductionArguments, {"result", "lead", "excess"}},
            describe_as<LogSumExp>(Precision::Unrounded));
  for (const char* name : {"vector_norm", "norm", "normalize", "logsumexp"}) {
    autocast_to_float(library, name, c10::DispatchKey::AutocastCUDA);
  }
}

}  // namespace dimwise
