// Solves the linear recurrence that a scan's tangent obeys, and its transpose, by calling other
// ops.
#include "glue/autograd/scans.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros_like.h>

namespace dimwise {

Line::Line(const Arguments& call, int64_t rank)
    : dim(maybe_wrap_dim(call.name(), call.integer("dim"), rank)), reverse(call.flag("reverse")) {}

bool Line::starts_here(int64_t steps) const {
  const Part* const part = Part::current();
  return !part || part->origin[dim] == (reverse ? part->whole[dim] - steps : 0);
}

Tensor Line::step_after(const Tensor& x) const {
  const Tensor first = x.narrow(dim, reverse ? -1 : 0, 1);
  if (const Part* const part = Part::current()) {
    const Tensor firsts = part->gather({dim}, first.resolve_conj().contiguous());
    const int64_t next = part->place[dim] + (reverse ? -1 : 1);
    if (0 <= next && next < firsts.size(0)) return firsts[next];
  }
  return first.new_zeros({}).expand_as(first);
}

Tensor Line::delayed(const Tensor& x) const {
  if (x.dim() == 0) return at::zeros_like(x);
  if (const Part* part = Part::current()) return part->delayed(x, dim, reverse);
  at::DimVector padding(2 * (x.dim() - dim), 0);
  padding[padding.size() - (reverse ? 1 : 2)] = 1;
  return at::constant_pad_nd(x, padding).narrow_symint(dim, reverse ? 1 : 0, x.sym_size(dim));
}

Tensor Line::positions(const Tensor& like) const {
  if (like.dim() == 0) return at::zeros_like(like, at::kLong);
  return positions_along(dim, like.sym_size(dim), like.dim(), like.options());
}

Tensor Line::is_first(const Tensor& like) const {
  if (!reverse || like.dim() == 0) return positions(like).eq(0);
  const Part* const part = Part::current();
  return positions(like).eq((part ? c10::SymInt(part->whole[dim]) : like.sym_size(dim)) - 1);
}

Tensor Line::recur(const Tensor& a, const Tensor& b, const OptionalTensor& initial) const {
  return linear_recurrence(a, b, dim, initial, reverse);
}

Tensor Line::adjoint(const Tensor& a, const Tensor& grad, const Tensor& scale) const {
  return invoke("_recurrence_adjoint", {a.conj(), grad, dim, scale.conj(), reverse})[0];
}

Tensor exp_in_units(const Tensor& exponent, const Tensor& lead, const Tensor& is_absent) {
  Tensor is_nothing = exponent.eq(-HUGE_VAL);
  if (is_absent.defined()) is_nothing = is_nothing | is_absent;
  const Tensor is_infinite = exponent.eq(lead) & lead.isinf();
  return replaced(replaced(exponent - lead, is_nothing | is_infinite, 0).exp(), is_nothing, 0);
}

Results linearised_forward(const Linearised& recurrence, const Record& call,
                           const ByArgument& tangents) {
  const Line line(call, call.rank());
  const auto& [a, scale] = recurrence;
  const Tensor given =
      call.results[0].is_complex() ? tangents["self"] : real_part(tangents["self"]);
  const Tensor tangent =
      line.recur(a, times_or_zero(wide(scale), wide(without_skipped(call, given))));
  return {call.flag("exclusive") ? line.delayed(tangent) : tangent};
}

}  // namespace dimwise
