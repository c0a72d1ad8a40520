// Runs a DiffCall: as a stencil for a low order, and otherwise by repeated passes over a buffer.
#include "ops/diff/stencil.h"
#include "ops/engines.h"

#ifdef DIMWISE_GPU
#include "ops/diff/repeated_cuda.h"
#else
#include "ops/diff/repeated_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {
namespace {

// Orders up to 4 are stencils, and higher orders do not fit in registers. To keep the build short,
// rare types have a stencil for order 1 only. Complex types are rare on a CPU with vectors, where
// with_complex_as_real() usually turns them into real ones.
template <class T>
void differences(const DiffCall& call, const Plan& plan, Context& context) {
  constexpr bool kIsRare =
      is_one_of<T, uint16_t, uint32_t, uint64_t> || (is_complex<T> && kHasVectors);
  const JoinedLine line(call);
  if (call.order == 1) return apply(Diff<T, 1>{line, call.negated}, plan, context);
  if constexpr (!kIsRare) {
    if (call.order == 2) return apply(Diff<T, 2>{line, call.negated}, plan, context);
    if (call.order == 3) return apply(Diff<T, 3>{line, call.negated}, plan, context);
    if (call.order == 4) return apply(Diff<T, 4>{line, call.negated}, plan, context);
  }
  repeated_diff<DiffElement<T>>(call, plan, context);
}

}  // namespace

void run(const DiffCall& given, const Plan& whole, Context& context) {
  with_complex_as_real(given, whole, [&](const DiffCall& call, const Plan& plan) {
    with_type(AllTypes{}, call.dtype, [&]<class T>() { differences<T>(call, plan, context); });
  });
}

}  // namespace dimwise::DIMWISE_TARGET
