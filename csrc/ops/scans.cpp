// cumsum, cumprod, cummax, cummin and logcumsumexp.
#include <ATen/ops/cummax.h>
#include <ATen/ops/cummin.h>
#include <ATen/ops/cumprod.h>
#include <ATen/ops/cumsum.h>
#include <ATen/ops/logcumsumexp.h>

#include "ops/device.h"
#include "ops/library.h"
#include "ops/ops.h"
#include "ops/planner.h"
#include "ops/variants.h"

namespace dimwise {
namespace {

struct LineScan {
  Meta meta;
  Scan op;
  int64_t dim;

  LineScan(const char* name, Scan op, const Tensor& self, int64_t given_dim, at::ScalarType dtype)
      : meta(name, self), op(op), dim(meta.wrap_dim(given_dim)) {
    meta.can_overwrite_input = true;
    meta.add_result_like_self(dtype);
    if (op == Scan::Max || op == Scan::Min) {
      TORCH_CHECK_NOT_IMPLEMENTED(!self.is_complex(), name, "(): input must be real, since ",
                                  self.scalar_type(), " numbers have no order");
      meta.add_result_like_self(at::kLong);
    } else {
      TORCH_CHECK_NOT_IMPLEMENTED(dtype != at::kBool, name,
                                  "(): the result cannot be Bool; give it an integer dtype");
    }
  }

  void operator()(at::TensorList results) const {
    if (meta.self().is_complex() && !results[0].is_complex()) {
      TORCH_WARN(meta.op, "(): Casting complex values to real discards the imaginary part");
    }
    Planner planner(meta.self(), dim);
    planner.write(results);
    Device device(meta.self());
    device.kernels().scan({op, to_dtype(results[0].scalar_type())}, planner.finish(), device);
  }
};

template <const ArithmeticScanOp& Functional, Scan Kind, class Aten>
struct Arithmetic {
  static Tensor functional(const Tensor& self, int64_t dim, OptionalDtype dtype) {
    const bool integral = at::isIntegralType(self.scalar_type(), /*includeBool=*/true);
    const LineScan call(Functional.name(), Kind, self, dim,
                        dtype.value_or(integral ? at::kLong : self.scalar_type()));
    return compute(call.meta, call, [&] { return as_results(Aten::call(self, dim, dtype)); })[0];
  }

  // Without `dtype`, the elements are cast to out's.
  static Tensor& into(const Tensor& self, int64_t dim, OptionalDtype dtype, Tensor& out) {
    const LineScan call(Functional.name(), Kind, self, dim, out.scalar_type());
    if (dtype) check_out_dtype(call.meta.op, out, *dtype);
    compute_into(call.meta, out, call,
                 [&] { return as_results(Functional(self, dim, out.scalar_type())); });
    return out;
  }

  static Tensor& in_place(Tensor& self, int64_t dim, OptionalDtype dtype) {
    static const std::string name = std::string(Functional.name()) + "_";
    const at::ScalarType own = self.scalar_type();
    const LineScan call(name.c_str(), Kind, self, dim, own);
    TORCH_CHECK(dtype.value_or(own) == own, name, "(): Bad in-place call: dtype must be input's, ",
                own, ", but is ", dtype.value_or(own));
    compute_in_place(call.meta, call, [&] {
      // A product's derivative needs the factors, which are about to be overwritten.
      return as_results(Functional(Kind == Scan::Product ? self.clone() : self, dim, own));
    });
    return self;
  }

  // As in torch, autocast on CUDA gives half-precision input a float32 result.
  static Tensor autocast(const Tensor& self, int64_t dim, OptionalDtype dtype) {
    const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastCUDA);
    const bool eligible = self.is_floating_point() && self.scalar_type() != at::kDouble;
    return Functional(self, dim, eligible ? dtype.value_or(at::kFloat) : dtype);
  }

  static void define(torch::Library& library) {
    const std::string name = Functional.name();
    const std::string arguments = " self, int dim, *, ScalarType? dtype=None";
    define_primitive<functional>(library, name + "(Tensor" + arguments + ") -> Tensor");
    define_composite<into>(library,
                           name + ".out(Tensor" + arguments + ", Tensor(a!) out) -> Tensor(a!)");
    define_composite<in_place>(library, name + "_(Tensor(a!)" + arguments + ") -> Tensor(a!)");
    library.impl(name.c_str(), c10::DispatchKey::AutocastCUDA, TORCH_FN(autocast));
  }
};

template <const ExtremeScanOp& Functional, Scan Kind, class Aten>
struct Extreme {
  static TensorPair functional(const Tensor& self, int64_t dim) {
    const LineScan call(Functional.name(), Kind, self, dim, self.scalar_type());
    Results results = compute(call.meta, call, [&] { return as_results(Aten::call(self, dim)); });
    return {std::move(results[0]), std::move(results[1])};
  }

  static std::tuple<Tensor&, Tensor&> into(const Tensor& self, int64_t dim, Tensor& values,
                                           Tensor& indices) {
    const LineScan call(Functional.name(), Kind, self, dim, self.scalar_type());
    check_out_dtype(call.meta.op, values, self.scalar_type());
    check_out_dtype(call.meta.op, indices, at::kLong);
    compute_into(call.meta, {values, indices}, call,
                 [&] { return as_results(Functional(self, dim)); });
    return {values, indices};
  }

  static void define(torch::Library& library) {
    const std::string name = Functional.name();
    define_primitive<functional>(
        library, name + "(Tensor self, int dim) -> (Tensor values, Tensor indices)");
    define_composite<into>(
        library, name +
                     ".out(Tensor self, int dim, *, Tensor(a!) values, Tensor(b!) indices)"
                     " -> (Tensor(a!) values, Tensor(b!) indices)");
  }
};

struct Logarithmic {
  static LineScan describe(const Tensor& self, int64_t dim) {
    return {logcumsumexp.name(), Scan::LogSumExp, self, dim, floating_dtype(self.scalar_type())};
  }

  static Tensor functional(const Tensor& self, int64_t dim) {
    const LineScan call = describe(self, dim);
    return compute(call.meta, call,
                   [&] { return as_results(at::_ops::logcumsumexp::call(self, dim)); })[0];
  }

  static Tensor& into(const Tensor& self, int64_t dim, Tensor& out) {
    const LineScan call = describe(self, dim);
    check_out_dtype(call.meta.op, out, call.meta.results[0].dtype);
    compute_into(call.meta, out, call, [&] { return as_results(logcumsumexp(self, dim)); });
    return out;
  }

  static void define(torch::Library& library) {
    define_primitive<functional>(library, "logcumsumexp(Tensor self, int dim) -> Tensor");
    define_composite<into>(
        library, "logcumsumexp.out(Tensor self, int dim, *, Tensor(a!) out) -> Tensor(a!)");
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  Arithmetic<cumsum, Scan::Sum, at::_ops::cumsum>::define(library);
  Arithmetic<cumprod, Scan::Product, at::_ops::cumprod>::define(library);
  Extreme<cummax, Scan::Max, at::_ops::cummax>::define(library);
  Extreme<cummin, Scan::Min, at::_ops::cummin>::define(library);
  Logarithmic::define(library);
}

}  // namespace dimwise
