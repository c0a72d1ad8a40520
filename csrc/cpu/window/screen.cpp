// The loops that look for NaN, and for magnitudes out of range, in steps of adjacent lanes.
#include "cpu/window/screen.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// Calls f on vectors that cover the elements, in two chains, and stops once stops() is true.
template <class T, class F, class Stops>
DIMWISE_INLINE void for_elements(const Strip& strip, StepRange steps, int64_t lanes, const F& f,
                                 const Stops& stops) {
  using V = Vec<T>;
  constexpr int64_t kWidth = width_of<V>;
  if (strip.pitch == lanes) lanes *= steps.size(), steps.end = steps.begin + 1;
  for (int64_t step = steps.begin; step < steps.end && !stops(); ++step) {
    const T* const row = strip.at<T>(step, 0);
    if constexpr (sizeof(T) == 4) {
      if (lanes < kWidth) {  // There is always a vector of float64 lanes, which is half of this.
        f(0, load_halves(row, row + lanes - kWidth / 2));
        continue;
      }
    }
    int64_t j = 0;
    for (; j + 2 * kWidth <= lanes; j += 2 * kWidth)
      f(0, load<V>(row + j)), f(1, load<V>(row + j + kWidth));
    for (; j < lanes; j += kWidth) f(0, load<V>(row + min(j, lanes - kWidth)));
  }
}

template <class T>
DIMWISE_HOT_LOOP bool has_nan(const Strip& strip, StepRange steps, int64_t lanes) {
  Vec<T> sums[] = {0, 0};  // A sum of magnitudes is NaN only if one of them is.
  const auto is_found = [&] { return any(is_nan(sums[0] + sums[1])); };
  for_elements<T>(
      strip, steps, lanes, [&](int chain, const Vec<T>& x) { sums[chain] = sums[chain] + abs(x); },
      is_found);
  return is_found();
}

// max() and min() ignore a first argument that is NaN. Subtracting 1 from the bits of a magnitude
// keeps the order of the others, and turns 0 into NaN.
template <class T, bool HasLeast>
DIMWISE_HOT_LOOP bool is_in_range(const Screen& screen, const Strip& strip, StepRange steps,
                                  int64_t lanes) {
  using V = Vec<T>;
  V greatest[] = {0, 0}, least[] = {T(kInfinity), T(kInfinity)};
  const auto widen = [&](int chain, const V& x) {
    greatest[chain] = max(abs(x), greatest[chain]);
    if constexpr (HasLeast) least[chain] = min(from_bits(to_bits(abs(x)) - 1), least[chain]);
  };
  for_elements<T>(strip, steps, lanes, widen, [] { return false; });
  return all(max(greatest[0], greatest[1]) < V(T(screen.limit))) &&
         all(min(least[0], least[1]) >= V(T(screen.least)));
}

template <class T>
bool passes_as(const Screen& screen, const Strip& strip, StepRange steps, int64_t lanes) {
  if (screen.refuses_nan && has_nan<T>(strip, steps, lanes)) return false;
  if (!screen.has_range()) return true;
  return screen.least > 0 ? is_in_range<T, true>(screen, strip, steps, lanes)
                          : is_in_range<T, false>(screen, strip, steps, lanes);
}

}  // namespace

bool passes(const Screen& screen, DType dtype, const Strip& strip, StepRange steps, int64_t lanes) {
  return dtype == DType::Float ? passes_as<float>(screen, strip, steps, lanes)
                               : passes_as<double>(screen, strip, steps, lanes);
}

}  // namespace dimwise::DIMWISE_TARGET
