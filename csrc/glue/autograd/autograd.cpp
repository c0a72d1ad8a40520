// The kernels on the Autograd key. Each takes a call and its formula or expansion, and gives
// results that carry a node or tangents.
#include "glue/autograd/autograd.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <deque>

#include "glue/autograd/adjoint.h"
#include "glue/autograd/node.h"
#include "glue/autograd/stored.h"
#include "glue/call/device.h"
#include "glue/call/weights.h"
#include "glue/forms/library.h"

namespace dimwise {
namespace {

namespace autograd = torch::autograd;
using c10::DispatchKeySet;
using c10::IValue;
using c10::OperatorHandle;

// torch 2.11 holds nodes by shared_ptr, and later versions by intrusive_ptr.
template <class Node, class... Args>
auto make_node(Args&&... args) {
  if constexpr (requires(Node* node) { node->shared_from_this(); }) {
    return std::shared_ptr<Node>(new Node(std::forward<Args>(args)...),
                                 [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(std::forward<Args>(args)...);
  }
}

template <class Predicate>
std::vector<Input> inputs_of(const Stack& arguments, const Predicate& is_wanted) {
  std::vector<Input> inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_tensor(arguments[i])) continue;
    const Tensor& tensor = arguments[i].toTensor();
    inputs.push_back(
        {i, at::SymDimVector(tensor.sym_sizes()), tensor.scalar_type(), is_wanted(tensor)});
  }
  return inputs;
}

// Returns the index by which the formula knows the op's result i. See Formula::rounded_results.
size_t unrounded_index(const Formula& formula, size_t i) {
  return i < formula.rounded_results ? i : i - formula.rounded_results;
}

bool is_differentiable(const Formula& formula, const Results& results, size_t i) {
  return !is_integral(results[i].scalar_type()) &&
         std::ranges::count(formula.constant_results, unrounded_index(formula, i)) == 0;
}

auto attach_node(const OperatorHandle& op, const Formula& formula, const Stack& arguments,
                 const Results& results) {
  auto node = make_node<Backward>(op, formula, arguments, inputs_of(arguments, needs_gradient));
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_differentiable(formula, results, i)) {
      autograd::set_history(results[i], node);
    } else {
      node->add_input_metadata(autograd::Node::undefined_input());
    }
  }
  return node;
}

void set_tangents(const OperatorHandle& op, const Formula& formula, Stack arguments,
                  const Results& results) {
  const std::vector<Input> inputs = inputs_of(arguments, has_tangent);
  ByArgument given;
  for (const Input& input : inputs) {
    if (!input.is_wanted) continue;
    const Tensor dual = arguments[input.position].toTensor();
    given.set(op.schema().arguments()[input.position].name(), dual._fw_grad(0));
    arguments[input.position] = dual._fw_primal(0);
  }
  Record call(op, arguments, {results.begin() + formula.rounded_results, results.end()}, inputs);
  call.formula = &formula;
  const Results tangents = formula.forward(call, given);
  for (size_t i = 0; i < formula.rounded_results + tangents.size(); ++i) {
    const Tensor& found = tangents[unrounded_index(formula, i)];
    if (!is_differentiable(formula, results, i) || !found.defined()) continue;
    const Tensor tangent = (results[i].is_complex() ? found : real_part(found))
                               .to(results[i].scalar_type(), /*non_blocking=*/false,
                                   /*copy=*/i < formula.rounded_results);
    results[i]._set_fw_grad(tangent, 0, false);
  }
}

// Replaces each tensor by one with a single element. A distributed tensor has passed the meta
// function's checks as a whole, but an empty part of it might fail them. The stand-ins pass, and
// give results of the same dtypes.
Stack stand_ins(Stack arguments) {
  replace_tensors(arguments,
                  [](const Tensor& x) { return x.new_empty(at::DimVector(x.dim(), 1)); });
  return arguments;
}

void redispatch(const OperatorHandle& op, DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
}

VectorJacobianProduct vector_jacobian_product = nullptr;

// Replaces 1-D weights by a view that lies along the reduced dim, since formulas simply broadcast
// the weights.
void align_weights(const Arguments& call, Stack& stack) {
  if (call.traits().extent != Extent::Reduce) return;
  for (const char* name : {"weights", "aweights"}) {
    const Tensor& weights = call.tensor(name);
    if (!weights.defined()) continue;
    stack[stack.size() - call.values().size() + call.position(name)] = aligned_weights(
        call.name(), call.self(), call.reduced_dims(call.self().dim()), name, weights);
  }
}

// Registers the Autograd kernel of some ops. It calls `derive` only if there is a derivative to
// record and dimwise has kernels for the tensors.
void register_kernel(torch::Library& library, Names ops, const BoxedKernel& derive) {
  const auto kernel = [=](const OperatorHandle& op, DispatchKeySet keys, Stack& stack) {
    const Arguments arguments(op, stack);
    const auto scope = transformed_scope(any_tensor(arguments.values(), is_wrapped_for_grad));
    if (!any_tensor(arguments.values(), has_derivative)) {
      return redispatch(op, keys, stack);
    }
    if (any_tensor(arguments.values(), std::not_fn(has_kernels))) {
      return replace_arguments(op, stack, meta_function_of(op)(arguments)->with_aten(arguments));
    }
    align_weights(arguments, stack);
    derive(op, keys, stack);
  };
  for (const char* op : ops) library.impl(op, c10::DispatchKey::Autograd, boxed(kernel));
}

// Copies a formula to storage that lasts as long as the process, since nodes point to it.
const Formula& persistent_copy(const Formula& formula) {
  static std::deque<Formula> formulas;
  return formulas.emplace_back(formula);
}

void call_and_record(const Formula& formula, const OperatorHandle& op, DispatchKeySet keys,
                     Stack& stack) {
  const Stack arguments = Arguments(op, stack).values().vec();
  redispatch(op, keys, stack);
  Results results;
  for (const IValue& result : torch::jit::last(stack, op.schema().returns().size()))
    results.push_back(result.toTensor());
  if (is_integral(results[0].scalar_type())) return;
  const auto node = any_tensor(arguments, needs_gradient)
                        ? attach_node(op, formula, arguments, results)
                        : nullptr;
  if (any_tensor(arguments, has_tangent)) set_tangents(op, formula, arguments, results);
  if (node) node->save_results(results);
}

// Checks the call with its own op's meta function, and then replaces the arguments on the stack by
// the results of `expansion`.
void expand(const OperatorHandle& op, Stack& stack, const auto& expansion, bool copies) {
  Stack values = Arguments(op, stack).values().vec();
  const Arguments arguments(op, values);
  const Stack of_part = Part::current() ? stand_ins(values) : Stack();
  const Arguments described(op, Part::current() ? of_part : values);
  const std::unique_ptr<Call> call = meta_function_of(op)(described);
  // A private op expands to ATen's, and a public one to a private one.
  if (arguments.traits().is_private()) replace_tensors(values, as_stored);
  Results results = expansion(arguments);
  results.resize(call->meta.results.size());
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = results[i].to(call->meta.results[i].dtype, /*non_blocking=*/false, copies);
  replace_arguments(op, stack, std::move(results));
}

// The backward formula of an op whose expansion was deferred. It differentiates the expansion with
// torch.func.vjp.
ByArgument through_expansion(const Record& call, const Results& grads) {
  std::vector<size_t> positions;
  Tensors wanted;
  for (const Input& input : call.inputs) {
    if (!input.is_wanted) continue;
    positions.push_back(input.position);
    // A torch.func transform that has ended leaves its wrappers on tensors, and the next transform
    // cannot wrap those again. Any op drops them, and alias() is a cheap one.
    wanted.push_back(call.values()[input.position].toTensor().alias());
  }
  const auto expanded = [&](const Tensors& inputs) {
    Stack values = call.values().vec();
    for (size_t i = 0; i < inputs.size(); ++i) values[positions[i]] = inputs[i];
    const Arguments arguments(call.op(), values);
    const Results results = as_described(arguments, call.formula->expansion(arguments));
    Tensors used;
    for (size_t i = 0; i < results.size(); ++i) {
      if (grads[i].defined()) used.push_back(results[i]);
    }
    return used;
  };
  Tensors given;
  std::ranges::copy_if(grads, std::back_inserter(given), &Tensor::defined);
  const Tensors found = gradients_of(expanded, wanted, given);
  ByArgument gradients;
  for (size_t i = 0; i < found.size(); ++i)
    gradients.set(call.op().schema().arguments()[positions[i]].name(), found[i]);
  return gradients;
}

}  // namespace

Tensor ByArgument::operator[](std::string_view argument) const {
  for (const auto& [name, tensor] : entries_) {
    if (name == argument) return tensor;
  }
  return {};
}

Record::Record(const OperatorHandle& op, Stack& arguments, Results results,
               c10::ArrayRef<Input> inputs)
    : Arguments(op, arguments),
      results(std::move(results)),
      inputs(inputs),
      self_for_kernels(self()),
      sizes_(inputs[0].sizes) {
  replace_tensors(arguments, as_stored);
  if (traits().partner) sizes_ = at::infer_size_symdimvector(sizes_, inputs[1].sizes);
}

const Input* Record::input(std::string_view argument) const {
  const auto* const found = std::ranges::find(inputs, size_t(position(argument)), &Input::position);
  return found == inputs.end() ? nullptr : found;
}

bool Record::wants(std::string_view argument) const {
  return input(argument) && input(argument)->is_wanted;
}

void differentiate(torch::Library& library, Names ops, const Formula& formula) {
  register_kernel(library, ops,
                  std::bind_front(call_and_record, std::cref(persistent_copy(formula))));
}

void differentiate_expansions_with(VectorJacobianProduct vjp) { vector_jacobian_product = vjp; }

Tensors gradients_of(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                     const Tensors& grads) {
  TORCH_CHECK(vector_jacobian_product, "this derivative needs `import dimwise`");
  // A decomposition runs inside a dispatch mode, where autograd and torch.func are switched off.
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const DispatchKeySet needed = c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                DispatchKeySet({c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                                                c10::DispatchKey::FuncTorchDynamicLayerBackMode,
                                                c10::DispatchKey::FuncTorchGradWrapper});
  const c10::impl::ForceDispatchKeyGuard switched_on(keys.included_, keys.excluded_ - needed);
  return vector_jacobian_product(function, inputs, grads);
}

void expand_to_differentiate(torch::Library& library, Names ops, Expansion expansion,
                             const PartialFormula& preferred) {
  const Formula& deferred =
      persistent_copy({.backward = through_expansion, .expansion = expansion});
  const Formula& formula = persistent_copy(preferred.formula);
  const auto applies = preferred.applies;
  register_kernel(library, ops,
                  [&, applies](const OperatorHandle& op, DispatchKeySet keys, Stack& stack) {
                    const Arguments given(op, stack);
                    if (applies && applies(given)) return call_and_record(formula, op, keys, stack);
                    const bool is_private = given.traits().is_private();
                    if (is_transformed && vector_jacobian_product && is_private &&
                        !any_tensor(given.values(), has_tangent))
                      return call_and_record(deferred, op, keys, stack);
                    // The user may change a result in place, so it must not be one that the
                    // expansion has saved.
                    expand(op, stack, deferred.expansion, /*copies=*/!is_private);
                  });
}

void save_to_differentiate(torch::Library& library, Names ops, const Saving& saving,
                           bool (*applies)(const Arguments&), const Formula& otherwise) {
  const Formula& formula = persistent_copy(otherwise);
  register_kernel(library, ops,
                  [=, &formula](const OperatorHandle& op, DispatchKeySet keys, Stack& stack) {
                    if (applies && !applies(Arguments(op, stack)))
                      return call_and_record(formula, op, keys, stack);
                    expand(op, stack, saving, /*copies=*/false);
                  });
}

}  // namespace dimwise
