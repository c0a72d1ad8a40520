#include <ATen/ops/diff.h>
#include <ATen/ops/result_type.h>

#include <numeric>

#include "ops/device.h"
#include "ops/library.h"
#include "ops/ops.h"
#include "ops/planner.h"
#include "ops/variants.h"

namespace dimwise {
namespace {

// Like torch's, the result is laid out as the input is. Empty where that is contiguous.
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

// A 0-dim tensor stands for one step of that value.
c10::SymInt length_of(const OptionalTensor& edge, int64_t dim) {
  if (!edge) return 0;
  return edge->dim() == 0 ? c10::SymInt(1) : edge->sym_size(dim);
}

struct Difference {
  Meta meta;
  int64_t order, dim;
  OptionalTensor prepend, append;

  Difference(const Tensor& self, int64_t n, int64_t given_dim, const OptionalTensor& given_prepend,
             const OptionalTensor& given_append)
      : meta("diff", self), order(n), dim(meta.wrap_dim(given_dim)) {
    TORCH_CHECK(self.dim() > 0, "diff expects input to be at least one-dimensional");
    TORCH_CHECK(n >= 0, "diff(): order must be non-negative but got ", n, " for n");
    meta.add_result_like_self(self.scalar_type());
    add_edge("prepend", given_prepend, prepend);
    add_edge("append", given_append, append);

    ResultSpec& result = meta.results[0];
    c10::SymInt& length = result.sizes[dim];
    length = (length + length_of(prepend, dim) + length_of(append, dim) - n).max(0);
    if (!prepend && !append) result.order = memory_order(self);
  }
  Difference(const Difference&) = delete;  // meta points at the edges

  void operator()(at::TensorList results) const {
    Planner planner(meta.self(), dim);
    planner.set_length(dim, results[0].size(dim));
    planner.write(results);
    if (prepend) planner.read(kSecondInput, *prepend);
    if (append) planner.read(kThirdInput, *append);
    const DiffCall call{to_dtype(meta.results[0].dtype), order,
                        length_of(prepend, dim).expect_int(), meta.self().size(dim)};
    Device device(meta.self());
    device.kernels().diff(call, planner.finish(), device);
  }

  Results with_aten() const {
    const auto full = [&](const OptionalTensor& edge) -> OptionalTensor {
      if (!edge || edge->dim() > 0) return edge;
      at::SymDimVector sizes(meta.self().sym_sizes());
      sizes[dim] = 1;
      return edge->to(meta.results[0].dtype).expand_symint(sizes);
    };
    return as_results(at::_ops::diff::call(meta.self(), order, dim, full(prepend), full(append)));
  }

 private:
  void add_edge(const char* argument, const OptionalTensor& given, OptionalTensor& edge) {
    if (!given || !given->defined()) return;
    const Tensor& self = meta.self();
    TORCH_CHECK(given->dim() == 0 || given->dim() == self.dim(),
                "diff expects prepend or append to be the same dimension as input, or a number, "
                "but input has ",
                self.dim(), " dims and ", argument, " has ", given->dim());
    for (int64_t d = 0; d < given->dim(); ++d) {
      if (d == dim) continue;
      TORCH_SYM_CHECK(
          given->sym_size(d).sym_eq(self.sym_size(d)),
          "diff expects the shape of tensor to prepend or append to match that of input "
          "except along the differencing dimension; input.size(",
          d, ") = ", self.sym_size(d), ", but got tensor.size(", d, ") = ", given->sym_size(d),
          " for ", argument);
    }
    if (order == 0) return;  // torch then returns the input as it is
    meta.add_input(argument, edge.emplace(*given));
    at::ScalarType& dtype = meta.results[0].dtype;
    dtype = at::promoteTypes(dtype, at::result_type(self, *given));
  }
};

Tensor functional(const Tensor& self, int64_t n, int64_t dim, const OptionalTensor& prepend,
                  const OptionalTensor& append) {
  const Difference call(self, n, dim, prepend, append);
  return compute(call.meta, call, [&] { return call.with_aten(); })[0];
}

Tensor& into(const Tensor& self, int64_t n, int64_t dim, const OptionalTensor& prepend,
             const OptionalTensor& append, Tensor& out) {
  const Difference call(self, n, dim, prepend, append);
  (n == 0 ? check_out_dtype : check_out_castable)("diff", out, call.meta.results[0].dtype);
  compute_into(call.meta, out, call,
               [&] { return as_results(diff(self, n, dim, prepend, append)); });
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string arguments =
      "(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None";
  define_primitive<functional>(library, "diff" + arguments + ") -> Tensor");
  define_composite<into>(library, "diff.out" + arguments + ", *, Tensor(a!) out) -> Tensor(a!)");
}

}  // namespace dimwise
