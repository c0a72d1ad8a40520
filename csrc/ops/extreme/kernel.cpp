// Runs the calls in call.h: picks the accumulator or map for the dtype, and hands it to an engine.
#include "ops/engines.h"
#include "ops/extreme/call.h"
#include "ops/extreme/indexed.h"
#include "ops/extreme/ties.h"

#ifndef DIMWISE_GPU
#include "ops/extreme/single_cpu.h"
#endif

namespace dimwise::DIMWISE_TARGET {
namespace {

using OrderedTypes = HalvesAnd<float, double, int64_t>;
using WideOrderedTypes = Types<float, double, int64_t>;

// Maps an integer dtype to float32 or float64 if that holds it exactly, since floats compare faster
// than int64. Other dtypes are unchanged.
DType as_float_if_exact(DType dtype) {
  if (!is_integral(dtype) || size_of(dtype) == 8) return dtype;
  return size_of(dtype) == 4 ? DType::Double : DType::Float;
}

}  // namespace

void run(const ExtremeCall& call, const Plan& plan, Context& context) {
  if (call.is_masked) {
    return with_wide_type(WideOrderedTypes{}, call.dtype, [&]<class T>() {
      const Extremes<T> plain{call.is_max, false, false, call.dtype == DType::UInt64};
      const T empty_value = is_real<T> ? std::numeric_limits<T>::quiet_NaN() : T(call.identity);
      reduce(MaskedExtremes<T>{plain, empty_value}, plan, context);
    });
  }
  const auto extremes = [&]<class T>() {
    const bool skips_nan = call.skips_nan && !is_integral(call.dtype);
    reduce(Extremes<T>{call.is_max, skips_nan, call.of_magnitudes, call.dtype == DType::UInt64},
           plan, context);
  };
  if (has_imaginary_part(call.dtype)) return extremes.operator()<Complex128>();
#ifndef DIMWISE_GPU
  const bool is_single = plan.phase == Phase::Whole && !plan.has(output_slot(1)) &&
                         !call.skips_nan && !call.of_magnitudes;
  if (is_single && (call.dtype == DType::Float || call.dtype == DType::Double)) {
    return with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
      reduce(SingleExtreme<T>{T(call.is_max ? -0. : 0.)}, plan, context);
    });
  }
  // On the CPU, narrow integers keep their width, so that more fit a vector. Only whole reductions
  // do so, because a saved state must have the same size on both devices.
  if (is_integral(call.dtype) && plan.phase == Phase::Whole) {
    const DType lanes = call.dtype == DType::Bool     ? DType::UInt8
                        : call.dtype == DType::UInt16 ? DType::Int32
                                                      : call.dtype;
    return with_type(Types<uint8_t, int8_t, int16_t, int32_t, int64_t>{}, lanes, extremes);
  }
#endif
  with_wide_type(OrderedTypes{}, as_float_if_exact(call.dtype), extremes);
}

void run(const ArgExtremeCall& call, const Plan& plan, Context& context) {
  DType dtype = as_float_if_exact(call.dtype);
  if (!is_integral(dtype) && plan.length >= ArgExtreme<float>::kNoPosition / 2)
    dtype = DType::Double;
  const auto find = [&]<Weights W>(auto types) {
    with_wide_type(types, dtype, [&]<class T>() {
      const bool skips_nan = call.skips_nan && !is_integral(call.dtype);
      reduce(ArgExtreme<T, W>{{call.is_max, dtype == DType::UInt64}, skips_nan, call.gives_value},
             plan, context);
    });
  };
  call.is_masked ? find.operator()<Weights::Given>(WideOrderedTypes{})
                 : find.operator()<Weights::Equal>(OrderedTypes{});
}

void run(const CumextremeCall& call, const Plan& plan, Context& context) {
  const int64_t flip = call.reverse ? -1 : 0, shift = call.reverse ? plan.length : 0;
  with_wide_type(OrderedTypes{}, call.dtype, [&]<class T>() {
    if constexpr (is_real<T> && !kHasVectors) {
      call.is_max ? scan(RunningExtreme<T, FixedKeys<true>>{{}, flip, shift}, {}, plan, context)
                  : scan(RunningExtreme<T, FixedKeys<false>>{{}, flip, shift}, {}, plan, context);
    } else {
      const bool is_unsigned = call.dtype == DType::UInt64;
      scan(RunningExtreme<T>{{call.is_max, is_unsigned}, flip, shift}, {}, plan, context);
    }
  });
}

void run(const TiesCall& call, const Plan& plan, Context& context) {
  const bool is_long = plan.length > INT32_MAX && !has_imaginary_part(call.dtype);
  with_wide_type(WideTypes{}, is_long ? DType::Double : call.dtype, [&]<class T>() {
    const Extremes<T> plain{call.is_max, call.skips_nan, call.of_magnitudes};
    if constexpr (is_real<T>) {
      if (call.is_masked)
        return reduce(Ties<MaskedExtremes<T>>{{plain, T(kNan)}, false}, plan, context);
    }
    reduce(Ties<Extremes<T>>{plain, call.counts_both}, plan, context);
  });
}

void run(const SharedByTiesCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    apply(TimesWeight<SharedByTies<T>>{{{}, call.skips_nan}}, plan, context);
  });
}

void run(const CumextremeGradientCall& call, const Plan& plan, Context& context) {
  with_wide_type(Types<float, double>{}, call.dtype, [&]<class T>() {
    const CumextremeGradient<T> forwards{0, 1}, backwards{double(plan.length - 1), -1};
    scan(call.reverse ? backwards : forwards, {}, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
