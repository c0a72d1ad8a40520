// Loads elements of any real or integer dtype from memory into the lanes of a scalar or a Vec, and
// stores lanes back, converting the type on the way. Also converts between Doubles and Floats.
#pragma once

#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

template <class Lane, class T>
DIMWISE_INLINE Vec<Lane> load_vec(const T* from) {
  constexpr int kLanes = kRegisterBytes / sizeof(Lane);
  if constexpr (std::is_same_v<T, Bool>) {
    return min(load_vec<Lane>(reinterpret_cast<const uint8_t*>(from)), Vec<Lane>(1));
  } else if constexpr (sizeof(T) == sizeof(Lane)) {
    DIMWISE_EACH_REGISTER(Lane, read_packed<Native<Lane>>(from + r * kLanes));
  } else if constexpr (std::is_integral_v<T> && std::is_same_v<Lane, float>) {
    DIMWISE_EACH_REGISTER(
        Lane,
        __builtin_convertvector(native::load_integers<int32_t>(from + r * kLanes), Native<float>));
  } else if constexpr (std::is_integral_v<T>) {
    DIMWISE_EACH_REGISTER(Lane, native::load_integers<int64_t>(from + r * kLanes));
  } else if constexpr (std::is_same_v<Lane, float>) {
    DIMWISE_EACH_REGISTER(Lane, native::load_floats<kLanes>(from + r * kLanes));
  } else {
    DIMWISE_EACH_REGISTER(Lane, native::widen(native::load_floats<kLanes>(from + r * kLanes)));
  }
}

// Loads the lower half of a vector from `first`, and the upper half from `second`.
template <class T>
DIMWISE_INLINE Floats load_halves(const T* first, const T* second) {
  constexpr int kLanes = kRegisterBytes / sizeof(float), kHalf = (kRegisters + 1) / 2;
  if constexpr (kRegisters == 1) {
    constexpr std::make_integer_sequence<int, kLanes> kAll;
    DIMWISE_EACH_REGISTER(float, concatenate(native::load_floats<kLanes / 2>(first),
                                             native::load_floats<kLanes / 2>(second), kAll));
  } else {
    DIMWISE_EACH_REGISTER(
        float, native::load_floats<kLanes>((r < kHalf ? first : second) + r % kHalf * kLanes));
  }
}

template <class V, class T>
DIMWISE_INLINE V load(const T* from) {
  if constexpr (width_of<V> == 1) {
    return convert<V>(*from);
  } else {
    return load_vec<typename V::Lane>(from);
  }
}

template <class V, class T>
DIMWISE_INLINE void store(T* to, const V& x) {
  *to = convert<T>(x);
}

template <class Lane, class T>
DIMWISE_INLINE void store(T* to, const Vec<Lane>& x) {
  constexpr int kLanes = kRegisterBytes / sizeof(Lane);
  const auto floats = [&](int r) {
    if constexpr (is_real<Lane>) return __builtin_convertvector(x.part[r], Native<float, kLanes>);
  };
  if constexpr (sizeof(T) == sizeof(Lane)) {
    DIMWISE_FOR_REGISTERS(write_packed(to + r * kLanes, x.part[r]));
  } else if constexpr (sizeof(T) * 2 == sizeof(Lane) || kRegisters == 1) {
    DIMWISE_FOR_REGISTERS(native::store_floats<kLanes>(to + r * kLanes, floats(r)));
  } else {  // Two registers of float64 make one of float32, which is rounded to 16 bits at once.
    constexpr std::make_integer_sequence<int, 2 * kLanes> kBoth;
    DIMWISE_UNROLL
    for (int r = 0; r < kRegisters; r += 2) {
      native::store_floats<2 * kLanes>(to + r * kLanes,
                                       concatenate(floats(r), floats(r + 1), kBoth));
    }
  }
}

// Like store(), but with non-temporal stores, which bypass the cache. `to` must be aligned to the
// size of what is stored.
template <class Lane, class T>
DIMWISE_INLINE void stream(T* to, const Vec<Lane>& x) {
  constexpr int kLanes = kRegisterBytes / sizeof(Lane);
  if constexpr (sizeof(T) == sizeof(Lane)) {
    DIMWISE_FOR_REGISTERS(native::stream(to + r * kLanes, (native::Floats)x.part[r]));
  } else {
    static_assert(std::is_same_v<T, float> && std::is_same_v<Lane, double>);
    const auto floats = [&](int r) {
      return __builtin_convertvector(x.part[r], Native<float, kLanes>);
    };
    DIMWISE_FOR_REGISTERS(native::stream(to + r * kLanes, floats(r)));
  }
}

// Rounds two Doubles into the halves of one Floats. A loop uses this to process two steps of its
// float64 lanes at once: see Block::narrow().
DIMWISE_INLINE Floats narrowed(const Doubles& first, const Doubles& second) {
  constexpr int kLanes = kRegisterBytes / sizeof(double);
  constexpr std::make_integer_sequence<int, 2 * kLanes> kAll;
  const auto half = [&](int h) {
    return __builtin_convertvector((h < kRegisters ? first : second).part[h % kRegisters],
                                   Native<float, kLanes>);
  };
  DIMWISE_EACH_REGISTER(float, concatenate(half(2 * r), half(2 * r + 1), kAll));
}
DIMWISE_INLINE Floats narrowed(const Doubles& x) { return narrowed(x, x); }

// Returns half-register number h of x, which is half h % 2 of register h / 2.
DIMWISE_INLINE auto half_of(const Floats& x, int h) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    const native::Floats whole = x.part[h / 2];
    return h % 2 == 0 ? __builtin_shufflevector(whole, whole, I...)
                      : __builtin_shufflevector(whole, whole, (int(sizeof...(I)) + I)...);
  }(std::make_integer_sequence<int, kRegisterBytes / sizeof(double)>());
}
// The inverse of narrowed(): converts the lower (step 0) or upper (step 1) half of x to float64.
DIMWISE_INLINE Doubles widened(const Floats& x, int step) {
  DIMWISE_EACH_REGISTER(double, native::widen(half_of(x, step * kRegisters + r)));
}

template <class T>
DIMWISE_INLINE void store_halves(T* first, T* second, const Floats& x) {
  constexpr int kLanes = kRegisterBytes / sizeof(float), kHalf = (kRegisters + 1) / 2;
  if constexpr (kRegisters == 1) {
    native::store_floats<kLanes / 2>(first, half_of(x, 0));
    native::store_floats<kLanes / 2>(second, half_of(x, 1));
  } else {
    DIMWISE_FOR_REGISTERS(
        native::store_floats<kLanes>((r < kHalf ? first : second) + r % kHalf * kLanes, x.part[r]));
  }
}

}  // namespace dimwise::DIMWISE_TARGET
