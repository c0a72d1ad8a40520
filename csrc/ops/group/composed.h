// Computes the statistics of groups, and the derivatives of their scans, by calling other ops on
// whole tensors. This gives the decompositions, and the derivatives past the first.
#pragma once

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

  // The arguments of such an op: its tensors, those that define the groups, and its options.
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

  // flat() merges the grouped dims into one, which comes last, and unflat() undoes that.
  Tensor flat(const Tensor& x) const {
    // This reshapes because the vmap behind vectorised Jacobians has no rule for flatten.
    const Tensor moved = x.expand_symint(sizes).movedim(dims, last_dims());
    at::SymDimVector shape(moved.sym_sizes().begin(), moved.sym_sizes().end() - std::ssize(dims));
    shape.emplace_back(1);
    for (const int64_t dim : dims) shape.back() *= sizes[dim];
    return moved.reshape_symint(shape);
  }
  Tensor unflat(const Tensor& x) const {
    at::SymDimVector shape(x.sym_sizes().begin(), x.sym_sizes().end() - 1);
    for (const int64_t dim : dims) shape.push_back(sizes[dim]);
    return x.reshape_symint(shape).movedim(last_dims(), dims);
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

// Sorts the steps by group. A scan's tangent then obeys one linear recurrence along the whole line,
// whose factor is 0 at the start of each group. See glue/autograd/scans.h.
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

    const StatisticSpec settings = settings_of(call);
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

  Linearised linearised(const StatisticSpec& settings, const Tensor& given,
                        const Tensor& is_absent) const {
    const bool skips = settings.skips_nan, reverse = line_.reverse;
    const Tensor x = sorted(given);
    if (settings.statistic == Statistic::Sum) return {x.new_ones({}), x.new_ones({})};
    if (settings.statistic == Statistic::Prod)
      return {x, sorted(groups_("group_cumprod", given, {skips, {}, reverse, true, 0}))};

    const char* const op = settings.statistic == Statistic::Min ? "group_cummin" : "group_cummax";
    const Tensor lead = sorted(groups_(op, given.detach(), {skips, reverse}));
    if (row_of(settings.statistic).state == StateKind::Extreme)
      return {(x.ne(lead) & lead.eq(lead)).to(at::kDouble), x.eq(lead).to(at::kDouble)};

    const Tensor before = delayed(replaced(lead, lead.isnan(), -HUGE_VAL), -HUGE_VAL);
    const Tensor own = exp_in_units(x, lead, is_absent), decay = exp_in_units(before, lead);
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

// A statistic of each group from whole tensors. Its kind of state fills the kernels' own summary
// with the operations below, in of_groups(), and the summary then gives the value.
class ByGroups {
 public:
  ByGroups(const group::SameGroups& groups, const StatisticSpec& spec)
      : groups_(groups), spec_(spec) {}

  // For any statistic but a product or an index.
  Lanes results(const Lanes& x, const Lanes& y, const Lanes& filler) const {
    return with_state_kind(spec_.statistic, [&]<class Kind>(Kind /*tag*/) -> Lanes {
      if constexpr (Kind::kState == StateKind::Product) {
        no_kernel();
      } else {
        const auto state = Kind::of_groups(*this, spec_, x, y);
        return select(state.weight >= Lanes(spec_.min_periods), state.value(spec_),
                      select(state.weight < Lanes(0), Lanes(kNan), filler));
      }
    });
  }

  // The sum of each group.
  Lanes total(const Lanes& x) const {
    return Lanes(groups_.total(x.value)).from(x, [groups = groups_](const Tensor& grad) {
      return groups.spread(grad);
    });
  }
  // Gives each element its group's value. This and peak() pass on no derivative.
  Lanes spread(const Lanes& constant) const { return Lanes(groups_.spread(constant.value)); }
  // The maximum of each group, or `fill` if it has only NaN.
  Lanes peak(const Lanes& x, double fill) const {
    return Lanes(groups_("group_max", x.value.detach(), {true, fill}));
  }
  // The flat step of each element.
  Lanes steps(const Lanes& x) const {
    return Lanes(wide(groups_.unflat(groups_.positions(x.value))));
  }
  // For each group, the element of x at the first maximum of `key`. A key of NaN is skipped.
  Lanes at_peak(const Lanes& key, const Lanes& x) const {
    const Tensor index = groups_.spread(groups_("group_argmax", key.value.detach(), {true}));
    return total(keep_if(LaneMask{groups_.unflat(groups_.positions(x.value)) == index}, x));
  }

  // A power of two for each group, which keeps the powers of its values in range.
  Lanes scale_of(const Lanes& x) const {
    if (!gains_by_scaling(spec_.statistic)) return Lanes(1);
    const Lanes size = peak(Lanes(x.value.abs()), 0);
    const double limit = std::sqrt(kLargestSquare<Lanes>);
    return select((size > Lanes(limit)) | ((size < Lanes(1 / limit)) & (size > Lanes(0))),
                  scale_for(size), Lanes(1));
  }
  Lanes scaled(const Lanes& x, const Lanes& scale) const {
    return scale.value.dim() == 0 ? x : times_constant(x, spread(scale));
  }

 private:
  const group::SameGroups& groups_;
  StatisticSpec spec_;
};

}  // namespace dimwise::traced
