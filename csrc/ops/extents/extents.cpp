// The list of extents, and the generator that crosses it with the table of statistics to define
// ops.
#include "ops/extents/extents.h"

#include "glue/forms/library.h"

namespace dimwise::extents {
namespace {

struct ExtentRow {
  // What all of its ops share. The name is their prefix, and the arguments follow their tensors.
  Traits traits;
  bool takes_fill_value = false;
  bool takes_bounds = false;    // They take the place of the window. See ops/moving/bounds.h.
  bool takes_tensor_q = false;  // Otherwise `q` is a number, and `q_dtype` says how it was rounded.
};

const ExtentRow& extent_row(ExtentKind kind) {
  static const ExtentRow list[] = {
      {.traits = {.name = "rolling",
                  .arguments = "int window, int dim, int? min_periods=None, bool center=False",
                  .extent = Extent::Stencil,
                  .extent_kinds = kRolling,
                  .halo = Halo::Window,
                  .unbatched = {"bounds"}},
       .takes_bounds = true},
      {{.name = "expanding",
        .arguments = "int dim, int min_periods=1",
        .extent = Extent::Scan,
        .extent_kinds = kExpanding}},
      {{.name = "ewm",
        .arguments =
            "int dim, float alpha, bool adjust=True, bool ignore_na=False, int min_periods=0",
        .extent = Extent::Scan,
        .extent_kinds = kEwm}},
      // Beside labels, `offsets` and `order` are the results of _sort_groups, which spare each op
      // from sorting again.
      {.traits = {.name = "group",
                  .arguments = "int[1] dim, SymInt num_groups, Tensor? labels=None, "
                               "Tensor? offsets=None, Tensor? order=None",
                  .extent = Extent::Group,
                  .extent_kinds = kGroup,
                  .unbatched = {"labels", "offsets", "order"}},
       .takes_fill_value = true,
       .takes_tensor_q = true},
  };
  return list[std::countr_zero(unsigned{kind})];
}

// The traits of a public op. `keywords` are its own keyword arguments, each after ", ".
Traits method_traits(ExtentKind kind, const StatisticRow& row, const char* method,
                     const std::string& tensors, const std::string& keywords) {
  Traits traits = traits_of(kind, name_of(kind) + "_" + method, tensors,
                            c10::str("bool skipna=True", keywords.empty() ? "" : ", *", keywords));
  traits.statistic = row.statistic;
  traits.method = method;
  return traits;
}

constexpr const char *kDtypeKeyword = ", ScalarType? dtype=None",
                     *kFillKeyword = ", Scalar? fill_value=None";

// A released schema can gain arguments only at its end, so that is where most ops have `dtype`.
std::string with_dtype(const StatisticRow& row, const std::string& keywords) {
  const bool comes_first = row.casts_elements() || row.algorithm == Algorithm::Normalise;
  return comes_first ? kDtypeKeyword + keywords : keywords + kDtypeKeyword;
}

void define(torch::Library& library, const StatisticRow& row, Traits traits,
            const Implementation& code) {
  const std::string name = traits.name;
  traits.decomposition = code.decomposition;
  define_op(library, std::move(traits), code.describe);
  if (code.differentiable_form)
    return expand_to_differentiate(library, {name.c_str()}, code.differentiable_form);
  differentiate(
      library, {name.c_str()},
      row.gradient == GradientForm::None ? Formula{.constant_results = {0}} : code.formula);
}

}  // namespace

const std::string& name_of(ExtentKind kind) { return extent_row(kind).traits.name; }

Traits traits_of(ExtentKind kind, std::string name, const std::string& tensors,
                 const std::string& options) {
  Traits traits = extent_row(kind).traits;
  traits.name = std::move(name);
  traits.arguments = c10::str(tensors, ", ", traits.arguments, ", ", options);
  traits.defaults = {{"correction", 1}};
  return traits;
}

Traits traits_of(ExtentKind kind, const StatisticRow& row) {
  const ExtentRow& extent = extent_row(kind);
  const bool takes_q = row.option == Option::Quantile;
  std::string tensors = row.takes_pairs() ? "Tensor self, Tensor other" : "Tensor self";
  if (takes_q) tensors += extent.takes_tensor_q ? ", Tensor q" : ", float q";

  constexpr std::array kOfOption{// These are in the order of Option.
                                 "",
                                 ", Scalar? correction=None",
                                 ", bool bias=False",
                                 ", str interpolation=\"linear\"",
                                 kZScoreKeywords,
                                 kRankKeywords};
  std::string keywords = extent.takes_fill_value ? kFillKeyword : "";
  if (!row.gives_int64()) keywords = with_dtype(row, keywords);
  if (takes_q && !extent.takes_tensor_q) keywords += ", ScalarType? q_dtype=None";
  if (extent.takes_bounds) keywords += ", Tensor? bounds=None";

  Traits traits =
      method_traits(kind, row, row.name, tensors, kOfOption.at(size_t(row.option)) + keywords);
  traits.selects = row.algorithm == Algorithm::Select || row.algorithm == Algorithm::Compare;
  traits.drops_dim = traits.extent == Extent::Group &&
                     (row.algorithm == Algorithm::Summarise || row.algorithm == Algorithm::Select);
  if (row.takes_pairs()) traits.partner = "other", traits.broadcasts = {"self", "other"};
  if (takes_q && extent.takes_tensor_q) traits.unbatched.push_back("q");
  return traits;
}

void define_statistics(torch::Library& library, ExtentKind kind, Algorithm algorithm,
                       Implement implement) {
  for (const StatisticRow& row : kStatistics) {
    if ((row.extents & kind) && row.algorithm == algorithm)
      define(library, row, traits_of(kind, row), implement(row));
  }
}

void define_scans(torch::Library& library, ExtentKind kind, Implement implement) {
  for (const StatisticRow& row : kStatistics) {
    if (!row.scan) continue;
    // As in torch, a running extreme gives indices too, and has no `exclusive` or `dtype`.
    const bool gives_indices = row.result == ResultType::Element;
    const std::string keywords = c10::str(
        ", bool reverse=False", gives_indices ? "" : ", bool exclusive=False", kFillKeyword);
    Traits traits = method_traits(kind, row, row.scan, "Tensor self",
                                  gives_indices ? keywords : with_dtype(row, keywords));
    if (gives_indices) traits.results = {"values", "indices"};
    define(library, row, std::move(traits), implement(row));
  }
}

const StatisticRow& statistic_of(const Arguments& call) {
  if (const auto own = call.traits().statistic) return row_of(*own);
  const int64_t number = call.integer("statistic");
  const bool is_summary = 0 <= number && number < std::ssize(kStatistics) &&
                          kStatistics[number].algorithm == Algorithm::Summarise;
  TORCH_CHECK_VALUE(is_summary || (number == int(Statistic::ZScore) && call.position("eps") >= 0),
                    call.name(), "(): there is no statistic ", number);
  return kStatistics[number];
}

}  // namespace dimwise::extents
