// The statistics of groups and the tangents of their scans, in other ops. These give the
// decompositions, and the derivatives past the first.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/scans.h"
#include "ops/group/op.h"
#include "ops/moving/doubling.h"

namespace dimwise::group {

// Calls other ops on the groups of a call, for an input of these sizes.
class SameGroups {
 public:
  SameGroups(const Arguments& call, at::SymIntArrayRef sizes)
      : sizes(sizes), dims(Grouping(call, sizes).dims) {
    for (const char* name : {"dim", "num_groups", "labels", "offsets", "order"})
      arguments_.push_back(call[std::string_view(name)]);
  }

  // The groups come between the two lists.
  Stack between(Stack tensors, const Stack& options) const {
    tensors.insert(tensors.end(), arguments_.begin(), arguments_.end());
    tensors.insert(tensors.end(), options.begin(), options.end());
    return tensors;
  }
  Tensor operator()(const char* op, const Tensor& x, const Stack& options) const {
    return invoke(op, between({x.expand_symint(sizes)}, options))[0];
  }

  // Each of these two is the other's transpose.
  Tensor total(const Tensor& x) const { return (*this)("group_sum", x, {false}); }
  Tensor spread(const Tensor& values) const {
    const Tensor like = at::zeros({}, values.options()).expand_symint(sizes);
    return invoke("group_broadcast", between({like, values}, {0}))[0];
  }

  // The grouped dims as one, which comes last, and the way back.
  Tensor flat(const Tensor& x) const {
    return x.expand_symint(sizes).movedim(dims, last_dims()).flatten(-std::ssize(dims));
  }
  Tensor unflat(const Tensor& x) const {
    at::SymDimVector grouped;
    for (const int64_t dim : dims) grouped.push_back(sizes[dim]);
    return x.unflatten_symint(-1, grouped).movedim(last_dims(), dims);
  }
  Tensor positions(const Tensor& like) const {
    const Tensor line = flat(like);
    return at::arange(line.sym_size(-1), like.options().dtype(at::kLong)).expand_as(line);
  }

  at::SymDimVector sizes;
  at::DimVector dims;

 private:
  at::DimVector last_dims() const {
    at::DimVector last(dims.size());
    std::iota(last.begin(), last.end(), -std::ssize(dims));
    return last;
  }

  Stack arguments_;
};

// The steps in order of their groups, where a scan's tangent obeys one linear recurrence, whose
// factor is 0 at the start of each. See glue/autograd/scans.h.
class SortedScan {
 public:
  SortedScan(const Arguments& call, const Tensor& self)
      : groups_(call, self.sym_sizes()),
        line_(self.dim() - std::ssize(groups_.dims), call.flag("reverse")),
        exclusive_(call.flag("exclusive")) {
    Tensor offsets = call.tensor("offsets");
    order_ = call.tensor("order");
    if (!offsets.defined()) {
      const Results found = invoke("_sort_groups", {call["labels"], call["num_groups"]});
      offsets = found[0], order_ = found[1];
    }
    offsets = offsets.to(at::kLong);
    const c10::SymInt steps = groups_.flat(self).sym_size(-1);
    const Tensor positions = at::arange(steps, offsets.options());
    if (order_.defined())
      order_ = order_.to(at::kLong), back_ = positions.scatter(0, order_, positions);
    starts_ = at::zeros_symint({steps + 1}, offsets.options()).scatter(0, offsets, 1);
    starts_ = starts_.narrow_symint(0, line_.reverse, steps).ne(0);

    const Moving settings = settings_of(call);
    const Tensor x = wide(self);
    const Tensor skipped = settings.skips_nan ? sorted(x).isnan() : at::zeros_like(starts_);
    const Tensor outside = positions.lt(offsets[0]) | positions.ge(offsets[-1]);
    const auto [a, scale] = linearised(settings, x, skipped | outside);
    factors_ = replaced(replaced(a, skipped, 1), starts_, 0);
    scale_ = replaced(scale, skipped | outside, 0);
  }

  Tensor tangent(const Tensor& of_input) const {
    const Tensor found = line_.recur(factors_, times_or_zero(scale_, sorted(wide(of_input))));
    return unsorted(exclusive_ ? delayed(found, 0) : found);
  }
  Tensor gradient(const Tensor& of_result) const {
    Tensor grad = sorted(wide(of_result));
    if (exclusive_) grad = line_.opposite().delayed(replaced(grad, starts_, 0));
    return unsorted(line_.adjoint(factors_, grad, scale_));
  }

 private:
  Tensor sorted(const Tensor& x) const {
    return order_.defined() ? groups_.flat(x).index_select(-1, order_) : groups_.flat(x);
  }
  Tensor unsorted(const Tensor& x) const {
    return groups_.unflat(order_.defined() ? x.index_select(-1, back_) : x);
  }
  Tensor delayed(const Tensor& x, double first) const {
    return replaced(line_.delayed(x), starts_, first);
  }

  Linearised linearised(const Moving& settings, const Tensor& given,
                        const Tensor& is_absent) const {
    const bool skips = settings.skips_nan, reverse = line_.reverse;
    const Tensor x = sorted(given);
    if (settings.statistic == Statistic::Sum) return {x.new_ones({}), x.new_ones({})};
    if (settings.statistic == Statistic::Prod)
      return {x, sorted(groups_("group_cumprod", given, {skips, {}, reverse, true, 0}))};

    const char* const op = settings.statistic == Statistic::Min ? "group_cummin" : "group_cummax";
    const Tensor lead = sorted(groups_(op, given.detach(), {skips, reverse}));
    if (is_extreme(settings.statistic))
      return {(x.ne(lead) & lead.eq(lead)).to(at::kDouble), x.eq(lead).to(at::kDouble)};

    // Sums are in units of the highest term so far, so that no digit depends on its size.
    const auto in_units = [&](const Tensor& exponent, const Tensor& is_nothing) {
      const Tensor is_infinite = exponent.eq(lead) & lead.isinf();
      return replaced(replaced(exponent - lead, is_nothing | is_infinite, 0).exp(), is_nothing, 0);
    };
    const Tensor before = delayed(replaced(lead, lead.isnan(), -HUGE_VAL), -HUGE_VAL);
    const Tensor own = in_units(x, is_absent | x.eq(-HUGE_VAL)),
                 decay = in_units(before, before.eq(-HUGE_VAL));
    const Tensor sums = line_.recur(decay, own), divisor = replaced(sums, sums.eq(0), 1);
    return {times_or_zero(decay, line_.delayed(sums)) / divisor, own / divisor};
  }

  SameGroups groups_;
  Line line_;
  bool exclusive_;
  Tensor order_, back_, starts_, factors_, scale_;
};

}  // namespace dimwise::group

namespace dimwise::traced {

// The kernels' own summaries, whose sums are here taken by group_sum.
class ByGroups {
 public:
  ByGroups(const group::SameGroups& groups, const Moving& moving)
      : groups_(groups), moving_(moving) {}

  // For any statistic but a product or an index.
  Lanes results(const Lanes& x, const Lanes& y, const Lanes& filler) const {
    const Statistic statistic = moving_.statistic;
    const auto finish = [&](const auto& state) {
      return select(state.weight >= Lanes(moving_.min_periods), state.value(moving_),
                    select(state.weight < Lanes(0), Lanes(kNan), filler));
    };
    if (takes_pairs(statistic)) return finish(moments<2>(sample_of(moving_, x, y)));
    const Sample<Lanes, 1> sample = sample_of(moving_, x);
    if (is_spread(statistic)) return finish(moments<2>(sample));
    if (statistic == Statistic::Skew || statistic == Statistic::Kurtosis)
      return finish(moments<4>(sample));

    const Lanes weight = total(sample.weight);
    if (is_extreme(statistic)) {
      const char* const op = statistic == Statistic::Min ? "group_argmin" : "group_argmax";
      const Tensor leader = groups_.spread(groups_(op, x.value.detach(), {true}));
      const Marks leads{groups_.unflat(groups_.positions(x.value)) == leader};
      return finish(
          Highest::State<Lanes>{weight, total(keep_if(leads, x)) * Lanes(sign_for(moving_))});
    }
    if (statistic != Statistic::LogSumExp)
      return finish(Totals<Plain>::State<Lanes>{weight, {{total(sample.x[0])}}});

    const Lanes lead(groups_("group_max", x.value.detach(), {true, -kInfinity})),
        own = spread(lead);
    const Lanes terms = exp(zero_if((x == own) & (abs(own) == Lanes(kInfinity)), x - own));
    return finish(PlainExponentials::State<Lanes>{weight, lead,
                                                  total(keep_if(x > Lanes(-kInfinity), terms))});
  }

 private:
  using Plain = Care<false, false>;

  Lanes total(const Lanes& x) const {
    const LinearMap map = [groups = groups_](const Tensor& each) { return groups.total(each); };
    return Lanes(map(x.value)).from(x, map, [groups = groups_](const Tensor& grad) {
      return groups.spread(grad);
    });
  }
  Lanes spread(const Lanes& constant) const { return Lanes(groups_.spread(constant.value)); }

  // Each group is scaled by its own peak, so that the powers of its values stay in range.
  Lanes scale_of(const Lanes& x) const {
    if (!gains_by_scaling(moving_.statistic)) return Lanes(1);
    const Lanes peak(groups_("group_max", x.value.detach().abs(), {true, 0}));
    const double limit = std::sqrt(kLargestSquare<Lanes>);
    const Marks strays = (peak > Lanes(limit)) | ((peak < Lanes(1 / limit)) & (peak > Lanes(0)));
    return select(strays, scale_for(peak), Lanes(1));
  }

  template <int Order, int N>
  MomentState<Lanes, RangeOf<double>, Order, N, false> moments(
      const Sample<Lanes, N>& sample) const {
    MomentState<Lanes, RangeOf<double>, Order, N, false> state;
    state.weight = total(sample.weight);
    Lanes distance[N];
    for (int k = 0; k < N; ++k) {
      auto& side = state.side[k];
      state.scale[k] = scale_of(sample.x[k]);
      const Lanes& scale = state.scale[k];
      const Lanes x =
          scale.value.dim() == 0 ? sample.x[k] : times_constant(sample.x[k], spread(scale));
      const Lanes mean = detached(total(x) / state.weight);
      side.pivot = keep_if(is_finite(mean), mean);
      Lanes power = distance[k] = keep_if(sample.is_present, x - spread(side.pivot));
      for (int p = 0; p < Order; ++p) {
        if (p > 0) power = power * distance[k];
        side.sums[p] = {total(power)};
      }
    }
    if constexpr (N == 2) state.cross = {total(distance[0] * distance[1])};
    return state;
  }

  const group::SameGroups& groups_;
  Moving moving_;
};

}  // namespace dimwise::traced
