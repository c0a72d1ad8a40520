// The kernels of linear_recurrence: scans that take terms and factors and give the recurrence or
// its transpose, and a GPU's kernel for all of its gradients.
#include "ops/gpu_adjoint.h"
#include "ops/recurrence/call.h"
#include "ops/recurrence/transpose.h"

namespace dimwise::DIMWISE_TARGET {

namespace {

template <template <class, class> class Kind, class Call>
void recur(const Call& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
    // Factors wider than 32 bits, such as a Python number, are not rounded to the terms' precision.
    size_of(call.factors) <= 4 ? scan(Kind<T, T>{}, {}, plan, context)
                               : scan(Kind<T, ComputeType<T>>{}, {}, plan, context);
  });
}

}  // namespace

void run(const RecurrenceCall& call, const Plan& plan, Context& context) {
  if (!call.exclusive) return recur<RecurrenceFromInitial>(call, plan, context);
  with_wide_type(Types<Complex128, double>{}, call.dtype,
                 [&]<class T>() { scan(RecurrenceBeforeEachStep<T, T>{}, {}, plan, context); });
}

void run(const RecurrenceAdjointCall& call, const Plan& plan, Context& context) {
  recur<RecurrenceAdjoint>(call, plan, context);
}

void run(const RecurrenceGradientsCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
    const auto differentiate = [&]<class A>() {
      scan_adjoint(RecurrenceGradients<T, A>{{}, {}, call.of_factors}, call.options, plan, context);
    };
    size_of(call.factors) <= 4 ? differentiate.template operator()<T>()
                               : differentiate.template operator()<ComputeType<T>>();
  });
}

}  // namespace dimwise::DIMWISE_TARGET
