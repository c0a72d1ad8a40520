// Kernels that send each call, with exactly the memory that it may touch, to a server process.
#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "remote/protocol.h"

namespace dimwise::remote {
namespace {

int to_server = -1, from_server = -1;

// How many steps an operand has along the first dim, where that is not the plan's own number.
template <class Call>
int64_t steps_of(const Call& call, const Plan& plan, Slot slot) {
  const int64_t own = plan.along[0].size;
  if constexpr (std::is_same_v<Call, DiffCall>) {
    if (slot == DiffCall::kAppended) return own + call.order - call.prepended - call.length;
    if (slot != kResult) return slot == kInput ? call.length : call.prepended;
  }
  if constexpr (std::is_same_v<Call, SlidingSelectCall>) {
    if (call.ranges) return own;
  }
  if constexpr (requires { call.window.length; }) {
    if (slot == kInput || slot == kSecondOperand) return call.window.length;
  }
  return own;
}

template <class Call>
void forward(const Call& call, const Plan& plan, Context& context);

// How many elements lie at each of an operand's offsets: more than one if they are saved states.
template <class Call>
int64_t elements_at(const Call& call, const Plan& plan, Slot slot, Context& context) {
  if constexpr (std::is_same_v<Call, ReadPoolCall>)
    return plan.kept.count() * (slot == kInput ? PoolCall::words_for(2) : 1);
  const bool are_written = plan.phase == Phase::Summarise || plan.phase == Phase::Merge;
  const bool has_carry = plan.phase == Phase::Finish && plan.has(kCarry) &&
                         plan.operands[kCarry].dtype == DType::Int64;
  const bool is_carry = has_carry && slot == kCarry, are_read = reads_states(plan) && !has_carry;
  if (!is_carry && !(slot == kResult && are_written) && !(slot == kInput && are_read)) return 1;
  int64_t words = 0;
  Plan question;
  question.phase = Phase::Measure, question.length = plan.length;
  question.operands[kResult] = {&words, DType::Int64};
  question.along.push(kUnitAxis);
  forward(call, question, context);
  return is_carry ? 2 * words : words;
}

int softmax_layers(Pass pass) {
  return pass == Pass::Results ? kSoftmaxParameters : kSoftmaxGradientParameters;
}

// The layers of an operand that has an element for each group, or else 0.
template <HasGroups Call>
int64_t layers_of(const Call& call, const Plan& plan, Slot slot, Context& context) {
  if constexpr (std::is_same_v<Call, GroupMapCall>) {
    if (slot == Groups::kPerGroup && row_of(call.statistic).algorithm == Algorithm::Normalise)
      return softmax_layers(call.pass);
    if (slot == Groups::kPerGroup)
      return call.pass == Pass::Results ? 1 : parameters_of(row_of(call.statistic).gradient);
  } else if constexpr (std::is_same_v<Call, SelectCall>) {
    return call.ranking.layers;
  } else {
    constexpr bool kIsScan = std::is_same_v<Call, GroupScanCall>;
    constexpr Slot kStacked = kIsScan ? kCarry : Groups::kStates;
    int64_t measured[2]{};
    const bool has_words = slot == kStacked || (slot == kResult && plan.phase == Phase::Summarise);
    if (has_words) {
      Plan question = plan;
      question.phase = Phase::Measure;
      question.operands[kStacked] = {}, question.operands[kResult] = {measured, DType::Int64};
      forward(call, question, context);
      return measured[0] * (slot == kResult ? 1 : call.groups.stacked + kIsScan);
    }
    if constexpr (!kIsScan) {
      if (slot == kResult && row_of(call.spec.statistic).algorithm == Algorithm::Normalise)
        return softmax_layers(call.spec.pass);
      if (slot == kResult && call.spec.pass == Pass::Slopes)
        return parameters_of(row_of(call.spec.statistic).gradient);
      return slot == kResult || slot == Groups::kPerGroup;
    }
  }
  return 0;
}

template <class Call>
Span span_of(const Call& call, const Plan& plan, Slot slot, Context& context) {
  int64_t least = 0, most = 0;
  const auto reach = [&](int64_t size, int64_t stride) {
    (stride < 0 ? least : most) += std::max<int64_t>(size - 1, 0) * stride;
  };
  if constexpr (HasGroups<Call>) {
    if (slot == kResult && plan.phase == Phase::Measure) {
      auto* const answers = static_cast<char*>(plan.operands[slot].data);
      return {answers, answers + 2 * sizeof(int64_t)};
    }
    if constexpr (std::is_same_v<Call, SelectCall>) {
      if (slot == Ranking::kFractions) reach(call.ranking.layers, 1);
    }
    reach(call.groups.count, call.groups.stride[slot]);
    reach(layers_of(call, plan, slot, context), call.groups.layer_stride[slot]);
  } else {
    most = elements_at(call, plan, slot, context) - 1;
  }
  for (int i = 0; i < plan.kept.rank(); ++i) reach(plan.kept[i].size, plan.kept[i].stride[slot]);
  for (int i = 0; i < plan.along.rank(); ++i) {
    reach(i == 0 ? steps_of(call, plan, slot) : plan.along[i].size, plan.along[i].stride[slot]);
  }
  char* const data = static_cast<char*>(plan.operands[slot].data);
  const int64_t size = size_of(plan.operands[slot].dtype);
  return {data + least * size, data + (most + 1) * size};
}

// Those that overlap are joined, so that the server sees them overlap too.
template <class Call>
std::vector<Span> spans_of(const Call& call, const Plan& plan, Context& context) {
  std::vector<Span> each, joined;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (plan.has(Slot(slot))) each.push_back(span_of(call, plan, Slot(slot), context));
  }
  for (int k = 0; plan.parameters && k < kMostParameters; ++k) {
    Plan alone = plan;
    const Operand& operand = alone.operands[plan.parameter_strides] = plan.parameters[k].operand;
    if (plan.parameters[k].is_single) alone.kept = {};
    if (operand.data) each.push_back(span_of(call, alone, plan.parameter_strides, context));
  }
  Call own = call;
  for_arrays(own, [&](const void* data, int64_t bytes) {
    char* const begin = static_cast<char*>(const_cast<void*>(data));
    if (data) each.push_back({begin, begin + bytes});
  });
  std::ranges::sort(each, {}, &Span::begin);
  for (const Span& span : each) {
    if (joined.empty() || joined.back().end <= span.begin) joined.push_back(span);
    joined.back().end = std::max(joined.back().end, span.end);
  }
  return joined;
}

template <class Call>
void forward(const Call& call, const Plan& plan, Context& context) {
  const std::vector<Span> spans = spans_of(call, plan, context);
  Request request{position_in<Call>(Calls{}), context.threads(), spans.size(), plan, {}, {}};
  if (plan.parameters) std::copy_n(plan.parameters, kMostParameters, request.parameters);
  static_assert(sizeof call <= sizeof request.call);
  std::memcpy(request.call, &call, sizeof call);
  bool alive = write_all(to_server, &request, sizeof request) &&
               write_all(to_server, spans.data(), spans.size() * sizeof(Span));
  for (const auto [begin, end] : spans) alive = alive && write_all(to_server, begin, end - begin);
  for (const auto [begin, end] : spans) alive = alive && read_all(from_server, begin, end - begin);
  bool has_strays = false;
  if (!alive || !read_all(from_server, &has_strays, 1))
    throw std::runtime_error("the kernel server has stopped; its report is on stderr");
  if (has_strays) throw LabelTooLarge{};
}

constexpr Kernels kForwarded = []<class... Call>(Types<Call...>) {
  return Kernels{Kernel<Call>{forward<Call>}...};
}(Calls{});

}  // namespace

extern "C" const Kernels* connect_kernels(int to, int from) {
  to_server = to, from_server = from;
  return &kForwarded;
}

}  // namespace dimwise::remote
