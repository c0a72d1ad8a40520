// The derivative formulas of medians and quantiles. When a derivative is wanted, a quantile is
// replaced by the private op that also gives the elements that it taps. See taps.h.
#include "ops/extreme/derivative.h"

#include <ATen/ops/scalar_tensor.h>

#include "glue/autograd/adjoint.h"
#include "ops/group/composed.h"
#include "ops/select/op.h"
#include "ops/select/taps.h"

namespace dimwise::selection {
namespace {

// Reshapes a call's tensors so that the dims that it selects along are one dim, and all the results
// of a line lie along that dim too.
class Lines {
 public:
  Lines(const Arguments& call, at::SymIntArrayRef sizes, const Tensor& result)
      : sizes_(sizes), of_results_(result.sym_sizes()) {
    const int64_t rank = std::ssize(sizes);
    const bool are_grouped = call.traits().extent_kinds == kGroup;
    const bool rolls = call.traits().extent_kinds == kRolling;
    dims_ =
        are_grouped ? group::Grouping(call, sizes).dims : dims_in(call.reduced_dims(rank), rank);
    for (int64_t d = 0; d < rank; ++d) {
      if (std::ranges::count(dims_, d) > 0) continue;
      order_.push_back(d);
      dim_ += d < dims_[0];
      flat_.push_back(sizes[d]);
    }
    order_.insert(order_.begin() + dim_, dims_.begin(), dims_.end());
    c10::SymInt length = 1;
    for (const int64_t d : dims_) length *= sizes[d];
    flat_.insert(flat_.begin() + dim_, length);

    const bool has_layers = call["q"].isTensor() && call.tensor("q").dim() > 0;
    layered_ = flat_;
    layered_[dim_] = are_grouped ? call["num_groups"].toSymInt() : rolls ? length : 1;
    layered_.insert(layered_.begin(), has_layers ? result.sym_size(0) : 1);
    bounds_ = call.tensor("bounds");
    const bool has_reach = rolls && !bounds_.defined();
    if (has_layers || rolls) reach_ = has_reach ? call.integer("window") : INT64_MAX;
    if (are_grouped) period_ = layered_[dim_ + 1];
  }

  Tensor flat(const Tensor& x) const { return x.permute(order_).reshape_symint(flat_); }
  // lined_up() takes a tensor of a result's shape to that form, and as_result() takes it back.
  Tensor lined_up(const Tensor& result) const {
    at::SymDimVector sizes = flat_;
    sizes[dim_] = layered_[0] * layered_[dim_ + 1];
    return result.reshape_symint(layered_).movedim(0, dim_).reshape_symint(sizes);
  }
  Tensor as_result(const Tensor& lined) const {
    at::SymDimVector sizes = layered_;
    std::rotate(sizes.begin(), sizes.begin() + 1, sizes.begin() + dim_ + 1);
    return lined.reshape_symint(sizes).movedim(dim_, 0).reshape_symint(of_results_);
  }

  Taps taps(const Results& found) const {
    return {lined_up(found[kLow]), lined_up(found[kHigh]), lined_up(found[kWeight]), dim_};
  }

  Tensor gradient(const Taps& taps, const Tensor& grad, at::ScalarType dtype) const {
    const Tensor like = at::zeros({}, grad.options().dtype(dtype)).expand_symint(flat_);
    const Tensor lines = invoke("_tapped", {like, lined_up(grad), taps.low, taps.high, taps.weight,
                                            dim_, reach_, period_, bounds_})[0];
    at::SymDimVector ordered;
    at::DimVector back(order_.size());
    for (const int64_t d : order_) back[d] = std::ssize(ordered), ordered.push_back(sizes_[d]);
    return lines.view_symint(ordered).permute(back);
  }

 private:
  at::SymDimVector sizes_, of_results_, flat_, layered_;
  at::DimVector dims_, order_;
  Tensor bounds_;
  int64_t dim_ = 0;
  std::optional<int64_t> reach_;
  c10::SymInt period_ = 1;
};

// The derivatives of a private op by its input and by `q`. Among n numbers, a linear quantile lies
// at position q (n - 1), so its derivative by `q` is n - 1 times the difference of its taps.
class Slopes {
 public:
  explicit Slopes(const Record& call)
      : call_(call),
        lines_(call, call.sizes(), call.results[kLow]),
        taps_(lines_.taps(call.results)) {
    if (!call.wants("q")) return;
    const bool is_linear = interpolation_of(call) == "linear";
    steps_ = (numbers() - 1) * int(is_linear);
    if (is_linear) taps_ = taps_around_q();
    // A term of 0, which lets the derivatives by the input be differentiated by `q`.
    const Tensor q = spread(call.tensor("q"));
    taps_.weight = taps_.weight + lines_.lined_up((q - q.detach()) * steps_);
  }

  ByArgument backward(const Tensor& grad) const {
    ByArgument gradients;
    if (call_.wants("self"))
      gradients.set("self", lines_.gradient(taps_, grad, call_.inputs[0].dtype));
    if (!call_.wants("q")) return gradients;
    at::DimVector dims(grad.dim() - call_.tensor("q").dim());
    std::iota(dims.begin(), dims.end(), call_.tensor("q").dim());
    const Tensor terms = times_or_zero(wide(grad), by_q());
    gradients.set("q", dims.empty() ? terms : dimwise::sum(terms, dims));
    return gradients;
  }

  Tensor forward(const Tensor& of_self, const Tensor& of_q) const {
    return plus(of_self.defined() ? lines_.as_result(taps_.blended(lines_.flat(of_self))) : of_self,
                of_q.defined() ? times_or_zero(spread(of_q), by_q()) : of_q);
  }

 private:
  // A `q` that was snapped to a rank taps one element, between which and itself there is no slope.
  // This selects again for the two elements around `q`, and gives one of them all the weight.
  Taps taps_around_q() const {
    const NamedValues given{{"self", call_.self().detach()},
                            {"q", call_.tensor("q").detach()},
                            {"interpolation", kUnsnapped}};
    Taps around = lines_.taps(call_.pass_to(call_.name(), given));
    around.weight = at::where(taps_.low.eq(taps_.high), around.weight.round(), taps_.weight);
    return around;
  }

  // These three broadcast to a result.
  Tensor spread(const Tensor& q) const {
    return q.dim() > 0 ? lying_along(wide(q), 0, call_.results[kLow].dim()) : wide(q);
  }
  Tensor numbers() const {
    const Tensor x = call_.self().detach();
    if (call_.traits().extent == Extent::Group)
      return group::SameGroups(call_, call_.sizes())("group_count", x, {});
    const Slices slices(call_);
    return slices.gather(adjoint("_numbers", {x, slices.dims(), Tensor()}));
  }
  Tensor by_q() const { return lines_.as_result(taps_.rise(lines_.flat(call_.self()))) * steps_; }

  const Record& call_;
  Lines lines_;
  Taps taps_;
  Tensor steps_;  // n - 1, or 0 if the interpolation is not linear.
};

ByArgument ranked_backward(const Record& call, const Results& grads) {
  return Slopes(call).backward(grads[kValue]);
}

Results ranked_forward(const Record& call, const ByArgument& tangents) {
  return {Slopes(call).forward(tangents["self"], tangents["q"])};
}

ByArgument median_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {{"self", adjoint("_shared_by_equals",
                           {self_for_gradient(call), slices.spread(call.results[0]).detach(),
                            slices.spread(grads[0]), slices.dims()})}};
}

}  // namespace

Results as_ranked(const Arguments& call) {
  const unsigned kind = call.traits().extent_kinds;
  if (kind == kRolling) return call.pass_to("_rolling_ranked", {{"q", fraction_of(call)}});
  const Tensor q =
      call["q"].isTensor()
          ? call.tensor("q")
          : at::scalar_tensor(fraction_of(call), call.self().options().dtype(at::kDouble));
  return call.pass_to(kind == kGroup ? "_group_ranked" : "_ranked", {{"q", q}});
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"median.dim", "nanmedian.dim", "kthvalue"}, indexed_formula());
  differentiate(library, {"_median", "_nanmedian"},
                {median_backward, forward_by_transposing, {{"self"}}, {0}});

  differentiate(library, {"_ranked", "_group_ranked", "_rolling_ranked"},
                {.backward = ranked_backward,
                 .forward = ranked_forward,
                 .saves = {{"self", "q"}, {"q"}, {"labels"}, {"offsets"}, {"order"}, {"bounds"}},
                 .saves_results = {kLow, kHigh, kWeight},
                 .constant_results = {kWeight}});
  expand_to_differentiate(
      library, {"quantile", "quantile.scalar", "nanquantile", "nanquantile.scalar"}, as_ranked);
}

}  // namespace dimwise::selection
