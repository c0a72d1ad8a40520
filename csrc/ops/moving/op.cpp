// rolling_*, expanding_* and ewm_*.
#include "ops/moving/op.h"

#include "glue/call/map.h"
#include "glue/call/scan.h"
#include "glue/forms/library.h"

namespace dimwise::moving {
namespace {

bool ewm_has(Statistic s) { return is_linear(s) || takes_pairs(s) || is_spread(s); }

// self, unless the kernel will read the bits of its integers, which a negated view does not have.
Tensor without_lazy_negation(const Arguments& call) {
  const Tensor& self = call.self();
  return self.is_neg() && Settings(call).compares_long_integers(self) ? self.resolve_neg() : self;
}

// What the two kinds of call share: the checks, and the result.
class Described : protected ExpandedInput {
 protected:
  explicit Described(const Arguments& arguments)
      : ExpandedInput{arguments.tensor("other").defined()
                          ? expand_with(arguments.self(), arguments.tensor("other"))
                          : without_lazy_negation(arguments)},
        other_(arguments.tensor("other")),
        settings_(arguments) {}

  void describe(const Arguments& arguments, Meta& meta) {
    at::ScalarType dtype = expanded.scalar_type();
    if (other_.defined()) {
      meta.add_broadcast_input("other", other_, expanded.sym_sizes(), "input's shape");
      dtype = result_dtype(arguments.self(), other_);
    }
    TORCH_CHECK(!at::isComplexType(dtype), meta.op, "(): takes no complex tensor, but ",
                expanded.is_complex() ? "input" : "other", " is one");
    const Statistic statistic = settings_.moving.statistic;
    // A result that would be an integer, but for the NaN that it may have to be, keeps 53 bits.
    if (is_integral(dtype) && (is_arithmetic(statistic) || is_extreme(statistic)))
      dtype = at::kDouble;
    dtype = dtype_of_results(arguments, dtype);
    if (statistic == Statistic::Count || is_index(statistic)) dtype = at::kLong;
    meta.add_result_like_self(dtype);
    result_ = dtype;
  }

  // Only once it is known that there are kernels.
  Moving for_kernel() const {
    Moving moving = settings_.moving;
    const bool is_wide = result_ == at::kDouble || result_ == at::kLong;
    moving.dtype = is_wide ? DType::Double : element_for({expanded, other_});
    if (settings_.compares_long_integers(expanded)) moving.dtype = to_dtype(expanded.scalar_type());
    return moving;
  }

  const Tensor& other_;
  Settings settings_;
  at::ScalarType result_{};
};

class Rolling final : private Described, public Call {
 public:
  explicit Rolling(const Arguments& arguments)
      : Described(arguments),
        Call(arguments.name(), expanded),
        dim_(meta.maybe_wrap_dim(arguments.integer("dim"))) {
    along.set(dim_);
    describe(arguments, meta);
  }

  void run(at::TensorList results) const override {
    const int64_t length = expanded.dim() > 0 ? expanded.size(dim_) : 1;
    const Moving moving = for_kernel();
    const Tensor x = is_integral(moving.dtype) ? expanded.view(at::kDouble) : expanded;
    slide({moving, settings_.window(length)}, dim_, {x, other_}, {}, results);
  }

 private:
  int64_t dim_;
};

class SoFar final : private Described, public Scan {
 public:
  explicit SoFar(const Arguments& arguments) : Described(arguments), Scan(arguments, expanded) {
    describe(arguments, meta);
  }

 private:
  void read_elements(Planner& planner) const override {
    if (other_.defined()) planner.read(Moving::kOther, other_);
  }
  void launch(Plan& plan, Device& device) const override {
    const Moving moving = for_kernel();
    const bool reads_elements = plan.phase != Phase::Merge;
    if (is_integral(moving.dtype) && reads_elements) plan.operands[kInput].dtype = DType::Double;
    settings_.reach == Reach::Ewm ? device.run(EwmCall{moving, settings_.decay}, plan)
                                  : device.run(ExpandingCall{moving}, plan);
  }
};

std::string arguments_of(Reach reach, Statistic statistic) {
  constexpr std::array kOfExtent{
      kWindowArguments, "int dim, int min_periods=1",
      "int dim, float alpha, bool adjust=True, bool ignore_na=False, int min_periods=0"};
  std::string schema =
      c10::str(takes_pairs(statistic) ? "Tensor self, Tensor other, " : "Tensor self, ",
               kOfExtent[size_t(reach)], ", bool skipna=True");
  if (statistic == Statistic::Count || is_index(statistic)) return schema;
  schema += ", *";
  if (takes_correction(statistic)) schema += ", Scalar? correction=None";
  if (statistic == Statistic::Skew || statistic == Statistic::Kurtosis)
    schema += ", bool bias=False";
  return schema + ", ScalarType? dtype=None";
}

}  // namespace

Statistic statistic_of(const Arguments& call) {
  if (call.position("statistic") < 0) {
    const std::string_view name = call.name();
    return Statistic(std::ranges::find(kNames, name.substr(name.find('_') + 1)) - kNames.begin());
  }
  const int64_t number = call.integer("statistic");
  TORCH_CHECK_VALUE(0 <= number && number < std::ssize(kNames), call.name(),
                    "(): there is no statistic ", number);
  return Statistic(number);
}

at::ScalarType dtype_of_results(const Arguments& call, at::ScalarType elements) {
  const at::ScalarType dtype = call.dtype().value_or(floating_dtype(elements));
  TORCH_CHECK_TYPE(at::isFloatingType(dtype), call.name(),
                   "(): dtype must be a floating one, which can hold NaN, but is ", dtype);
  return dtype;
}

Settings::Settings(const Arguments& call, Statistic statistic) {
  const char* const op = call.name();
  int64_t min_periods = call["min_periods"].toOptional<int64_t>().value_or(0);
  TORCH_CHECK_VALUE(min_periods >= 0, op, "(): min_periods must not be negative, but is ",
                    min_periods);

  if (!call["window"].isNone()) {
    reach = Reach::Rolling;
    const int64_t window = call.integer("window");
    TORCH_CHECK_VALUE(window > 0, op, "(): window must be at least 1, but is ", window);
    if (call["min_periods"].isNone()) min_periods = window;
    TORCH_CHECK_VALUE(min_periods <= window, op, "(): min_periods must be at most the window, ",
                      window, ", but is ", min_periods);
    after = call.flag("center") ? (window - 1) / 2 : 0;
    before = window - 1 - after;
  } else if (!call["alpha"].isNone()) {
    reach = Reach::Ewm;
    const double alpha = call["alpha"].toDouble();
    TORCH_CHECK_VALUE(0 < alpha && alpha <= 1, op,
                      "(): alpha must be above 0 and at most 1, but is ", alpha);
    TORCH_CHECK_VALUE(ewm_has(statistic), op, "(): ewm has no ", kNames[size_t(statistic)]);
    TORCH_CHECK_VALUE(
        call.flag("adjust") || statistic != Statistic::Sum, op,
        "(): adjust must be True: without it the weights add up to 1, and give the mean");
    // A variance needs room below that for its squares.
    const double least = alpha == 1 ? 0 : is_linear(statistic) ? 0x1p-990 : 0x1p-600;
    decay = {alpha, call.flag("adjust"), call.flag("ignore_na"), least};
    min_periods = std::max<int64_t>(min_periods, 1);
  }
  const bool counts = statistic == Statistic::Count;
  moving = {.statistic = statistic,
            .min_periods = counts ? 0 : double(min_periods),
            .skips_nan = counts || call.flag("skipna"),
            .correction = call.real("correction"),
            .bias = call.flag("bias")};
  if (reach != Reach::Ewm && takes_correction(statistic))
    moving.min_periods = std::max(moving.min_periods, std::floor(moving.correction) + 1);
}

void for_ops(c10::function_ref<void(const std::string&, Reach, Statistic)> f) {
  for (size_t number = 0; number < kNames.size(); ++number) {
    const auto statistic = Statistic(number);
    f(c10::str("rolling_", kNames[number]), Reach::Rolling, statistic);
    f(c10::str("expanding_", kNames[number]), Reach::Expanding, statistic);
    if (ewm_has(statistic)) f(c10::str("ewm_", kNames[number]), Reach::Ewm, statistic);
  }
}

void slide(const RollingCall& call, int64_t dim, at::TensorList inputs, const Tensor& extra,
           at::TensorList results) {
  Planner planner(inputs[0], dim);
  if (inputs[1].defined()) planner.read(Moving::kOther, inputs[1]);
  extra.defined() ? planner.read(Moving::kStepInput, extra)
                  : planner.number_elements(Moving::kStepInput, results[0].sizes());
  planner.write(results);
  if (results[0].dim() > 0) planner.set_length(dim, results[0].size(dim));
  Device(inputs[0]).run(call, planner.finish());
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  for_ops([&](const std::string& name, Reach reach, Statistic statistic) {
    Traits traits{.name = name,
                  .arguments = arguments_of(reach, statistic),
                  .extent = reach == Reach::Rolling ? Extent::Stencil : Extent::Scan,
                  .defaults = {{"correction", 1}},
                  .decomposition = decomposition};
    if (takes_pairs(statistic)) traits.partner = "other", traits.broadcasts = {"self", "other"};
    define_op(library, std::move(traits),
              reach == Reach::Rolling ? describe_as<Rolling>() : describe_as<SoFar>());
  });
}

}  // namespace dimwise::moving
