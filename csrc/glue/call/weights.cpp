// Checks a call's weights, and aligns them with its input.
#include "glue/call/weights.h"

#include <ATen/ops/_assert_async.h>

namespace dimwise {
namespace {

// This never puts a guard on a symbolic size, since export refuses a guard that two sizes differ.
bool are_known_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_STATICALLY_KNOWN_TRUE(a.sym_eq(b));
}

// Guesses where the user meant the weights to start. Returns the first dim of the input from which
// they fit and span a reduced dim, not counting the usual alignment with the last dims.
std::optional<int64_t> likely_first_dim(const Tensor& self, const DimMask& along,
                                        const Tensor& weights) {
  for (int64_t first = 0; first + weights.dim() < self.dim(); ++first) {
    bool fits = true, is_reduced = false;
    for (int64_t d = 0; d < weights.dim(); ++d) {
      if (are_known_equal(weights.sym_size(d), 1)) continue;
      fits &= are_known_equal(weights.sym_size(d), self.sym_size(first + d));
      is_reduced |= along[first + d];
    }
    if (fits && is_reduced) return first;
  }
  return std::nullopt;
}

std::string how_to_reshape(const Tensor& self, const DimMask& along, const char* argument,
                           const Tensor& weights) {
  const std::optional<int64_t> first = likely_first_dim(self, along, weights);
  if (!first) return "reshape them so that each has input's size or 1";
  std::string shape, index;
  for (const c10::SymInt& size : weights.sym_sizes())
    shape += c10::str(shape.empty() ? "" : ", ", size);
  for (int64_t d = *first + weights.dim(); d < self.dim(); ++d) shape += ", 1", index += ", None";
  return c10::str("for dim ", *first, weights.dim() > 1 ? " onwards" : "", ", pass ", argument,
                  ".reshape(", shape, ") or ", argument, weights.dim() > 1 ? "[..." : "[:", index,
                  "]");
}

}  // namespace

Tensor aligned_weights(const char* op, const Tensor& self, const DimMask& along,
                       const char* argument, const Tensor& weights) {
  const int64_t rank = self.dim();
  if (weights.dim() != 1 || rank < 2 || along[rank - 1]) return weights;
  const c10::SymInt length = weights.sym_size(0);
  if (are_known_equal(length, 1)) return weights;

  const at::DimVector dims = dims_in(along, rank);
  if (are_known_equal(length, self.sym_size(-1))) {
    TORCH_CHECK(
        !likely_first_dim(self, along, weights), op, "(): 1-D ", argument, " of length ", length,
        " fit both a reduced dim and the last dim, which is kept, of input's shape ",
        self.sym_sizes(), ". Say which is meant: ", how_to_reshape(self, along, argument, weights),
        "; for the last dim, pass ", argument, "[None]");
    return weights;
  }
  const bool fits = dims.size() == 1 && TORCH_GUARD_OR_FALSE(length.sym_eq(self.sym_size(dims[0])));
  return fits ? lying_along(weights, dims[0], rank) : weights;
}

Tensor add_weights(Meta& meta, const DimMask& along, const char* argument, const Tensor& weights) {
  const Tensor& self = meta.self();
  TORCH_CHECK(!weights.is_complex(), meta.op, "(): ", argument, " must be bool or real, not ",
              weights.scalar_type());
  Tensor aligned = aligned_weights(meta.op, self, along, argument, weights);
  if (!aligned.is_same(weights)) {
    meta.add_input(argument, weights);
    return aligned;
  }
  const auto advice = [&] {
    return ". Weights line up with the last dims; " +
           how_to_reshape(self, along, argument, weights);
  };
  meta.add_broadcast_input(argument, weights, self.sym_sizes(), "input's shape", advice);
  return aligned;
}

void check_not_negative(const char* op, const char* argument, const Tensor& weights) {
  if (!at::isSignedType(weights.scalar_type()) || weights.numel() == 0) return;
  const at::AutoDispatchBelowADInplaceOrView without_derivatives;
  const Tensor least = invoke("nanmin", {without_repeats(weights)})[0];
  if (!least.is_cpu()) {
    return at::_assert_async(least.lt(0).logical_not(),
                             c10::str(op, "(): ", argument, " cannot be negative"));
  }
  const auto value = least.item<double>();
  TORCH_CHECK(!(value < 0), op, "(): ", argument, " cannot be negative, but one is ", value,
              ". Give an element that should not count a weight of 0");
}

bool are_small_integers(const Tensor& weights, int64_t elements) {
  constexpr int64_t kFewestElements = 1 << 14, kElementsForAWeight = 8, kLargest = 1 << 24;
  if (elements < kFewestElements || !weights.is_cpu() ||
      (weights.scalar_type() != at::kLong && weights.scalar_type() != at::kInt))
    return false;
  const at::AutoDispatchBelowADInplaceOrView without_derivatives;
  const Tensor distinct = without_repeats(weights);
  if (distinct.numel() * kElementsForAWeight > elements) return false;
  const Results ends = invoke("aminmax", {distinct});
  return -kLargest <= ends[0].item<int64_t>() && ends[1].item<int64_t>() <= kLargest;
}

// Weights in float32 or float64 carry the errors of the sum that normalised them. torch sums 16-bit
// types in float32, so those weights carry only two roundings.
double rounding_of_weights(at::ScalarType dtype) {
  if (dtype == at::kFloat || dtype == at::kDouble) return 32 * unit_roundoff(dtype);
  return dtype == at::kHalf || dtype == at::kBFloat16 ? 2 * unit_roundoff(dtype) : 0;
}

Tensor filling_slices(const Tensor& weights, at::SymIntArrayRef input, const DimMask& along) {
  const Tensor aligned = with_rank(weights, std::ssize(input));
  at::SymDimVector sizes(aligned.sym_sizes());
  for (const int64_t d : dims_in(along, aligned.dim())) sizes[d] = input[d];
  return aligned.expand_symint(sizes);
}

}  // namespace dimwise
