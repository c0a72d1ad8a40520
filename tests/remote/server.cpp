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

// `moved` gives our address for one of the client's.
template <class... Call, class Moved>
void run(Types<Call...> calls, const Request& request, const Moved& moved) {
  Threads threads(request.threads);
  const auto run_if_asked = [&]<class One>() {
    if (request.kind != position_in<One>(calls)) return;
    One call = *reinterpret_cast<const One*>(request.call);
    for_arrays(call, [&]<class T>(T*& data, int64_t) { data = static_cast<T*>(moved(data)); });
    DIMWISE_TARGET::kKernels(call, request.plan, threads);
  };
  (run_if_asked.template operator()<Call>(), ...);
}

bool serve_one() {
  Request request{};
  if (!read_all(STDIN_FILENO, &request, sizeof request)) return false;
  std::vector<Span> spans(request.spans);
  bool alive = read_all(STDIN_FILENO, spans.data(), spans.size() * sizeof(Span));

  // Only the states of ticks are kept as whole vectors.
  const size_t alignment = request.kind == position_in<TickCall>(Calls{}) ? 64 : 16;
  std::vector<Block> blocks;
  for (const auto [begin, end] : spans) {
    char* const copy = blocks.emplace_back(allocate(end - begin, alignment)).get();
    alive = alive && read_all(STDIN_FILENO, copy, end - begin);
  }
  const auto moved = [&](const void* theirs) -> void* {
    const char* const data = static_cast<const char*>(theirs);
    for (size_t i = 0; i < spans.size(); ++i) {
      if (spans[i].begin <= data && data < spans[i].end)
        return blocks[i].get() + (data - spans[i].begin);
    }
    return nullptr;
  };
  request.plan.parameters = request.parameters;
  for (Operand& operand : request.plan.operands) operand.data = moved(operand.data);
  for (Parameter& parameter : request.parameters)
    parameter.operand.data = moved(parameter.operand.data);

  bool has_strays = false;
  try {
    if (alive) run(Calls{}, request, moved);
  } catch (const LabelTooLarge&) {
    has_strays = true;
  }
  for (size_t i = 0; i < spans.size(); ++i) {
    alive = alive && write_all(STDOUT_FILENO, blocks[i].get(), spans[i].end - spans[i].begin);
  }
  return alive && write_all(STDOUT_FILENO, &has_strays, 1);
}

}  // namespace
}  // namespace dimwise::remote

int main() {
  while (dimwise::remote::serve_one()) {
  }
}
