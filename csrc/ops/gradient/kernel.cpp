// The kernels of `gradient`: stencils that turn values into derivatives, with even steps or with
// coordinates, their transposes, and a GPU's reduction for the gradient of the coordinates.
#include "ops/gpu_adjoint.h"
#include "ops/gradient/adjoint.h"
#include "ops/gradient/call.h"

#ifdef DIMWISE_GPU
#include "cuda/stencil/several_axes.h"
#include "ops/gradient/coordinates_cuda.h"
#endif

namespace dimwise::DIMWISE_TARGET {
namespace {

// The int64 kernels also serve uint64, which they tell apart by sign_bit_of().
DType as_signed(DType dtype) { return dtype == DType::UInt64 ? DType::Int64 : dtype; }

void adjoint(const GradientCall& call, const Plan& plan, Context& context) {
  const FivePoints points{plan.along[0].size - 1, call.edge_order};
  const Operand& coordinates = plan.operands[GradientCall::kCoordinates];
  if (!coordinates.data) {
    return with_wide_type(HalvesAnd<float, Complex128, double>{}, call.dtype, [&]<class T>() {
      apply(UniformAdjoint<T>{points, convert<ComputeType<T>>(call.spacing)}, plan, context);
    });
  }
  const uint64_t sign = sign_bit_of(coordinates.dtype);
  if (as_signed(coordinates.dtype) == DType::Int64 && !has_imaginary_part(call.dtype)) {
    return apply(UnevenAdjoint<double, int64_t>{points, sign}, plan, context);
  }
  with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
    apply(UnevenAdjoint<T, ComputeType<T>>{points, sign}, plan, context);
  });
}

#ifdef DIMWISE_GPU
template <class T>
void along_several_axes(const GradientCall& call, const Plan& plan, Context& context) {
  const auto slope = [&](int k) {
    const double spacing = call.spacings[k];
    return UniformGradient<T>{{plan.along[k].size - 1, call.edge_order}, spacing, 0.5 / spacing};
  };
  const auto transpose = [&](int k) {
    return UniformAdjoint<T>{{plan.along[k].size - 1, call.edge_order}, call.spacings[k]};
  };
  call.adjoint ? apply_along_each<true>(transpose, call.periodic_axes, plan, context)
               : apply_along_each<false>(slope, call.periodic_axes, plan, context);
}
#endif

}  // namespace

void run(const GradientCall& call, const Plan& plan, Context& context) {
#ifdef DIMWISE_GPU
  if (plan.along.rank() > 1) {
    return with_type(HalvesAnd<float, double>{}, call.dtype,
                     [&]<class T>() { along_several_axes<T>(call, plan, context); });
  }
#endif
  if (call.adjoint) return adjoint(call, plan, context);
  const auto points = [&]<class T>() {
    return ThreePoints<T>{plan.along[0].size - 1, call.edge_order, sign_bit_of(call.dtype),
                          call.is_periodic};
  };
  const Operand& coordinates = plan.operands[GradientCall::kCoordinates];
  if (!coordinates.data) {
    using Values = HalvesAnd<float, int64_t, Complex<float>, Complex128, double>;
    const bool is_real_float = !is_integral(call.dtype) && !has_imaginary_part(call.dtype);
    const bool widens = kOnGpu && is_real_float && !GradientCall::suits_float32(call.spacing.re);
    return with_wide_type(Values{}, widens ? DType::Double : as_signed(call.dtype), [&]<class T>() {
      const auto spacing = convert<typename UniformGradient<T>::Spacing>(call.spacing);
      apply(UniformGradient<T>{points.operator()<T>(), spacing, 0.5 / call.spacing.re}, plan,
            context);
    });
  }
  const auto uneven = [&]<class T, class C>() {
    apply(UnevenGradient<T, C>{points.operator()<T>(), sign_bit_of(coordinates.dtype)}, plan,
          context);
  };
  if (has_imaginary_part(coordinates.dtype)) return uneven.operator()<Complex128, Complex128>();
  const DType values = has_imaginary_part(call.dtype) ? DType::ComplexDouble : call.dtype;
  with_type(Types<float, int64_t, Complex128, double>{}, as_signed(values), [&]<class T>() {
    with_type(Types<int64_t, double>{}, as_signed(coordinates.dtype),
              [&]<class C>() { uneven.template operator()<T, C>(); });
  });
}

void run(const CoordinatesGradientCall& call, [[maybe_unused]] const Plan& plan,
         [[maybe_unused]] Context& context) {
  with_gpu_type(call.dtype, [&]<class T>() {
#ifdef DIMWISE_GPU
    const auto& operands = plan.operands;
    reduce_strided(CoordinateTerms<T>{{operands[kResult]},
                                      operands[kInput],
                                      operands[CoordinatesGradientCall::kGrad],
                                      operands[CoordinatesGradientCall::kCoordinates],
                                      plan.along[0],
                                      call.edge_order},
                   plan, context);
#endif
  });
}

}  // namespace dimwise::DIMWISE_TARGET
