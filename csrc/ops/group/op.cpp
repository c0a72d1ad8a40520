// Defines the statistics of groups, the scans within them, and group_broadcast: checks the
// arguments, describes the results, and launches the calls in call.h.
#include "ops/group/op.h"

#include "glue/call/arithmetic.h"
#include "glue/call/map.h"
#include "glue/forms/library.h"

namespace dimwise::group {
namespace {

// The base of a reduction or a scan. Its dtypes are those of the same function of a whole dim.
class StatisticOp : public GroupedCall {
 protected:
  explicit StatisticOp(const Arguments& arguments)
      : GroupedCall(arguments),
        row(extents::statistic_of(arguments)),
        settings(settings_of(arguments)),
        other(arguments.tensor("other")) {
    const bool is_total = row.result == ResultType::Total;
    const bool keeps_dtype = row.result == ResultType::Element || row.result == ResultType::Index;
    const at::ScalarType own =
        other.defined() ? result_dtype(call.self(), other) : expanded.scalar_type();
    dtype = keeps_dtype ? own : is_total ? summed_dtype(own) : floating_dtype(own);
    dtype = call.dtype().value_or(dtype);
    TORCH_CHECK(!at::isComplexType(own) && !at::isComplexType(dtype), meta.op,
                "(): takes no complex tensor or dtype");
    TORCH_CHECK_TYPE(!call.dtype() || at::isFloatingType(dtype) || (is_total && dtype != at::kBool),
                     meta.op, "(): dtype must be a floating", is_total ? " or integer" : "",
                     " one, but is ", dtype);
  }

  DType kernel_element() const {
    if (is_integral(dtype)) return dtype == at::kUInt64 ? DType::UInt64 : DType::Int64;
    const bool casts = call.dtype() && row.casts_elements();
    if (casts && dtype != at::kDouble && dtype != expanded.scalar_type()) return DType::Float;
    const bool is_own = expanded.scalar_type() == dtype && !other.defined();
    return is_own || dtype == at::kDouble ? to_dtype(dtype) : element_for({expanded, other});
  }

  GroupPlan plan_of_elements() const {
    GroupPlan plan(grouping, expanded, {expanded, other});
    const bool is_product = settings.statistic == Statistic::Prod;  // Its kernel takes float64.
    plan.recast_input(recast_of(call, is_product ? DType::Double : kernel_element()));
    return plan;
  }

  const StatisticRow& row;
  StatisticSpec settings;
  const Tensor& other;
  at::ScalarType dtype;  // The dtype of the result, unless that is a count or an index.
};

class GroupReduction final : public StatisticOp {
 public:
  explicit GroupReduction(const Arguments& arguments) : StatisticOp(arguments) {
    const at::ScalarType result = row.gives_int64() ? at::kLong : dtype;
    filler_ = filler_of(call, result, default_filler());
    meta.results.push_back({grouping.per_group, result});
  }

  void run(at::TensorList results) const override {
    StatisticSpec spec = settings;
    spec.dtype = kernel_element();
    plan_of_elements().reduce({{}, spec, filler_}, results[0]);
  }

 private:
  Filler default_filler() const {
    if (std::isfinite(row.fill)) return {row.fill, int64_t(row.fill)};
    if (!is_integral(dtype) || row.state != StateKind::Extreme) return {row.fill, 0};
    return {0, row.statistic == Statistic::Min ? range_of(dtype).second : range_of(dtype).first};
  }

  Filler filler_;
};

class ScanInGroups final : public StatisticOp {
 public:
  explicit ScanInGroups(const Arguments& arguments)
      : StatisticOp(arguments), filler_(filler_of(call, dtype, {NAN, 0})) {
    meta.can_overwrite_input = true;
    meta.add_result_like_self(dtype);
    if (call.traits().results.size() > 1) meta.add_result_like_self(at::kLong);
  }

  void run(at::TensorList results) const override {
    GroupPlan plan = plan_of_elements();
    for (size_t k = 0; k < results.size(); ++k) plan.per_step(output_slot(int(k)), results[k]);
    plan.scan({{},
               settings.statistic,
               kernel_element(),
               Pass::Results,
               {call.flag("exclusive"), settings.skips_nan},
               filler_},
              call.flag("reverse"));
  }

 private:
  Filler filler_;
};

// It reads only the shape of self.
class GroupBroadcast final : public GroupedCall {
 public:
  explicit GroupBroadcast(const Arguments& arguments)
      : GroupedCall(arguments),
        values_(call.tensor("result")),
        filler_(filler_of(call, values_.scalar_type(), {NAN, 0})) {
    TORCH_CHECK(!values_.is_complex(), meta.op, "(): takes no complex tensor");
    add_per_group("result");
    meta.add_result_like_self(values_.scalar_type());
  }

  void run(at::TensorList results) const override {
    GroupPlan plan(grouping, expanded);
    plan.per_group(Groups::kPerGroup, values_);
    plan.per_step(kResult, results[0]);
    plan.map({{}, Statistic::Sum, to_dtype(values_.scalar_type()), Pass::Results, filler_});
  }

 private:
  const Tensor& values_;
  Filler filler_;
};

// A group that has fewer values than this gets the filler. A biased skewness or kurtosis needs only
// two.
double min_count(const StatisticRow& row, double correction, bool bias) {
  if (row.takes_correction()) return std::max(std::floor(correction) + 1, 1.);
  return bias ? std::min(row.min_count, 2) : row.min_count;
}

}  // namespace

StatisticSpec settings_of(const Arguments& call) {
  const StatisticRow& row = extents::statistic_of(call);
  const double correction = call.real("correction");
  return {.statistic = row.statistic,
          .min_periods = min_count(row, correction, call.flag("bias")),
          .skips_nan = row.statistic == Statistic::Count || call.flag("skipna"),
          .correction = correction,
          .bias = call.flag("bias"),
          .pass = forward_pass(row)};
}

Filler filler_of(const Arguments& call, at::ScalarType dtype, const Filler& usual) {
  if (call["fill_value"].isNone()) return usual;
  const at::Scalar given = call["fill_value"].toScalar();
  if (given.isSymbolic()) return usual;  // No kernel runs on a symbolic value.
  const double real = call.real("fill_value");
  if (!is_integral(dtype)) return {real, 0};
  const auto [lowest, highest] = range_of(dtype);
  const bool is_whole =
      !given.isFloatingPoint() || (real == std::floor(real) && std::abs(real) < 0x1p63);
  const int64_t whole = is_whole ? given.toLong() : 0;
  TORCH_CHECK_VALUE(is_whole && lowest <= whole && (whole <= highest || dtype == at::kUInt64),
                    call.name(), "(): fill_value must fit the result's dtype, ", dtype, ", but is ",
                    given);
  return {real, whole};
}

Recast recast_of(const Arguments& call, DType element) {
  const StatisticRow& row = extents::statistic_of(call);
  if (!row.casts_elements()) return Recast::None;
  const at::ScalarType own = call.self().scalar_type(), dtype = call.dtype().value_or(own);
  if (hides_nan(own, dtype) && call.flag("skipna"))
    return row.statistic == Statistic::Prod ? Recast::NanToOne : Recast::NanToZero;
  const bool is_exact = dtype == own || (dtype == at::kFloat && c10::elementSize(own) <= 2);
  if (is_exact || to_dtype(dtype) == element) return Recast::None;
  return dtype == at::kHalf       ? Recast::ToHalf
         : dtype == at::kBFloat16 ? Recast::ToBFloat16
         : dtype == at::kFloat    ? Recast::ToFloat
                                  : Recast::None;
}

GroupedCall::GroupedCall(const Arguments& arguments)
    : ExpandedInput{expand_with(arguments.self(), arguments.tensor("other"))},
      Call(arguments.name(), expanded),
      call(arguments),
      grouping(arguments, expanded.sym_sizes()) {
  for (const char* name : {"labels", "offsets", "order"}) meta.add_input(name, call.tensor(name));
  const auto is_zero = [](const c10::SymInt& size) { return size.maybe_as_int() == 0; };
  if (is_zero(grouping.steps) || std::ranges::any_of(grouping.per_group, is_zero))
    grouping.check_values_if_readable();  // There may be no kernel run to check them.
  if (call.tensor("other").defined())
    meta.add_broadcast_input("other", call.tensor("other"), expanded.sym_sizes(), "input's shape");
}

void GroupedCall::add_per_group(const char* argument) {
  per_group_ = argument;
  meta.add_broadcast_input(argument, call.tensor(per_group_), grouping.per_group,
                           "the shape of a statistic of the groups");
}

void GroupedCall::take_outs(at::TensorList outs) {
  Call::take_outs(outs);
  grouping.check_values_if_readable();
}

Tensor GroupedCall::aligned(std::string_view argument, const Tensor& tensor) const {
  return with_rank(tensor,
                   argument == per_group_ ? std::ssize(grouping.per_group) : expanded.dim());
}

static_assert(std::ranges::count_if(kStatistics, &StatisticRow::scan) == 5,
              "a new scan needs its case in kernel.cpp, TransposedScan and SortedScan");

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  using extents::Implementation;
  extents::define_statistics(library, kGroup, Algorithm::Summarise, [](const StatisticRow& row) {
    // This decomposition works in float64. Python has those that must be exact for integers.
    const bool is_rounded = row.result != ResultType::Total && row.result != ResultType::Element &&
                            row.result != ResultType::Index;
    return Implementation{describe_as<GroupReduction>(), reduction_formula(),
                          is_rounded ? decomposition : nullptr};
  });
  extents::define_scans(library, kGroup, [](const StatisticRow&) {
    return Implementation{describe_as<ScanInGroups>(), scan_formula()};
  });
  Traits broadcast = extents::traits_of(kGroup, "group_broadcast", "Tensor self, Tensor result",
                                        "*, Scalar? fill_value=None");
  broadcast.method = "broadcast";
  define_op<GroupBroadcast>(library, std::move(broadcast));
}

}  // namespace dimwise::group
