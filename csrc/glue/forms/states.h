// The state ops, by which separate calls take in the parts of an Accumulation's slices:
//
//   _state.OP(int[] whole, int[] origin, ARGS) -> Tensor
//   _merge.OP(Tensor states, int[] whole, int[] origin, ARGS) -> Tensor
//   _finish.OP(Tensor state, int[] whole, int[] origin, ARGS) -> OP's results
//
// ARGS are OP's own, for the part that starts at `origin` in a tensor of shape `whole`. A state is
// int64, and has the part's shape with 1 in the dims of a slice, and then a dim of opaque words.
// `states` stacks any number of them, in the order in which a scan meets their parts. A scan is
// finished from two that are joined along the last dim: those before and after this part.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

// `op` is OP, and the stack ends with the state op's arguments.
Results state_form(const Operator& op, const Stack& stack);
Results merge_form(const Operator& op, const Stack& stack);
Results finish_form(const Operator& op, const Stack& stack);

// OP for a name such as "max.dim", which is not a valid overload.
std::string state_overload(std::string name);

}  // namespace dimwise
