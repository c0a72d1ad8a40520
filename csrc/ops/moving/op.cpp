// Defines rolling_*, expanding_* and ewm_*: checks the arguments, describes the result, and
// launches the calls in call.h.
#include "ops/moving/op.h"

#include "glue/call/map.h"
#include "glue/call/scan.h"
#include "ops/moving/bounds.h"

namespace dimwise::moving {
namespace {

// _moving_adjoint serves all three extents. Its released schema tells them apart only by which of
// `window` and `alpha` it is given.
ExtentKind extent_kind_of(const Arguments& call) {
  const unsigned kinds = call.traits().extent_kinds;
  if (std::has_single_bit(kinds)) return ExtentKind(kinds);
  return !call["window"].isNone() ? kRolling : !call["alpha"].isNone() ? kEwm : kExpanding;
}

// Returns self, with a lazy negation resolved if the kernel is going to read the bits of its
// integers.
Tensor without_lazy_negation(const Arguments& call) {
  const Tensor& self = call.self();
  return self.is_neg() && Settings(call).compares_long_integers(self) ? self.resolve_neg() : self;
}

// What windows and scans share: the checks, and the description of the result.
class MovingOp : protected ExpandedInput {
 protected:
  explicit MovingOp(const Arguments& arguments)
      : ExpandedInput{expand_with(without_lazy_negation(arguments), arguments.tensor("other"))},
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
    const ResultType type = settings_.row.result;
    // These would be integers if they did not have to hold NaN. float64 keeps 53 bits of them.
    if (is_integral(dtype) && (type == ResultType::Total || type == ResultType::Element))
      dtype = at::kDouble;
    dtype = dtype_of_results(arguments, dtype);
    if (settings_.row.gives_int64()) dtype = at::kLong;
    meta.add_result_like_self(dtype);
    result_ = dtype;
  }

  // This may be called only for dtypes that have kernels.
  StatisticSpec for_kernel() const {
    StatisticSpec spec = settings_.spec;
    const bool is_wide = result_ == at::kDouble || result_ == at::kLong;
    spec.dtype = is_wide ? DType::Double : element_for({expanded, other_});
    if (settings_.compares_long_integers(expanded)) spec.dtype = to_dtype(expanded.scalar_type());
    return spec;
  }

  const Tensor& other_;
  Settings settings_;
  at::ScalarType result_{};
};

class WindowOp final : private MovingOp, public CallAlongDim {
 public:
  explicit WindowOp(const Arguments& arguments)
      : MovingOp(arguments), CallAlongDim(arguments, expanded), call_(arguments) {
    describe(arguments, meta);
    describe_bounds(arguments, meta, dim_);
  }

  void run(at::TensorList results) const override {
    const int64_t length = expanded.dim() > 0 ? expanded.size(dim_) : 1;
    const StatisticSpec spec = for_kernel();
    const Tensor x = is_integral(spec.dtype) ? expanded.view(at::kDouble) : expanded;
    const Tensor own = spec.statistic == Statistic::ZScore ? x : Tensor();
    if (settings_.has_bounds) return slide(spec, Bounds(call_), dim_, {x, other_}, own, results);
    slide(spec, settings_.window(length), dim_, {x, other_}, own, results);
  }

 private:
  const Arguments& call_;
};

class ScanOp final : private MovingOp, public Scan {
 public:
  explicit ScanOp(const Arguments& arguments) : MovingOp(arguments), Scan(arguments, expanded) {
    describe(arguments, meta);
  }

 private:
  void read_elements(Planner& planner) const override {
    planner.read(StatisticSpec::kOther, other_);
  }
  void launch(Plan& plan, Device& device) const override {
    const StatisticSpec spec = for_kernel();
    const bool reads_elements = plan.phase != Phase::Merge;
    if (is_integral(spec.dtype) && reads_elements) plan.operands[kInput].dtype = DType::Double;
    settings_.kind == kEwm ? device.run(EwmCall{spec, settings_.decay}, plan)
                           : device.run(ExpandingCall{spec}, plan);
  }
};

}  // namespace

at::ScalarType dtype_of_results(const Arguments& call, at::ScalarType elements) {
  const at::ScalarType dtype = call.dtype().value_or(floating_dtype(elements));
  TORCH_CHECK_TYPE(at::isFloatingType(dtype), call.name(),
                   "(): dtype must be a floating one, which can hold NaN, but is ", dtype);
  return dtype;
}

Settings::Settings(const Arguments& call)
    : row(extents::statistic_of(call)), kind(extent_kind_of(call)) {
  const char* const op = call.name();
  int64_t min_periods = call["min_periods"].toOptional<int64_t>().value_or(0);
  TORCH_CHECK_VALUE(min_periods >= 0, op, "(): min_periods must not be negative, but is ",
                    min_periods);

  if (kind == kRolling) {
    const int64_t window = call.integer("window");
    TORCH_CHECK_VALUE(window > 0, op, "(): window must be at least 1, but is ", window);
    if (call["min_periods"].isNone()) min_periods = window;
    has_bounds = call.tensor("bounds").defined();
    TORCH_CHECK_VALUE(has_bounds || min_periods <= window, op,
                      "(): min_periods must be at most the window, ", window, ", but is ",
                      min_periods);
    halo = extents::window_halo(window, call.flag("center"));
  } else if (kind == kEwm) {
    const double alpha = call["alpha"].toDouble();
    TORCH_CHECK_VALUE(0 < alpha && alpha <= 1, op,
                      "(): alpha must be above 0 and at most 1, but is ", alpha);
    TORCH_CHECK_VALUE(extents_served(row.state) & kEwm, op, "(): ewm has no ", row.name);
    TORCH_CHECK_VALUE(
        call.flag("adjust") || row.statistic != Statistic::Sum, op,
        "(): adjust must be True: without it the weights add up to 1, and give the mean");
    // A variance multiplies weights by each other and by squares, so it needs more of the range
    // left.
    const double min_decay = alpha == 1 ? 0 : row.state == StateKind::Totals ? 0x1p-990 : 0x1p-600;
    decay = {alpha, call.flag("adjust"), call.flag("ignore_na"), min_decay};
    min_periods = std::max<int64_t>(min_periods, 1);
  }
  const bool counts = row.statistic == Statistic::Count;
  spec = {.statistic = row.statistic,
          .min_periods = counts ? 0 : double(min_periods),
          .skips_nan = counts || call.flag("skipna"),
          .correction = call.real("correction"),
          .bias = call.flag("bias"),
          .pass = forward_pass(row),
          .eps = checked_eps(call)};
  // Unequal weights leave even fewer degrees of freedom than the count does.
  if (row.takes_correction())
    spec.min_periods = std::max(spec.min_periods, std::floor(spec.correction) + 1);
}

void slide(const StatisticSpec& spec, const WindowBounds& window, int64_t dim,
           at::TensorList inputs, const Tensor& extra, at::TensorList results) {
  Planner planner(inputs[0], dim);
  planner.read(StatisticSpec::kOther, inputs[1]);
  planner.read(StatisticSpec::kStepInput, extra);
  planner.write(results);
  if (results[0].dim() > 0) planner.set_length(dim, results[0].size(dim));
  Device(inputs[0]).run(RollingCall{spec, window}, planner.finish());
}

double checked_eps(const Arguments& call) {
  const double eps = call["eps"].isNone() ? 0 : call["eps"].toDouble();
  TORCH_CHECK_VALUE(0 <= eps && eps < HUGE_VAL, call.name(),
                    "(): eps must be finite and at least 0, but is ", eps);
  return eps;
}

Describe description_of(ExtentKind kind) {
  return kind == kRolling ? describe_as<WindowOp>() : describe_as<ScanOp>();
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  for (const ExtentKind kind : {kRolling, kExpanding, kEwm}) {
    extents::define_statistics(library, kind, Algorithm::Summarise, [&](const StatisticRow&) {
      return extents::Implementation{description_of(kind), formula(), decomposition};
    });
  }
}

}  // namespace dimwise::moving
