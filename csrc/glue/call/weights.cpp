#include "glue/call/weights.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "ops/ops.h"

namespace dimwise {
namespace {

// Never puts a guard on a symbolic size. A compiled call is described again when it runs.
bool are_known_equal(const c10::SymInt& a, const c10::SymInt& b) {
  const std::optional<int64_t> known = a.maybe_as_int();
  return known && known == b.maybe_as_int();
}

// The first place other than the end where the weights fit the input and span a reduced dim.
std::optional<int64_t> likely_first_dim(const Tensor& self, const DimSet& along,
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

std::string how_to_reshape(const Tensor& self, const DimSet& along, const char* argument,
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

void add_weights(Meta& meta, const DimSet& along, const char* argument, const Tensor& weights) {
  const Tensor& self = meta.self();
  TORCH_CHECK(!weights.is_complex(), meta.op, "(): ", argument, " must be bool or real, not ",
              weights.scalar_type());
  const auto advice = [&] {
    return ". Weights line up with the last dims; " +
           how_to_reshape(self, along, argument, weights);
  };
  meta.add_broadcast_input(argument, weights, self.sym_sizes(), "input's shape", advice);
  if (weights.dim() == 1 && !along[self.dim() - 1] && likely_first_dim(self, along, weights)) {
    TORCH_WARN(meta.op, "(): 1-D ", argument, " broadcast along the last dim, which is kept, but ",
               "have the length of a reduced dim too", advice(),
               ". If the last dim is meant, pass ", argument, "[None]");
  }
}

void check_aweights(const char* op, const Tensor& aweights) {
  if (!aweights.is_cpu() || at::isTensorSubclassLike(aweights) || aweights.numel() == 0) return;
  const c10::AutoGradMode off(false);
  const Tensor least = dimwise::sum(invoke("nanmin", {aweights})[0], {}, false, at::kDouble);
  const double value = *least.const_data_ptr<double>();
  TORCH_CHECK(!(value < 0), op, "(): aweights cannot be negative, but one is ", value);
}

// Wide types carry the errors of the sum that normalised them, while torch sums 16-bit types in
// float32 and leaves them two roundings.
double rounding_of_weights(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return 0x1p-10;
    case at::kBFloat16:
      return 0x1p-7;
    case at::kFloat:
      return 16 * 0x1p-23;
    case at::kDouble:
      return 16 * 0x1p-52;
    default:
      return 0;
  }
}

Tensor filling_slices(const Tensor& weights, at::SymIntArrayRef input, const DimSet& along) {
  const Tensor aligned = with_rank(weights, std::ssize(input));
  at::SymDimVector sizes(aligned.sym_sizes());
  for (const int64_t d : dims_in(along, aligned.dim())) sizes[d] = input[d];
  return aligned.expand_symint(sizes);
}

}  // namespace dimwise
