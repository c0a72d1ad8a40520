#include "ops/gpu_adjoint.h"
#include "ops/trapezoid/intervals.h"

namespace dimwise::DIMWISE_TARGET {

void run(const TrapezoidCall& call, const Plan& plan, Context& context) {
  with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
    if constexpr (!is_complex<T>) {
      if (!call.has_widths) return scan(Trapezoids<T, false>{call.half_width}, {}, plan, context);
    }
    scan(Trapezoids<T, true>{}, {}, plan, context);
  });
}

void run(const IntervalScanCall& call, const Plan& plan, Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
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

void run(const EvenTrapezoidCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype,
                 [&]<class T>() { reduce(EvenTrapezoids<T>{{}, call.width}, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
