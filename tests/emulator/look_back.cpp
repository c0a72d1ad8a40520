// A program that runs the one-pass scan under many schedules. It exits with 1 on a deadlock, on a
// wrong result, or on bits that differ from the first schedule's.
// clang-format off
#include "emulator/platform.h"
// clang-format on

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda/scan/engine.h"
#include "ops/sum/running.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// As in the replay of a graph, each call gets the scratch that the last one left behind.
class Replayed final : public Context {
 public:
  void parallel_for(int64_t count, int64_t, Body body, void* closure) override {
    body(0, count, closure);
  }
  int threads() override { return 1; }
  void* scratch(size_t bytes) override {
    memory_.resize(bytes / sizeof(uint64_t) + 1);
    return memory_.data();
  }
  void* stream() override { return nullptr; }

 private:
  std::vector<uint64_t> memory_;
};

struct Shape {
  int64_t lines, steps, columns;
};

std::vector<double> cumsum(std::vector<double> x, const Shape& shape, Context& context) {
  const auto axis = [](int64_t size, int64_t stride) {
    Axis both{size, {}};
    both.stride.of[kInput] = both.stride.of[kResult] = stride;
    return both;
  };
  Plan plan;
  plan.operands[kInput] = plan.operands[kResult] = {x.data(), DType::Double};
  plan.kept.push(axis(shape.columns, 1));
  plan.kept.push(axis(shape.lines, shape.steps * shape.columns));
  plan.kept.join();
  plan.along.push(axis(shape.steps, shape.columns));
  scan(RunningSum<double>{}, {}, plan, context);
  return x;
}

// Terms of many sizes, whose sum has other bits in another order.
std::vector<double> terms(const Shape& shape, double scale) {
  std::vector<double> x(shape.lines * shape.steps * shape.columns);
  for (size_t i = 0; i < x.size(); ++i) x[i] = scale / double(1 + i * 2654435761 % 1009);
  return x;
}

void require_right(const std::vector<double>& x, const std::vector<double>& y, const Shape& shape) {
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const double before = i / shape.columns % shape.steps > 0 ? y[i - shape.columns] : 0;
    if (!(abs(y[i] - before - x[i]) <= 1e-14 * y[i])) throw std::runtime_error("wrong result");
  }
}

void check(const Shape& shape) {
  constexpr int kSchedules = 24;
  Replayed context;
  std::vector<double> first[2];
  for (uint64_t seed = 0; seed < kSchedules; ++seed) {
    simt::Schedule schedule = simt::drawn_from(seed + 1);
    schedule.timeout = 2;
    simt::follow(schedule);
    // Two inputs take turns, so that what the last call left is wrong for this one.
    const std::vector<double> x = terms(shape, seed % 2 ? 3 : 7), y = cumsum(x, shape, context);
    require_right(x, y, shape);
    if (seed < 2) first[seed] = y;
    if (y != first[seed % 2]) throw std::runtime_error("the bits depend on the schedule");
  }
}

}  // namespace
}  // namespace dimwise::DIMWISE_TARGET

int main() try {
  using namespace dimwise::DIMWISE_TARGET;
  setenv("DIMWISE_CUDA_SCAN", "one-pass", 1);
  tuned_numbers = kSmallTuning;
  check({3, 1500, 1});  // chains
  check({1, 1500, 1});  // a tree of one level
  check({1, 330, 13});  // and of several
  std::puts("all agree");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
