// What the formulas of the scans share.
//
// The tangent of a scan obeys a linear recurrence, dy[t] = a[t] dy[t-1] + scale[t] dx[t]. A family
// gives a and the scale. Forward mode runs that recurrence, and backward its transpose. Neither
// divides.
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
  // The step of the part that comes next which follows those of x. Zeros at the end of the line.
  Tensor step_after(const Tensor& x) const;

  // Each element moves one step on, and the first step becomes 0.
  Tensor delayed(const Tensor& x) const;
  // Zeros as long as `like`, but for `step` at the end.
  Tensor ending_in(const Tensor& step, const Tensor& like) const;
  // These broadcast to `like`.
  Tensor positions(const Tensor& like) const;
  Tensor is_first(const Tensor& like) const;

  // h = a h + b.
  Tensor recur(const Tensor& a, const Tensor& b, const OptionalTensor& initial = {}) const;
  // For h = a h + scale b, the gradient of b from that of h.
  Tensor adjoint(const Tensor& a, const Tensor& grad, const Tensor& scale) const;
};

struct Linearised {
  Tensor a, scale;
};

using Linearise = Linearised (*)(const Arguments& call, const Line& line);

// By a ScanAdjoint.
ByArgument scan_backward(const char* adjoint_op, const Record& call, const Tensor& grad);
Results linearised_forward(const Linearised& recurrence, const Record& call,
                           const ByArgument& tangents);

template <Linearise Of>
Results scan_forward(const Record& call, const ByArgument& tangents) {
  return linearised_forward(Of(call, Line(call, call.rank())), call, tangents);
}

}  // namespace dimwise
