// Defines median, kthvalue and quantile of whole slices, of groups and of windows: checks the
// arguments, describes the results, and launches the calls in call.h.
#include "ops/select/op.h"

#include <ATen/ops/full.h>

#include "glue/call/map.h"
#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"
#include "ops/group/op.h"
#include "ops/moving/bounds.h"

namespace dimwise::selection {
namespace {

void check_is_ordered(const Meta& meta) {
  TORCH_CHECK_NOT_IMPLEMENTED(!meta.self().is_complex(), meta.op, "(): input must be real, since ",
                              meta.self().scalar_type(), " numbers have no order");
}

// A quantile of integers can be a fraction or NaN, and float32 would round large ones.
at::ScalarType quantile_dtype(const Arguments& call, at::ScalarType elements) {
  return moving::dtype_of_results(call, is_integral(elements) ? at::kDouble : elements);
}

// The checked `q` and `interpolation` of a call.
class Quantiles {
 public:
  Quantiles(const Arguments& call, Meta& meta)
      : op_(meta.op), gives_taps_(call.traits().is_private()), fraction_(fraction_of(call)) {
    constexpr std::array<std::string_view, 5> kNames{"linear", "lower", "higher", "midpoint",
                                                     "nearest"};
    const bool is_unsnapped = gives_taps_ && interpolation_of(call) == kUnsnapped;
    snaps_ = !is_unsnapped && !call["q"].isNone();
    const auto* const name =
        is_unsnapped ? kNames.begin() : std::ranges::find(kNames, interpolation_of(call));
    TORCH_CHECK(name != kNames.end(), op_,
                "() interpolation must be one of linear, lower, higher, midpoint or nearest, but "
                "got ",
                interpolation_of(call));
    interpolation_ = Interpolation(name - kNames.begin());
    TORCH_CHECK(0 <= fraction_ && fraction_ <= 1, op_, "() q must be in the range [0, 1] but got ",
                fraction_);
    check_is_ordered(meta);
    if (!call["q_dtype"].isNone()) dtype_of_fraction_ = call["q_dtype"].toScalarType();
    if (!call["q"].isTensor()) return;

    q_ = call.tensor("q");
    meta.add_input("q", call.tensor("q"));
    TORCH_CHECK(q_.dim() <= 1, op_, "() q must be a scalar or 1D tensor, but has shape ",
                q_.sym_sizes());
    TORCH_CHECK(q_.is_floating_point(), op_, "() q must have a floating dtype, but is ",
                q_.scalar_type());
    meta.leading_dims = q_.dim();
    if (!is_readable(q_)) return;
    const Tensor all = fractions();
    for (const double q : c10::ArrayRef(all.const_data_ptr<double>(), all.numel()))
      TORCH_CHECK(0 <= q && q <= 1, op_, "() q values must be in the range [0, 1] but one is ", q);
  }

  void add_results(Meta& meta, at::SymDimVector sizes, at::ScalarType dtype) const {
    if (meta.leading_dims > 0) sizes.insert(sizes.begin(), q_.sym_size(0));
    meta.results.push_back({sizes, dtype});
    if (gives_taps_)
      meta.results.append({{sizes, at::kLong}, {sizes, at::kLong}, {sizes, at::kDouble}});
  }

  // A tensor `q`, or an undefined one if `q` is a number. A GPU's kernels convert and check it.
  Tensor fractions() const {
    if (!q_.defined()) return {};
    return (q_.is_cpu() ? q_.detach().to(at::kDouble).resolve_neg() : q_.detach()).contiguous();
  }

  Ranking ranking(const Tensor& x, bool skips_nan) const {
    const double of_q = unit_roundoff(q_.defined() ? q_.scalar_type() : dtype_of_fraction_);
    return {.dtype = key_dtype(x.scalar_type()),
            .nan_rule = skips_nan ? NanRule::IsSkipped : NanRule::Wins,
            .interpolation = interpolation_,
            .layers = q_.defined() ? q_.numel() : 1,
            .fraction = fraction_,
            .rounding = snaps_ ? of_q + unit_roundoff(at::kDouble) : 0};
  }

 private:
  const char* op_;
  bool gives_taps_, snaps_;
  double fraction_;
  at::ScalarType dtype_of_fraction_ = at::kDouble;  // The dtype that the caller rounded `q` to.
  Interpolation interpolation_;
  Tensor q_;
};

class OfSlices : public Call {
 protected:
  OfSlices(const Arguments& arguments, const char* op)
      : Call(op, arguments.self()), skips_nan(arguments.skips_nan()) {
    along = arguments.reduced_dims(self().dim());
    sizes = shape_from_dim_mask(self().sym_sizes(), along, arguments.flag("keepdim"));
    aten_overload = arguments.op().schema().overload_name().c_str();
  }

  const Tensor& self() const { return meta.self(); }

  void select(const Ranking& ranking, const Tensor& fractions, at::TensorList results) const {
    Groups whole{.count = 1};
    Results first;
    for (const Tensor& result : results) {
      if (meta.leading_dims > 0)
        whole.layer_stride.of[output_slot(int(first.size()))] = result.stride(0);
      first.push_back(meta.leading_dims > 0 ? result[0] : result);
    }
    Planner planner(self(), along);
    planner.write(first);
    Plan& plan = planner.finish(/*keeps_order=*/results.size() > 1);
    if (fractions.defined())
      plan.operands[Ranking::kFractions] = operand_of(fractions, fractions.const_data_ptr());
    whole.steps = plan.length;
    Device(self()).run(SelectCall{whole, ranking}, plan);
  }

  at::SymDimVector sizes;
  bool skips_nan;
};

// Errors name the public function that a private op serves.
const char* public_name(const Arguments& call) {
  return !call.traits().is_private() ? call.name() : call.skips_nan() ? "nanmedian" : "median";
}

// The lower of the middle elements, or the k-th least. Only a private op leaves out its index.
class Element final : public OfSlices {
 public:
  explicit Element(const Arguments& arguments)
      : OfSlices(arguments, public_name(arguments)), k_(arguments["k"].toOptional<c10::SymInt>()) {
    check_is_ordered(meta);
    meta.results.push_back({sizes, self().scalar_type()});
    if (arguments.traits().is_private()) return;
    meta.results.push_back({sizes, at::kLong});

    zero_numel_check_dims(meta.op, self().sym_sizes(), along);
    if (!k_) return;
    const at::DimVector dims = dims_in(along, self().dim());
    c10::SymInt length = 1;
    for (const int64_t d : dims) length *= self().sym_size(d);
    TORCH_SYM_CHECK(k_->sym_ge(1).sym_and(k_->sym_le(length)), meta.op,
                    "(): selected number k out of range for dimension ", dims.empty() ? 0 : dims[0],
                    ": it must be from 1 to ", length, ", but is ", *k_);
  }

  void take_outs(at::TensorList outs) override {
    TORCH_CHECK(!k_ || !outs[0].is_same(self()), meta.op,
                "(): unsupported operation: out is the input; write to a clone instead");
    Call::take_outs(outs);
  }

  void run(at::TensorList results) const override {
    // As in torch, an integer median of nothing is what a cast makes of NaN.
    if (self().numel() == 0) return void(results[0].copy_(at::full({}, NAN, at::kFloat)));
    const NanRule rule = k_ ? NanRule::IsHighest : skips_nan ? NanRule::IsSkipped : NanRule::Wins;
    select({.dtype = key_dtype(self().scalar_type()),
            .nan_rule = rule,
            .rank = k_.value_or(0).expect_int() - 1},
           {}, results);
  }

 private:
  std::optional<c10::SymInt> k_;
};

class SliceQuantile final : public OfSlices {
 public:
  explicit SliceQuantile(const Arguments& arguments)
      : OfSlices(arguments, arguments.name()), quantiles_(arguments, meta) {
    TORCH_CHECK(!TORCH_GUARD_OR_FALSE(self().sym_numel().sym_eq(0)), meta.op,
                "() input tensor must be non-empty, but has shape ", self().sym_sizes());
    quantiles_.add_results(meta, sizes, quantile_dtype(arguments, self().scalar_type()));
  }

  void run(at::TensorList results) const override {
    select(quantiles_.ranking(self(), skips_nan), quantiles_.fractions(), results);
  }

 private:
  Quantiles quantiles_;
};

class GroupQuantile final : public group::GroupedCall {
 public:
  explicit GroupQuantile(const Arguments& arguments)
      : GroupedCall(arguments), quantiles_(arguments, meta) {
    quantiles_.add_results(meta, grouping.per_group,
                           quantile_dtype(arguments, expanded.scalar_type()));
  }

  void run(at::TensorList results) const override {
    Ranking ranking = quantiles_.ranking(expanded, call.flag("skipna"));
    ranking.has_gaps = true;
    if (!call["fill_value"].isNone()) ranking.filler = call.real("fill_value");
    group::GroupPlan plan(grouping, expanded, expanded);
    for (size_t k = 0; k < results.size(); ++k) plan.per_group(output_slot(int(k)), results[k]);
    plan.select(ranking, quantiles_.fractions());
  }

 private:
  Quantiles quantiles_;
};

class RollingQuantile final : public CallAlongDim {
 public:
  explicit RollingQuantile(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()),
        quantiles_(arguments, meta),
        settings_(arguments),
        call_(arguments) {
    moving::describe_bounds(arguments, meta, dim_);
    quantiles_.add_results(meta, at::SymDimVector(meta.self().sym_sizes()),
                           quantile_dtype(arguments, meta.self().scalar_type()));
  }

  void run(at::TensorList results) const override {
    const Tensor& x = meta.self();
    Ranking ranking = quantiles_.ranking(x, settings_.spec.skips_nan);
    if (ranking.dtype != DType::Float) ranking.dtype = DType::Double;
    ranking.fewest = std::max(int64_t(std::min(settings_.spec.min_periods, 0x1p62)), int64_t{1});
    ranking.has_gaps = true;
    Planner planner(x, dim_);
    planner.write(results);
    const Plan& plan = planner.finish();
    if (!settings_.has_bounds)
      return Device(x).run(SlidingSelectCall{ranking, settings_.window(plan.length)}, plan);
    const moving::Bounds bounds(call_);
    Device(x).run(SlidingSelectCall{ranking, {}, bounds.ranges()}, plan);
  }

 private:
  Quantiles quantiles_;
  moving::Settings settings_;
  const Arguments& call_;
};

template <bool SkipsNan>
struct WholeMedian {
  static constexpr const char *kName = SkipsNan ? "nanmedian" : "median",
                              *kPrivate = SkipsNan ? "_nanmedian" : "_median";

  static Tensor functional(const Tensor& self, bool keepdim) {
    return invoke(kPrivate, {self, {}, keepdim})[0];
  }

  static Tensor& into(const Tensor& self, bool keepdim, Tensor& out) {
    check_out_dtype(kName, out, self.scalar_type());
    // amax of one element copies it, and checks and resizes `out` as every other op does.
    invoke("amax", {functional(self, keepdim), {}, keepdim, {}, out}, "out");
    return out;
  }

  static void define(torch::Library& library) {
    const std::string name = kName, indexed = name + ".dim";
    const Traits shared{
        .name = name, .extent = Extent::Reduce, .selects = true, .skips_nan = SkipsNan};
    const Traits& whole = declare(shared);
    const std::string arguments = "(Tensor self, *, bool keepdim=False";
    define_composite<functional>(library, whole, name + arguments + ") -> Tensor");
    define_composite<into>(library, whole,
                           name + ".out" + arguments + ", Tensor(a!) out) -> Tensor(a!)");

    Traits traits = shared;
    traits.name = kPrivate, traits.arguments = kReductionArguments;
    traits.routes = {{name, if_not_bool, name}};
    define_op<Element>(library, traits);

    traits = shared;
    traits.name = indexed, traits.arguments = "Tensor self, int[1] dim, bool keepdim=False";
    traits.results = {"values", "indices"};
    traits.routes = {{indexed + " " + indexed + "_values", if_not_bool}};
    define_op<Element>(library, traits);
  }
};

bool if_torch_takes_the_dtypes(const Arguments& call) {
  const at::ScalarType dtype = call.self().scalar_type();
  return (dtype == at::kFloat || dtype == at::kDouble) &&
         (!call["q"].isTensor() || call.tensor("q").scalar_type() == dtype);
}

// The results of the private op that takes a quantile's arguments and also gives the elements that
// it taps.
const std::vector<const char*> kRankedResults{"value", "low", "high", "weight"};

// `name` is "quantile" or "quantile.scalar". Returns the op's traits.
Traits define_quantile_of_slices(torch::Library& library, const std::string& name,
                                 bool q_is_number) {
  const auto routes = [&](const std::string& aten) -> std::vector<Route> {
    return {{c10::str(aten, " ", aten, q_is_number ? "_out" : ".out"), if_torch_takes_the_dtypes}};
  };
  Traits traits{.name = name,
                .arguments = c10::str("Tensor self, ", q_is_number ? "float" : "Tensor",
                                      " q, int[1]? dim=None, bool keepdim=False, *, "
                                      "str interpolation=\"linear\""),
                .extent = Extent::Reduce,
                .selects = true,
                .autocast = {c10::DispatchKey::AutocastCPU},
                .routes = routes(name)};
  if (!q_is_number) traits.unbatched = {"q"};
  define_op<SliceQuantile>(library, traits);
  Traits skipping = skipping_nan(traits, routes("nan" + name));
  skipping.autocast = traits.autocast;
  define_op<SliceQuantile>(library, std::move(skipping));
  return traits;
}

static_assert(std::ranges::count(kStatistics, Algorithm::Select, &StatisticRow::algorithm) == 2,
              "this file would compute a new row as a quantile");

void define_quantiles_of(torch::Library& library, ExtentKind kind, const char* ranked,
                         const Describe& describe) {
  extents::define_statistics(library, kind, Algorithm::Select, [&](const StatisticRow&) {
    return extents::Implementation{.describe = describe, .differentiable_form = as_ranked};
  });
  const Traits quantile = extents::traits_of(kind, row_of(Statistic::Quantile));
  define_op(library, private_form(quantile, ranked, "", kRankedResults), describe);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  WholeMedian<false>::define(library);
  WholeMedian<true>::define(library);
  define_op<Element>(library,
                     {.name = "kthvalue",
                      .arguments = "Tensor self, SymInt k, int[1] dim=-1, bool keepdim=False",
                      .extent = Extent::Reduce,
                      .results = {"values", "indices"},
                      .selects = true,
                      .routes = {{"kthvalue kthvalue.values", if_not_bool}}});
  const Traits quantile = define_quantile_of_slices(library, "quantile", false);
  define_quantile_of_slices(library, "quantile.scalar", true);
  define_op<SliceQuantile>(
      library, private_form(quantile, "_ranked", ", bool skip_nan=False", kRankedResults));
  define_quantiles_of(library, kGroup, "_group_ranked", describe_as<GroupQuantile>());
  define_quantiles_of(library, kRolling, "_rolling_ranked", describe_as<RollingQuantile>());
}

}  // namespace dimwise::selection
