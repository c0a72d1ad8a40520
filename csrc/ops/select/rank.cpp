// Defines rank, group_rank and rolling_rank: checks the arguments, describes the results, and
// launches the calls in call.h.
#include "ops/select/rank.h"

#include "glue/autograd/adjoint.h"
#include "glue/forms/variants.h"
#include "ops/group/composed.h"
#include "ops/moving/bounds.h"
#include "ops/select/op.h"

namespace dimwise::selection {
namespace {

// float32 holds every rank of a line of up to 2^23 steps, which a 16-bit float would not.
void add_ranks(const Arguments& call, Meta& meta) {
  const at::ScalarType own = meta.self().scalar_type();
  TORCH_CHECK_NOT_IMPLEMENTED(!at::isComplexType(own), meta.op, "(): input must be real, since ",
                              own, " numbers have no order");
  const bool is_wide = own == at::kDouble || is_integral(own);
  meta.add_result_like_self(moving::dtype_of_results(call, is_wide ? at::kDouble : at::kFloat));
}

// The CPU's kernels hold twice a rank in an integer of the keys' size.
RankRule for_length(RankRule rule, int64_t length) {
  if (rule.keys.dtype == DType::Float && length >= 1 << 29) rule.keys.dtype = DType::Double;
  return rule;
}

void launch_ranks(const auto& kernel, const Tensor& x, int64_t dim, const Tensor& result) {
  Planner planner(x, dim);
  planner.write(result);
  Device(x).run(kernel, planner.finish());
}

class RankOfLines final : public CallAlongDim {
 public:
  explicit RankOfLines(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()),
        call_(arguments),
        rule_(rank_rule_of(arguments)) {
    add_ranks(arguments, meta);
  }

  void run(at::TensorList results) const override {
    const Tensor& x = meta.self();
    if (!x.is_cpu()) return void(results[0].copy_(ranks_by_sorting(call_)));
    const int64_t length = x.dim() > 0 ? x.size(dim_) : 1;
    launch_ranks(RankCall{for_length(rule_, length), {nullptr, 1, length}, nullptr, NAN}, x, dim_,
                 results[0]);
  }

 private:
  const Arguments& call_;
  RankRule rule_;
};

class RankInGroups final : public group::GroupedCall {
 public:
  explicit RankInGroups(const Arguments& arguments)
      : GroupedCall(arguments),
        rule_(rank_rule_of(arguments)),
        filler_(group::filler_of(arguments, at::kDouble, {NAN, 0}).real) {
    add_ranks(arguments, meta);
  }

  void run(at::TensorList results) const override {
    if (!expanded.is_cpu()) return void(results[0].copy_(ranks_by_sorting(call)));
    const auto [offsets, order] = grouping.sorted();
    const int64_t length = grouping.steps.expect_int();
    const RankCall kernel{for_length(rule_, length),
                          {offsets.const_data_ptr<int64_t>(), offsets.numel() - 1, length},
                          order.defined() ? order.const_data_ptr<int64_t>() : nullptr,
                          filler_};
    if (grouping.dims.size() == 1)
      return launch_ranks(kernel, expanded, grouping.dims[0], results[0]);
    const group::SameGroups groups(call, expanded.sym_sizes());
    const Tensor lines = groups.flat(expanded);
    const Tensor ranks =
        allocate({at::SymDimVector(lines.sym_sizes()), results[0].scalar_type()}, lines);
    launch_ranks(kernel, lines, lines.dim() - 1, ranks);
    results[0].copy_(groups.unflat(ranks));
  }

 private:
  RankRule rule_;
  double filler_;
};

class RankInWindows final : public CallAlongDim {
 public:
  explicit RankInWindows(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()),
        call_(arguments),
        settings_(arguments),
        rule_(rank_rule_of(arguments)) {
    TORCH_CHECK_VALUE(rule_.method <= RankRule::Max, meta.op,
                      "(): method must be 'average', 'min' or 'max' in a window, but is '",
                      arguments["method"].toStringView(), "'");
    rule_.keys.fewest = int64_t(std::clamp(settings_.spec.min_periods, 1., 0x1p62));
    moving::describe_bounds(arguments, meta, dim_);
    add_ranks(arguments, meta);
  }

  void run(at::TensorList results) const override {
    const Tensor& x = meta.self();
    const int64_t length = x.dim() > 0 ? x.size(dim_) : 1;
    std::optional<moving::Bounds> bounds;
    SlidingRankCall kernel{for_length(rule_, length), settings_.window(length)};
    if (settings_.has_bounds) kernel.ranges = bounds.emplace(call_).ranges();
    TORCH_CHECK(
        (bounds ? bounds->ranges().longest : std::min(kernel.window.size(), length)) <= INT32_MAX,
        meta.op, "(): a window may cover at most 2^31 - 1 steps");
    launch_ranks(kernel, x, dim_, results[0]);
  }

 private:
  const Arguments& call_;
  moving::Settings settings_;
  RankRule rule_;
};

template <Tensor (*Ranks)(const Arguments&)>
Results rounded_ranks(const Arguments& call) {
  return {as_described(call, Ranks(call))[0].contiguous()};
}

}  // namespace

RankRule rank_rule_of(const Arguments& call) {
  constexpr std::array<std::string_view, 5> kNames{"average", "min", "max", "first", "dense"};
  const auto* const name = std::ranges::find(kNames, call["method"].toStringView());
  TORCH_CHECK_VALUE(name != kNames.end(), call.name(),
                    "(): method must be 'average', 'min', 'max', 'first' or 'dense', but is '",
                    call["method"].toStringView(), "'");
  const bool skips_nan = call["skipna"].isNone() || call.flag("skipna");
  const at::ScalarType dtype = call.self().scalar_type();
  return {{.dtype = key_dtype(dtype), .nan_rule = skips_nan ? NanRule::IsSkipped : NanRule::Wins},
          RankRule::Method(name - kNames.begin()),
          call.flag("pct"),
          call.flag("descending")};
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<RankOfLines>(library,
                         {.name = "rank",
                          .arguments = c10::str("Tensor self, int dim, *", extents::kRankKeywords),
                          .extent = Extent::Normalise,
                          .selects = true,
                          .decomposition = rounded_ranks<ranks_by_sorting>});
  differentiate(library, {"rank"}, {.constant_results = {0}});
  extents::define_statistics(library, kGroup, Algorithm::Compare, [](const StatisticRow&) {
    return extents::Implementation{
        describe_as<RankInGroups>(), {}, rounded_ranks<ranks_by_sorting>};
  });
  extents::define_statistics(library, kRolling, Algorithm::Compare, [](const StatisticRow&) {
    return extents::Implementation{
        describe_as<RankInWindows>(), {}, rounded_ranks<ranks_by_comparing>};
  });
}

}  // namespace dimwise::selection
