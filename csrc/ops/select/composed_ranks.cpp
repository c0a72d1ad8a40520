// Ranks from torch's sort and from comparisons, along the last dim. These are the decompositions.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include "ops/group/composed.h"
#include "ops/select/rank.h"

namespace dimwise::selection {
namespace {

// Values in the order of the ranks, of a dtype that torch can sort. NaN becomes an infinity, since
// ONNX does not say where a sort puts it.
Tensor rank_keys(const Tensor& x, bool descends) {
  if (x.is_floating_point()) {
    const Tensor values = x.detach().to(x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
    return replaced(descends ? -values : values, values.isnan(), HUGE_VAL) + 0;  // -0 becomes 0.
  }
  const Tensor whole =
      x.scalar_type() == at::kUInt64 ? x.to(at::kLong) ^ INT64_MIN : x.to(at::kLong);
  return descends ? whole.bitwise_not() : whole;
}

// Runs of equal values in a sorted line. Its arguments must never decrease along the line.
struct EqualRuns {
  Tensor starts, ends;

  explicit EqualRuns(const Tensor& changes)  // from each element to the next
      : starts(at::constant_pad_nd(changes, {1, 0}, 1)),
        ends(at::constant_pad_nd(changes, {0, 1}, 1)) {}

  Tensor at_start(const Tensor& counts) const {
    return std::get<0>(dimwise::cummax(counts * starts, -1));
  }
  Tensor at_end(const Tensor& counts) const {
    return std::get<0>(dimwise::cummin(counts.masked_fill(~ends, INT64_MAX), -1, true));
  }
};

Tensor changes_in(const Tensor& sorted) { return sorted.slice(-1, 1) != sorted.slice(-1, 0, -1); }

// `ids` is undefined, or numbers each step's group.
Tensor ranks_of_lines(const RankRule& rule, const Tensor& lines, const Tensor& ids) {
  auto [keys, order] = rank_keys(lines, rule.descends).sort(-1);
  Tensor changes = changes_in(keys), leaves_group = at::zeros_like(changes);
  // ONNX has no stable sort, so any further sort is by a key that has no ties.
  const Tensor positions = at::arange(lines.sym_size(-1), order.options());
  const auto reorder = [&](const Tensor& major, const Tensor& minor) {
    const Tensor again = std::get<1>((major * (positions[-1] + 1) + minor).sort(-1));
    order = order.gather(-1, again), keys = keys.gather(-1, again);
  };
  if (rule.method == RankRule::First)
    reorder(dimwise::cumsum(EqualRuns(changes).starts, -1), order);
  if (ids.defined()) {
    const auto groups = [&] { return ids.expand_as(order).gather(-1, order); };
    reorder(groups(), positions);
    leaves_group = changes_in(groups()), changes = changes_in(keys) | leaves_group;
  }
  const EqualRuns groups(leaves_group), ties(changes);
  const Tensor is_missing = lines.isnan().gather(-1, order);
  // These count the values through each element, and before it.
  Tensor through = dimwise::cumsum(~is_missing, -1), before = through - (~is_missing).to(at::kLong);
  Tensor low = ties.at_start(before) + 1, high = ties.at_end(through);
  if (rule.method == RankRule::Dense) {
    const Tensor is_new = ties.starts & (high >= low);
    through = dimwise::cumsum(is_new, -1), before = through - is_new.to(at::kLong);
  }
  if (rule.method >= RankRule::First) low = high = through;

  const Tensor base = groups.at_start(before);
  Tensor ranks = wide(rule.doubled(low, high)) * 0.5 - base;
  if (rule.is_share) ranks = ranks / (groups.at_end(through) - base);
  Tensor is_nan = is_missing;
  if (rule.keys.nan_rule == NanRule::Wins) {
    const Tensor nans = dimwise::cumsum(is_missing, -1);
    is_nan = groups.at_end(nans) > groups.at_start(nans - is_missing.to(at::kLong));
  }
  ranks = replaced(ranks, is_nan, NAN);
  return ranks.scatter(-1, order, ranks);
}

// Calls f with x's dim moved last, and moves it back in the result.
Tensor along_last(const Arguments& call, const auto& f) {
  const Tensor& x = call.self();
  const int64_t dim = maybe_wrap_dim(call.name(), call.integer("dim"), x.dim());
  if (TORCH_GUARD_OR_FALSE(x.sym_numel().sym_eq(0))) return wide(x.detach());
  const Tensor ranks = f(with_rank(x, 1).movedim(dim, -1)).movedim(-1, dim);
  return x.dim() == 0 ? ranks.squeeze(0) : ranks;
}

}  // namespace

Tensor ranks_by_sorting(const Arguments& call) {
  const RankRule rule = rank_rule_of(call);
  if (!call.traits().extent_kinds)
    return along_last(call, [&](const Tensor& lines) { return ranks_of_lines(rule, lines, {}); });

  const Tensor& x = call.self();
  if (TORCH_GUARD_OR_FALSE(x.sym_numel().sym_eq(0))) return wide(x.detach());
  const group::SameGroups groups(call, x.sym_sizes());
  // Each step's group is numbered from 1, on a tensor that has only the grouped dims.
  at::SymDimVector sizes(x.dim(), 1);
  for (const int64_t dim : groups.dims) sizes[dim] = x.sym_size(dim);
  const group::SameGroups line(call, sizes);
  const group::Grouping grouping(call, sizes);
  const Tensor numbers = at::arange(1, grouping.count + 1, x.options().dtype(at::kLong));
  const Tensor ids = line.flat(line.spread(numbers.view_symint(grouping.per_group)));
  const double filler = call["fill_value"].isNone() ? NAN : call.real("fill_value");
  return groups.unflat(replaced(ranks_of_lines(rule, groups.flat(x), ids), ids == 0, filler));
}

// It takes memory for each step of each window. With bounds, that is the square of the length.
Tensor ranks_by_comparing(const Arguments& call) {
  const RankRule rule = rank_rule_of(call);
  const moving::Settings settings(call);
  return along_last(call, [&](const Tensor& lines) {
    const c10::SymInt length = lines.sym_size(-1);
    const Tensor own_steps = at::arange(length, lines.options().dtype(at::kLong)).unsqueeze(-1);
    Tensor steps = own_steps.t(), is_covered;
    if (settings.has_bounds) {
      const Tensor bounds = call.tensor("bounds").unsqueeze(-1);
      is_covered = (steps >= bounds[0]) & (steps < bounds[1]);
    } else {
      const auto reach = [&](int64_t most) {
        return length.maybe_as_int() || most > 1 << 16 ? length.min(most) : most;
      };
      steps = own_steps + at::arange(-reach(settings.halo.before), reach(settings.halo.after) + 1,
                                     steps.options());
      is_covered = (steps >= 0) & (steps <= own_steps[-1]);
    }
    const auto windows = [&](const Tensor& each) {
      const Tensor index = steps * is_covered;
      return each.index_select(-1, index.flatten()).unflatten_symint(-1, index.sym_sizes());
    };
    const Tensor keys = rank_keys(lines, rule.descends), others = windows(keys),
                 own = keys.unsqueeze(-1);
    const Tensor is_value = is_covered & ~windows(lines.isnan()), numbers = is_value.sum(-1);
    const Tensor joins = (is_covered & (steps == own_steps)).sum(-1).eq(0).to(at::kLong);
    const Tensor low = (is_value & (others < own)).sum(-1) + 1;
    const Tensor high = (is_value & (others <= own)).sum(-1) + joins;
    Tensor ranks = wide(rule.doubled(low, high)) * 0.5;
    if (rule.is_share) ranks = ranks / (numbers + joins);
    Tensor is_nan =
        lines.isnan() | (numbers < int64_t(std::clamp(settings.spec.min_periods, 1., 0x1p62)));
    if (!settings.spec.skips_nan) is_nan = is_nan | (numbers < is_covered.sum(-1));
    return replaced(ranks, is_nan, NAN);
  });
}

}  // namespace dimwise::selection
