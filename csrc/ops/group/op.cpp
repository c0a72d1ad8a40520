// group_*: the statistics of groups, the scans within them, and group_broadcast.
#include "ops/group/op.h"

#include "glue/call/arithmetic.h"
#include "glue/call/map.h"
#include "glue/forms/library.h"

namespace dimwise::group {
namespace {

// The lowest and the highest value of an integer dtype. That of uint64 wraps.
std::pair<int64_t, int64_t> range_of(at::ScalarType dtype) {
  if (dtype == at::kBool) return {0, 1};
  const auto bits = 8 * c10::elementSize(dtype) - at::isSignedType(dtype);
  const auto highest = int64_t(UINT64_MAX >> (64 - bits));
  return {at::isSignedType(dtype) ? ~highest : 0, highest};
}

// A reduction or a scan: its dtypes are those of the function of a whole dim.
class OfStatistic : public GroupedCall {
 protected:
  explicit OfStatistic(const Arguments& arguments)
      : GroupedCall(arguments), settings(settings_of(arguments)), other(arguments.tensor("other")) {
    const Statistic statistic = settings.statistic;
    const at::ScalarType own =
        other.defined() ? result_dtype(call.self(), other) : expanded.scalar_type();
    dtype = is_extreme(statistic)      ? own
            : is_arithmetic(statistic) ? summed_dtype(own)
                                       : floating_dtype(own);
    dtype = call.dtype().value_or(dtype);
    TORCH_CHECK(!at::isComplexType(own) && !at::isComplexType(dtype), meta.op,
                "(): takes no complex tensor or dtype");
    TORCH_CHECK_TYPE(!call.dtype() || at::isFloatingType(dtype) ||
                         (is_arithmetic(statistic) && dtype != at::kBool),
                     meta.op, "(): dtype must be a floating",
                     is_arithmetic(statistic) ? " or integer" : "", " one, but is ", dtype);
  }

  DType kernel_element() const {
    if (is_integral(dtype)) return dtype == at::kUInt64 ? DType::UInt64 : DType::Int64;
    const bool casts = call.dtype() && casts_elements(settings.statistic);
    if (casts && dtype != at::kDouble && dtype != expanded.scalar_type()) return DType::Float;
    const bool is_own = expanded.scalar_type() == dtype && !other.defined();
    return is_own || dtype == at::kDouble ? to_dtype(dtype) : element_for({expanded, other});
  }

  void read_elements(GroupPlan& plan) const {
    plan.per_step(kInput, expanded);
    plan.per_step(kSecondOperand, other);
    const bool is_product = settings.statistic == Statistic::Prod;  // whose kernel takes float64
    plan.recast_input(recast_of(call, is_product ? DType::Double : kernel_element()));
  }

  Moving settings;
  const Tensor& other;
  at::ScalarType dtype;  // that elements count as
};

class GroupReduction final : public OfStatistic {
 public:
  explicit GroupReduction(const Arguments& arguments) : OfStatistic(arguments) {
    const Statistic statistic = settings.statistic;
    const at::ScalarType result =
        statistic == Statistic::Count || is_index(statistic) ? at::kLong : dtype;
    filler_ = filler_of(call, result, of_nothing());
    meta.results.push_back({grouping.per_group, result});
  }

  void run(at::TensorList results) const override {
    Moving moving = settings;
    moving.dtype = kernel_element();
    GroupPlan plan(grouping, expanded);
    read_elements(plan);
    plan.reduce({{}, moving, filler_}, results[0]);
  }

 private:
  Filler of_nothing() const {
    const Statistic statistic = settings.statistic;
    if (statistic == Statistic::Count || statistic == Statistic::Sum) return {0, 0};
    if (statistic == Statistic::Prod) return {1, 1};
    if (is_index(statistic)) return kNoIndex;
    if (!is_integral(dtype)) return {statistic == Statistic::LogSumExp ? -HUGE_VAL : NAN, 0};
    return {0, statistic == Statistic::Min ? range_of(dtype).second : range_of(dtype).first};
  }

  Filler filler_;
};

class ScanInGroups final : public OfStatistic {
 public:
  explicit ScanInGroups(const Arguments& arguments)
      : OfStatistic(arguments), filler_(filler_of(call, dtype, {NAN, 0})) {
    meta.can_overwrite_input = true;
    meta.add_result_like_self(dtype);
    if (is_extreme(settings.statistic)) meta.add_result_like_self(at::kLong);
  }

  void run(at::TensorList results) const override {
    GroupPlan plan(grouping, expanded);
    read_elements(plan);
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

// Of self, only the shape counts.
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

// A schema gains arguments only at its end, so that is where some have their `dtype`.
std::string dtype_around(const std::string& options, Statistic statistic, bool has_dtype) {
  if (!has_dtype) return options;
  return casts_elements(statistic) ? "ScalarType? dtype=None, " + options
                                   : options + ", ScalarType? dtype=None";
}

std::string options_of(Statistic statistic) {
  std::string options = "bool skipna=True, *, ";
  if (takes_correction(statistic)) options += "Scalar? correction=None, ";
  if (statistic == Statistic::Skew || statistic == Statistic::Kurtosis)
    options += "bool bias=False, ";
  const bool gives_floats = statistic != Statistic::Count && !is_index(statistic);
  return options + dtype_around("Scalar? fill_value=None", statistic, gives_floats);
}

// A group that has fewer gets the filler.
double fewest_values(Statistic statistic, double correction, bool bias) {
  if (takes_correction(statistic)) return std::max(std::floor(correction) + 1, 1.);
  if (statistic == Statistic::Skew) return bias ? 2 : 3;
  if (statistic == Statistic::Kurtosis) return bias ? 2 : 4;
  return statistic == Statistic::Corr ? 2 : 1;
}

}  // namespace

void for_reductions(c10::function_ref<void(const std::string&, Statistic)> f) {
  for (size_t number = 0; number < moving::kNames.size(); ++number)
    f(c10::str("group_", moving::kNames[number]), Statistic(number));
}

Statistic statistic_of(const Arguments& call) {
  const auto* const scan =
      std::ranges::find(kScans, std::string_view(call.name()), &ScanName::name);
  return scan != std::end(kScans) ? scan->statistic : moving::statistic_of(call);
}

Moving settings_of(const Arguments& call) {
  const Statistic statistic = statistic_of(call);
  const double correction = call.real("correction");
  return {.statistic = statistic,
          .min_periods = fewest_values(statistic, correction, call.flag("bias")),
          .skips_nan = statistic == Statistic::Count || call.flag("skipna"),
          .correction = correction,
          .bias = call.flag("bias")};
}

Filler filler_of(const Arguments& call, at::ScalarType dtype, const Filler& usual) {
  if (call["fill_value"].isNone()) return usual;
  const at::Scalar given = call["fill_value"].toScalar();
  if (given.isSymbolic()) return usual;  // so no kernel will run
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
  if (!casts_elements(statistic_of(call))) return Recast::None;
  const at::ScalarType own = call.self().scalar_type(), dtype = call.dtype().value_or(own);
  if (hides_nan(own, dtype) && call.flag("skipna"))
    return statistic_of(call) == Statistic::Prod ? Recast::NanToOne : Recast::NanToZero;
  const bool is_exact = dtype == own || (dtype == at::kFloat && c10::elementSize(own) <= 2);
  if (is_exact || to_dtype(dtype) == element) return Recast::None;
  return dtype == at::kHalf       ? Recast::ToHalf
         : dtype == at::kBFloat16 ? Recast::ToBFloat16
         : dtype == at::kFloat    ? Recast::ToFloat
                                  : Recast::None;
}

Traits traits_of(std::string name, const std::string& tensors, const std::string& options) {
  return {.name = std::move(name),
          .arguments = c10::str(tensors, ", ", kGroupArguments, ", ", options),
          .extent = Extent::Group,
          .defaults = {{"correction", 1}},
          .unbatched = {"labels", "offsets", "order"}};
}

Tensor expanded_self(const Arguments& call) {
  const Tensor& other = call.tensor("other");
  return other.defined() ? expand_with(call.self(), other) : call.self();
}

GroupedCall::GroupedCall(const Arguments& arguments)
    : ExpandedInput{expanded_self(arguments)},
      Call(arguments.name(), expanded),
      call(arguments),
      grouping(arguments, expanded.sym_sizes()) {
  grouping.add_inputs_to(meta);
  const auto is_zero = [](const c10::SymInt& size) { return size.maybe_as_int() == 0; };
  if (is_zero(grouping.steps) || std::ranges::any_of(grouping.per_group, is_zero))
    grouping.check_values_if_at_hand();  // since no kernel may run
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
  grouping.check_values_if_at_hand();
}

Tensor GroupedCall::aligned(std::string_view argument, const Tensor& tensor) const {
  return with_rank(tensor,
                   argument == per_group_ ? std::ssize(grouping.per_group) : expanded.dim());
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  for_reductions([&](const std::string& name, Statistic statistic) {
    Traits traits =
        traits_of(name, takes_pairs(statistic) ? "Tensor self, Tensor other" : "Tensor self",
                  options_of(statistic));
    traits.drops_dim = true;
    if (takes_pairs(statistic)) traits.partner = "other", traits.broadcasts = {"self", "other"};
    if (!is_extreme(statistic) && !is_arithmetic(statistic)) traits.decomposition = decomposition;
    define_op(library, std::move(traits), describe_as<GroupReduction>());
  });
  for (const auto& [name, statistic] : kScans) {
    const std::string options =
        c10::str("bool reverse=False, ", is_extreme(statistic) ? "" : "bool exclusive=False, ",
                 "Scalar? fill_value=None");
    Traits traits = traits_of(
        name, "Tensor self",
        "bool skipna=True, *, " + dtype_around(options, statistic, !is_extreme(statistic)));
    if (is_extreme(statistic)) traits.results = {"values", "indices"};
    define_op(library, std::move(traits), describe_as<ScanInGroups>());
  }
  define_op(
      library,
      traits_of("group_broadcast", "Tensor self, Tensor result", "*, Scalar? fill_value=None"),
      describe_as<GroupBroadcast>());
}

}  // namespace dimwise::group
