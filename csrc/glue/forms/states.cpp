// The kernels of the state ops. Each takes its arguments from the stack, runs the original op's
// meta function on the part, and calls one phase of that op's accumulation.
#include "glue/forms/states.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros.h>

#include "glue/call/accumulation.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

// What the three state ops have in common: the original op's call on one part, and the shape of its
// state.
class StateCall {
 public:
  StateCall(const Operator& op, const Stack& stack)
      : leading_(stack.data(), stack.size() - op.handle.schema().arguments().size()),
        region_{leading_.end()[-2].toDimVector(), leading_.end()[-1].toDimVector()},
        arguments_(op, stack, &region_),
        owner_(op.describe(arguments_)),
        call(dynamic_cast<Accumulation&>(*owner_)) {
    call.check_has_state();
    TORCH_CHECK_NOT_IMPLEMENTED(
        !call.meta.any_input(std::not_fn(has_kernels)) && kernel_dtype(call.meta.results[0].dtype),
        call.meta.op, "(): has a state only for tensors that dimwise has kernels for");
    sizes = shape_from_dim_mask(call.meta.self().sym_sizes(), call.along, true);
    sizes.emplace_back(call.words_in_a_state());
  }

  // Returns the first argument of _merge or _finish, which holds the states.
  const Tensor& given() const { return leading_.end()[-3].toTensor(); }

  Tensor checked_given(const char* argument, at::SymIntArrayRef expected) {
    const Tensor& state = given();
    call.meta.add_input(argument, state);
    const auto message = [&] {
      return c10::str(call.meta.op, "(): ", argument, " must be a strided Long tensor of shape ",
                      expected, ", but is ", state.scalar_type(), " of shape ", state.sym_sizes());
    };
    TORCH_CHECK(state.scalar_type() == at::kLong && state.layout() == at::kStrided &&
                    state.dim() == std::ssize(expected),
                message());
    for (int64_t d = 0; d < state.dim(); ++d)
      TORCH_SYM_CHECK(state.sym_size(d).sym_eq(expected[d]), message());
    return state.resolve_neg().contiguous();
  }

  // Allocates a state and calls `fill` on it. It starts as zeros, so that words which the
  // accumulator does not fill are the same every time.
  Results new_state(c10::function_ref<void(const Tensor&)> fill) const {
    const Tensor state = at::zeros_symint(sizes, call.meta.self().options().dtype(at::kLong));
    if (!state.is_meta() && state.numel() > 0) fill(state);
    return {state};
  }

 private:
  at::AutoDispatchBelowADInplaceOrView without_derivatives_;
  c10::ArrayRef<c10::IValue> leading_;  // The stack below the original op's arguments.
  Region region_;
  Arguments arguments_;
  std::unique_ptr<Call> owner_;

 public:
  Accumulation& call;
  at::SymDimVector sizes;
};

}  // namespace

Results state_form(const Operator& op, const Stack& stack) {
  const StateCall part(op, stack);
  return part.new_state([&](const Tensor& state) { part.call.summarise(state); });
}

Results merge_form(const Operator& op, const Stack& stack) {
  StateCall part(op, stack);
  at::SymDimVector stacked = part.sizes;
  stacked.insert(stacked.begin(), part.given().dim() > 0 ? part.given().sym_size(0) : 1);
  const Tensor states = part.checked_given("states", stacked);
  return part.new_state([&](const Tensor& state) { part.call.merge(states, state); });
}

Results finish_form(const Operator& op, const Stack& stack) {
  StateCall part(op, stack);
  if (op.traits.extent == Extent::Scan) part.sizes.back() *= 2;
  const Tensor state = part.checked_given("state", part.sizes);
  return compute(
      part.call.meta, [&](at::TensorList results) { part.call.finish(state, results); },
      [] { return Results(); });
}

std::string state_overload(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

}  // namespace dimwise
