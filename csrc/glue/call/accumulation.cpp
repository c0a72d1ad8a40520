// Plans and launches the phases of an op that is one accumulator: a whole call, or the summarising,
// merging and finishing of states.
#include "glue/call/accumulation.h"

#include <ATen/ops/zeros.h>
#include <c10/util/safe_numerics.h>

namespace dimwise {
namespace {

void check_region(const Meta& meta, const Region& region) {
  const at::SymIntArrayRef sizes = meta.self().sym_sizes();
  const at::IntArrayRef whole = region.whole, origin = region.origin;
  const auto message = [&] {
    return c10::str(meta.op, "(): a part of shape ", sizes, " at origin ", origin,
                    " does not lie in a whole of shape ", whole);
  };
  TORCH_CHECK(whole.size() == sizes.size() && origin.size() == sizes.size(), message());
  for (size_t d = 0; d < sizes.size(); ++d) {
    TORCH_CHECK(0 <= origin[d] && origin[d] <= whole[d], message());
    TORCH_SYM_CHECK(sizes[d].sym_le(whole[d] - origin[d]), message());
  }
  uint64_t count = 0;
  TORCH_CHECK(!c10::safe_multiplies_u64(whole, &count) && count <= INT64_MAX, meta.op,
              "(): a whole of shape ", whole, " has more elements than an int64 holds");
}

}  // namespace

Accumulation::Accumulation(const Arguments& arguments, const Tensor& self)
    : Call(arguments.name(), self),
      arguments_(arguments),
      element_(self.scalar_type()),
      skips_nan_(arguments.skips_nan()) {
  if (const Region* const region = arguments.region()) check_region(meta, *region);
}

at::SymIntArrayRef Accumulation::whole_sizes() const {
  const Region* const region = arguments_.region();
  return region ? c10::fromIntArrayRefKnownNonNegative(region->whole) : self().sym_sizes();
}

int64_t Accumulation::whole_length() const {
  const at::SymIntArrayRef sizes = whole_sizes();
  int64_t length = 1;
  for (size_t d = 0; d < sizes.size(); ++d) length *= along[d] ? sizes[d].expect_int() : 1;
  return length;
}

int64_t Accumulation::first_position() const {
  const Region* const region = arguments_.region();
  if (!region) return 0;
  int64_t position = 0;
  for (const int64_t d : dims_in(along, self().dim())) {
    const int64_t whole = region->whole[d], before = region->origin[d];
    position = position * whole + (reverse_ ? whole - before - self().size(d) : before);
  }
  return position;
}

int64_t Accumulation::words_in_a_state() const {
  int64_t words = 0;
  Plan plan;
  plan.operands[kResult] = {&words, DType::Int64};
  plan.along.push(kUnitAxis);
  submit(Phase::Measure, plan);
  return words;
}

void Accumulation::summarise(const Tensor& state) const {
  if (self().numel() > 0) return take_in(Phase::Summarise, first_words(state));
  merge(state.unsqueeze(0).narrow(0, 0, 0), state);
}

Tensor Accumulation::state() const {
  at::SymDimVector sizes = shape_from_dim_mask(self().sym_sizes(), along, true);
  sizes.emplace_back(words_in_a_state());
  Tensor words = at::zeros_symint(sizes, self().options().dtype(at::kLong));
  summarise(words);
  return words;
}

void Accumulation::merge(const Tensor& states, const Tensor& state) const {
  const Tensor merged = state.view({-1, state.size(-1)});
  Planner planner(first_words(states.view({states.size(0), merged.size(0), merged.size(1)})), 0);
  planner.write(first_words(merged));
  submit(Phase::Merge, planner.finish());
}

void Accumulation::take_in(Phase phase, at::TensorList outputs, const Tensor& carries) const {
  warn_if_imaginary_part_is_lost(meta.op, self(), element_);
  Tensor input = nan_replacement_ ? self().masked_fill(self().isnan(), *nan_replacement_) : self();
  // The kernels take integers in as int64, which a float from 2^63 on does not fit.
  if (element_ == at::kUInt64 && !is_integral(input.scalar_type())) input = input.to(element_);
  Planner planner(input, along);
  phase == Phase::Summarise ? planner.write(outputs)
                            : write(planner, outputs.slice(0, outputs.size() - statistics_.size()));
  read_elements(planner);
  read_slices(planner);
  if (carries.defined()) planner.read(kCarry, first_words(carries));
  Plan& plan = planner.finish();
  plan.first_position = first_position();
  if (reverse_) plan.reverse();
  submit(phase, plan, phase == Phase::Summarise ? at::TensorList() : outputs);
}

void Accumulation::finish(const Tensor& state, at::TensorList results) const {
  Planner planner(first_words(state), along);
  write(planner, results.slice(0, results.size() - statistics_.size()));
  read_slices(planner);
  submit(Phase::Finish, planner.finish(), results);
}

void Accumulation::submit(Phase phase, Plan& plan, at::TensorList results) const {
  std::optional<std::array<Parameter, kMostParameters>> written;
  if (!results.empty() && !statistics_.empty()) {
    Parameter* const each = written.emplace().data();
    const Tensor* next = results.end() - statistics_.size();
    for (const int k : statistics_) {
      each[k].operand = operand_of(*next, next->mutable_data_ptr());
      ++next;
    }
    plan.parameters = each, plan.parameter_strides = kResult;
  }
  plan.phase = phase;
  if (arguments_.region()) plan.length = whole_length();
  Device device(self());
  launch(plan, device);
}

}  // namespace dimwise
