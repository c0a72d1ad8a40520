// Turns each op's traits, and each row of the table of statistics, into a dict for Python.
#include "python/traits.h"

#include <pybind11/stl.h>

#include "glue/call/registry.h"
#include "glue/forms/states.h"
#include "ops/extents/extents.h"

namespace dimwise {
namespace {

// In the order of their enums.
constexpr const char* kExtents[] = {"reduce",    "scan",    "stencil", "elementwise",
                                    "normalise", "adjoint", "group",   "stream"};
constexpr const char* kForms[] = {"functional", "out", "in_place", "state"};
constexpr std::array kOptions{"none",     "correction",         "bias",
                              "quantile", "correction and eps", "rank"};
constexpr std::array kResultTypes{"count", "index", "element", "total", "average", "float", "rank"};

py::tuple names_of_extents(unsigned kinds) {
  py::list names;
  for (unsigned kind = 1; kind <= kinds; kind *= 2) {
    if (kinds & kind) names.append(extents::name_of(ExtentKind(kind)));
  }
  return names;
}

py::dict fields_of(const Operator& op) {
  const Traits& traits = op.traits;
  const std::string& overload = op.handle.schema().overload_name();
  py::dict fields, defaults;
  for (const auto& [argument, value] : traits.defaults) defaults[argument] = value;

  fields["name"] = op.name() + (overload.empty() ? "" : "." + overload);
  fields["extent"] = kExtents[size_t(traits.extent)];
  if (const py::tuple kinds = names_of_extents(traits.extent_kinds); !kinds.empty())
    fields["extent_kind"] = kinds.size() == 1 ? py::str(kinds[0]) : py::str("moving");
  fields["statistic"] = traits.method;
  if (traits.halo == Halo::Window) fields["halo"] = "window";
  fields["results"] = py::tuple(py::cast(traits.results));
  fields["form"] = kForms[size_t(op.form)];
  if (op.form != Form::Functional) fields["original"] = traits.name;
  if (op.has_state()) fields["state_overload"] = state_overload(traits.name);
  fields["is_private"] = traits.is_private() || op.form == Form::State;
  fields["selects"] = traits.selects;
  fields["skips_nan"] = traits.skips_nan;
  fields["takes_root"] = traits.takes_root;
  fields["runs_backwards"] = traits.runs_backwards;
  fields["empty_dim_means_no_dims"] = traits.empty_dim_means_no_dims;
  fields["drops_dim"] = traits.drops_dim;
  fields["defaults"] = defaults;
  fields["out_sets_dtype"] = traits.out_sets_dtype;
  fields["subject"] = python_name(traits.subject);
  fields["partner"] = traits.partner;
  py::list broadcasts;
  for (const char* argument : traits.broadcasts) broadcasts.append(python_name(argument));
  fields["broadcasts"] = py::tuple(broadcasts);
  fields["per_slice"] = traits.per_slice;
  fields["numbers"] = py::tuple(py::cast(traits.numbers));
  fields["in_torch"] = traits.in_torch;
  if (op.form == Form::InPlace) fields["in_torch"] = std::string("Tensor.") + op.name();
  fields["binary"] = traits.binary;
  fields["routed_as"] = traits.routed_as;
  fields["decomposes_in_cpp"] = op.form == Form::Functional && traits.decomposition;
  return fields;
}

}  // namespace

py::list traits_of_operators() {
  py::list all;
  for (const Operator& op : operators()) all.append(fields_of(op));
  return all;
}

py::list statistics() {
  using namespace py::literals;
  py::list all;
  for (const StatisticRow& row : kStatistics) {
    all.append(py::dict("name"_a = row.name, "number"_a = int(row.statistic),
                        "extents"_a = names_of_extents(row.extents), "inputs"_a = row.inputs.count,
                        "option"_a = kOptions.at(size_t(row.option)),
                        "result"_a = kResultTypes.at(size_t(row.result)),
                        "has_gradient"_a = row.gradient != GradientForm::None,
                        "min_count"_a = row.min_count, "scan"_a = row.scan));
  }
  return all;
}

}  // namespace dimwise
