// Defines diff, and _diff_adjoint, which is its transpose: checks their arguments, describes their
// result, and launches a DiffCall.
#include "ops/diff/op.h"

#include <ATen/ops/zeros.h>

#include "glue/call/device.h"
#include "glue/call/planner.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"

namespace dimwise {

void run_diff(const DiffCall& call, const Tensor& self, int64_t dim, const Tensor& prepend,
              const Tensor& append, const Tensor& result) {
  Planner planner(self, dim);
  planner.set_length(dim, result.size(dim));
  planner.write(result);
  planner.read(DiffCall::kPrepended, prepend);
  planner.read(DiffCall::kAppended, append);
  Device(self).run(call, planner.finish());
}

namespace {

// The length of `prepend` or `append`. A 0-dim tensor stands for one step of its value.
c10::SymInt length_of(const Tensor& edge, int64_t dim) {
  if (!edge.defined()) return 0;
  return edge.dim() == 0 ? c10::SymInt(1) : edge.sym_size(dim);
}

// A kernel buffers `order` elements. No memory holds more than this, and the size could overflow.
constexpr int64_t kMostOrder = int64_t{1} << 40;

void check_order(const Meta& meta, int64_t order) {
  if (order <= kMostOrder) return;
  for (const c10::SymInt& size : meta.results[0].sizes) {
    if (TORCH_GUARD_OR_FALSE(size.sym_eq(0))) return;
  }
  TORCH_CHECK(false, meta.op, "(): n is ", order,
              ", but no memory can hold the terms of a difference of order above ", kMostOrder);
}

// Adds two lengths. Expanded tensors can be long enough for the sum to overflow.
c10::SymInt joined_length(const char* op, const c10::SymInt& a, const c10::SymInt& b) {
  TORCH_CHECK(a.maybe_as_int().value_or(0) <= INT64_MAX - b.maybe_as_int().value_or(0), op,
              "(): lengths of ", a, " and ", b, " add up to more than an int64 holds");
  return a + b;
}

class Difference final : public CallAlongDim {
 public:
  explicit Difference(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()),
        order_(arguments.integer("n")),
        dtype_(meta.self().scalar_type()) {
    TORCH_CHECK(meta.self().dim() > 0, "diff expects input to be at least one-dimensional");
    TORCH_CHECK(order_ >= 0, "diff(): order must be non-negative but got ", order_, " for n");
    prepend_ = checked_edge("prepend", arguments.tensor("prepend"));
    append_ = checked_edge("append", arguments.tensor("append"));
    check_holds_uint64(meta.op, dtype_, {meta.self(), prepend_, append_},
                       "convert input, prepend and append to one dtype");

    // As in torch, the result has the input's order of strides, unless something is joined to it.
    const bool joins = prepend_.defined() || append_.defined();
    joins ? meta.add_result_like_self(dtype_) : meta.add_result_in_order_of_self(dtype_);
    c10::SymInt& length = meta.results[0].sizes[dim_];
    for (const Tensor* edge : {&prepend_, &append_})
      length = joined_length(meta.op, length, length_of(*edge, dim_));
    length = (length - order_).max(0);
    check_order(meta, order_);
  }

  void run(at::TensorList results) const override {
    const DiffCall call{to_dtype(dtype_), order_, length_of(prepend_, dim_).expect_int(),
                        meta.self().size(dim_)};
    run_diff(call, meta.self(), dim_, prepend_, append_, results[0]);
  }

  Results with_aten(const Arguments& arguments) const override {
    Stack full = arguments.values().vec();
    for (const char* edge : {"prepend", "append"}) {
      const Tensor& given = arguments.tensor(edge);
      if (given.defined()) full[arguments.position(edge)] = aligned(edge, given);
    }
    return Arguments(arguments.op(), full).call_aten("diff");
  }

  void take_outs(at::TensorList outs) override {
    (order_ == 0 ? check_out_dtype : check_out_castable)("diff", outs[0], dtype_);
  }

  Tensor aligned(std::string_view /*argument*/, const Tensor& tensor) const override {
    if (tensor.dim() > 0) return tensor;
    return tensor.to(dtype_).expand_symint(
        shape_from_dim_mask(meta.self().sym_sizes(), along, true));
  }

 private:
  Tensor checked_edge(const char* argument, const Tensor& edge) {
    if (!edge.defined()) return {};
    const Tensor& self = meta.self();
    TORCH_CHECK(edge.dim() == 0 || edge.dim() == self.dim(),
                "diff expects prepend or append to be the same dimension as input, or a number, "
                "but input has ",
                self.dim(), " dims and ", argument, " has ", edge.dim());
    for (int64_t d = 0; d < edge.dim(); ++d) {
      if (d == dim_) continue;
      TORCH_SYM_CHECK(
          edge.sym_size(d).sym_eq(self.sym_size(d)),
          "diff expects the shape of tensor to prepend or append to match that of input "
          "except along the differencing dimension; input.size(",
          d, ") = ", self.sym_size(d), ", but got tensor.size(", d, ") = ", edge.sym_size(d),
          " for ", argument);
    }
    if (order_ == 0) return {};  // torch then returns the input unchanged.
    meta.add_input(argument, edge);
    dtype_ = promoted(dtype_, result_dtype(self, edge));
    return edge;
  }

  int64_t order_;
  at::ScalarType dtype_;
  Tensor prepend_, append_;
};

// The transpose of diff: (-1)^n times the n-th differences of self, padded with n zeros at each
// end. For n = 1, y[i] = x[i+1] - x[i] gives x[i] the gradient g[i-1] - g[i], and higher orders
// repeat that step.
class DifferenceAdjoint final : public CallAlongDim {
 public:
  explicit DifferenceAdjoint(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()), order_(arguments.integer("n")) {
    TORCH_CHECK(meta.self().dim() > 0 && order_ >= 0, meta.op, "(): needs a dim, and n >= 0");
    meta.add_result_in_order_of_self(meta.self().scalar_type());
    c10::SymInt& length = meta.results[0].sizes[dim_];
    length = joined_length(meta.op, length, order_);
    check_order(meta, order_);
  }

  void run(at::TensorList results) const override {
    const Tensor& self = meta.self();
    const Tensor zero = at::zeros({}, self.options());
    const DiffCall call{to_dtype(self.scalar_type()), order_, order_, self.size(dim_),
                        order_ % 2 == 1};
    run_diff(call, self, dim_, zero, zero, results[0]);
  }

 private:
  int64_t order_;
};

// Whether torch.diff may be routed here, because our result would have the same strides.
bool if_plain_difference(const Arguments& call) {
  const int64_t n = call.integer("n"), dim = call.integer("dim");
  int64_t length = call.self().size(dim);
  for (const Tensor* edge : {&call.tensor("prepend"), &call.tensor("append")}) {
    if (!edge->defined()) continue;
    if (edge->dim() == 0 || !if_channels_first(call)) return false;
    length += edge->size(dim);
  }
  // With no differences to take, or none left, torch's result has the strides of a view.
  return 0 < n && n < length;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<Difference>(
      library,
      {.name = "diff",
       .arguments = "Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None",
       .extent = Extent::Stencil,
       .numbers = {"prepend", "append"},
       .routes = {{"diff diff.out", if_plain_difference}}});
  define_op<DifferenceAdjoint>(library, {.name = "_diff_adjoint",
                                         .arguments = "Tensor self, int n, int dim",
                                         .extent = Extent::Stencil});
}

}  // namespace dimwise
