// Writes a z-score as (x - mean) / deviation in float64, from the ops of its own extent. That is
// its decomposition. Beside the kernel's values, it also gives the moving z-scores their
// derivatives.
//
// A result that is not defined is cleared before the division and replaced after it. So it passes
// on no gradient, not even the NaN that a loss may send it.
#include <ATen/ops/where.h>

#include "glue/autograd/adjoint.h"
#include "ops/group/composed.h"
#include "ops/zscore/op.h"

namespace dimwise::zscore {
namespace {

// These broadcast to the input. `is_filled` is undefined unless the call has a fill value.
struct Marginals {
  Tensor mean, deviation, is_filled{};
};

Tensor has_too_few(const Arguments& call, const Tensor& count) {
  return (count <= traced::exact_constant(call.real("correction"))) | (count == 0);
}

Marginals of_slices(const Arguments& call, const Tensor& x) {
  const at::DimVector dims = dims_of(call);
  const bool skips = call.flag("skipna");
  // This op would warn of too few degrees of freedom, so the correction is applied here.
  const Results found =
      invoke("_moments", {x, at::IntArrayRef(dims), 0, true, {}, {}, true, skips});
  const Tensor count = dimwise::sum(wide(~x.isnan() | !skips), dims, true);
  const Tensor is_few = has_too_few(call, count);
  const Tensor freedom =
      replaced(count - traced::exact_constant(call.real("correction")), is_few, 1);
  return {found[1], replaced(found[0] * (count / freedom).sqrt(), is_few, NAN),
          call["fill_value"].isNone() ? Tensor() : is_few};
}

Marginals of_extent(const Arguments& call, const Tensor& x) {
  const auto kind = ExtentKind(call.traits().extent_kinds);
  const auto of = [&](const char* statistic) {
    NamedValues given{{"self", x}, {"dtype", {}}};
    if (kind == kGroup) given.push_back({"fill_value", {}});
    return call.pass_to((extents::name_of(kind) + "_" + statistic).c_str(), given)[0];
  };
  if (kind != kGroup) return {of("mean"), of("std")};
  const group::SameGroups groups(call, x.sym_sizes());
  const Tensor count = groups.spread(groups.total(wide(~x.isnan() | !call.flag("skipna"))));
  return {groups.spread(of("mean")), replaced(groups.spread(of("std")), count == 0, NAN),
          call["fill_value"].isNone() ? Tensor() : has_too_few(call, count)};
}

// Returns sqrt(deviation^2 + eps), with no square that could leave the range.
Tensor with_floor(const Tensor& deviation, double eps) {
  if (eps == 0) return deviation;
  const Tensor floor = traced::on_device_of(deviation, traced::exact_constant(std::sqrt(eps)));
  const Tensor unit = deviation.detach().maximum(floor), a = deviation / unit, b = floor / unit;
  return (a * a + b * b).sqrt() * unit;
}

// `values` has the kernel's results, or is undefined.
Tensor composed(const Arguments& call, const Tensor& values) {
  const Tensor x = wide(call.self());
  auto [mean, deviation, is_filled] =
      call.traits().extent_kinds ? of_extent(call, x) : of_slices(call, x);
  const double eps = moving::checked_eps(call);
  Tensor is_defined = is_finite(x) & is_finite(mean) & is_finite(deviation);
  if (eps == 0) is_defined = is_defined & (deviation > 0);
  const Tensor is_undefined = values.defined() ? ~(is_defined & is_finite(values)) : ~is_defined;

  deviation = with_floor(replaced(deviation, is_undefined, 1), eps);
  // The halves of two float64 numbers cannot overflow when they are subtracted.
  const double share = call.self().scalar_type() == at::kDouble ? 0.5 : 1;
  Tensor distance = replaced(share == 1 ? x - mean : (x * share).sub(mean, share), is_undefined, 0);
  if (share != 1) deviation = deviation * share;
  if (!values.defined()) {
    const Tensor found = replaced(distance / deviation, is_undefined, NAN);
    return is_filled.defined() ? replaced(found, is_filled, call.real("fill_value")) : found;
  }

  // The rounding of a float64 mean can be as large as the deviation. The kernel's values lack it.
  if (values.scalar_type() == at::kDouble)
    distance =
        (distance - distance.detach()) + replaced(values, is_undefined, 0) * deviation.detach();
  const Tensor smooth = distance / deviation;
  return values + replaced(smooth - smooth.detach(), is_undefined, 0).to(values.scalar_type());
}

}  // namespace

Results decomposition(const Arguments& call) {
  return {as_described(call, composed(call, {}))[0].contiguous()};
}

Results differentiable_form(const Arguments& call) {
  Stack constants = call.values().vec();
  constants[0] = call.self().detach();
  return {composed(call, call_op(call.op(), std::move(constants))[0])};
}

Tensor times_jacobian(const Arguments& call, const Tensor& vector) {
  const Tensor x = wide(call.self());
  const bool has_groups = call.traits().extent_kinds;
  const auto total = [&](const Tensor& terms) {
    if (!has_groups) return dimwise::sum(terms, dims_of(call), true);
    const group::SameGroups groups(call, x.sym_sizes());
    return groups.spread(groups.total(terms));
  };
  NamedValues given{{"self", x}, {"fill_value", {}}};
  if (has_groups) given.push_back({"dtype", {}});
  const Tensor found = call.pass_to(has_groups ? "group_zscore" : "zscore", given)[0];
  const Tensor deviation = (has_groups ? of_extent(call, x) : of_slices(call, x)).deviation;
  const Tensor is_undefined = ~(is_finite(found) & is_finite(deviation));
  const auto divisor = [&](const Tensor& each) { return replaced(each, is_undefined, 1); };

  const Tensor z = replaced(found, is_undefined, 0), v = replaced(wide(vector), is_undefined, 0);
  const Tensor count = total(wide(~is_undefined));
  const Tensor freedom = count - traced::exact_constant(call.real("correction"));
  const Tensor centred = v - total(v) / divisor(count) - z * (total(z * v) / divisor(freedom));
  return replaced(centred, is_undefined, 0) /
         with_floor(divisor(deviation), moving::checked_eps(call));
}

}  // namespace dimwise::zscore
