// What the derivative formulas of the scans share.
//
// The tangent of a scan obeys a linear recurrence, dy[t] = a[t] dy[t-1] + scale[t] dx[t]. A family
// supplies the coefficients `a` and `scale`. Forward mode runs that recurrence, and backward runs
// its transpose. Neither divides, so zeros need no special case.
#pragma once

#include "glue/autograd/tools.h"

namespace dimwise {

// The dim of a scan, and its direction.
struct Line {
  int64_t dim;
  bool reverse;

  Line(const Arguments& call, int64_t rank);
  Line(int64_t dim, bool reverse) : dim(dim), reverse(reverse) {}

  Line opposite() const { return {dim, !reverse}; }

  // Whether the line starts in this process's part of it.
  bool starts_here(int64_t steps) const;
  // Returns the step that follows this process's part of x, from the next part. At the end of the
  // line it returns zeros.
  Tensor step_after(const Tensor& x) const;

  // Shifts x by one step in the scan's direction, and fills the first step with 0.
  Tensor delayed(const Tensor& x) const;
  // These give each step's index, and whether it starts the scan, in shapes that broadcast to
  // `like`.
  Tensor positions(const Tensor& like) const;
  Tensor is_first(const Tensor& like) const;

  // Solves h[t] = a[t] h[t-1] + b[t].
  Tensor recur(const Tensor& a, const Tensor& b, const OptionalTensor& initial = {}) const;
  // For h[t] = a[t] h[t-1] + scale[t] b[t], returns the gradient of b, given that of h.
  Tensor adjoint(const Tensor& a, const Tensor& grad, const Tensor& scale) const;
};

// Returns exp(exponent - lead), where `lead` is the highest exponent so far. A sum in these units
// has no digit that depends on its size. The result is 1 for a leading +inf, and 0 for -inf or
// where `is_absent`, and its derivatives are finite there.
Tensor exp_in_units(const Tensor& exponent, const Tensor& lead, const Tensor& is_absent = {});

struct Linearised {
  Tensor a, scale;
};

Results linearised_forward(const Linearised& recurrence, const Record& call,
                           const ByArgument& tangents);

}  // namespace dimwise
