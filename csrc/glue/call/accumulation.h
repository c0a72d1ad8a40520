// An op that is one accumulator: a reduction or a scan. It says which kernel call it is, and what
// that reads besides self. Whole calls and the phases of the state ops are all planned here.
#pragma once

#include "glue/call/call.h"
#include "glue/call/device.h"
#include "glue/call/planner.h"

namespace dimwise {

class Accumulation : public Call {
 public:
  void run(at::TensorList results) const override { take_in(Phase::Whole, results); }

  // Raises for arguments with which the op is more than one accumulator.
  virtual void check_has_state() const {}
  int64_t words_in_a_state() const;

  // States are contiguous and not empty, and those that are written start as zeros.
  void summarise(const Tensor& state) const;
  Tensor state() const;  // Allocates a state and summarises self into it.
  void merge(const Tensor& states, const Tensor& state) const;
  // This gives the results of a reduction from its state. A scan overrides it.
  virtual void finish(const Tensor& state, at::TensorList results) const;

 protected:
  Accumulation(const Arguments& arguments, const Tensor& self);

  // Hands the family's call to `device`. It must be the same call in every phase.
  virtual void launch(Plan& plan, Device& device) const = 0;
  // The other operands: those with a value for each element, and those with one for each slice.
  virtual void read_elements(Planner& planner) const { planner.read(kMask, weights_); }
  virtual void read_slices(Planner& /*planner*/) const {}
  virtual void write(Planner& planner, at::TensorList results) const { planner.write(results); }

  const Tensor& self() const { return meta.self(); }
  DType element() const { return to_dtype(element_); }
  bool meets_nan_to_skip() const { return skips_nan_ && !is_integral(element_); }

  // The sizes of the tensor that self is a part of. Only in a state op is that not self itself.
  at::SymIntArrayRef whole_sizes() const;
  int64_t whole_length() const;
  // How many elements of a whole slice come before this part's first, in the order of the walk.
  int64_t first_position() const;

  // Runs a phase that reads the elements.
  void take_in(Phase phase, at::TensorList outputs, const Tensor& carries = {}) const;

  // Launches a plan. It needs `results` only to find the statistics, which come last among them.
  void submit(Phase phase, Plan& plan, at::TensorList results = {}) const;

  const Arguments& arguments_;
  at::ScalarType element_;  // The dtype that the input is cast to.
  // A reduction's weights or mask, if any, as a view that broadcasts to self. Every kernel takes
  // them in the slot of kMask.
  Tensor weights_;
  bool skips_nan_;
  bool reverse_ = false;
  // If set, this replaces each NaN before a cast to an integer would hide it.
  std::optional<int> nan_replacement_;
  // For each of the last results, which of the accumulator's Statistics it is.
  c10::SmallVector<int, kMostParameters> statistics_;
};

// The first word of each state, which is what a plan's offsets lead to.
inline Tensor first_words(const Tensor& states) { return states.select(-1, 0); }

}  // namespace dimwise
