// The element types, as plain structs that both host and device code can read.
#pragma once

#include <cstdint>
#include <type_traits>

namespace dimwise {

struct Bool {
  uint8_t byte;  // any non-zero byte is true
};
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
template <class R>
struct Complex {
  R re, im;
};

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  UInt16,
  Int16,
  UInt32,
  Int32,
  UInt64,
  Int64,
  Half,
  BFloat16,
  Float,
  Double,
  ComplexFloat,
  ComplexDouble,
};

template <class... T>
struct Types {};

// Stands for an output or an input that an algorithm does not have.
struct None {};
template <class T>
inline constexpr bool exists = !std::is_same_v<T, None>;

template <class List>
inline constexpr int count_of = 0;
template <class... T>
inline constexpr int count_of<Types<T...>> = sizeof...(T);

template <int K, class List>
struct TypeIn {
  using Type = None;
};
template <int K, class First, class... Rest>
struct TypeIn<K, Types<First, Rest...>> {
  using Type = std::conditional_t<K == 0, First, typename TypeIn<K - 1, Types<Rest...>>::Type>;
};
// None past the end.
template <int K, class List>
using TypeAt = typename TypeIn<K, List>::Type;

// In the order of DType.
using AllTypes = Types<Bool, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t,
                       int64_t, Half, BFloat16, float, double, Complex<float>, Complex<double>>;
using FloatingTypes = Types<Half, BFloat16, float, Complex<float>, Complex<double>, double>;
// Other integers go through int64, and wrap to the same values when they are stored.
using ArithmeticTypes =
    Types<Half, BFloat16, float, double, Complex<float>, Complex<double>, int64_t>;

template <class T, class... U>
inline constexpr bool is_one_of = (std::is_same_v<T, U> || ...);
template <class T>
inline constexpr bool is_real = is_one_of<T, Half, BFloat16, float, double>;
template <class T>
inline constexpr bool is_complex = false;
template <class R>
inline constexpr bool is_complex<Complex<R>> = true;
// float64 has no wider type to accumulate in, so its algorithms compensate and scale.
template <class T>
inline constexpr bool is_double_precision = is_one_of<T, double, Complex<double>>;

template <class T, class First, class... Rest>
constexpr int position_in(Types<First, Rest...>) {
  if constexpr (std::is_same_v<T, First>) {
    return 0;
  } else {
    return 1 + position_in<T>(Types<Rest...>{});
  }
}

template <class T>
inline constexpr DType dtype_of = DType(position_in<T>(AllTypes{}));

// Calls f.template operator()<T>() with the listed type that `dtype` names, or else with the last
// one, which must then be wide enough to stand in for it.
template <class First, class... Rest, class F>
decltype(auto) with_type(Types<First, Rest...>, DType dtype, const F& f) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != dtype_of<First>) return with_type(Types<Rest...>{}, dtype, f);
  }
  return f.template operator()<First>();
}

constexpr int64_t size_of(DType dtype) {
  constexpr uint64_t kLog2Sizes = 0x433'2113'3221'1000;  // a digit for each DType, from the right
  return int64_t{1} << (kLog2Sizes >> 4 * int(dtype) & 15);
}
constexpr bool is_integral(DType dtype) { return dtype <= DType::Int64; }
constexpr bool has_imaginary_part(DType dtype) { return dtype >= DType::ComplexFloat; }

// Like with_type, for an algorithm that is compiled for fewer types: those that are not listed are
// widened, 16-bit floats to float and complex64 to complex128.
template <class... Listed, class F>
decltype(auto) with_wide_type(Types<Listed...> listed, DType dtype, const F& f) {
  if (((dtype != dtype_of<Listed>) && ...)) {
    if (dtype == DType::ComplexFloat) dtype = DType::ComplexDouble;
    if (dtype == DType::Half || dtype == DType::BFloat16) dtype = DType::Float;
  }
  return with_type(listed, dtype, f);
}

using WideTypes = Types<float, Complex<double>, double>;

}  // namespace dimwise
