// The kernels of the trapezoid rule: scans over intervals for running integrals, reductions for
// whole ones, and the scans, stencils and sums that give their gradients.
#include "ops/gpu_adjoint.h"
#include "ops/trapezoid/intervals.h"
#include "ops/trapezoid/stencil.h"

#ifdef DIMWISE_GPU
#include "ops/trapezoid/sum_cuda.h"
#include "ops/trapezoid/terms_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {

void run(const TrapezoidCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
    if constexpr (!is_complex<T>) {
      if (!call.has_widths) return scan(Trapezoids<T, false>{call.half_width}, {}, plan, context);
    }
    scan(Trapezoids<T, true>{}, {}, plan, context);
  });
}

void run(const EvenIntegralGradientCall& call, const Plan& plan, Context& context) {
  with_cpu_type(call.dtype, [&]<class T>() {
    scan(EvenIntegralGradient<T>{call.half_width}, {}, plan, context);
  });
}

void run(const IntervalScanCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
#ifdef DIMWISE_GPU
    if (call.sums_shares) return scan_adjoint(IntervalShares<T>{{}, {}, call}, {}, plan, context);
#endif
    if constexpr (!is_complex<T>) {
      if (call.points == IntervalScanCall::Points::Unread) {
        return call.is_gradient ? scan(TrapezoidsGradient<T, false>{call}, {}, plan, context)
                                : scan(Trapezoids<T, false>{call.half_width}, {}, plan, context);
      }
    }
    call.is_gradient ? scan(TrapezoidsGradient<T, true>{call}, {}, plan, context)
                     : scan(TrapezoidsBetweenPoints<T>{{}, call}, {}, plan, context);
  });
}

void run(const PointSharesCall& call, [[maybe_unused]] const Plan& plan,
         [[maybe_unused]] Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
#ifdef DIMWISE_GPU
    const auto& operands = plan.operands;
    reduce_strided(PointShares<T>{{operands[kResult]},
                                  call,
                                  operands[kInput],
                                  operands[PointSharesCall::kAreas],
                                  operands[PointSharesCall::kCoordinates],
                                  plan.along[0]},
                   plan, context);
#endif
  });
}

void run(const EvenTrapezoidCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype,
                 [&]<class T>() { reduce(EvenTrapezoids<T>{{}, call.width}, plan, context); });
}

void run([[maybe_unused]] const TrapezoidSumCall& call, [[maybe_unused]] const Plan& plan,
         [[maybe_unused]] Context& context) {
#ifdef DIMWISE_GPU
  const Axis& steps = plan.along[0];
  Plan numbered = plan;
  for (int i = 0; i < plan.kept.rank(); ++i)
    numbered.kept[i].stride.of[kPositions] = plan.kept[i].stride[Widths::kCoordinates] * steps.size;
  with_wide_type(WideTypes{}, call.widths.dtype, [&]<class T>() {
    reduce(TrapezoidSum<T>{plan.operands[Widths::kCoordinates], steps.stride[Widths::kCoordinates],
                           steps.size - 1, call.widths.half_width},
           numbered, context);
  });
#else
  throw std::logic_error("dimwise: the CPU has no kernel for this call");
#endif
}

void run(const TrapezoidAdjointCall& call, const Plan& plan, Context& context) {
  const int64_t last = plan.along[0].size - 1;
  const DType dtype = call.widths.dtype, coordinates = plan.operands[Widths::kCoordinates].dtype;
  if (!plan.has(Widths::kCoordinates)) {
    return with_wide_type(HalvesAnd<float, Complex128, double>{}, dtype, [&]<class T>() {
      apply(TimesWidths<T>{last, call.widths.half_width}, plan, context);
    });
  }
  with_wide_type(WideTypes{}, dtype, [&]<class T>() {
    if constexpr (is_real<T>) {
      if (coordinates == DType::Int64 || coordinates == DType::UInt64)
        return apply(TimesWidths<T, int64_t>{last, 0, sign_bit_of(coordinates)}, plan, context);
    }
    apply(TimesWidths<T, ComputeType<T>>{last, 0}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
