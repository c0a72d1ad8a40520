// Defines vector_norm and norm, which reduce each slice to its norm, their private forms for
// autograd, and normalize, which divides each slice by its norm.
#include "ops/count/op.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/norm.h>

#include "glue/call/map.h"
#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "glue/forms/variants.h"
#include "glue/routing/conditions.h"

namespace dimwise {
namespace {

class Norm : public Reduction {
 public:
  Norm(const Arguments& arguments, Precision precision)
      : Reduction(arguments), order_(arguments.order()) {
    TORCH_CHECK_NOT_IMPLEMENTED(!is_integral(element_), meta.op,
                                "(): Expected a floating point or complex tensor as input. Got ",
                                element_);
    if (const OptionalDtype dtype = arguments.dtype()) widen_to(*dtype);
    if (order_ < 0 || std::isinf(order_)) check_has_elements();
    add_result(precision == Precision::Unrounded ? at::kDouble : c10::toRealValueType(element_));
    if (precision != Precision::Saving) return;
    TORCH_CHECK(order_ != 0 && std::isinf(order_) == (arguments.traits().results.size() == 3),
                meta.op, "(): does not serve the order ", order_);
    add_statistic(0);
    if (std::isinf(order_)) add_statistic(TiesCall::kTies);
  }

  Results with_aten(const Arguments& arguments) const override {
    const at::DimVector dims = dims_in(along, self().dim());
    const OptionalDtype dtype = arguments.dtype();
    if (self().layout() == at::kStrided) {
      return {at::linalg_vector_norm(self(), order_, dims, keepdim_, dtype)};
    }
    TORCH_CHECK_NOT_IMPLEMENTED(
        self().is_sparse() && arguments.position("p") >= 0, meta.op,
        "(): there is no sparse form of it, but for norm of COO tensors; use .to_dense()");
    return {dtype ? at::norm(self(), order_, dims, keepdim_, *dtype)
                  : at::norm(self(), order_, dims, keepdim_)};
  }

 protected:
  double order_;

 private:
  void launch(Plan& plan, Device& device) const override {
    if (order_ == 0) return launch_count(CountCall::HowMany, self(), plan, device);
    if (!std::isinf(order_)) return device.run(NormCall{element(), order_}, plan);
    if (!statistics_.empty())
      return device.run(TiesCall{.dtype = element(), .is_max = order_ > 0, .of_magnitudes = true},
                        plan);
    device.run(ExtremeCall{.dtype = element(), .is_max = order_ > 0, .of_magnitudes = true}, plan);
  }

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
    const std::optional<int64_t> dim = empty_dim();
    TORCH_CHECK(!dim, meta.op, "(): cannot compute the ", order_, " norm on the dimension ",
                dim.value_or(0),
                " because this dimension is empty and the operation does not have an identity");
  }
};

class Normalize final : public Norm {
 public:
  explicit Normalize(const Arguments& arguments)
      : Norm(arguments, Precision::Unrounded), least_(arguments.real("eps")) {
    meta.results.clear();
    meta.add_result_in_order_of_self(element_);
  }

  void run(at::TensorList results) const override {
    divide(results[0], [&](const Tensor& norms) { Norm::run(norms); });
  }
  void finish(const Tensor& state, at::TensorList results) const override {
    divide(results[0], [&](const Tensor& norms) { Norm::finish(state, norms); });
  }

  Results with_aten(const Arguments& /*arguments*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(self().layout() == at::kStrided,
                                "normalize(): there is no sparse form of it; use .to_dense()");
    const Tensor norms = at::linalg_vector_norm(self(), order_, dims_in(along, self().dim()), true);
    return {self().div(norms.clamp_min(least_))};
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  void divide(const Tensor& result, c10::function_ref<void(const Tensor&)> find_norms) const {
    const Tensor norms =
        allocate({shape_from_dim_mask(self().sym_sizes(), along, true), at::kDouble}, self());
    find_norms(norms);
    MapPlan plan(self(), {}, {norms}, result);
    plan.element = element();
    plan.run<MapCall>(MapCall::Quotient, false, false, SpreadOptions{}, Narrowing{}, least_);
  }

  double least_;
};

// A complex norm of infinite order is not routed here. torch's derivative would search for the
// result among its own moduli, which are rounded differently.
bool unless_a_complex_extreme(const Arguments& call) {
  return if_real(call) || !std::isinf(call.order());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string rest = "int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None";
  const Traits norm{
      .name = "vector_norm",
      .arguments = "Tensor self, Scalar ord=2, " + rest,
      .extent = Extent::Reduce,
      .autocast = {c10::DispatchKey::AutocastCUDA},
      .in_torch = "linalg.vector_norm",
      .routes = {{"linalg_vector_norm linalg_vector_norm.out", unless_a_complex_extreme}}};
  define_op<Norm>(library, norm, Precision::Own);
  define_op<Norm>(library,
                  {.name = "norm",
                   .arguments = "Tensor self, Scalar? p=2, " + rest,
                   .extent = Extent::Reduce,
                   .defaults = {{"p", 2}},
                   .autocast = {c10::DispatchKey::AutocastCUDA},
                   .routed_as = "vector_norm"},
                  Precision::Own);
  define_op<Norm>(library, private_form(norm, "_norm"), Precision::Unrounded);
  define_op<Norm>(library, private_form(norm, "_saving_norm", "", {"rounded", "norm"}),
                  Precision::Saving);
  // This saving op is for an infinite order. It also counts the elements whose magnitude equals the
  // norm.
  define_op<Norm>(library,
                  {.name = "_saving_extreme_norm",
                   .arguments = "Tensor self, Scalar? ord=None, " + rest,
                   .extent = Extent::Reduce,
                   .results = {"rounded", "norm", "ties"},
                   .defaults = {{"ord", INFINITY}}},
                  Precision::Saving);
  define_op<Normalize>(library,
                       {.name = "normalize",
                        .arguments = "Tensor self, Scalar p=2, int[1]? dim=1, float eps=1e-12",
                        .extent = Extent::Normalise,
                        .autocast = {c10::DispatchKey::AutocastCUDA},
                        .in_torch = "nn.functional.normalize",
                        .routed_as = "vector_norm"});
}

}  // namespace dimwise
