// Which stencil serves a call.
//
// A stencil has
//   Element, Lane, Result   the types it reads, computes in and writes
//   kTaps, tap(i, k)        the elements that result i reads
//   Side                    the type of a second set of taps, or None
//   kSides, side(i, k)      where those are, if there are any
//   piece_end(i)            the end of the results that use i's formula, with i's taps moved along
//   apply(i, taps[, sides]) the result, for i or any other position in its piece
#pragma once

#include "core/context.h"
#include "simd/convert.h"
#include "ops/diff/stencil.h"
#include "ops/gradient/stencil.h"
#include "ops/gradient/adjoint.h"
#include "ops/map/stencil.h"

namespace dimwise::DIMWISE_TARGET {

template <class Stencil>
inline constexpr bool has_sides = exists<typename Stencil::Side>;

// At least 1, since it is the length of arrays.
template <class Stencil>
constexpr int side_count() {
  if constexpr (has_sides<Stencil>) {
    return Stencil::kSides;
  } else {
    return 1;
  }
}

// Orders up to 4 are stencils. The rest do not fit in registers, and go to `repeat`.
template <class Run, class Repeat>
void with_stencil(const DiffCall& call, const Run& run, const Repeat& repeat) {
  const JoinedLine line(call);
  with_type(AllTypes{}, call.dtype, [&]<class T>() {
    switch (call.order) {
      case 1:
        return run(Diff<T, 1>{line, call.negated});
      case 2:
        return run(Diff<T, 2>{line, call.negated});
      case 3:
        return run(Diff<T, 3>{line, call.negated});
      case 4:
        return run(Diff<T, 4>{line, call.negated});
      default:
        return repeat.template operator()<DiffElement<T>>();
    }
  });
}

template <class Run>
void with_adjoint_stencil(const GradientCall& call, const Plan& plan, const Run& run) {
  const FivePoints points{plan.along[0].size - 1, call.edge_order};
  if (!plan.has(kSecondInput)) {
    using Values = Types<Half, BFloat16, float, Complex128, double>;
    return with_wide_type(Values{}, call.dtype, [&]<class T>() {
      run(UniformAdjoint<T>{points, convert<ComputeType<T>>(call.spacing)});
    });
  }
  if (plan.operands[kSecondInput].dtype == DType::Int64 && !has_imaginary_part(call.dtype)) {
    return run(UnevenAdjoint<double, int64_t>{points});
  }
  with_wide_type(WideTypes{}, call.dtype,
                 [&]<class T>() { run(UnevenAdjoint<T, ComputeType<T>>{points}); });
}

template <class Run>
void with_stencil(const GradientCall& call, const Plan& plan, const Run& run) {
  if (call.adjoint) return with_adjoint_stencil(call, plan, run);
  const int64_t last = plan.along[0].size - 1;
  const Operand& coordinates = plan.operands[kSecondInput];
  if (!coordinates.data) {
    using Values = Types<Half, BFloat16, float, int64_t, Complex<float>, Complex128, double>;
    return with_type(Values{}, call.dtype, [&]<class T>() {
      using Stencil = UniformGradient<T>;
      const auto spacing = convert<typename Stencil::Spacing>(call.spacing);
      run(Stencil{{last, call.edge_order}, spacing, 0.5 / call.spacing.re});
    });
  }
  if (has_imaginary_part(coordinates.dtype)) {
    return run(UnevenGradient<Complex128, Complex128>{{last, call.edge_order}});
  }
  const DType values = has_imaginary_part(call.dtype) ? DType::ComplexDouble : call.dtype;
  with_type(Types<float, int64_t, Complex128, double>{}, values, [&]<class T>() {
    with_type(Types<int64_t, double>{}, coordinates.dtype,
              [&]<class C>() { run(UnevenGradient<T, C>{{last, call.edge_order}}); });
  });
}

template <class Run>
void with_stencil(const MapCall& call, const Run& run) {
  with_wide_type(Types<Half, BFloat16, float, Complex128, double>{}, call.dtype, [&]<class T>() {
    switch (call.op) {
      case Map::Quotient:
        return run(Quotient<T>{});
      case Map::Affine:
        return run(Affine<T>{});
      case Map::Softmax:
        return run(Softmax<T>{});
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
