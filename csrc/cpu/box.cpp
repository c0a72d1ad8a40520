#include "cpu/box.h"

#include "cpu/load_store.h"
#include "cpu/transpose.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

struct Loop {
  int64_t size, to, from;
};

// A copy's three loops, with the destination's fastest first and as many as possible joined.
struct Nest {
  Loop loop[3];
  // Where the loops start. One that runs backwards on both sides is turned round.
  int64_t to_start = 0, from_start = 0;

  Nest(const View& to, const View& from, const Box& box) {
    const Loop all[] = {{box.inner.size, to.inner, from.inner},
                        {box.outer.size, to.outer, from.outer},
                        {box.steps.size, to.steps, from.steps}};
    int rank = 0;
    for (Loop next : all) {
      if (next.size == 1) continue;
      if (next.to < 0 && next.from < 0) {
        to_start += (next.size - 1) * next.to;
        from_start += (next.size - 1) * next.from;
        next = {next.size, -next.to, -next.from};
      }
      int i = rank++;
      for (; i > 0 && distance(next.to) < distance(loop[i - 1].to); --i) loop[i] = loop[i - 1];
      loop[i] = next;
    }
    for (int i = rank; i < 3; ++i) loop[i] = {1, 1, 1};
    for (int i = rank - 1; i > 0; --i) {
      Loop& fast = loop[i - 1];
      if (loop[i].to != fast.to * fast.size || loop[i].from != fast.from * fast.size) continue;
      fast.size *= loop[i].size;
      loop[i] = loop[2];
      loop[2] = {1, 1, 1};
    }
  }

  // Whether it transposes loops 0 and 1, which it arranges if it can.
  bool transposes() {
    if (loop[2].size > 1 && loop[2].from == 1) exchange(1, 2);
    return loop[0].to == 1 && loop[0].from != 0 && loop[1].from == 1 && loop[1].size > 1;
  }

  static int64_t distance(int64_t stride) { return max(stride, -stride); }

  void exchange(int i, int j) {
    const Loop held = loop[i];
    loop[i] = loop[j];
    loop[j] = held;
  }
};

using RunCopier = void (*)(void* to, const void* from, const Loop& run, bool conjugated,
                           bool negated);

constexpr int kBlock = 32;

template <class T>
DIMWISE_HOT_LOOP void fill(T* to, int64_t size, T value) {
  int64_t i = 0;
  for (; i + kBlock <= size; i += kBlock) {
    for (int k = 0; k < kBlock; ++k) to[i + k] = value;
  }
  for (; i < size; ++i) to[i] = value;
}

template <class T>
DIMWISE_HOT_LOOP void gather(T* to, const T* from, int64_t size, int64_t stride) {
  int64_t i = 0;
  for (; i + 4 <= size; i += 4, from += 4 * stride) {
    DIMWISE_UNROLL
    for (int k = 0; k < 4; ++k) to[i + k] = convert<T>(from[k * stride]);
  }
  for (; i < size; ++i, from += stride) to[i] = convert<T>(*from);
}

// Blocks of a fixed length that nothing aliases, which the compiler makes vectors of.
template <class To, class From>
DIMWISE_INLINE int64_t cast_blocks(To* to, const From* from, int64_t size) {
  using Read = std::conditional_t<std::is_same_v<From, Bool>, uint8_t, From>;
  using Written = std::conditional_t<std::is_same_v<To, Bool>, uint8_t, To>;
  int64_t i = 0;
  for (; i + kBlock <= size; i += kBlock) {
    Read read[kBlock];
    Written written[kBlock];
    memcpy(read, from + i, sizeof read);
    if constexpr (std::is_same_v<From, Bool>) {
      for (Read& x : read) x = x != 0;
      asm("" : "+m"(read));  // or the compiler merges the two loops into a branch for each element
    }
    for (int k = 0; k < kBlock; ++k)
      written[k] = std::is_same_v<To, Bool> ? read[k] != 0 : convert<Written>(read[k]);
    memcpy(to + i, written, sizeof written);
  }
  return i;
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
      const Loop own = run;  // which no store can change
      for (int64_t i = 0; i < own.size; ++i) to[i * own.to] = convert<To>(read(from[i * own.from]));
    };
    if constexpr (std::is_same_v<To, From>) {
      if (to_stride == 1 && !conjugated && !negated) return gather(to, from, size, from_stride);
    }
    if (!conjugated && !negated) return each([](From x) { return x; });
    return each([&](From x) { return resolve(x, conjugated, negated); });
  }
  constexpr bool kFromInteger = std::is_integral_v<From> || std::is_same_v<From, Bool>;
  if constexpr (is_real<To> && is_real<From> && !std::is_same_v<To, From>) {
    using Lane = std::conditional_t<is_widest<To> || is_widest<From>, double, float>;
    for_lanes<Lane>(size, [&]<class V>(int64_t j) { store(to + j, load<V>(from + j)); });
  } else if constexpr (is_one_of<To, int64_t, float> && kFromInteger && sizeof(From) < sizeof(To)) {
    for_lanes<To>(size, [&]<class V>(int64_t j) { store(to + j, load<V>(from + j)); });
  } else {
    // The casts that staging makes between integers and the types that loops compute in.
    constexpr bool kToInteger = std::is_integral_v<To> || std::is_same_v<To, Bool>;
    int64_t i = 0;
    if constexpr (kFromInteger && (kToInteger || is_one_of<To, float, double>)) {
      i = cast_blocks(to, from, size);
    }
    for (; i < size; ++i) to[i] = convert<To>(from[i]);
  }
}

RunCopier run_copier(DType to, DType from) {
  return with_type(AllTypes{}, to, [&]<class To>() {
    return with_type(AllTypes{}, from,
                     []<class From>() -> RunCopier { return copy_run<To, From>; });
  });
}

template <class T>
void transpose_planes(void* to, const void* from, const Nest& nest, Lookahead& ahead) {
  const auto& [rows, columns, planes] = nest.loop;
  for (int64_t p = 0; p < planes.size; ++p) {
    transpose(static_cast<T*>(to) + p * planes.to, columns.to,
              static_cast<const T*>(from) + p * planes.from, rows.from, rows.size, columns.size,
              ahead);
  }
}

void transpose_nest(void* to, const void* from, int64_t element_size, const Nest& nest,
                    Lookahead& ahead) {
  if (element_size == 1) return transpose_planes<uint8_t>(to, from, nest, ahead);
  if (element_size == 2) return transpose_planes<uint16_t>(to, from, nest, ahead);
  if (element_size == 4) return transpose_planes<uint32_t>(to, from, nest, ahead);
  transpose_planes<uint64_t>(to, from, nest, ahead);
}

constexpr int64_t kMostInTwoSteps = 4096;

// A cast and a transposition, each on vectors. The narrower type is the one transposed, unless it
// is a single byte, which would take 16 rows at a time.
void cast_and_transpose(const Operand& to, const Operand& from, const Nest& nest,
                        Lookahead* ahead) {
  const auto& [a, b, c] = nest.loop;
  const Box box{{}, {c.size, {}}, {b.size, {}}, {a.size, {}}};
  const int64_t to_size = size_of(to.dtype), from_size = size_of(from.dtype);
  const bool cast_first = from_size == 1 || (to_size < from_size && to_size > 1);
  alignas(kCacheLine) char room[kMostInTwoSteps * 8];
  Operand held = cast_first ? to : from;
  held.data = room;
  const View between{held, a.size * b.size, cast_first ? 1 : a.size, cast_first ? b.size : 1};
  copy(between, {from, c.from, b.from, a.from}, box, ahead);
  copy({to, c.to, b.to, a.to}, between, box, ahead);
}

constexpr int64_t kShortestStream = 512, kMostStreamed = 32 << 10;  // bytes

// The lines at the two ends are shared with other runs, and are written as usual.
DIMWISE_HOT_LOOP void stream_run(char* to, const char* from, int64_t bytes) {
  int64_t i = min(int64_t(-reinterpret_cast<uintptr_t>(to) % kCacheLine), bytes);
  if (i > 0) memcpy(to, from, i);
  for (; i + kCacheLine <= bytes; i += kCacheLine) {
    DIMWISE_UNROLL
    for (int k = 0; k < kCacheLine; k += kRegisterBytes) {
      native::stream(to + i + k, read_packed<native::Floats>(from + i + k));
    }
  }
  if (i < bytes) memcpy(to + i, from + i, bytes - i);
}

}  // namespace

void copy(const View& to, const View& from, const Box& box, Lookahead* ahead) {
  const int64_t to_size = size_of(to.operand.dtype), from_size = size_of(from.operand.dtype);
  const bool conjugated = to.operand.conjugated != from.operand.conjugated;
  const bool negated = to.operand.negated != from.operand.negated;
  Nest nest(to, from, box);
  char* to_bytes = static_cast<char*>(to.operand.data) + nest.to_start * to_size;
  char* from_bytes = static_cast<char*>(from.operand.data) + nest.from_start * from_size;

  if (max(to_size, from_size) <= 8 && !conjugated && !negated && nest.transposes()) {
    if (to.operand.dtype == from.operand.dtype) {
      Lookahead none;
      return transpose_nest(to_bytes, from_bytes, to_size, nest, ahead ? *ahead : none);
    }
    // Each of the two steps has to be a plain run or a plain transposition.
    if (nest.loop[0].from != 1 && box.lanes() * box.steps.size <= kMostInTwoSteps) {
      return cast_and_transpose({to_bytes, to.operand.dtype}, {from_bytes, from.operand.dtype},
                                nest, ahead);
    }
  }
  // A call per run costs about as much as 16 elements.
  for (int i = 1; i < 3; ++i) {
    if (nest.loop[0].size < min(nest.loop[i].size, int64_t{16})) nest.exchange(0, i);
  }
  const RunCopier copier = run_copier(to.operand.dtype, from.operand.dtype);
  const auto& [run, rows, planes] = nest.loop;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; ++r) {
      copier(to_bytes + (p * planes.to + r * rows.to) * to_size,
             from_bytes + (p * planes.from + r * rows.from) * from_size, run, conjugated, negated);
    }
  }
}

bool can_stream(const View& to, const Box& box) {
  const Loop run = Nest(to, to, box).loop[0];
  const int64_t size = size_of(to.operand.dtype);
  return run.to == 1 && run.size * size >= kShortestStream &&
         box.lanes() * box.steps.size * size <= kMostStreamed &&
         is_native(to.operand, to.operand.dtype);
}

void stream(const View& to, const View& from, const Box& box, Lookahead* ahead) {
  const int64_t size = size_of(to.operand.dtype);
  const Nest nest(to, from, box);
  const auto& [run, rows, planes] = nest.loop;
  char* const target = static_cast<char*>(to.operand.data) + nest.to_start * size;
  const char* source =
      static_cast<char*>(from.operand.data) + nest.from_start * size_of(from.operand.dtype);
  int64_t row_pitch = rows.from, plane_pitch = planes.from;

  alignas(kCacheLine) char room[kMostStreamed];
  const bool rearranges = run.from != 1 || from.operand.dtype != to.operand.dtype;
  if (rearranges) {
    row_pitch = run.size, plane_pitch = run.size * rows.size;
    copy({{room, to.operand.dtype}, plane_pitch, row_pitch, 1},
         {{const_cast<char*>(source), from.operand.dtype}, planes.from, rows.from, run.from},
         {{}, {planes.size, {}}, {rows.size, {}}, {run.size, {}}}, ahead);
    source = room;
  }
  // Loops that continue one another in the target may now do so in the source too.
  const int64_t joined = rows.to == run.size && row_pitch == run.size ? rows.size : 1;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; r += joined) {
      stream_run(target + (p * planes.to + r * rows.to) * size,
                 source + (p * plane_pitch + r * row_pitch) * size, joined * run.size * size);
    }
  }
}

void finish_streaming() { native::finish_streaming(); }

Lookahead Lookahead::of(const Plan& plan, Slot slot, const Box& box) {
  const View view = View::of(plan, slot, box);
  const Nest nest(view, view, box);
  const auto& [run, rows, planes] = nest.loop;
  const int64_t size = size_of(view.operand.dtype);
  Lookahead ahead;
  ahead.at_ = reinterpret_cast<uintptr_t>(view.operand.data) + nest.to_start * size;
  // Several long runs are left to the hardware's prefetchers, which follow them with less waste.
  constexpr int64_t kLongRun = 2048;
  if (run.to == 1 && (run.size * size < kLongRun || rows.size == 1)) {
    ahead.run_bytes_ = run.size * size;
    ahead.pitch_ = rows.size > 1 ? rows.to * size : ahead.run_bytes_;
  }
  ahead.run_end_ = ahead.at_ + ahead.run_bytes_;
  return ahead;
}

}  // namespace dimwise::DIMWISE_TARGET
