// Times the product's kernels for gpu_tuner.py, which writes tuned.h and a cuda/tuning.h for it.
//
// Each line of input is a request:  workload outer length inner number...
// Each line of output is its reply: seconds checksum
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <map>
#include <random>
#include <stdexcept>
#include <vector>

#include "cuda/reduce/engine.h"
#include "cuda/scan/engine.h"
#include "cuda/stencil/engine.h"
#include "ops/diff/stencil.h"
#include "ops/extreme/indexed.h"
#include "ops/gradient/stencil.h"
#include "ops/logsumexp/running.h"
#include "ops/sum/running.h"
#include "ops/variance/accumulator.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Device memory that grows on demand, and is freed with the process.
struct Buffer {
  void* data = nullptr;
  size_t bytes = 0;

  // Whether it had to move.
  bool reserve(size_t wanted) {
    if (wanted <= bytes) return false;
    check(cudaFree(data));
    check(cudaMalloc(&data, bytes = wanted));
    return true;
  }
};

// After the first call of a case, scratch costs no allocation.
class Card final : public Context {
 public:
  void parallel_for(int64_t count, int64_t /*grain*/, Body body, void* closure) override {
    body(0, count, closure);
  }
  int threads() override { return 1; }
  void* stream() override { return nullptr; }
  void* scratch(size_t bytes) override {
    Buffer& buffer = scratch_[lent_++];
    buffer.reserve(bytes);
    return buffer.data;
  }

  Card() {
    int cache = 0;
    check(cudaDeviceGetAttribute(&cache, cudaDevAttrL2CacheSize, 0));
    evictor_.reserve(size_t{2} * cache);
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&end_));
  }

  // Emptying the cache also keeps the card busy while the host plans the call.
  template <class Call>
  double cold_seconds(const Call& call) {
    lent_ = 0;
    check(cudaMemset(evictor_.data, 0, evictor_.bytes));
    check(cudaEventRecord(start_));
    call();
    check(cudaEventRecord(end_));
    check(cudaEventSynchronize(end_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_));
    return milliseconds / 1e3;
  }

  Buffer result, indices;

 private:
  std::map<int, Buffer> scratch_;
  int lent_ = 0;
  Buffer evictor_;
  cudaEvent_t start_{}, end_{};
};

// Positive, so that no sum cancels and every tuning must give nearly the same checksum.
template <class T>
void* random_input(int64_t count) {
  static Buffer input;
  if (input.reserve(count * sizeof(T))) {
    std::vector<T> period(std::min<int64_t>(count, 1'000'003));
    std::minstd_rand engine;
    std::uniform_real_distribution<float> uniform(0, 4);
    for (T& value : period) value = convert<T>(uniform(engine));
    for (int64_t done = 0; done < count; done += std::ssize(period)) {
      const size_t bytes = std::min<int64_t>(std::ssize(period), count - done) * sizeof(T);
      check(cudaMemcpy(static_cast<T*>(input.data) + done, period.data(), bytes,
                       cudaMemcpyHostToDevice));
    }
  }
  return input.data;
}

// The sum of the magnitudes of some evenly spaced results, the last among them.
template <class T>
double checksum(const void* results, int64_t count) {
  const int64_t gap = count / 512 | 1, samples = ceil_div(count, gap);
  std::vector<T> sampled(samples);
  check(cudaMemcpy2D(sampled.data(), sizeof(T), static_cast<const T*>(results) + (count - 1) % gap,
                     gap * sizeof(T), sizeof(T), samples, cudaMemcpyDeviceToHost));
  double sum = 0;
  for (const T& value : sampled) sum += std::abs(convert<double>(value));
  return sum;
}

// A workload says how many results a line has, and runs on a plan.
template <class T, class R = T>
struct Reduces {
  using Element = T;
  using Result = R;
  static constexpr bool kReduces = true;
  static int64_t results(int64_t /*length*/) { return 1; }
};
template <class T, int kLost = 0>
struct Walks {
  using Element = T;
  using Result = T;
  static constexpr bool kReduces = false;
  static int64_t results(int64_t length) { return length - kLost; }
};

// Named as in the tables of cases.
namespace op {

template <class T>
struct sum : Reduces<T> {
  static void run(int64_t length, Plan& plan, Card& card) {
    reduce(Sum<T>{double(length), false}, plan, card);
  }
};
template <class T>
struct var : Reduces<T> {
  static void run(int64_t length, Plan& plan, Card& card) {
    reduce(Variance<T>{double(length), 1, false, false, 0}, plan, card);
  }
};
template <class T>
struct logsumexp : Reduces<T> {
  static void run(int64_t /*length*/, Plan& plan, Card& card) {
    reduce(LogSumExp<T>{}, plan, card);
  }
};
template <class T>
struct argmax : Reduces<T, int64_t> {
  static void run(int64_t /*length*/, Plan& plan, Card& card) {
    plan.along[0].stride.of[kSecondInput] = 1;
    reduce(ArgExtreme<T>{{true, false}, false, false}, plan, card);
  }
};
template <class T>
struct cumsum : Walks<T> {
  static void run(int64_t /*length*/, Plan& plan, Card& card) {
    scan(RunningSum<T>{}, {}, plan, card);
  }
};
template <class T>
struct logcumsumexp : Walks<T> {
  static void run(int64_t /*length*/, Plan& plan, Card& card) {
    scan(RunningLogSumExp<T>{}, {}, plan, card);
  }
};
template <class T>
struct cummax : Walks<T> {
  static void run(int64_t length, Plan& plan, Card& card) {
    card.indices.reserve(plan.kept.count() * length * sizeof(int64_t));
    plan.operands[kSecondOutput] = {card.indices.data, DType::Int64};
    scan(RunningExtreme<T, FixedKeys<true>>{}, {}, plan, card);
  }
};
template <class T>
struct diff : Walks<T, 1> {
  static void run(int64_t length, Plan& plan, Card& card) {
    apply(Diff<T, 1>{JoinedLine({dtype_of<T>, 1, 0, length}), false}, plan, card);
  }
};
template <class T>
struct gradient : Walks<T> {
  static void run(int64_t length, Plan& plan, Card& card) {
    apply(UniformGradient<T>{{length - 1, 1}, 1, 0.5}, plan, card);
  }
};

}  // namespace op

// A dense tensor, with the op's dim in the middle.
struct Shape {
  int64_t outer, length, inner;
};

struct Reply {
  double seconds, checksum;
};

template <class Workload>
Reply time_workload(const Shape& shape, Card& card) {
  using Element = typename Workload::Element;
  using Result = typename Workload::Result;
  const auto [outer, length, inner] = shape;
  const int64_t results = Workload::results(length), count = outer * results * inner;
  card.result.reserve(count * sizeof(Result));
  // NaN, in whatever a kernel fails to write.
  check(cudaMemset(card.result.data, 0xff, count * sizeof(Result)));

  const auto strides = [](int64_t input, int64_t result) {
    Offsets all{};
    all.of[kInput] = input, all.of[kResult] = all.of[kSecondOutput] = result;
    return all;
  };
  Plan plan;
  plan.operands[kInput] = {random_input<Element>(outer * length * inner), dtype_of<Element>};
  plan.operands[kResult] = {card.result.data, dtype_of<Result>};
  plan.kept.push({inner, strides(1, 1)});
  plan.kept.push({outer, strides(length * inner, results * inner)});
  plan.kept.join();
  plan.along.push(Workload::kReduces ? Axis{length, strides(inner, 0)}
                                     : Axis{results, strides(inner, inner)});

  const auto call = [&] { Workload::run(shape.length, plan, card); };
  card.cold_seconds(call);  // loads the kernel, and sizes the scratch
  std::array<double, 5> seconds{};
  for (double& sample : seconds) sample = card.cold_seconds(call);
  std::ranges::sort(seconds);
  return {seconds[seconds.size() / 2], checksum<Result>(card.result.data, count)};
}

// Defines kWorkloads, and read_tuning(std::istream&).
#include "tuned.h"

void serve() {
  Card card;
  size_t workload = 0;
  for (Shape shape{}; std::cin >> workload >> shape.outer >> shape.length >> shape.inner;) {
    // The tuner's copy of tuning.h leaves it variable.
    const_cast<Tuning&>(tuning()) = read_tuning(std::cin);
    const Reply reply = kWorkloads.at(workload)(shape, card);
    std::cout << std::setprecision(17) << reply.seconds << ' ' << reply.checksum << '\n';
  }
}

}  // namespace
}  // namespace dimwise::DIMWISE_TARGET

int main() try {
  dimwise::DIMWISE_TARGET::serve();  // reading from std::cin flushes each reply
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
