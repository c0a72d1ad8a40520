#include "ops/diff/stencil.h"
#include "ops/engines.h"

#ifdef DIMWISE_GPU
#include "ops/diff/repeated_cuda.h"
#else
#include "ops/diff/repeated_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {
namespace {

// Orders up to 4 are stencils. The rest do not fit in registers.
template <class T>
void differences(const DiffCall& call, const Plan& plan, Context& context) {
  const JoinedLine line(call);
  switch (call.order) {
    case 1:
      return apply(Diff<T, 1>{line, call.negated}, plan, context);
    case 2:
      return apply(Diff<T, 2>{line, call.negated}, plan, context);
    case 3:
      return apply(Diff<T, 3>{line, call.negated}, plan, context);
    case 4:
      return apply(Diff<T, 4>{line, call.negated}, plan, context);
    default:
      return repeated_diff<DiffElement<T>>(call, plan, context);
  }
}

}  // namespace

void run(const DiffCall& given, const Plan& whole, Context& context) {
  with_complex_as_real(given, whole, [&](const DiffCall& call, const Plan& plan) {
    with_type(AllTypes{}, call.dtype, [&]<class T>() { differences<T>(call, plan, context); });
  });
}

}  // namespace dimwise::DIMWISE_TARGET
