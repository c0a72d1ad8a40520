// Vec<T> is 64 bytes of T, with lane-wise versions of the operations in lanes.h. It takes one, two
// or four registers. The fixed size lets every instruction set use the same tiling, and where the
// registers are narrow, the independent ones hide each other's latency.
#pragma once

#include <concepts>

#include "simd/registers.h"

// Marks a function that holds an inner loop. Everything that it calls is inlined, and it is not
// inlined itself, so that the loop does not compete with its caller for registers.
#ifndef DIMWISE_HOT_LOOP
#define DIMWISE_HOT_LOOP __attribute__((noinline, flatten))
#endif

// Tells the compiler that no iteration of the next loop reads what another writes.
#ifdef __clang__
#define DIMWISE_INDEPENDENT
#else
#define DIMWISE_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kVecBytes = 64;
inline constexpr int kRegisters = kVecBytes / kRegisterBytes;

template <class T>
struct Vec;
using Mask = Vec<int64_t>;

// DIMWISE_FOR_REGISTERS repeats a statement for each register r of a Vec. With a loop, GCC would
// keep every Vec in memory until it unrolls the loop, long after inlining, and would spend half of
// the compile time on moving them back into registers.
#define DIMWISE_AT_REGISTER(number, ...)       \
  {                                            \
    [[maybe_unused]] constexpr int r = number; \
    __VA_ARGS__;                               \
  }
#if DIMWISE_REGISTER_BYTES == 64
#define DIMWISE_FOR_REGISTERS(...) DIMWISE_AT_REGISTER(0, __VA_ARGS__)
#elif DIMWISE_REGISTER_BYTES == 32
#define DIMWISE_FOR_REGISTERS(...) \
  DIMWISE_AT_REGISTER(0, __VA_ARGS__) DIMWISE_AT_REGISTER(1, __VA_ARGS__)
#else
#define DIMWISE_FOR_REGISTERS(...)    \
  DIMWISE_AT_REGISTER(0, __VA_ARGS__) \
  DIMWISE_AT_REGISTER(1, __VA_ARGS__) \
  DIMWISE_AT_REGISTER(2, __VA_ARGS__) DIMWISE_AT_REGISTER(3, __VA_ARGS__)
#endif

// Returns, from the enclosing function, the Vec<T> whose register r is `value`.
#define DIMWISE_EACH_REGISTER(T, value)                       \
  Vec<T> result;                                              \
  DIMWISE_FOR_REGISTERS(result.part[r] = (Native<T>)(value)); \
  return result

template <class T>
struct Vec {
  using Lane = T;
  // The lane type of a comparison's result. It depends on T, so that Mask need not be complete yet.
  using MaskLane =
      std::conditional_t<sizeof(T) == 8, int64_t, std::conditional_t<sizeof(T) == 4, int32_t, T>>;

  Native<T> part[kRegisters];

  Vec() = default;
  DIMWISE_INLINE Vec(T x) {
    // Subtracting a zero vector broadcasts x. Adding one would turn -0 into +0.
    DIMWISE_FOR_REGISTERS(part[r] = x - Native<T>{});
  }

  friend DIMWISE_INLINE Vec operator-(const Vec& a) { DIMWISE_EACH_REGISTER(T, -a.part[r]); }
  friend DIMWISE_INLINE Vec operator<<(const Vec& a, int n) {
    DIMWISE_EACH_REGISTER(T, a.part[r] << n);
  }
  friend DIMWISE_INLINE Vec operator>>(const Vec& a, int n) {
    DIMWISE_EACH_REGISTER(T, a.part[r] >> n);
  }

#define DIMWISE_OPERATOR(Result, op)                                          \
  friend DIMWISE_INLINE Vec<Result> operator op(const Vec& a, const Vec& b) { \
    DIMWISE_EACH_REGISTER(Result, a.part[r] op b.part[r]);                    \
  }
  DIMWISE_OPERATOR(T, +)
  DIMWISE_OPERATOR(T, -)
  DIMWISE_OPERATOR(T, *)
  DIMWISE_OPERATOR(T, /)
  DIMWISE_OPERATOR(T, &)
  DIMWISE_OPERATOR(T, |)
  DIMWISE_OPERATOR(T, ^)
  DIMWISE_OPERATOR(MaskLane, <)
  DIMWISE_OPERATOR(MaskLane, <=)
  DIMWISE_OPERATOR(MaskLane, >)
  DIMWISE_OPERATOR(MaskLane, >=)
  DIMWISE_OPERATOR(MaskLane, ==)
  DIMWISE_OPERATOR(MaskLane, !=)
#undef DIMWISE_OPERATOR
};

template <class T, class U>
struct Rebind<Vec<T>, U> {
  using Type = Vec<U>;
  using Lane = T;
};

// VectorOf is the vector of a lane type. A complex lane stays scalar. width_of counts a type's
// lanes.
template <class Lane>
using VectorOf = std::conditional_t<is_complex<Lane>, Lane, Vec<Lane>>;
template <class V>
inline constexpr int width_of = 1;
template <class T>
inline constexpr int width_of<Vec<T>> = kVecBytes / sizeof(T);

using Doubles = Vec<double>;
using Floats = Vec<float>;

DIMWISE_INLINE Vec<uint64_t> to_bits(const Doubles& x) {
  DIMWISE_EACH_REGISTER(uint64_t, x.part[r]);
}
DIMWISE_INLINE Doubles from_bits(const Vec<uint64_t>& x) {
  DIMWISE_EACH_REGISTER(double, x.part[r]);
}
DIMWISE_INLINE Doubles abs(const Doubles& x) { return from_bits(to_bits(x) & INT64_MAX); }
DIMWISE_INLINE Doubles sqrt(const Doubles& x) {
  DIMWISE_EACH_REGISTER(double, native::sqrt(x.part[r]));
}
DIMWISE_INLINE Doubles max(const Doubles& a, const Doubles& b) {
  DIMWISE_EACH_REGISTER(double, native::max(a.part[r], b.part[r]));
}
DIMWISE_INLINE Doubles min(const Doubles& a, const Doubles& b) {
  DIMWISE_EACH_REGISTER(double, native::min(a.part[r], b.part[r]));
}
template <std::integral T>
DIMWISE_INLINE Vec<T> max(const Vec<T>& a, const Vec<T>& b) {
  DIMWISE_EACH_REGISTER(T, a.part[r] > b.part[r] ? a.part[r] : b.part[r]);
}
template <std::integral T>
DIMWISE_INLINE Vec<T> min(const Vec<T>& a, const Vec<T>& b) {
  DIMWISE_EACH_REGISTER(T, a.part[r] < b.part[r] ? a.part[r] : b.part[r]);
}
DIMWISE_INLINE Floats abs(const Floats& x) {
  DIMWISE_EACH_REGISTER(float, (Native<int32_t>)x.part[r] & INT32_MAX);
}
DIMWISE_INLINE Vec<uint32_t> to_bits(const Floats& x) {
  DIMWISE_EACH_REGISTER(uint32_t, x.part[r]);
}
DIMWISE_INLINE Floats from_bits(const Vec<uint32_t>& x) { DIMWISE_EACH_REGISTER(float, x.part[r]); }
DIMWISE_INLINE Floats mul_add(const Floats& a, const Floats& b, const Floats& c) {
  DIMWISE_EACH_REGISTER(float, native::mul_add(a.part[r], b.part[r], c.part[r]));
}
DIMWISE_INLINE Floats max(const Floats& a, const Floats& b) {
  DIMWISE_EACH_REGISTER(float, native::max(a.part[r], b.part[r]));
}
DIMWISE_INLINE Floats min(const Floats& a, const Floats& b) {
  DIMWISE_EACH_REGISTER(float, native::min(a.part[r], b.part[r]));
}
DIMWISE_INLINE Doubles mul_add(const Doubles& a, const Doubles& b, const Doubles& c) {
  DIMWISE_EACH_REGISTER(double, native::mul_add(a.part[r], b.part[r], c.part[r]));
}

#ifdef __FMA__
DIMWISE_INLINE Doubles add_by_fma(const Doubles& a, const Doubles& b) {
  native::Doubles one = native::Doubles{} + 1;
  // The empty asm hides the constant, or the compiler would turn the operation back into an
  // addition.
  asm("" : "+v"(one));
  DIMWISE_EACH_REGISTER(double, native::mul_add(b.part[r], one, a.part[r]));
}
#endif

template <class M, class T>
DIMWISE_INLINE Vec<T> select(const Vec<M>& mask, const Vec<T>& a, const Vec<T>& b) {
  DIMWISE_EACH_REGISTER(T,
                        native::select(mask.part[r], (Native<M>)a.part[r], (Native<M>)b.part[r]));
}
template <class M, class T>
DIMWISE_INLINE Vec<T> keep_if(const Vec<M>& mask, const Vec<T>& x) {
  // AVX-512 has mask registers, which make select() as cheap as a bitwise and.
  if constexpr (kRegisters == 1) return select(mask, x, Vec<T>(0));
  DIMWISE_EACH_REGISTER(T, mask.part[r] & (Native<M>)x.part[r]);
}
template <class M, class T>
DIMWISE_INLINE Vec<T> zero_if(const Vec<M>& mask, const Vec<T>& x) {
  if constexpr (kRegisters == 1) return select(mask, Vec<T>(0), x);
  DIMWISE_EACH_REGISTER(T, ~mask.part[r] & (Native<M>)x.part[r]);
}

// any() and all() read only the top bit of each 8 bytes. For 4-byte lanes, a shift first combines
// the lower lane of each pair with the upper one.
template <class M>
DIMWISE_INLINE bool any(const Vec<M>& mask) {
  Native<M> some = mask.part[0];
  DIMWISE_FOR_REGISTERS(some |= mask.part[r]);
  if constexpr (sizeof(M) == 4) some |= (Native<M>)((native::Mask)some << 32);
  return native::lanes_set((native::Mask)some) != 0;
}

template <class M>
DIMWISE_INLINE bool all(const Vec<M>& mask) {
  Native<M> every = mask.part[0];
  DIMWISE_FOR_REGISTERS(every &= mask.part[r]);
  if constexpr (sizeof(M) == 4) every &= (Native<M>)((native::Mask)every << 32);
  return native::lanes_set((native::Mask)every) == (1 << kRegisterBytes / 8) - 1;
}

// Calls f.template operator()<V>(j) to cover lanes [0, count). V is a vector while a whole one
// fits, and then a scalar.
template <class Lane, class Vector = VectorOf<Lane>, class F>
DIMWISE_INLINE void for_lanes(int64_t count, const F& f) {
  constexpr int kWidth = width_of<Vector>;
  int64_t j = 0;
  for (; j + kWidth <= count; j += kWidth) f.template operator()<Vector>(j);
  if constexpr (kWidth > 1) {
    for (; j < count; ++j) f.template operator()<Lane>(j);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
