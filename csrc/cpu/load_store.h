// Between elements in memory and lanes in registers, converting on the way.
#pragma once

#include "cpu/vec.h"

namespace dimwise::DIMWISE_TARGET {

template <class Lane, class T>
DIMWISE_INLINE Vec<Lane> load_vec(const T* from) {
  constexpr int kLanes = kRegisterBytes / sizeof(Lane);
  if constexpr (std::is_same_v<T, Bool>) {
    DIMWISE_EACH_REGISTER(Lane, (read_packed<Native<Lane>>(from + r * kLanes) != 0) & 1);
  } else if constexpr (sizeof(T) == sizeof(Lane)) {
    DIMWISE_EACH_REGISTER(Lane, read_packed<Native<Lane>>(from + r * kLanes));
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    DIMWISE_EACH_REGISTER(Lane, native::load_bytes(from + r * kLanes));
  } else if constexpr (std::is_same_v<Lane, float>) {
    DIMWISE_EACH_REGISTER(Lane, native::load_floats<kLanes>(from + r * kLanes));
  } else {
    DIMWISE_EACH_REGISTER(Lane, native::widen(native::load_floats<kLanes>(from + r * kLanes)));
  }
}

// Half a vector from each of two places.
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
  DIMWISE_UNROLL
  for (int r = 0; r < kRegisters; ++r) {
    if constexpr (sizeof(T) == sizeof(Lane)) {
      write_packed(to + r * kLanes, x.part[r]);
    } else if constexpr (sizeof(T) * 2 == sizeof(Lane) || kRegisters == 1) {
      native::store_floats<kLanes>(to + r * kLanes, floats(r));
    } else if (r % 2 == 0) {  // 16-bit types are rounded a full register at a time
      constexpr std::make_integer_sequence<int, 2 * kLanes> kBoth;
      native::store_floats<2 * kLanes>(to + r * kLanes,
                                       concatenate(floats(r), floats(r + 1), kBoth));
    }
  }
}

// A Vec<float> that stands for two steps of a Vec<double>: see Run::narrow().
DIMWISE_INLINE Floats narrowed(const Doubles& x) {
  float lanes[width_of<Doubles>];
  store(lanes, x);
  return load_halves(lanes, lanes);
}
DIMWISE_INLINE Doubles widened(const Floats& x, int step) {
  float lanes[width_of<Floats>];
  store(lanes, x);
  return load<Doubles>(lanes + step * width_of<Doubles>);
}

}  // namespace dimwise::DIMWISE_TARGET
