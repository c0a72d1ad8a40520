// The arguments that say what the groups are, and the plans of calls on them.
#pragma once

#include "glue/autograd/part.h"
#include "glue/call/call.h"
#include "glue/call/device.h"

namespace dimwise::group {

// On symbolic sizes. Values are checked only once they are needed.
struct Grouping {
  Grouping(const Arguments& call, at::SymIntArrayRef sizes);

  void add_inputs_to(Meta& meta) const;
  // For a call that must fail before it touches `out`, or that may run no kernel.
  void check_values_if_at_hand() const;

  // Checked, contiguous and int64. There is no order if the steps are in it already.
  struct Sorted {
    Tensor offsets, order;
  };
  Sorted sorted() const;

  const char* op;
  at::DimVector dims, kept;    // the first in the order that they were given
  int64_t place;               // of the groups, in a tensor that has an element for each
  at::SymDimVector per_group;  // the shape of that
  c10::SymInt count, steps = 1;
  const Tensor &labels, &offsets, &order;
};

// These raise on the CPU, and leave an assertion on a GPU's stream.
void check_labels(const char* op, const Tensor& labels, int64_t count);
void check_offsets(const char* op, const Tensor& offsets, int64_t steps);

// The CPU's kernels look at labels as they go, but take those from 2^63 on for negative.
inline bool kernels_check(const Tensor& labels) {
  return labels.is_cpu() && labels.scalar_type() != at::kUInt64;
}
// For when one has found a label too large.
[[noreturn]] void refuse_labels(const char* op, const Tensor& labels, int64_t count);

void check_is_index(const char* op, const char* argument, const Tensor& tensor);
void check_count(const char* op, const c10::SymInt& count);

// Room for so many layers, each with an element for each group of `input`.
Tensor allocate_parameters(const Grouping& grouping, const Tensor& input, int layers,
                           at::ScalarType dtype);

// What Phase::Measure of a group kernel writes.
struct Measures {
  int64_t words, needs_offsets;
};

// Whether the CPU's kernel would compute this statistic of `input` straight from unsorted labels. A
// caller that keeps a sort of the labels asks this to learn whether it needs one. Only the layout
// of `input` is read. The answer is for the statistic's largest state, so it holds for every dtype.
bool will_tally(Statistic statistic, const Tensor& input, at::IntArrayRef dims, int64_t count);

class GroupPlan {
 public:
  // `like` has the shape of the input, and its device.
  GroupPlan(const Grouping& grouping, const Tensor& like);

  // These broadcast their tensor. One for each group may have a dim of layers in front.
  void per_step(Slot slot, const Tensor& tensor);
  void per_group(Slot slot, const Tensor& tensor);

  void recast_input(Recast recast) { groups_.recast = recast; }

  // If the input is part of a larger one, these two give the results of the whole.
  void reduce(GroupCall call, const Tensor& result);
  void scan(GroupScanCall call, bool reverse);

  void map(GroupMapCall call);
  void select(const Ranking& ranking, const Tensor& fractions);

 private:
  void use_labels();
  void use_offsets();
  void run(auto call, Phase phase);
  Measures measure(const auto& call);
  // Those of every part of the tensor, in order.
  Tensor exchange_states(const auto& call, const Part& part);

  const Grouping& grouping_;
  const Tensor& like_;
  Plan plan_;
  Groups groups_;
  Tensor labels_;  // contiguous
  Grouping::Sorted sorted_;
};

}  // namespace dimwise::group
