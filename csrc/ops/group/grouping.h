// Reads the arguments that define a call's groups, and turns them and the call's tensors into the
// plans that the group kernels take.
#pragma once

#include "glue/autograd/part.h"
#include "glue/call/call.h"
#include "glue/call/device.h"

namespace dimwise::group {

// The groups of a call. It checks shapes, which may be symbolic, at once, and values only when they
// are needed.
struct Grouping {
  Grouping(const Arguments& call, at::SymIntArrayRef sizes);

  // Checks labels or offsets that are plain CPU tensors. This is for a call that must fail before
  // it touches `out`, or that may run no kernel.
  void check_values_if_readable() const;

  // Both are contiguous and int64. `order` is undefined if the steps are sorted already. They have
  // been checked, unless `leaves_checks` hands that to a GPU's group engine, which checks them as
  // it goes.
  struct Sorted {
    Tensor offsets, order;
  };
  Sorted sorted(bool leaves_checks = false) const;

  const char* op;
  at::DimVector dims, kept;    // The grouped dims, in the order given, and the others.
  int64_t place;               // The dim of the groups in a reduction's result.
  at::SymDimVector per_group;  // The shape of that result.
  c10::SymInt count, steps = 1;
  const Tensor &labels, &offsets, &order;
};

// These raise on the CPU, and leave an assertion on a GPU's stream.
void check_labels(const char* op, const Tensor& labels, int64_t count);
void check_offsets(const char* op, const Tensor& offsets, int64_t steps);

// Returns a checked copy of a caller's CPU offsets, which the ops then need not check. The caller's
// own could be written through NumPy, which no version counter sees.
Tensor checked_copy(const char* op, const Tensor& offsets, int64_t steps);

// Notes that these two have just been made or checked, so that the ops which are given them need
// not check them. `order` may be undefined.
void remember_sort(const Tensor& offsets, const Tensor& order, int64_t steps);
bool is_remembered_sort(const Tensor& offsets, const Tensor& order, int64_t steps);
// Returns the offsets as contiguous int64. It checks those on the CPU, unless they are remembered
// beside any order. A GPU's kernels check their own.
Tensor ready_offsets(const Tensor& offsets, int64_t steps);

// For CPU labels and the offsets of their sort: each step's position in that sort. Moving elements
// by these reads or writes one stream for each group, where the order would miss the cache.
Tensor places_in_sort(const Tensor& labels, const Tensor& offsets);

// Sets the first `count` steps of each group to `value`, in a contiguous CPU tensor. `dim`
// counts from the end.
void fill_heads(const Tensor& x, int64_t dim, const Tensor& offsets, int64_t count, double value);

// Whether the kernels check these labels as they go. They would take a uint64 from 2^63 on for a
// negative label.
inline bool kernels_check(const Tensor& labels) { return labels.scalar_type() != at::kUInt64; }
// Raises the error for a label that a kernel has found to be too large.
[[noreturn]] void refuse_labels(const char* op, const Tensor& labels, int64_t count);

void check_is_index(const char* op, const char* argument, const Tensor& tensor);
void check_count(const char* op, const c10::SymInt& count);

// Allocates `layers` values for each group of `input`.
Tensor allocate_parameters(const Grouping& grouping, const Tensor& input, int layers,
                           at::ScalarType dtype);

// What Phase::Measure of a group kernel writes.
struct Measures {
  int64_t words, needs_offsets;
};

// Whether the kernel would compute this statistic of `input` straight from unsorted labels. A
// caller that keeps a sort of the labels asks this to learn whether it needs one. No element of
// `input` is read. On the CPU the answer is for the statistic's largest state, so it holds for
// every dtype.
bool will_tally(Statistic statistic, const Tensor& input, at::IntArrayRef dims, int64_t count);

class GroupPlan {
 public:
  // `like` has the shape of the input, and its device. `inputs` go to per_step() in the order of
  // their slots.
  GroupPlan(const Grouping& grouping, const Tensor& like, at::TensorList inputs = {});

  // These add an operand that broadcasts to the input, or to a reduction's result. The latter may
  // have a dim of layers in front.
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
  void use_offsets(bool leaves_checks = true);
  void run(auto call, Phase phase);
  Measures measure(const auto& call);
  // Returns the states of every part of the tensor, in order.
  Tensor exchange_states(const auto& call, const Part& part);

  const Grouping& grouping_;
  const Tensor& like_;
  Plan plan_;
  Groups groups_;
  Tensor labels_;  // contiguous
  Grouping::Sorted sorted_;
};

}  // namespace dimwise::group
