// Defines the private ops that take the gradient of quantiles, or of the median of a whole tensor,
// and give that of the input.
#include "glue/autograd/adjoint.h"

#include <ATen/ops/zeros_like.h>

#include "ops/moving/bounds.h"
#include "ops/select/op.h"
#include "ops/select/taps.h"

namespace dimwise::selection {
namespace {

// Adds each result's gradient to its two taps. It reads only the shape and dtype of self. No result
// taps an element that is more than `reach` steps from its own place. With no `reach`, no two
// results tap the same element. Those that do are a multiple of `period` apart, which divides their
// number. `bounds` are those of rolling, and spare a GPU from looking at every result.
class Tapped final : public Call {
 public:
  explicit Tapped(const Arguments& arguments)
      : Call(arguments.name(), arguments.self()),
        call_(arguments),
        grad_(arguments.tensor("grad")),
        taps_(taps_of(arguments)),
        reach_(arguments["reach"].toOptional<int64_t>()),
        period_(arguments["period"].toSymInt()) {
    TORCH_CHECK(meta.self().dim() > 0 && meta.self().is_floating_point() && reach_.value_or(0) >= 0,
                meta.op, "(): takes floats that have a dim, and no negative reach");
    TORCH_CHECK(taps_.low.dim() == meta.self().dim(), meta.op,
                "(): low must have the dims of input");
    along.set(taps_.dim);
    at::SymDimVector sizes(meta.self().sym_sizes());
    sizes[taps_.dim] = taps_.low.sym_size(taps_.dim);
    for (const char* name : {"grad", "low", "high", "weight"})
      meta.add_broadcast_input(name, arguments.tensor(std::string_view(name)), sizes, "the taps");
    moving::describe_bounds(arguments, meta, taps_.dim);
    meta.add_result_like_self(meta.self().scalar_type());
  }

  static Taps taps_of(const Arguments& call) {
    return {call.tensor("low"), call.tensor("high"), call.tensor("weight"),
            maybe_wrap_dim(call.name(), call.integer("dim"), call.tensor("low").dim())};
  }

  static Results expand(const Arguments& call) {
    const Taps taps = taps_of(call);
    const Tensor zeros = at::zeros_symint(call.self().sym_sizes(), taps.weight.options());
    if (TORCH_GUARD_OR_FALSE(zeros.sym_size(taps.dim).sym_eq(0))) return as_described(call, zeros);
    const auto [lower, higher] = taps.shares(call.tensor("grad"), call.tensor("grad"));
    return as_described(call, zeros.scatter_add(taps.dim, taps.low.clamp_min(0), lower)
                                  .scatter_add(taps.dim, taps.high.clamp_min(0), higher));
  }

  void run(at::TensorList results) const override {
    const Tensor& result = results[0];
    if (taps_.low.numel() == 0) return void(result.zero_());
    TORCH_INTERNAL_ASSERT(result.is_non_overlapping_and_dense());
    const Tensor low = taps_.low.to(at::kLong).resolve_neg(),
                 high = taps_.high.to(at::kLong).resolve_neg();
    at::DimVector sizes(result.sizes());
    sizes[taps_.dim] = low.size(taps_.dim);
    Planner planner(low.expand(sizes), taps_.dim);
    planner.read(TapSlots::kHigh, high);
    planner.read(TapSlots::kWeight, taps_.weight);
    planner.read(TapSlots::kGrad, grad_);
    planner.write(result);
    const int64_t count = sizes[taps_.dim], period = reach_ ? period_.expect_int() : count;
    TORCH_CHECK(period > 0 && count % period == 0, meta.op,
                "(): period must divide the number of results, ", count, ", but is ", period);
    TappedCall kernel{result.size(taps_.dim), reach_.value_or(INT64_MAX), period};
    std::optional<moving::Bounds> bounds;
    if (call_.tensor("bounds").defined() && count == kernel.length && !result.is_cpu())
      kernel.ranges = bounds.emplace(call_).ranges();
    Device(result).run(kernel, planner.finish());
  }

 private:
  const Arguments& call_;
  const Tensor& grad_;
  Taps taps_;
  std::optional<int64_t> reach_;
  c10::SymInt period_;
};

ByArgument tapped_backward(const Record& call, const Results& grads) {
  const Taps taps = Tapped::taps_of(call);
  ByArgument gradients{{"grad", taps.blended(grads[0])}};
  if (call.wants("weight"))
    gradients.set("weight", times_or_zero(taps.rise(grads[0]), wide(call.tensor("grad"))));
  return gradients;
}

Results tapped_forward(const Record& call, const ByArgument& tangents) {
  const Tensor like = wide(at::zeros({}, call.self().options())).expand_symint(call.sizes());
  const Tensor& weight = call.tensor("weight");
  const auto tapped = [&](const Tensor& grad, const Tensor& own) {
    return call.pass_to("_tapped", {{"self", like}, {"grad", grad}, {"weight", own}})[0];
  };
  const Tensor by_grad = tangents["grad"].defined() ? tapped(tangents["grad"], weight) : like;
  if (!tangents["weight"].defined()) return {by_grad.contiguous()};
  const Tensor moved = times_or_zero(wide(call.tensor("grad")), tangents["weight"]);
  const Tensor none = at::zeros_like(weight);
  return {by_grad + (tapped(moved, none + 1) - tapped(moved, none))};
}

// As in torch, the elements that equal a value share its gradient.
class SharedByEquals final : public InputAdjoint {
 public:
  using InputAdjoint::InputAdjoint;

  static Tensor expand(const Arguments& call) {
    const Tensor wins = equals(call.self(), call.tensor("value"));
    const Tensor ties = dimwise::sum(wins, dims_of(call), true, at::kDouble).clamp_min(1);
    return at::where(wins, wide(call.tensor("grad")) / ties, 0);
  }

  void run(at::TensorList results) const override {
    const Tensor& value = call.tensor("value");
    const Tensor ties =
        at::zeros_symint(shape_from_dim_mask(self().sym_sizes(), along, true),
                         self().options().dtype(self().is_cpu() ? at::kDouble : at::kLong));
    if (self().is_cpu()) {
      sum_in_pieces(self(), self().numel(), ties,
                    [&](PartOf part_of) { return equals(part_of(self()), part_of(value)); });
    } else if (self().numel() > 0) {
      Planner planner(self(), along);
      planner.read(kSecondOperand, value);
      planner.write(ties);
      Device(self()).run(CountEqualsCall{key_dtype(self().scalar_type())}, planner.finish());
    }
    MapPlan(self(), {}, {value, ties, call.tensor("grad"), Tensor(), {Tensor(), 1}, Tensor()},
            results[0])
        .run<SharedByTiesCall>();
  }

 private:
  static Tensor equals(const Tensor& x, const Tensor& value) {
    return x.eq(value) | (x.isnan() & value.isnan());
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<Tapped>(
      library, {.name = "_tapped",
                .arguments = "Tensor self, Tensor grad, Tensor low, Tensor high, Tensor weight, "
                             "int dim, int? reach, SymInt period=1, Tensor? bounds=None",
                .extent = Extent::Adjoint,
                .unbatched = {"bounds"},
                .decomposition = Tapped::expand});
  differentiate(
      library, {"_tapped"},
      {tapped_backward, tapped_forward, {{"grad", "weight"}, {"low"}, {"high"}, {"weight"}}});
  define_adjoint<SharedByEquals>(library, "_shared_by_equals",
                                 "Tensor self, Tensor value, Tensor grad, int[1] dim");
}

}  // namespace dimwise::selection
