// The table of the statistics that rolling, expanding, ewm and groupby offer. Each row says what
// the statistic takes and gives, which state computes it, and what form its gradient has. The ops,
// their traits and the choice of kernel all follow from it. docs/architecture.md shows how to add a
// row.
#pragma once

#include <cstdint>
#include <span>

namespace dimwise {

// Exported programs hold these numbers, so a new statistic goes last.
enum class Statistic : uint8_t {
  Count,
  Sum,
  Mean,
  Var,
  Std,
  Skew,
  Kurtosis,
  Cov,
  Corr,
  Min,
  Max,
  ArgMin,
  ArgMax,
  Prod,
  LogSumExp,
  Softmax,
  LogSoftmax,
  Median,
  Quantile,
  First,
  Last,
  Slope,
  SlopeOfOther,  // the slope of the second input on the first, which only a gradient needs
  ZScore,
  Rank,
};

// One bit for each, so that `|` makes a set of them. ops/extents/extents.cpp has their arguments.
enum ExtentKind : uint8_t { kRolling = 1, kExpanding = 2, kEwm = 4, kGroup = 8 };

enum class Algorithm : uint8_t {
  Summarise,    // The covered elements are merged into a state, which gives one result.
  Normalise,    // The same, but the state then maps each element to a result of its own.
  Select,       // An order statistic, which has no small state. See ops/select.
  Standardise,  // Each element is measured against the mean and variance of its extent.
  Compare,      // Each element's result counts the covered elements that it exceeds.
};

// states.h maps each of these to the type that implements it.
enum class StateKind : uint8_t {
  None,
  Totals,
  Variance,
  Shape,
  Covariance,
  Extreme,
  Product,
  Exponentials,
  Ends,
};

// The statistic's own arguments: `correction`, `bias`, `q` with `interpolation`, `correction` with
// `eps`, or how to rank.
enum class Option : uint8_t { None, Correction, Bias, Quantile, CorrectionAndEps, Rank };

// The dtype of the result. Where it is not int64 the op takes `dtype=`, which casts each element
// first for a Total or an Average of a group, as it does in torch, and otherwise rounds the result.
enum class ResultType : uint8_t {
  Count,    // int64
  Index,    // int64, and -1 where there is no element
  Element,  // the input's; a moving extent, which needs NaN, gives float64 for integers
  Total,    // the same, except that a group gives int64 for any integers
  Average,  // the input's, or the default floating dtype for integers
  Float,    // as Average, except that a selection gives float64 for integers
  Rank,     // float64 for float64 and integers, and otherwise float32
};

// The derivative of a result by an element x that it covers is a sum of a few terms, each of the
// form  slope * f(x, centre).  The state gives the slope and the centre, and this names f.
enum class GradientForm : uint8_t {
  None,
  Constant,     // 1
  Linear,       // (x - centre)^power, up to the first power
  Cubic,        // the same, up to the third
  Bilinear,     // as Linear, but a term may read the other value of x's pair
  Product,      // 2^centre / x, with one term for each kind of factor
  Exponential,  // exp(x + centre)
  OneElement,   // 1 for the element that the result is, and 0 for the others
  Own,          // The statistic's op has formulas of its own.
};

struct Term {
  int power = 0;             // For a product, this is the kind of factor instead.
  bool reads_other = false;  // f reads the other value of the pair.
  // The term only makes up for the rounding of the centre, so it can often be left out.
  bool corrects_rounding = false;
};

// The derivative of a product by a factor of 0 or infinity cannot be found by dividing, so each
// kind of factor has a term of its own, which is 0 for the other kinds.
inline constexpr int kOrdinaryFactor = 0, kZeroFactor = 1, kInfiniteFactor = 2;

struct StatisticRow {
  struct Inputs {
    int count;
    // The statistic that gives the same result when the two inputs change places. The gradient by
    // the second input is that statistic's gradient by its first.
    Statistic swapped;
  };

  Statistic statistic;
  const char* name;  // of the method
  unsigned extents;  // a set of ExtentKind
  Algorithm algorithm;
  StateKind state;
  Inputs inputs;
  Option option;
  ResultType result;
  GradientForm gradient;
  std::span<const Term> terms;
  int min_count;     // A group that has fewer values gets the fill value. Options may change this.
  double fill;       // The default of that fill value.
  const char* scan;  // The name of the running form within groups, or null.

  constexpr bool takes_pairs() const { return inputs.count == 2; }
  constexpr bool takes_correction() const {
    return option == Option::Correction || option == Option::CorrectionAndEps;
  }
  constexpr bool gives_int64() const {
    return result == ResultType::Count || result == ResultType::Index;
  }
  constexpr bool casts_elements() const {
    return result == ResultType::Total || result == ResultType::Average;
  }
};

namespace statistic_table {

using enum Statistic;
using enum Algorithm;
using S = StateKind;
using O = Option;
using R = ResultType;
using G = GradientForm;

inline constexpr unsigned kAll = kRolling | kExpanding | kEwm | kGroup, kUnweighted = kAll & ~kEwm;
inline constexpr StatisticRow::Inputs kOne{1, {}};
inline constexpr double kNaN = __builtin_nan(""), kInf = __builtin_huge_val();

constexpr Term rounding(int power) { return {power, false, true}; }
inline constexpr Term kOneTerm[] = {{0}};
inline constexpr Term kVarTerms[] = {{1}, rounding(0)};
inline constexpr Term kSkewTerms[] = {{2}, {1}, {0}};
inline constexpr Term kKurtosisTerms[] = {{3}, {1}, {0}, rounding(2)};
inline constexpr Term kCovTerms[] = {{1, true}, rounding(0)};
inline constexpr Term kCorrTerms[] = {{1}, {1, true}, rounding(0)};
inline constexpr Term kProdTerms[] = {{kOrdinaryFactor}, {kZeroFactor}, {kInfiniteFactor}};

// clang-format off
inline constexpr StatisticRow kRows[] = {
//             name           extents            algorithm  state            inputs     option         result      gradient        terms           min fill  scan
  {Count,      "count",       kUnweighted,       Summarise, S::Totals,       kOne,      O::None,       R::Count,   G::None,        {},             1, 0,     nullptr},
  {Sum,        "sum",         kAll,              Summarise, S::Totals,       kOne,      O::None,       R::Total,   G::Constant,    kOneTerm,       1, 0,     "cumsum"},
  {Mean,       "mean",        kAll,              Summarise, S::Totals,       kOne,      O::None,       R::Average, G::Constant,    kOneTerm,       1, kNaN,  nullptr},
  {Var,        "var",         kAll,              Summarise, S::Variance,     kOne,      O::Correction, R::Float,   G::Linear,      kVarTerms,      1, kNaN,  nullptr},
  {Std,        "std",         kAll,              Summarise, S::Variance,     kOne,      O::Correction, R::Float,   G::Linear,      kVarTerms,      1, kNaN,  nullptr},
  {Skew,       "skew",        kUnweighted,       Summarise, S::Shape,        kOne,      O::Bias,       R::Float,   G::Cubic,       kSkewTerms,     3, kNaN,  nullptr},
  {Kurtosis,   "kurtosis",    kUnweighted,       Summarise, S::Shape,        kOne,      O::Bias,       R::Float,   G::Cubic,       kKurtosisTerms, 4, kNaN,  nullptr},
  {Cov,        "cov",         kAll,              Summarise, S::Covariance,   {2, Cov},  O::Correction, R::Float,   G::Bilinear,    kCovTerms,      1, kNaN,  nullptr},
  {Corr,       "corr",        kAll,              Summarise, S::Covariance,   {2, Corr}, O::None,       R::Float,   G::Bilinear,    kCorrTerms,     2, kNaN,  nullptr},
  {Min,        "min",         kUnweighted,       Summarise, S::Extreme,      kOne,      O::None,       R::Element, G::OneElement,  kOneTerm,       1, kNaN,  "cummin"},
  {Max,        "max",         kUnweighted,       Summarise, S::Extreme,      kOne,      O::None,       R::Element, G::OneElement,  kOneTerm,       1, kNaN,  "cummax"},
  {ArgMin,     "argmin",      kUnweighted,       Summarise, S::Extreme,      kOne,      O::None,       R::Index,   G::None,        {},             1, -1,    nullptr},
  {ArgMax,     "argmax",      kUnweighted,       Summarise, S::Extreme,      kOne,      O::None,       R::Index,   G::None,        {},             1, -1,    nullptr},
  {Prod,       "prod",        kUnweighted,       Summarise, S::Product,      kOne,      O::None,       R::Total,   G::Product,     kProdTerms,     1, 1,     "cumprod"},
  {LogSumExp,  "logsumexp",   kUnweighted,       Summarise, S::Exponentials, kOne,      O::None,       R::Float,   G::Exponential, kOneTerm,       1, -kInf, "logcumsumexp"},
  {Softmax,    "softmax",     kGroup,            Normalise, S::Exponentials, kOne,      O::None,       R::Float,   G::Own,         {},             1, kNaN,  nullptr},
  {LogSoftmax, "log_softmax", kGroup,            Normalise, S::Exponentials, kOne,      O::None,       R::Float,   G::Own,         {},             1, kNaN,  nullptr},
  {Median,     "median",      kRolling | kGroup, Select,    S::None,         kOne,      O::None,       R::Float,   G::Own,         {},             1, kNaN,  nullptr},
  {Quantile,   "quantile",    kRolling | kGroup, Select,    S::None,         kOne,      O::Quantile,   R::Float,   G::Own,         {},             1, kNaN,  nullptr},
  {First,      "first",       kUnweighted,       Summarise, S::Ends,         kOne,      O::None,       R::Element, G::OneElement,  kOneTerm,       1, kNaN,  nullptr},
  {Last,       "last",        kUnweighted,       Summarise, S::Ends,         kOne,      O::None,       R::Element, G::OneElement,  kOneTerm,       1, kNaN,  nullptr},
  {Slope,      "slope",       kAll,              Summarise, S::Covariance,   {2, SlopeOfOther}, O::None, R::Float, G::Bilinear,    kCovTerms,      2, kNaN,  nullptr},
  {SlopeOfOther, "slope_of_other", 0,            Summarise, S::Covariance,   {2, Slope}, O::None,      R::Float,   G::Bilinear,    kCorrTerms,     2, kNaN,  nullptr},
  {ZScore,     "zscore",      kAll,              Standardise, S::Variance,   kOne,      O::CorrectionAndEps, R::Float, G::Own,     {},             1, kNaN,  nullptr},
  {Rank,       "rank",        kRolling | kGroup, Compare,   S::None,         kOne,      O::Rank,       R::Rank,    G::None,        {},             1, kNaN,  nullptr},
};
// clang-format on

static_assert(
    [] {
      for (const StatisticRow& row : kRows) {
        if (int(row.statistic) != &row - kRows) return false;
      }
      return true;
    }(),
    "the rows must be in the order of the enum");

}  // namespace statistic_table

inline constexpr std::span<const StatisticRow> kStatistics = statistic_table::kRows;

// Only the host can read the table, so a kernel's run() looks up what its loops need. This is
// always inlined, so that the linker cannot give one instruction set the copy of another.
[[gnu::always_inline]] constexpr const StatisticRow& row_of(Statistic statistic) {
  return statistic_table::kRows[int(statistic)];
}

// The set of extents in which some statistic uses this state.
constexpr unsigned extents_served(StateKind state) {
  unsigned extents = 0;
  for (const StatisticRow& row : kStatistics) extents |= row.state == state ? row.extents : 0;
  return extents;
}

}  // namespace dimwise
