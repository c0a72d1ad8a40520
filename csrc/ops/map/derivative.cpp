// The maps are steps of other ops' backward passes. For a second derivative they are spelt out.
#include "glue/autograd/tools.h"

namespace dimwise {
namespace {

Results expand_affine(const Arguments& call) {
  Tensor x = wide(call.self());
  for (const char* part : {"centre", "residual"}) {
    if (call.tensor(part).defined()) x = x - call.tensor(part);
  }
  if (call.tensor("unit").defined()) x = x / call.tensor("unit");
  const Tensor& slope = call.tensor("slope");
  x = replaced(x, slope.eq(0).logical_and(x.isfinite().logical_not()), 0);
  return {plus(x * slope, call.tensor("offset"))};
}

Results expand_softmax(const Arguments& call) {
  const Tensor x = wide(call.self()), real = real_part(x);
  const Tensor& lead = call.tensor("lead");
  const Tensor is_absent = real.eq(-INFINITY),
               is_infinite = real.eq(lead).logical_and(lead.isinf());
  const Tensor gap = replaced(x - lead, is_infinite, 0) - call.tensor("excess");
  return {times_or_zero(replaced(replaced(gap, is_absent, 0).exp(), is_absent, 0),
                        call.tensor("slope"))};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  expand_to_differentiate(library, {"_affine"}, expand_affine);
  expand_to_differentiate(library, {"_softmax"}, expand_softmax);
}

}  // namespace dimwise
