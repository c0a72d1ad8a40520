// Checks the labels or offsets of a call, and plans and launches its group kernels, on a whole
// tensor or on one rank's part of it.
#include "ops/group/grouping.h"

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <numeric>
#include <ranges>

#include "glue/call/functions.h"
#include "glue/call/map.h"
#include "glue/call/planner.h"
#include "glue/forms/variants.h"

namespace dimwise::group {
namespace {

Tensor as_indices(const Tensor& tensor) { return tensor.to(at::kLong).resolve_neg().contiguous(); }

void assert_on_device(const Tensor& holds, const char* op, const char* rule) {
  at::_assert_async(holds.all(), c10::str(op, "(): ", rule));
}

void check_order(const char* op, const Tensor& order) {
  const auto is_step = [steps = uint64_t(order.numel())](int64_t step) {
    return uint64_t(step) < steps;
  };
  const int64_t* const first = order.const_data_ptr<int64_t>();
  TORCH_CHECK_INDEX(std::all_of(first, first + order.numel(), is_step), op,
                    "(): order must hold steps of the input");
}

// The stride, or 0 where the tensor broadcasts. `dim` counts from the end.
int64_t stride_of(const Tensor& tensor, int64_t dim) {
  return -dim <= tensor.dim() && tensor.size(dim) != 1 ? tensor.stride(dim) : 0;
}

}  // namespace

void check_is_index(const char* op, const char* argument, const Tensor& tensor) {
  TORCH_CHECK_TYPE(at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false), op,
                   "(): ", argument, " must have an integer dtype, but is ", tensor.scalar_type());
}

void check_count(const char* op, const c10::SymInt& count) {
  TORCH_CHECK_VALUE(!TORCH_GUARD_OR_FALSE(count.sym_lt(0)), op,
                    "(): num_groups must not be negative, but is ", count);
  TORCH_CHECK(count.maybe_as_int().value_or(0) < int64_t{1} << 56, op, "(): num_groups is ", count,
              ", and so many groups cannot be allocated");
}

void check_labels(const char* op, const Tensor& labels, int64_t count) {
  if (labels.numel() == 0) return;
  const Tensor highest = dimwise::amax(labels).to(at::kDouble);
  if (!labels.is_cpu())
    return assert_on_device(highest.lt(count), op, "every label must be less than num_groups");
  TORCH_CHECK_INDEX(highest.item<double>() < double(count), op, "(): label ",
                    dimwise::amax(labels).item().toUInt64(),
                    " is out of range for num_groups=", count);
}

void check_offsets(const char* op, const Tensor& offsets, int64_t steps) {
  const int64_t count = offsets.numel() - 1;
  if (!offsets.is_cpu()) {
    assert_on_device(offsets.ge(0) & offsets.le(steps), op, "offsets must lie within the length");
    return assert_on_device(offsets.diff().ge(0), op, "offsets must never decrease");
  }
  const int64_t *const first = offsets.const_data_ptr<int64_t>(), *const end = first + count + 1;
  const int64_t* const drop = std::is_sorted_until(first, end);
  TORCH_CHECK_VALUE(drop == end, op, "(): offsets must never decrease, but offsets[", drop - first,
                    "] is ", *drop, ", after ", drop[-1]);
  TORCH_CHECK_INDEX(0 <= first[0] && first[count] <= steps, op,
                    "(): offsets must lie from 0 to the length, ", steps, ", but run from ",
                    first[0], " to ", first[count]);
}

Tensor checked_copy(const char* op, const Tensor& offsets, int64_t steps) {
  check_storage(op, "offsets", offsets);
  const c10::InferenceMode keeps_a_version(false);
  Tensor copy = at::empty(offsets.sizes(), offsets.options().dtype(at::kLong)).copy_(offsets);
  check_offsets(op, copy, steps);
  remember_sort(copy, {}, steps);
  return copy;
}

void refuse_labels(const char* op, const Tensor& labels, int64_t count) {
  check_labels(op, labels, count);
  C10_THROW_ERROR(IndexError, c10::str(op, "(): the labels changed during the call"));
}

Grouping::Grouping(const Arguments& call, at::SymIntArrayRef sizes)
    : op(call.name()),
      count(call["num_groups"].toSymInt()),
      labels(call.tensor("labels")),
      offsets(call.tensor("offsets")),
      order(call.tensor("order")) {
  const int64_t rank = std::ssize(sizes);
  dims = call.dims().value_or(dims);
  TORCH_CHECK_INDEX(rank > 0 && !dims.empty(), op, "(): needs at least one dim to group along");
  const DimMask along = dim_list_to_bitset(op, dims, rank);
  kept = dims_in(~along, rank);
  at::SymDimVector grouped;
  for (int64_t& dim : dims) {
    dim = maybe_wrap_dim(op, dim, rank);
    grouped.push_back(sizes[dim]);
    steps *= sizes[dim];
  }
  check_count(op, count);
  place = std::ranges::count_if(kept, [&](int64_t dim) { return dim < dims[0]; });
  for (const int64_t dim : kept) per_group.push_back(sizes[dim]);
  per_group.insert(per_group.begin() + place, count);

  TORCH_CHECK_TYPE(order.defined() ? labels.defined() && offsets.defined()
                                   : labels.defined() != offsets.defined(),
                   op, "(): takes labels or offsets, or both with the order that sorts them");
  const auto check = [&](const char* argument, const Tensor& tensor, at::SymIntArrayRef expected,
                         const char* meaning) {
    if (!tensor.defined()) return;
    check_is_index(op, argument, tensor);
    const auto message = [&] {
      return c10::str(op, "(): ", argument, " must have ", meaning, ", ", expected,
                      ", but has shape ", tensor.sym_sizes());
    };
    TORCH_CHECK(tensor.dim() == std::ssize(expected), message());
    for (int64_t d = 0; d < tensor.dim(); ++d)
      TORCH_SYM_CHECK(tensor.sym_size(d).sym_eq(expected[d]), message());
  };
  check("labels", labels, grouped, "the sizes of dim");
  check("offsets", offsets, count + 1, "one more element than num_groups");
  check("order", order, steps, "an element for each step");
}

void Grouping::check_values_if_readable() const {
  if (is_readable(labels) && !order.defined()) check_labels(op, labels, count.expect_int());
  if (is_readable(offsets) && !is_remembered_sort(offsets, order, steps.expect_int()))
    check_offsets(op, as_indices(offsets), steps.expect_int());
}

Grouping::Sorted Grouping::sorted(bool leaves_checks) const {
  if (!offsets.defined()) {
    const Results found = invoke("_sort_groups", {labels, count.expect_int()});
    return {found[0], found[1]};
  }
  const Sorted given{as_indices(offsets), order.defined() ? as_indices(order) : order};
  if (is_remembered_sort(offsets, order, steps.expect_int())) return given;
  if (offsets.is_cpu()) {
    check_offsets(op, given.offsets, steps.expect_int());
    if (order.defined()) check_order(op, given.order);
  } else if (!leaves_checks) {
    const GroupCheckCall check{given.offsets.const_data_ptr<int64_t>(),
                               order.defined() ? given.order.const_data_ptr<int64_t>() : nullptr,
                               steps.expect_int(), count.expect_int()};
    Device(offsets).run(check, {});
  }
  return given;
}

Tensor allocate_parameters(const Grouping& grouping, const Tensor& input, int layers,
                           at::ScalarType dtype) {
  at::SymDimVector sizes = grouping.per_group;
  sizes.insert(sizes.begin(), layers);
  // With few columns, a group's layers are laid side by side, so that they share a cache line.
  at::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (input.numel() < 8 * grouping.steps.expect_int())
    std::ranges::rotate(order, order.begin() + 1);
  return allocate({sizes, dtype, order}, input);
}

bool will_tally(Statistic statistic, const Tensor& input, at::IntArrayRef dims, int64_t count) {
  const StatisticRow& row = row_of(statistic);
  if (row.state == StateKind::None || !has_kernels(input) ||
      input.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || input.numel() == 0 || count < 1)
    return false;
  // A fake tensor's GPU need not exist.
  if (!input.is_cpu() && (input.is_meta() || at::isTensorSubclassLike(input))) return false;
  // The input may be a wrapper with no memory, and measuring reads none, so any address will do.
  Measures measures{};
  const Tensor layout =
      at::from_blob(&measures, input.sizes(), input.strides(), input.scalar_type());
  Planner planner(layout, dim_list_to_bitset("groupby", dims, input.dim()));
  Plan& plan = planner.finish(/*keeps_order=*/true);
  plan.phase = Phase::Measure;
  plan.operands[kResult] = {&measures, DType::Int64};
  const Groups groups{.count = count, .steps = plan.length, .labels = plan.operands[kResult]};
  // The CPU answers for the widest states, which `dtype=` or a second derivative can ask for.
  const DType dtype = input.is_cpu() ? DType::Double : element_for({input});
  const auto tallies = [&](Pass pass) {
    Device(input).run(GroupCall{groups, {.statistic = statistic, .dtype = dtype, .pass = pass}, {}},
                      plan);
    return !measures.needs_offsets;
  };
  return tallies(Pass::Results) &&
         (row.algorithm != Algorithm::Normalise || tallies(Pass::Gradient));
}

GroupPlan::GroupPlan(const Grouping& grouping, const Tensor& like, at::TensorList inputs)
    : grouping_(grouping), like_(like) {
  for (const int64_t dim : std::views::reverse(grouping.kept))
    plan_.kept.push({like.size(dim), {}});
  for (const int64_t dim : std::views::reverse(grouping.dims))
    plan_.along.push({like.size(dim), {}});
  for (size_t k = 0; k < inputs.size(); ++k) per_step(input_slot(int(k)), inputs[k]);
  groups_.count = grouping.count.expect_int();
  groups_.steps = plan_.length = plan_.along.count();
  // Steps are numbered as in the whole only where it is cut along the first of the dims.
  if (const Part* const part = Part::current(); part && groups_.steps > 0) {
    const int64_t first = grouping.dims[0];
    plan_.first_position = part->origin[first] * (groups_.steps / like.size(first));
  }
}

void GroupPlan::per_step(Slot slot, const Tensor& tensor) {
  if (!tensor.defined()) return;
  plan_.operands[slot] = operand_of(
      tensor, slot >= output_slot(1) ? tensor.mutable_data_ptr() : tensor.const_data_ptr());
  const auto place = [&](Axes& axes, at::IntArrayRef dims) {
    for (int i = 0; i < axes.rank(); ++i)
      axes[i].stride.of[slot] = stride_of(tensor, dims.end()[-1 - i] - like_.dim());
  };
  place(plan_.kept, grouping_.kept);
  place(plan_.along, grouping_.dims);
}

void GroupPlan::per_group(Slot slot, const Tensor& tensor) {
  if (!tensor.defined()) return;
  plan_.operands[slot] =
      operand_of(tensor, slot == kResult ? tensor.mutable_data_ptr() : tensor.const_data_ptr());
  const int rank = plan_.kept.rank() + 1;
  const int64_t of_groups = grouping_.place - rank;
  for (int i = 0; i + 1 < rank; ++i)
    plan_.kept[i].stride.of[slot] = stride_of(tensor, -1 - i > of_groups ? -1 - i : -2 - i);
  for (int i = 0; i < plan_.along.rank(); ++i) plan_.along[i].stride.of[slot] = 0;
  groups_.stride.of[slot] = stride_of(tensor, of_groups);
  groups_.layer_stride.of[slot] = stride_of(tensor, -1 - rank);
}

void GroupPlan::use_labels() {
  if (!grouping_.labels.defined()) return;
  labels_ = grouping_.labels.resolve_neg().contiguous();
  groups_.labels = operand_of(labels_, labels_.const_data_ptr());
}

void GroupPlan::use_offsets(bool leaves_checks) {
  sorted_ = grouping_.sorted(leaves_checks);
  groups_.offsets = sorted_.offsets.const_data_ptr<int64_t>();
  if (sorted_.order.defined()) groups_.order = sorted_.order.const_data_ptr<int64_t>();
}

void GroupPlan::run(auto call, Phase phase) {
  Plan plan = plan_;
  plan.phase = phase;
  plan.kept.sort();
  plan.kept.join();
  if (plan.along.rank() > 1) plan.along.join();
  if (plan.along.rank() == 0) plan.along.push(kUnitAxis);
  call.groups = groups_;
  const bool goes_by_labels = labels_.defined() && !groups_.offsets && phase != Phase::Measure;
  if (goes_by_labels && !kernels_check(labels_)) check_labels(grouping_.op, labels_, groups_.count);
  try {
    Device(like_).run(call, plan);
  } catch (const LabelTooLarge&) {
    refuse_labels(grouping_.op, labels_, groups_.count);
  }
}

Measures GroupPlan::measure(const auto& call) {
  Measures measures{};
  const Operand result = std::exchange(plan_.operands[kResult], {&measures, DType::Int64});
  run(call, Phase::Measure);
  plan_.operands[kResult] = result;
  return measures;
}

Tensor GroupPlan::exchange_states(const auto& call, const Part& part) {
  at::SymDimVector sizes = grouping_.per_group;
  sizes.insert(sizes.begin(), measure(call).words);
  const Tensor own = allocate({sizes, at::kLong}, like_);
  const std::pair for_results(plan_, groups_);
  per_group(kResult, own);
  if (own.numel() > 0) run(call, Phase::Summarise);
  std::tie(plan_, groups_) = for_results;
  return part.gather({grouping_.dims.begin(), grouping_.dims.end()}, own);
}

void GroupPlan::reduce(GroupCall call, const Tensor& result) {
  use_labels();
  if (measure(call).needs_offsets) use_offsets();
  const Part* const part = Part::current();
  if (!part) return per_group(kResult, result), run(call, Phase::Whole);

  const Tensor all = exchange_states(call, *part), layers = all.flatten(0, 1).contiguous();
  groups_.stacked = all.size(0);
  per_group(Groups::kStates, layers);
  per_group(kResult, result);
  run(call, Phase::Finish);
}

void GroupPlan::scan(GroupScanCall call, bool reverse) {
  if (!groups_.offsets) use_offsets();
  groups_.reverse = reverse;
  const Part* const part = Part::current();
  if (!part) return run(call, Phase::Whole);

  const Tensor all = exchange_states(call, *part);
  const Tensor layers = (reverse ? all.flip(0) : all).flatten(0, 1).contiguous();
  const int64_t place = part->place[grouping_.dims[0]];
  groups_.stacked = reverse ? all.size(0) - 1 - place : place;
  per_group(kCarry, layers);
  run(call, Phase::Finish);
  plan_.operands[kCarry] = {};
}

void GroupPlan::select(const Ranking& ranking, const Tensor& fractions) {
  use_offsets(/*leaves_checks=*/false);
  if (fractions.defined())
    plan_.operands[Ranking::kFractions] = operand_of(fractions, fractions.const_data_ptr());
  run(SelectCall{{}, ranking}, Phase::Whole);
}

void GroupPlan::map(GroupMapCall call) {
  use_labels();
  // A GPU maps wide rows in sorted order, if that is known.
  if (!labels_.defined() || (grouping_.order.defined() && !like_.is_cpu())) use_offsets();
  run(call, Phase::Whole);
}

}  // namespace dimwise::group
