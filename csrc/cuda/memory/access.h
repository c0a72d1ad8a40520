// Reads and writes single elements in global memory, converting between an operand's dtype and the
// type that a kernel is compiled for.
#pragma once

#include "core/plan.h"
#include "cuda/tiling.h"
#include "simd/convert.h"

namespace dimwise::DIMWISE_TARGET {

// Calls f.template operator()<T>() with the type of `dtype`. This is with_type() for device code.
template <class F, class... T>
__device__ __forceinline__ void visit_type(Types<T...>, DType dtype, const F& f) {
  ((dtype == dtype_of<T> ? f.template operator()<T>() : void()), ...);
}

// The converting read and write are out of line, so that a kernel holds only a call for all the
// dtypes that it is not compiled for.
template <class T>
__device__ __attribute__((noinline)) T read_converted(Operand operand, int64_t offset) {
  DIMWISE_PATH("converting read");
  T value{};
  visit_type(AllTypes{}, operand.dtype, [&]<class Stored>() {
    const Stored element = static_cast<const Stored*>(operand.data)[offset];
    const Stored resolved = resolve(element, operand.conjugated, operand.negated);
    if constexpr (is_one_of<T, Half, BFloat16> && is_one_of<Stored, double, Complex<double>>) {
      const double wide = convert<double>(resolved);
      value = convert<T>(operand.rounds_once ? rounded_to_odd(wide) : wide);
    } else {
      value = convert<T>(resolved);
    }
  });
  return value;
}

template <class T>
__device__ __attribute__((noinline)) void write_converted(Operand operand, int64_t offset,
                                                          T value) {
  DIMWISE_PATH("converting write");
  value = resolve(value, operand.conjugated, operand.negated);
  visit_type(AllTypes{}, operand.dtype, [&]<class Stored>() {
    static_cast<Stored*>(operand.data)[offset] = convert<Stored>(value);
  });
}

template <class T>
__device__ __forceinline__ T read_element(const Operand& operand, int64_t offset) {
  if (is_native(operand, dtype_of<T>)) return static_cast<const T*>(operand.data)[offset];
  return read_converted<T>(operand, offset);
}

// Writes inline if the operand's dtype is `Usual`, and otherwise calls write_converted().
template <class Usual, class T>
__device__ __forceinline__ void write_element(const Operand& operand, int64_t offset, T value) {
  if (is_native(operand, dtype_of<Usual>)) {
    static_cast<Usual*>(operand.data)[offset] = convert<Usual>(value);
  } else {
    write_converted(operand, offset, value);
  }
}

// Writes result(i) at offset first + i * apart, for each i below `count`.
template <class F>
__device__ __forceinline__ void write_results(const Operand& results, int64_t first, int64_t apart,
                                              int count, const F& result) {
  using Result = decltype(result(0));
  if (is_native(results, dtype_of<Result>)) {
    Result* to = static_cast<Result*>(results.data) + first;
    in_batches<sizeof(Result) <= 4 ? 4 : 1>(count, [&](int i) {
      *to = result(i);
      to += apart;
    });
  } else {
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i) write_converted(results, first + i * apart, result(i));
  }
}

}  // namespace dimwise::DIMWISE_TARGET
