// var, std, var_mean and std_mean.
#include <ATen/ops/std.h>
#include <ATen/ops/std_mean.h>
#include <ATen/ops/var.h>
#include <ATen/ops/var_mean.h>

#include "ops/device.h"
#include "ops/library.h"
#include "ops/ops.h"
#include "ops/planner.h"
#include "ops/variants.h"

namespace dimwise {
namespace {

using Dims = at::OptionalIntArrayRef;

struct VarianceCall {
  Meta meta;
  Reduction op;
  DimSet dims;
  double correction = 1;

  VarianceCall(const char* name, Reduction op, bool with_mean, const Tensor& self, Dims dim,
               const OptionalScalar& given_correction, bool keepdim)
      : meta(name, self), op(op), dims(meta.reduced_dims(dim)) {
    if (given_correction) {
      TORCH_CHECK(!given_correction->isComplex(), name, "(): correction must be a real number");
      correction = given_correction->toDouble();
    }
    const at::ScalarType dtype = floating_dtype(self.scalar_type());
    meta.add_reduced_result(dims, keepdim, c10::toRealValueType(dtype));
    if (with_mean) meta.add_reduced_result(dims, keepdim, dtype);
  }

  // Wide enough to hold every input exactly (but for int64), and to be right in every result.
  at::ScalarType element_dtype(at::TensorList results) const {
    at::ScalarType dtype = meta.self().scalar_type();
    if (at::isIntegralType(dtype, /*includeBool=*/true)) {
      dtype = c10::elementSize(dtype) <= 2 ? at::kFloat : at::kDouble;
    }
    for (const Tensor& result : results) {
      if (c10::toRealValueType(result.scalar_type()) == at::kDouble) {
        dtype = at::promoteTypes(dtype, at::kDouble);
      }
    }
    return dtype;
  }

  // Not a part of the meta function, where it would put a guard on a symbolic size.
  void warn_of_no_freedom() const {
    const Tensor& self = meta.self();
    int64_t count = 1;
    for (int64_t d = 0; d < self.dim(); ++d) count *= dims[d] ? self.size(d) : 1;
    if (double(count) > correction) return;
    TORCH_WARN(meta.op,
               "(): degrees of freedom is <= 0. Correction should be strictly less than the "
               "reduction factor, but correction is ",
               correction, " and each slice has ", count, " elements.");
  }

  void operator()(at::TensorList results) const {
    warn_of_no_freedom();
    Planner planner(meta.self(), dims);
    planner.write(results);
    Device device(meta.self());
    device.kernels().reduce({op, to_dtype(element_dtype(results)), correction}, planner.finish(),
                            device);
  }
};

template <const auto& Functional, Reduction Kind, class Aten>
struct Forms {
  using Returned = decltype(Functional(Tensor(), {}, {}, false));
  static constexpr bool kWithMean = std::is_same_v<Returned, TensorPair>;

  static Returned functional(const Tensor& self, Dims dim, const OptionalScalar& correction,
                             bool keepdim) {
    const VarianceCall call(Functional.name(), Kind, kWithMean, self, dim, correction, keepdim);
    Results results = compute(
        call.meta, call, [&] { return as_results(Aten::call(self, dim, correction, keepdim)); });
    if constexpr (kWithMean) {
      return {std::move(results[0]), std::move(results[1])};
    } else {
      return std::move(results[0]);
    }
  }

  static void into(const Tensor& self, Dims dim, const OptionalScalar& correction, bool keepdim,
                   at::TensorList outs) {
    const VarianceCall call(Functional.name(), Kind, kWithMean, self, dim, correction, keepdim);
    for (size_t i = 0; i < outs.size(); ++i) {
      check_out_castable(call.meta.op, outs[i], call.meta.results[i].dtype);
    }
    compute_into(call.meta, outs, call, [&] {
      return as_results(Functional(self.to(call.element_dtype(outs)), dim, correction, keepdim));
    });
  }

  static Tensor& one_out(const Tensor& self, Dims dim, const OptionalScalar& correction,
                         bool keepdim, Tensor& out) {
    into(self, dim, correction, keepdim, out);
    return out;
  }

  static std::tuple<Tensor&, Tensor&> two_outs(const Tensor& self, Dims dim,
                                               const OptionalScalar& correction, bool keepdim,
                                               Tensor& out0, Tensor& out1) {
    into(self, dim, correction, keepdim, {out0, out1});
    return {out0, out1};
  }

  static Returned unbiased(const Tensor& self, Dims dim, bool unbiased, bool keepdim) {
    return Functional(self, dim, int64_t{unbiased}, keepdim);
  }

  static Tensor& unbiased_out(const Tensor& self, Dims dim, bool unbiased, bool keepdim,
                              Tensor& out) {
    return one_out(self, dim, int64_t{unbiased}, keepdim, out);
  }

  static void define(torch::Library& library) {
    const std::string name = Functional.name();
    const std::string returns = kWithMean ? ") -> (Tensor, Tensor)" : ") -> Tensor";
    const std::string arguments =
        "(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False";
    const std::string older =
        "(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False";
    define_primitive<functional>(library, name + arguments + returns);
    define_composite<unbiased>(library, name + ".unbiased" + older + returns);
    if constexpr (kWithMean) {
      define_composite<two_outs>(
          library, name + ".out" + arguments +
                       ", Tensor(a!) out0, Tensor(b!) out1) -> (Tensor(a!), Tensor(b!))");
    } else {
      define_composite<one_out>(library,
                                name + ".out" + arguments + ", Tensor(a!) out) -> Tensor(a!)");
      define_composite<unbiased_out>(
          library, name + ".unbiased_out" + older + ", *, Tensor(a!) out) -> Tensor(a!)");
    }
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  using enum Reduction;
  Forms<var, Variance, at::_ops::var_correction>::define(library);
  Forms<std_dev, StandardDeviation, at::_ops::std_correction>::define(library);
  Forms<var_mean, Variance, at::_ops::var_mean_correction>::define(library);
  Forms<std_mean, StandardDeviation, at::_ops::std_mean_correction>::define(library);
}

}  // namespace dimwise
