// The loops that copy one strided run of elements while casting it. There is one for each pair of
// dtypes, and the common pairs run on vectors.
#include "cpu/memory/cast.h"

#include <bit>

#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

template <class T>
DIMWISE_HOT_LOOP void fill(T* to, int64_t size, T value) {
  constexpr int kSome = 32 / sizeof(T);
  if (size < kSome) {
    for (int64_t i = 0; i < size; ++i) to[i] = value;
    return;
  }
  T some[kSome];
  for (T& each : some) each = value;
  for (int64_t i = 0; i < size; i += kSome) memcpy(to + min(i, size - kSome), some, sizeof some);
}

// Takes every other element, a register at a time, and returns how many it took. It leaves the
// last, whose neighbour may lie outside the tensor.
template <class Word, int... I>
DIMWISE_INLINE int64_t every_other(Word* to, const Word* from, int64_t size,
                                   std::integer_sequence<int, I...> /*lanes*/) {
  constexpr int K = sizeof...(I);
  int64_t i = 0;
  for (; i + K < size; i += K) {
    write_packed(to + i,
                 __builtin_shufflevector(read_packed<Native<Word>>(from + 2 * i),
                                         read_packed<Native<Word>>(from + 2 * i + K), 2 * I...));
  }
  return i;
}

template <class T>
DIMWISE_HOT_LOOP void gather(T* to, const T* from, int64_t size, int64_t stride) {
  int64_t i = 0;
  if constexpr (sizeof(T) <= 8 && !std::is_same_v<T, Bool>) {
    using Word =
        TypeAt<std::bit_width(sizeof(T)) - 1, Types<uint8_t, uint16_t, uint32_t, uint64_t>>;
    if (stride == 2) {
      i = every_other(reinterpret_cast<Word*>(to), reinterpret_cast<const Word*>(from), size,
                      std::make_integer_sequence<int, kRegisterBytes / sizeof(T)>());
      from += 2 * i;
    }
  }
  for (; i + 4 <= size; i += 4, from += 4 * stride) {
    DIMWISE_UNROLL
    for (int k = 0; k < 4; ++k) to[i + k] = convert<T>(from[k * stride]);
  }
  for (; i < size; ++i, from += stride) to[i] = convert<T>(*from);
}

// Casts in blocks of a fixed length, which the compiler vectorises. `size` must be at least one
// block, because the last block ends at the end of the run, and may overlap the one before.
template <int Block, class To, class From>
DIMWISE_INLINE void cast_blocks(To* __restrict to, const From* __restrict from, int64_t size) {
  using Read = std::conditional_t<std::is_same_v<From, Bool>, uint8_t, From>;
  using Written = std::conditional_t<std::is_same_v<To, Bool>, uint8_t, To>;
  for (int64_t i = 0; i < size; i += Block) {
    const Read* read = reinterpret_cast<const Read*>(from) + min(i, size - Block);
    Written* const written = reinterpret_cast<Written*>(to) + min(i, size - Block);
    [[maybe_unused]] Read truths[Block];
    if constexpr (std::is_same_v<From, Bool>) {
      for (int k = 0; k < Block; ++k) truths[k] = read[k] != 0;
      // The empty asm stops the compiler from merging the two loops, with a branch for each
      // element.
      asm("" : "+m"(truths));
      read = truths;
    }
    DIMWISE_INDEPENDENT
    for (int k = 0; k < Block; ++k)
      written[k] = std::is_same_v<To, Bool> ? read[k] != 0 : convert<Written>(read[k]);
  }
}

template <class To, class From>
void copy_run(void* to_bytes, const void* from_bytes, const Loop& run, bool conjugated,
              bool negated) {
  To* __restrict to = static_cast<To*>(to_bytes);
  const From* __restrict from = static_cast<const From*>(from_bytes);
  const auto [size, to_stride, from_stride] = run;
  if (to_stride == 1 && from_stride == 0) {
    return fill(to, size, convert<To>(resolve(*from, conjugated, negated)));
  }
  if (to_stride != 1 || from_stride != 1 || conjugated || negated) {
    const auto each = [&](const auto& read) {
      const Loop own = run;  // No store can alias a local copy.
      for (int64_t i = 0; i < own.size; ++i) to[i * own.to] = convert<To>(read(from[i * own.from]));
    };
    if constexpr (std::is_same_v<To, From>) {
      if (to_stride == 1 && !conjugated && !negated) return gather(to, from, size, from_stride);
    }
    if (!conjugated && !negated) return each([](From x) { return x; });
    return each([&](From x) { return resolve(x, conjugated, negated); });
  }
  constexpr bool kFromInteger = std::is_integral_v<From> || std::is_same_v<From, Bool>;
  if constexpr (std::is_same_v<To, From> && !std::is_same_v<To, Bool>) {
    memcpy(to, from, size * sizeof(To));
  } else if constexpr (is_real<To> && is_real<From>) {
    using Lane =
        std::conditional_t<is_double_precision<To> || is_double_precision<From>, double, float>;
    for_lanes<Lane>(size, [&]<class V>(int64_t j) { store(to + j, load<V>(from + j)); });
  } else if constexpr (is_complex<To> && is_complex<From>) {
    copy_run<decltype(To::re), decltype(From::re)>(to, from, {2 * size, 1, 1}, false, false);
  } else {
    if constexpr (is_one_of<To, int64_t, float> && kFromInteger && sizeof(From) < sizeof(To)) {
      constexpr int kWidth = width_of<Vec<To>>;
      if (size >= kWidth) {
        for (int64_t j = 0; j < size; j += kWidth)
          store(to + min(j, size - kWidth), load<Vec<To>>(from + min(j, size - kWidth)));
        return;
      }
    } else if constexpr (kFromInteger &&
                         (std::is_integral_v<To> || is_one_of<To, Bool, float, double>)) {
      // This covers the remaining casts that staging makes, from integers to the types that loops
      // compute in.
      constexpr int kBlock = 32 / (sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
      if (size >= kBlock) return cast_blocks<kBlock>(to, from, size);
    }
    for (int64_t i = 0; i < size; ++i) to[i] = convert<To>(from[i]);
  }
}

// Casts float64 or complex128 to a 16-bit float with a single rounding: see rounded_to_odd(). It
// works a block at a time, so that each of its three passes runs on vectors.
template <class To, class From>
void copy_run_rounding_once(void* to, const void* from, const Loop& run, bool conjugated,
                            bool negated) {
  constexpr int64_t kBlock = 256;
  double block[kBlock];
  for (int64_t done = 0; done < run.size; done += kBlock) {
    const int64_t size = min(kBlock, run.size - done);
    copy_run<double, From>(block, static_cast<const From*>(from) + done * run.from,
                           {size, 1, run.from}, conjugated, negated);
    for (int64_t i = 0; i < size; ++i) block[i] = rounded_to_odd(block[i]);
    copy_run<To, double>(static_cast<To*>(to) + done * run.to, block, {size, run.to, 1}, false,
                         false);
  }
}

}  // namespace

RunCopier run_copier(DType to, const Operand& from) {
  return with_type(AllTypes{}, to, [&]<class Given>() {
    // A cast to uint16 or uint32 gives the same bits as one to the signed type, so they share a
    // loop.
    using To =
        std::conditional_t<std::is_same_v<Given, uint16_t>, int16_t,
                           std::conditional_t<std::is_same_v<Given, uint32_t>, int32_t, Given>>;
    return with_type(AllTypes{}, from.dtype, [&]<class From>() -> RunCopier {
      if constexpr (is_one_of<To, Half, BFloat16> && is_one_of<From, double, Complex<double>>) {
        if (from.rounds_once) return copy_run_rounding_once<To, From>;
      }
      return copy_run<To, From>;
    });
  });
}

}  // namespace dimwise::DIMWISE_TARGET
