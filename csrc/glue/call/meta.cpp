// The checks of dims, shapes and dtypes that meta functions share. They take symbolic sizes, and
// raise the errors that torch raises.
#include "glue/call/meta.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/result_type.h>
#include <c10/core/DefaultDtype.h>

#include <numeric>

#include "glue/call/device.h"

namespace dimwise {
namespace {

// The dims from slowest to fastest in memory, or none for a contiguous tensor.
at::DimVector memory_order(const Tensor& self) {
  if (self.layout() != at::kStrided) return {};
  at::DimVector moving;
  for (int64_t d = 0; d < self.dim(); ++d) {
    if (TORCH_GUARD_OR_FALSE(self.sym_size(d).sym_le(1))) continue;
    if (TORCH_GUARD_OR_FALSE(self.sym_stride(d).sym_eq(0))) return {};
    moving.push_back(d);
  }
  at::DimVector sorted = moving;
  std::ranges::sort(sorted, [&](int64_t a, int64_t b) {
    if (TORCH_GUARD_OR_FALSE(self.sym_stride(a).sym_eq(self.sym_stride(b)))) return a < b;
    return TORCH_GUARD_OR_FALSE(self.sym_stride(a).sym_gt(self.sym_stride(b)));
  });
  if (sorted == moving) return {};
  at::DimVector order(self.dim());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

void check_rank(const char* op, int64_t rank) {
  TORCH_CHECK(rank <= kMaxDims, op, "(): input has ", rank, " dims, but only tensors with up to ",
              kMaxDims, " dims are supported");
}

}  // namespace

Meta::Meta(const char* op, const Tensor& self) : op(op), inputs{&self} {
  check_rank(op, self.dim());
  check_storage(op, "input", self);
}

void Meta::add_input(const char* argument, const Tensor& tensor) {
  if (!tensor.defined()) return;
  TORCH_CHECK(tensor.device() == self().device(), op, "(): torch.", op,
              " expected each tensor to be on the same device, but input is on ", self().device(),
              " and ", argument, " on ", tensor.device());
  check_storage(op, argument, tensor);
  inputs.push_back(&tensor);
}

void Meta::add_broadcast_input(const char* argument, const Tensor& tensor, at::SymIntArrayRef sizes,
                               const char* target, c10::function_ref<std::string()> advice) {
  add_input(argument, tensor);
  const auto message = [&] {
    return c10::str(op, "(): ", argument, " of shape ", tensor.sym_sizes(), " must broadcast to ",
                    target, ", ", sizes, advice ? advice() : "");
  };
  const int64_t missing = std::ssize(sizes) - tensor.dim();
  TORCH_CHECK(missing >= 0, message());
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (TORCH_GUARD_OR_FALSE(tensor.sym_size(d).sym_eq(1))) continue;
    TORCH_SYM_CHECK(tensor.sym_size(d).sym_eq(sizes[missing + d]), message());
  }
}

int64_t Meta::maybe_wrap_dim(int64_t dim) const {
  return dimwise::maybe_wrap_dim(op, dim, self().dim());
}

void Meta::add_result_like_self(at::ScalarType dtype) {
  results.push_back({at::SymDimVector(self().sym_sizes()), dtype});
}

void Meta::add_result_in_order_of_self(at::ScalarType dtype) {
  add_result_like_self(dtype);
  results.back().order = memory_order(self());
}

void Meta::resize_reduction(const DimMask& dims, bool keepdim, at::ScalarType dtype) {
  results.push_back({shape_from_dim_mask(self().sym_sizes(), dims, keepdim), dtype});
}

int64_t maybe_wrap_dim(const char* op, int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  TORCH_CHECK_INDEX(-count <= dim && dim < count, op,
                    "(): Dimension out of range (expected to be in range of [", -count, ", ",
                    count - 1, "], but got ", dim, "): the input has rank ", rank);
  return dim < 0 ? dim + count : dim;
}

DimMask dim_list_to_bitset(const char* op, at::IntArrayRef dims, int64_t rank) {
  check_rank(op, rank);
  DimMask set;
  for (const int64_t dim : dims) {
    const int64_t wrapped = maybe_wrap_dim(op, dim, rank);
    TORCH_CHECK(!set[wrapped], op, "(): dim ", wrapped,
                " appears multiple times in the list of dims; each may appear once");
    set[wrapped] = true;
  }
  return set;
}

void zero_numel_check_dims(const char* op, at::SymIntArrayRef sizes, const DimMask& dims) {
  for (size_t d = 0; d < sizes.size(); ++d) {
    TORCH_CHECK_INDEX(!dims[d] || !TORCH_GUARD_OR_FALSE(sizes[d].sym_eq(0)), op,
                      "(): Expected reduction dim ", d, " to have non-zero size.");
  }
}

at::DimVector dims_in(const DimMask& dims, int64_t rank) {
  at::DimVector list;
  for (int64_t d = 0; d < rank; ++d) {
    if (dims[d]) list.push_back(d);
  }
  return list;
}

at::SymDimVector shape_from_dim_mask(at::SymIntArrayRef sizes, const DimMask& dims, bool keepdim) {
  at::SymDimVector reduced;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (!dims[d]) {
      reduced.push_back(sizes[d]);
    } else if (keepdim) {
      reduced.emplace_back(1);
    }
  }
  return reduced;
}

Tensor with_rank(Tensor tensor, int64_t rank) {
  while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  return tensor;
}

Tensor without_repeats(Tensor tensor) {
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.stride(d) == 0 && tensor.size(d) > 1) tensor = tensor.narrow(d, 0, 1);
  }
  return tensor;
}

Tensor expand_with(const Tensor& subject, const Tensor& partner) {
  if (!partner.defined() || subject.layout() != at::kStrided) return subject;
  const auto is_one = [](const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_eq(1)); };
  at::SymDimVector sizes(subject.sym_sizes());
  bool grows = partner.dim() > subject.dim();
  if (grows) sizes.insert(sizes.begin(), partner.dim() - subject.dim(), 1);
  for (int64_t d = 1; d <= partner.dim(); ++d) {
    c10::SymInt& size = sizes.end()[-d];
    if (is_one(size) && !is_one(partner.sym_size(-d))) size = partner.sym_size(-d), grows = true;
  }
  return grows ? subject.expand_symint(sizes) : subject;
}

Tensor as_one_step(const Tensor& step, int64_t dim, int64_t rank) {
  return step.dim() == rank ? step : with_rank(step, rank - 1).unsqueeze(dim);
}

Tensor lying_along(Tensor line, int64_t dim, int64_t rank) {
  while (line.dim() < rank - dim) line = line.unsqueeze(-1);
  return with_rank(std::move(line), rank);
}

at::ScalarType promoted(at::ScalarType a, at::ScalarType b) {
  if (!is_wide_unsigned(a)) std::swap(a, b);
  if (!is_wide_unsigned(a)) return at::promoteTypes(a, b);
  if (!is_integral(b)) return b;
  if (!at::isSignedType(b)) return c10::elementSize(a) < c10::elementSize(b) ? b : a;
  return at::promoteTypes(a == at::kUInt16 ? at::kInt : at::kLong, b);
}

at::ScalarType result_dtype(const Tensor& a, const Tensor& b) {
  if (!is_wide_unsigned(a.scalar_type()) && !is_wide_unsigned(b.scalar_type()))
    return at::result_type(a, b);
  if (a.dim() == 0 && b.dim() > 0) return result_dtype(b, a);
  const bool b_is_a_mere_integer = a.dim() > 0 && b.dim() == 0 && is_integral(b.scalar_type());
  if (b_is_a_mere_integer && a.scalar_type() != at::kBool) return a.scalar_type();
  return promoted(a.scalar_type(), b.scalar_type());
}

void check_holds_uint64(const char* op, at::ScalarType dtype, at::TensorList operands,
                        const char* remedy) {
  const auto is_uint64 = [](const Tensor& x) {
    return x.defined() && x.scalar_type() == at::kUInt64;
  };
  TORCH_CHECK(
      !is_integral(dtype) || !at::isSignedType(dtype) || std::ranges::none_of(operands, is_uint64),
      op, "(): no integer dtype holds the values of both a uint64 and a signed tensor; ", remedy);
}

std::pair<int64_t, int64_t> range_of(at::ScalarType dtype) {
  if (dtype == at::kBool) return {0, 1};
  const auto bits = 8 * c10::elementSize(dtype) - at::isSignedType(dtype);
  const auto highest = int64_t(UINT64_MAX >> (64 - bits));
  return {at::isSignedType(dtype) ? ~highest : 0, highest};
}

double unit_roundoff(at::ScalarType dtype) {
  return dtype == at::kBFloat16 ? 0x1p-8
         : dtype == at::kHalf   ? 0x1p-11
         : dtype == at::kFloat  ? 0x1p-24
                                : 0x1p-53;
}

at::ScalarType floating_dtype(at::ScalarType dtype) {
  return is_integral(dtype) ? c10::get_default_dtype_as_scalartype() : dtype;
}

void check_storage(const char* op, const char* argument, const Tensor& tensor) {
  // Wrappers have no memory of their own. What they hold is checked when the call reaches it.
  constexpr c10::DispatchKeySet kWithoutMemory =
      at::kTensorSubclassLike | c10::DispatchKeySet(c10::DispatchKey::ZeroTensor);
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!(impl.key_set() & kWithoutMemory).empty() || !(impl.is_cpu() || is_gpu(impl.device())) ||
      impl.is_nested() || impl.is_quantized() || !impl.has_storage() || impl.numel() == 0) {
    return;
  }
  const at::IntArrayRef sizes = impl.sizes(), strides = impl.strides();
  int64_t last = impl.storage_offset();
  for (size_t d = 0; d < sizes.size(); ++d) last += (sizes[d] - 1) * strides[d];
  const size_t needed = (last + 1) * impl.itemsize(), held = impl.storage().nbytes();
  TORCH_CHECK(needed <= held, op, "(): the storage of ", argument,
              " has been freed or shrunk: it has ", held, " bytes, but shape ", sizes, " needs ",
              needed);
}

void check_out_dtype(const char* op, const Tensor& out, at::ScalarType expected) {
  TORCH_CHECK(out.scalar_type() == expected, op, "(): Expected out tensor to have dtype ",
              c10::scalarTypeToTypeMeta(expected), ", but got ", out.dtype(), " instead");
}

void check_out_castable(const char* op, const Tensor& out, at::ScalarType computed) {
  TORCH_CHECK(at::canCast(computed, out.scalar_type()), op, "(): result type ", computed,
              " can't be cast to the desired output type ", out.scalar_type(), " of out");
}

void warn_if_imaginary_part_is_lost(const char* op, const Tensor& self, at::ScalarType cast_to) {
  if (self.is_complex() && !at::isComplexType(cast_to)) {
    TORCH_WARN(op, "(): Casting complex values to real discards the imaginary part");
  }
}

}  // namespace dimwise
