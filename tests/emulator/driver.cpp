// A program for the sanitizers: runs float32 kernels over layouts that reach each path, in buffers
// of exactly the right size, and compares them with plain loops. Exits with 1 on a wrong result.
// clang-format off
#include "emulator/platform.h"
// clang-format on

#include <cstdio>
#include <vector>

#include "cuda/reduce/engine.h"
#include "cuda/scan/adjoint.h"
#include "cuda/scan/engine.h"
#include "cuda/stencil/engine.h"
#include "emulator/scratch.h"
#include "ops/diff/repeated_cuda.h"
#include "ops/gradient/stencil.h"
#include "ops/moving_gradient/moments_cuda.h"
#include "ops/recurrence/transpose.h"
#include "ops/sum/running.h"
#include "ops/variance/accumulator.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

using Line = std::vector<double>;

struct Shape {
  int64_t outer, length, inner;
  int misalignment;
};

// Runs an op whose lines have `results` results, and compares each line with expected(line).
template <class Run, class Expected>
bool agrees(const char* op, const Shape& shape, int64_t results, const Run& run,
            const Expected& expected) {
  const auto [outer, length, inner, skip] = shape;
  std::vector<float> x(skip + outer * length * inner), y(skip + outer * results * inner);
  for (size_t i = 0; i < x.size(); ++i) x[i] = float(i * 2654435761 % 1009) - 500;

  Plan plan;
  plan.operands[kInput] = {&x[skip], DType::Float};
  plan.operands[kResult] = {&y[skip], DType::Float};
  const auto strides = [](int64_t input, int64_t result) {
    Offsets both{};
    both.of[kInput] = input, both.of[kResult] = result;
    return both;
  };
  plan.kept.push({inner, strides(1, 1)});
  plan.kept.push({outer, strides(length * inner, results * inner)});
  plan.kept.join();
  plan.along.push(results > 1 ? Axis{results, strides(inner, inner)}
                              : Axis{length, strides(inner, 0)});
  Scratch scratch;
  run(plan, scratch);

  for (int64_t slice = 0; slice < outer * inner; ++slice) {
    const auto at = [&](int64_t i, int64_t count) {
      return skip + (slice / shape.inner * count + i) * shape.inner + slice % shape.inner;
    };
    Line line;
    for (int64_t i = 0; i < length; ++i) line.push_back(x[at(i, length)]);
    line = expected(line);
    for (int64_t i = 0; i < results; ++i) {
      if (abs(y[at(i, results)] - line[i]) <= 1e-7 * abs(line[i])) continue;
      std::fprintf(stderr, "wrong result from %s of %ld x %ld x %ld\n", op, outer, length, inner);
      return false;
    }
  }
  return true;
}

Line variance_of(const Line& line) {
  double sum = 0, squares = 0;  // exact, for these small integers
  for (const double x : line) sum += x, squares += x * x;
  const auto count = double(line.size());
  return {(squares - sum * sum / count) / count};
}

Line running_sum(Line line) {
  for (size_t i = 1; i < line.size(); ++i) line[i] += line[i - 1];
  return line;
}

Line differences(Line line, int order) {
  for (; order > 0; --order, line.pop_back()) {
    for (size_t i = 0; i + 1 < line.size(); ++i) line[i] = line[i + 1] - line[i];
  }
  return line;
}

Line slopes(const Line& line) {
  Line result;
  for (size_t i = 0; i < line.size(); ++i) {
    const size_t left = i > 0 ? i - 1 : 0, right = min(i + 1, line.size() - 1);
    result.push_back((line[right] - line[left]) / double(right - left));
  }
  return result;
}

Line running_sum_backwards(Line line) {
  for (size_t i = line.size() - 1; i > 0; --i) line[i - 1] += line[i];
  return line;
}

Plan with_like_input(Plan plan, Slot slot, const Operand& operand) {
  plan.operands[slot] = operand;
  for (Axes* axes : {&plan.kept, &plan.along}) {
    for (int i = 0; i < axes->rank(); ++i) (*axes)[i].stride.of[slot] = (*axes)[i].stride[kInput];
  }
  return plan;
}

// The gradient of an expanding mean, where the input is also the incoming gradient.
void differentiate_mean(const Plan& plan, Context& context) {
  rescan(MomentGradient<ExpandingMoments<float, 0>>{{{{Statistic::Mean}}}},
         with_like_input(plan, kExtraInput, plan.operands[kInput]), context);
}
Line gradient_of_mean(Line line) {
  for (size_t i = 0; i < line.size(); ++i) line[i] /= double(i + 1);
  return running_sum_backwards(line);
}

// The gradients of h = a h + b, where a is one shared 1 and the input is both b and the incoming
// gradient. That of b is the result, and that of a is summed and dropped.
void differentiate_recurrence(const Plan& given, Context& context) {
  float one = 1, of_one = 0;
  std::vector<double> room(given.kept.count() * given.along.count());
  const Operand checkpoints{room.data(), DType::Double};
  Plan plan = given;
  plan.operands[kSecondInput] = {&one, DType::Float};
  scan(RecurrenceFromInitial<float, float>{}, {},
       with_like_input(plan, kSavedCheckpoints, checkpoints), context);

  plan.operands[kSecondOutput] = {&of_one, DType::Float};
  plan = with_like_input(plan, ScanAdjointOptions::kGrad, plan.operands[kInput]);
  scan_adjoint(RecurrenceGradients<float, float>{{}, {}, true}, {},
               with_like_input(plan, ScanAdjointOptions::kCheckpoints, checkpoints), context);
}

// An accumulator with nothing optional, which both engines have to take.
struct Bare {
  using Inputs = Types<float>;
  using Outputs = Types<float>;
  using Lane = double;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = V;

  template <class V>
  V empty() const {
    return V(0);
  }
  template <class V>
  void add(V& state, const V& x) const {
    state = state + x;
  }
  template <class V>
  void merge(V& state, const V& later) const {
    add(state, later);
  }
  template <int, class V>
  V finish(const V& state) const {
    return state;
  }
};

struct WithoutMerge : Bare {
  void merge() const = delete;
};
static_assert(Reducible<Bare> && Scannable<Bare> && !Accumulator<WithoutMerge>);
static_assert(Scannable<RunningSum<float>> && !Reducible<RunningSum<float>>);

bool check(const Shape& shape) {
  const int64_t n = shape.length;
  const DiffCall sixth{DType::Float, 6, 0, n};
  const Variance<float> variance{double(n), 0, false, false, 0};
  const Diff<float, 2> second{JoinedLine(sixth)};
  const UniformGradient<float> gradient{{n - 1, 1}, 1, 0.5};
  return agrees(
             "bare reduction", shape, 1, [&](auto&... call) { reduce(Bare{}, call...); },
             [](const Line& line) { return Line{running_sum(line).back()}; }) &&
         agrees(
             "bare scan", shape, n, [&](auto&... call) { scan(Bare{}, {}, call...); },
             running_sum) &&
         agrees(
             "var", shape, 1, [&](auto&... call) { reduce(variance, call...); }, variance_of) &&
         agrees(
             "cumsum", shape, n, [&](auto&... call) { scan(RunningSum<float>{}, {}, call...); },
             running_sum) &&
         agrees("scan adjoint", shape, n, differentiate_recurrence, running_sum_backwards) &&
         agrees("rescan", shape, n, differentiate_mean, gradient_of_mean) &&
         agrees(
             "gradient", shape, n, [&](auto&... call) { apply(gradient, call...); }, slopes) &&
         agrees(
             "diff", shape, n - 2, [&](auto&... call) { apply(second, call...); },
             [](const Line& line) { return differences(line, 2); }) &&
         agrees(
             "repeated diff", shape, n - 6,
             [&](auto&... call) { repeated_diff<double>(sixth, call...); },
             [](const Line& line) { return differences(line, 6); });
}

}  // namespace
}  // namespace dimwise::DIMWISE_TARGET

int main() try {
  using dimwise::DIMWISE_TARGET::Shape;
  uint64_t seed = 0;
  for (const Shape& shape : {Shape{70, 9, 1, 0},
                             {5, 2051, 1, 0},
                             {1, 9001, 1, 0},
                             {1, 4100, 1, 1},
                             {1, 2001, 3, 0},
                             {2, 37, 44, 0},
                             {1, 701, 8, 0},
                             {1, 301, 13, 0},
                             {1, 70, 36, 1}}) {
    simt::follow(simt::drawn_from(++seed));
    if (!check(shape)) return 1;
  }
  std::puts("all agree");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
