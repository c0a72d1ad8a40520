// Runs one build of the CPU kernels on the calls that come on stdin. Each span gets a block of
// exactly its size, so a sanitizer sees an access that is outside the tensor but inside its
// storage.
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

#include "remote/protocol.h"

namespace dimwise::remote {
namespace {

using Block = std::unique_ptr<char, decltype(&std::free)>;

Block allocate(size_t bytes, size_t alignment) {
  void* block = nullptr;
  if (posix_memalign(&block, alignment, bytes) != 0) std::abort();
  return {static_cast<char*>(block), std::free};
}

class Threads final : public Context {
 public:
  explicit Threads(int count) : count_(count) {}

  void parallel_for(int64_t count, int64_t grain, Body body, void* closure) override {
    const int64_t share = std::max(grain, ceil_div(count, count_));
    std::vector<std::jthread> running;
    for (int64_t begin = 0; begin < count; begin += share) {
      running.emplace_back(body, begin, std::min(begin + share, count), closure);
    }
  }
  int threads() override { return count_; }
  void* scratch(size_t bytes) override { return blocks_.emplace_back(allocate(bytes, 64)).get(); }
  void* stream() override { return nullptr; }

 private:
  int count_;
  std::vector<Block> blocks_;
};

template <class... Call>
void run(Types<Call...> calls, const Request& request) {
  Threads threads(request.threads);
  const auto run_if_asked = [&]<class One>() {
    if (request.kind != position_in<One>(calls)) return;
    DIMWISE_TARGET::kKernels(*reinterpret_cast<const One*>(request.call), request.plan, threads);
  };
  (run_if_asked.template operator()<Call>(), ...);
}

bool serve_one() {
  Request request{};
  if (!read_all(STDIN_FILENO, &request, sizeof request)) return false;
  std::vector<Span> spans(request.spans);
  bool alive = read_all(STDIN_FILENO, spans.data(), spans.size() * sizeof(Span));

  const Request theirs = request;
  request.plan.parameters = request.parameters;
  std::vector<Block> blocks;
  for (const auto [begin, end] : spans) {
    char* const copy = blocks.emplace_back(allocate(end - begin, 16)).get();
    alive = alive && read_all(STDIN_FILENO, copy, end - begin);
    const auto move = [&, first = begin, last = end](const Operand& from, Operand& to) {
      const char* const data = static_cast<char*>(from.data);
      if (first <= data && data < last) to.data = copy + (data - first);
    };
    for (int slot = 0; slot < kSlots; ++slot)
      move(theirs.plan.operands[slot], request.plan.operands[slot]);
    for (int k = 0; k < kMostParameters; ++k)
      move(theirs.parameters[k].operand, request.parameters[k].operand);
  }
  if (alive) run(Calls{}, request);
  for (size_t i = 0; i < spans.size(); ++i) {
    alive = alive && write_all(STDOUT_FILENO, blocks[i].get(), spans[i].end - spans[i].begin);
  }
  return alive;
}

}  // namespace
}  // namespace dimwise::remote

int main() {
  while (dimwise::remote::serve_one()) {
  }
}
