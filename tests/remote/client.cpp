// Kernels that send each call, with exactly the memory that it may touch, to a server process.
#include <algorithm>
#include <stdexcept>
#include <vector>

#include "remote/protocol.h"

namespace dimwise::remote {
namespace {

int to_server = -1, from_server = -1;

// How many steps an operand has along the first dim, where that is not the plan's own number.
int64_t steps_of(const Request& request, Slot slot) {
  const int64_t own = request.plan.along[0].size;
  if (request.family == Family::Map && slot == kSecondInput) {
    return request.map.op == Map::Quotient ? 1 : request.map.op == Map::Softmax ? 3 : 5;
  }
  if (request.family != Family::Diff || slot == kResult) return own;
  const DiffCall& call = request.diff;
  if (slot == kThirdInput) return own + call.order - call.prepended - call.length;
  return slot == kInput ? call.length : call.prepended;
}

Span span_of(const Request& request, Slot slot) {
  const Plan& plan = request.plan;
  int64_t least = 0, most = 0;
  const auto reach = [&](int64_t size, int64_t stride) {
    (stride < 0 ? least : most) += std::max<int64_t>(size - 1, 0) * stride;
  };
  for (int i = 0; i < plan.kept.rank(); ++i) reach(plan.kept[i].size, plan.kept[i].stride[slot]);
  for (int i = 0; i < plan.along.rank(); ++i) {
    reach(i == 0 ? steps_of(request, slot) : plan.along[i].size, plan.along[i].stride[slot]);
  }
  char* const data = static_cast<char*>(plan.operands[slot].data);
  const int64_t size = size_of(plan.operands[slot].dtype);
  return {data + least * size, data + (most + 1) * size};
}

// Those that overlap are joined, so that the server sees them overlap too.
std::vector<Span> spans_of(const Request& request) {
  std::vector<Span> each, joined;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (request.plan.has(Slot(slot))) each.push_back(span_of(request, Slot(slot)));
  }
  std::ranges::sort(each, {}, &Span::begin);
  for (const Span& span : each) {
    if (joined.empty() || joined.back().end <= span.begin) joined.push_back(span);
    joined.back().end = std::max(joined.back().end, span.end);
  }
  return joined;
}

template <Family Kind, auto Member, class Call>
void forward(const Call& call, const Plan& plan, Context& context) {
  Request request{Kind, context.threads(), 0, plan, {}, {}, {}, {}, {}};
  request.*Member = call;
  const std::vector<Span> spans = spans_of(request);
  request.spans = spans.size();
  bool alive = write_all(to_server, &request, sizeof request) &&
               write_all(to_server, spans.data(), spans.size() * sizeof(Span));
  for (const auto [begin, end] : spans) alive = alive && write_all(to_server, begin, end - begin);
  for (const auto [begin, end] : spans) alive = alive && read_all(from_server, begin, end - begin);
  if (!alive) throw std::runtime_error("the kernel server has stopped; its report is on stderr");
}

constexpr Kernels kForwarded{
    forward<Family::Reduce, &Request::reduce>, forward<Family::Scan, &Request::scan>,
    forward<Family::Diff, &Request::diff>, forward<Family::Gradient, &Request::gradient>,
    forward<Family::Map, &Request::map>};

}  // namespace

extern "C" const Kernels* connect_kernels(int to, int from) {
  to_server = to, from_server = from;
  return &kForwarded;
}

}  // namespace dimwise::remote
