// What a meta function says about a call, and the checks that meta functions share. All of it works
// on symbolic sizes, so one function serves eager calls, out=, the Meta device and torch.compile.
// A helper that does the job of one of ATen's has that one's name.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>
#include <torch/headeronly/version.h>

#include <bitset>

#include "core/plan.h"

namespace dimwise {

using at::Tensor;
using OptionalDtype = std::optional<at::ScalarType>;
using Results = c10::SmallVector<Tensor, 3>;
using DimMask = std::bitset<kMaxDims>;

// torch 2.15 turned some RuntimeErrors into TypeErrors and ValueErrors. Where it chose
// NotImplementedError, which is a RuntimeError, that serves every version.
inline constexpr bool kHasFinerErrors = TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 215;

struct ResultSpec {
  at::SymDimVector sizes;
  at::ScalarType dtype;
  at::DimVector order{};  // the dims from slowest to fastest; empty for contiguous
};

struct Meta {
  const char* op;
  c10::SmallVector<const Tensor*, 3> inputs;  // `self` first
  c10::SmallVector<ResultSpec, 3> results;
  int64_t leading_dims = 0;  // How many dims each result has in front of those that come from self.
  bool can_overwrite_input = false;
  const c10::TensorImpl* updatable = nullptr;  // Another input that may be the result too.
  bool shared_outs_are_a_value_error = false;  // Set if torch raises a ValueError for this op.

  // Checks the number of dims, and that all inputs have their memory and share a device.
  Meta(const char* op, const Tensor& self);
  // An undefined tensor is an optional argument that was left out, and is not added.
  void add_input(const char* argument, const Tensor& tensor);
  // Checks too that it broadcasts to `sizes`, which the message calls `target`. `advice` ends it.
  void add_broadcast_input(const char* argument, const Tensor& tensor, at::SymIntArrayRef sizes,
                           const char* target, c10::function_ref<std::string()> advice = nullptr);

  const Tensor& self() const { return *inputs[0]; }

  bool any_input(const auto& predicate) const {
    return std::ranges::any_of(inputs, [&](const Tensor* input) { return predicate(*input); });
  }
  int64_t maybe_wrap_dim(int64_t dim) const;

  void add_result_like_self(at::ScalarType dtype);
  // The same, laid out in memory as self is.
  void add_result_in_order_of_self(at::ScalarType dtype);
  // Adds a result that has self's shape, reduced along `dims`.
  void resize_reduction(const DimMask& dims, bool keepdim, at::ScalarType dtype);
};

// A tensor of rank 0 accepts dim 0 and -1.
int64_t maybe_wrap_dim(const char* op, int64_t dim, int64_t rank);
// Wraps each dim, and raises if one is repeated.
DimMask dim_list_to_bitset(const char* op, at::IntArrayRef dims, int64_t rank);
// Raises an IndexError if one of `dims` is known to have size 0.
void zero_numel_check_dims(const char* op, at::SymIntArrayRef sizes, const DimMask& dims);
at::DimVector dims_in(const DimMask& dims, int64_t rank);
at::SymDimVector shape_from_dim_mask(at::SymIntArrayRef sizes, const DimMask& dims, bool keepdim);

// A view with leading dims of size 1, if it has fewer than `rank`.
Tensor with_rank(Tensor tensor, int64_t rank);
// A view in which each expanded dim has size 1. The sizes must not be symbolic.
Tensor without_repeats(Tensor tensor);
// The tensor in this dtype, with no lazy negation. A copy keeps its expanded dims expanded.
inline Tensor as_native(const Tensor& tensor, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype && !tensor.is_neg()) return tensor;
  return without_repeats(tensor).to(dtype).resolve_neg().expand_as(tensor);
}
// Returns `subject`, expanded to the shape that it has when it is broadcast with `partner`, if that
// is defined.
Tensor expand_with(const Tensor& subject, const Tensor& partner);
// Views one step along `dim` as a tensor of this rank, adding that dim if it lacks it.
Tensor as_one_step(const Tensor& step, int64_t dim, int64_t rank);
// A 1-D tensor as a view of that rank, which runs along `dim`.
Tensor lying_along(Tensor line, int64_t dim, int64_t rank);

inline bool needs_gradient(const Tensor& tensor) {
  return tensor.requires_grad() && c10::GradMode::is_enabled();
}
inline bool has_tangent(const Tensor& tensor) { return tensor._fw_grad(0).defined(); }
inline bool has_derivative(const Tensor& tensor) {
  return needs_gradient(tensor) || has_tangent(tensor);
}

// Only torch 2.11 and 2.12 have names, which their own kernels pass on.
bool has_torch_names(const auto& tensor) {
  if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
  return false;
}

inline bool is_integral(at::ScalarType dtype) {
  return at::isIntegralType(dtype, /*includeBool=*/true);
}
// torch has few kernels for these, and refuses to mix them with most other dtypes.
inline bool is_wide_unsigned(at::ScalarType dtype) {
  return dtype == at::kUInt16 || dtype == at::kUInt32 || dtype == at::kUInt64;
}
// at::promoteTypes and at::result_type, extended to those unsigned dtypes. With a signed integer
// they give the narrowest dtype that holds both, or else int64.
at::ScalarType promoted(at::ScalarType a, at::ScalarType b);
at::ScalarType result_dtype(const Tensor& a, const Tensor& b);
// Raises if `dtype` is a signed integer and an operand is uint64, half of whose values it would
// wrap.
void check_holds_uint64(const char* op, at::ScalarType dtype, at::TensorList operands,
                        const char* remedy);
// Whether a NaN would be lost in that cast, and so has to be skipped before it.
inline bool hides_nan(at::ScalarType from, at::ScalarType to) {
  return is_integral(to) && !is_integral(from);
}
// float64 or complex128.
inline at::ScalarType widest_dtype(at::ScalarType dtype) {
  return at::isComplexType(dtype) ? at::kComplexDouble : at::kDouble;
}
// The lowest and the highest value of an integer dtype. The highest uint64 wraps to -1.
std::pair<int64_t, int64_t> range_of(at::ScalarType dtype);

// The largest relative error of rounding a number to this dtype.
double unit_roundoff(at::ScalarType dtype);

// Integers and bool become the default floating dtype.
at::ScalarType floating_dtype(at::ScalarType dtype);

// Raises if a tensor's storage is too small for its shape. A tensor keeps its shape when its
// storage is freed or shrunk, as FSDP does to parameters.
void check_storage(const char* op, const char* argument, const Tensor& tensor);
void check_out_dtype(const char* op, const Tensor& out, at::ScalarType expected);
void check_out_castable(const char* op, const Tensor& out, at::ScalarType computed);
void warn_if_imaginary_part_is_lost(const char* op, const Tensor& self, at::ScalarType cast_to);

}  // namespace dimwise
