// Defines var, std, var_mean, std_mean, nanvar and nanstd, which reduce each slice to its spread
// and perhaps its mean, and the two private ops that autograd uses in their place.
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"
#include "ops/variance/aweights.h"

namespace dimwise {
namespace {

enum class Statistics : uint8_t { Spread, AndMean, Unrounded, Saving };

class Variance final : public Reduction {
 public:
  Variance(const Arguments& arguments, Statistics wanted)
      : Reduction(arguments),
        centre_(arguments.tensor("mean")),
        correction_(arguments.real("correction")),
        takes_root_(arguments.takes_root()) {
    aten_overload = "correction";
    if (centre_.defined()) {
      TORCH_CHECK(self().is_complex() || !centre_.is_complex(), meta.op,
                  "(): mean is complex, but input is real");
      meta.add_broadcast_input("mean", centre_,
                               shape_from_dim_mask(self().sym_sizes(), along, true),
                               "the result's shape with keepdim=True");
    }
    at::ScalarType dtype = weighted_dtype();
    if (const Tensor& aweights = arguments.tensor("aweights"); aweights.defined()) {
      dtype = promoted(dtype, result_dtype(self(), aweights));
      analytic_ = true;
      counts_ = std::exchange(weights_, add_weights(meta, along, "aweights", aweights));
    }
    TORCH_CHECK(!arguments.traits().is_private() || !analytic_ ||
                    (has_both_weights() && !arguments.flag("analytic")),
                meta.op, "(): takes aweights only beside weights that are not analytic");
    analytic_ |= arguments.flag("analytic") && weights_.defined();
    dtype = floating_dtype(dtype);
    widen_for(self().scalar_type());
    widen_for(dtype);
    if (weights_.defined()) widen_for(weights_.scalar_type());

    const at::ScalarType mean = wanted == Statistics::Unrounded ? widest_dtype(dtype) : dtype;
    add_result(c10::toRealValueType(mean));
    if (wanted != Statistics::Spread) add_result(mean);
    if (wanted == Statistics::Unrounded)  // The counts take the slot of a third output.
      has_both_weights() ? add_statistic(2, mean) : add_result(mean);
    if (wanted != Statistics::Saving) return;
    add_statistic(0);
    for (const int k : {1, 2}) add_statistic(k, widest_dtype(dtype));
    // A statistic that backward can do without is left empty.
    const bool is_counted = weights_.defined() || skips_nan_ || centre_.defined();
    for (const int k : {VarianceCall::kCount, VarianceCall::kFreedom, VarianceCall::kScale}) {
      add_statistic(k);
      if (k == VarianceCall::kScale ? !has_float64_weights() : !is_counted)
        meta.results.back().sizes.emplace_back(0);
    }
  }

  void run(at::TensorList results) const override {
    if (has_both_weights() && self().is_cpu()) return run_with_both_weights(results);
    warn_of_no_freedom();
    // A GPU's kernel asserts that no weight is negative.
    if (!weights_.defined() || !self().is_cpu()) return Reduction::run(results);
    // The CPU's kernel gives NaN for a negative weight, so the signs are checked only after a
    // result that is not finite. With `out` they are checked first, so that an error leaves `out`
    // unchanged.
    if (arguments_.form() == Form::Out) check_signs();
    Reduction::run(results);
    if (std::isfinite(*invoke("_norm", {results[0], 1})[0].const_data_ptr<double>())) return;
    if (arguments_.form() != Form::Out) check_signs();
    if (!analytic_) warn_of_light_weights();
  }

  void check_has_state() const override {
    TORCH_CHECK_NOT_IMPLEMENTED(!has_both_weights(), meta.op,
                                "(): has no state with both weights and aweights");
  }

  void finish(const Tensor& state, at::TensorList results) const override {
    warn_of_no_freedom();
    Reduction::finish(state, results);
  }

  void take_outs(at::TensorList outs) override {
    widen_for_outs(outs);
    // run() checks the signs too, but only after `out` has been resized.
    if (!weights_.defined() || meta.any_input(std::not_fn(is_readable))) return;
    const auto is_resized = [&](const Tensor& out) {
      return out.sym_sizes() != at::SymIntArrayRef(meta.results[0].sizes);
    };
    if (std::ranges::any_of(outs, is_resized)) check_signs();
  }

 private:
  const char* public_name() const { return takes_root_ ? "std" : "var"; }
  bool has_both_weights() const { return counts_.defined(); }
  bool has_float64_weights() const {
    return std::ranges::any_of(std::array{&weights_, &counts_}, [](const Tensor* weights) {
      return weights->defined() && weights->scalar_type() == at::kDouble;
    });
  }

  void check_signs() const {
    const char* const op = arguments_.traits().is_private() ? public_name() : meta.op;
    if (has_both_weights()) check_not_negative(op, "weights", counts_);
    check_not_negative(op, analytic_ ? "aweights" : "weights", weights_);
  }

  void read_elements(Planner& planner) const override {
    planner.read(VarianceCall::kWeights, weights_);
    planner.read(VarianceCall::kCounts, counts_);
  }

  void read_slices(Planner& planner) const override {
    planner.read(VarianceCall::kCentre, centre_);
  }

  void launch(Plan& plan, Device& device) const override {
    VarianceCall call{element(),  correction_,        takes_root_,
                      skips_nan_, weights_.defined(), analytic_};
    if (call.weighted)
      call.rounding = rounding_of_weights(analytic_ ? at::kDouble : weights_.scalar_type());
    if (has_both_weights())
      call.has_counts = true, call.count_rounding = rounding_of_weights(counts_.scalar_type());
    device.run(call, plan);
  }

  // The CPU's kernel reads one kind of weights, so their product is made a piece at a time.
  void run_with_both_weights(at::TensorList results) const {
    check_signs();
    const Tensor x = with_rank(self(), 1), counts = with_rank(counts_, x.dim());
    const Tensor scale = scale_of_aweights(arguments_, weights_, counts_);
    const at::DimVector reduced = dims_in(along, x.dim()), zeros(x.dim(), 0);
    const at::IntArrayRef dims = reduced, origin = zeros;
    const Tensor none = at::zeros({}, x.options().dtype(at::kDouble));
    const auto state_op = [&](const char* verb, Stack stack, const Tensor& part, const Tensor& w,
                              const c10::IValue& centre = {}) {
      stack.insert(stack.end(),
                   {x.sizes(), origin, part, dims, 0, true, w, centre, takes_root_, skips_nan_});
      return invoke(verb, std::move(stack), "_moments");
    };

    const Tensor states = state_op("_state", {}, x.narrow(dims[0], 0, 0), none)[0];
    for_pieces(x, joint_size(counts, weights_), [&](PartOf part_of) {
      const Tensor part = part_of(x), so_far = part_of(states);
      const Tensor w =
          joint_weights(joint_weights(part_of(weights_), part_of(scale)), part_of(counts));
      const Tensor own = state_op("_state", {}, part, w)[0];
      so_far.copy_(state_op("_merge", {at::stack({so_far, own})}, part, w)[0]);
    });
    const Results moments = state_op("_finish", {states}, x, none, arguments_["mean"]);

    const auto [whole, freedom, has_none] =
        AnalyticWeights::in_pieces(arguments_, counts_, weights_, scale);
    const Tensor factor = replaced(whole / freedom, has_none, skips_nan_ ? NAN : INFINITY);
    moments[0].mul_(takes_root_ ? factor.sqrt() : factor);
    Results found = moments;
    if (results.size() > moments.size()) {  // _saving_variance
      found.insert(found.begin(), {moments[0], moments[1]});
      found.insert(found.end(),
                   {whole, replaced(freedom, has_none, 0), scale.defined() ? scale : none + 1});
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].numel() > 0)
        results[i].copy_(found[i].expand_as(moments[0]).reshape_as(results[i]));
    }
  }

  // This is not in the meta function, where it would put a guard on a symbolic size.
  void warn_of_no_freedom() const {
    if (weights_.defined() || skips_nan_ || double(whole_length()) > correction_) return;
    TORCH_WARN(public_name(),
               "(): degrees of freedom is <= 0. Correction should be strictly less than the "
               "reduction factor, but correction is ",
               correction_, " and each slice has ", whole_length(), " elements.");
  }

  void warn_of_light_weights() const {
    if (correction_ <= 0) return;
    const Tensor sums = dimwise::sum(filling_slices(weights_, self().sym_sizes(), along),
                                     dims_in(along, self().dim()), true, at::kDouble);
    const double least = correction_ * (1 + rounding_of_weights(weights_.scalar_type()));
    for (const double sum : c10::ArrayRef(sums.const_data_ptr<double>(), sums.numel())) {
      if (!(0 < sum && sum <= least)) continue;
      TORCH_WARN(
          public_name(),
          "(): degrees of freedom is <= 0. weights count elements, and those of a slice add up to ",
          sum, " where correction is ", correction_,
          ". For weights that say how much elements matter, such as areas, pass aweights= instead, "
          "or correction=0.");
      return;
    }
  }

  const Tensor& centre_;
  double correction_;
  bool takes_root_;
  bool analytic_ = false;
  Tensor counts_;  // the argument `weights`, if `weights_` holds aweights
};

// The older signature, with `unbiased` in place of `correction`.
void call_unbiased(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Arguments given(op, stack);
  const bool has_out = given.form() == Form::Out;
  Stack arguments{given["self"], given["dim"], int64_t{given.flag("unbiased")}, given["keepdim"]};
  if (has_out) arguments.insert(arguments.end(), {{}, {}, {}, given["out"]});
  replace_arguments(op, stack, invoke(given.name(), std::move(arguments), has_out ? "out" : ""));
}

void define_unbiased(torch::Library& library, const std::string& name, bool takes_root,
                     Statistics wanted) {
  const Traits& traits =
      declare({.name = name + ".unbiased", .extent = Extent::Reduce, .takes_root = takes_root});
  const auto define = [&](const char* suffix, const char* ending) {
    define_composite(
        library, traits,
        c10::str(traits.name, suffix,
                 "(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False", ending),
        [] { return boxed(call_unbiased); });
  };
  if (wanted == Statistics::AndMean) return define("", ") -> (Tensor, Tensor)");
  define("", ") -> Tensor");
  define("_out", ", *, Tensor(a!) out) -> Tensor(a!)");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string weighted =
      "Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False, Tensor? "
      "weights=None";
  const std::string centred = weighted + ", Tensor? mean=None";
  const std::string analytic = ", Tensor? aweights=None";
  const Traits::Default correction{"correction", 1};
  for (const bool takes_root : {false, true}) {
    const std::string name = takes_root ? "std" : "var", with_mean = name + "_mean";
    const std::string overload = name + ".correction";
    const Traits shared{.name = name,
                        .arguments = weighted + analytic,
                        .extent = Extent::Reduce,
                        .takes_root = takes_root,
                        .defaults = {correction},
                        .broadcasts = {"weights", "aweights"}};
    Traits spread = shared;
    spread.arguments = centred + analytic;
    spread.broadcasts.push_back("mean");
    spread.per_slice = "mean";
    spread.routes = {{c10::str(overload, " ", overload, "_out"), if_inexact}};
    define_op<Variance>(library, std::move(spread), Statistics::Spread);
    define_op<Variance>(library, skipping_nan(shared), Statistics::Spread);

    Traits both = shared;
    both.name = with_mean;
    both.results = {"out0", "out1"};
    both.returns_plain_tuple = true;
    both.routes = {{with_mean + ".correction", if_inexact}};
    define_op<Variance>(library, std::move(both), Statistics::AndMean);

    define_unbiased(library, name, takes_root, Statistics::Spread);
    define_unbiased(library, with_mean, takes_root, Statistics::AndMean);
  }
  // _moments gives the spread and the mean in float64, and the mean's rounding error. If
  // `analytic`, its `weights` are aweights. Its argument `aweights` is only for a call with both
  // kinds.
  const Traits moments{
      .name = "_moments",
      .arguments =
          centred + ", bool root=False, bool skip_nan=False, bool analytic=False" + analytic,
      .extent = Extent::Reduce,
      .results = {"spread", "mean", "residual"},
      .defaults = {correction},
      .broadcasts = {"weights", "aweights", "mean"},
      .per_slice = "mean"};
  define_op<Variance>(library, moments, Statistics::Unrounded);
  define_op<Variance>(library,
                      private_form(moments, "_saving_variance", "",
                                   {"rounded_spread", "rounded_mean", "spread", "mean", "residual",
                                    "count", "freedom", "scale"}),
                      Statistics::Saving);
}

}  // namespace dimwise
