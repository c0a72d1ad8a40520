// The state ops, which let separate calls process the parts of an Accumulation's slices:
//
//   _state.OP(int[] whole, int[] origin, ARGS) -> Tensor
//   _merge.OP(Tensor states, int[] whole, int[] origin, ARGS) -> Tensor
//   _finish.OP(Tensor state, int[] whole, int[] origin, ARGS) -> OP's results
//
// ARGS are OP's own arguments, for the part that starts at `origin` in a tensor of shape `whole`. A
// state is an int64 tensor. It has the part's shape, with size 1 in the dims of a slice, and then a
// dim of opaque words. `states` stacks any number of states, in the order in which a scan meets
// their parts. For a scan, _finish takes two states joined along the last dim: the one before this
// part, and the one after it.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

// These are the three ops' kernels. `op` is OP, and the stack ends with the state op's arguments.
Results state_form(const Operator& op, const Stack& stack);
Results merge_form(const Operator& op, const Stack& stack);
Results finish_form(const Operator& op, const Stack& stack);

// Returns the overload name that stands for OP. It cannot contain a dot, so "max.dim" becomes
// "max_dim".
std::string state_overload(std::string name);

}  // namespace dimwise
