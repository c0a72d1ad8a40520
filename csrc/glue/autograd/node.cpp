// Saves the tensors that a formula asks for, and in backward hands them to it with the gradients of
// the results.
#include "glue/autograd/node.h"

#include <torch/csrc/dynamo/compiled_autograd.h>

#include "glue/autograd/tools.h"

namespace dimwise {

namespace compiled = torch::dynamo::autograd;

Backward::Backward(const c10::OperatorHandle& op, const Formula& formula, const Stack& arguments,
                   std::vector<Input> inputs)
    : call_{op, &formula, arguments, std::move(inputs)} {
  if (const Part* part = Part::current()) part_ = part->shared_from_this();
  for (const Input& input : call_.inputs) {
    add_next_edge(torch::autograd::impl::gradient_edge(arguments[input.position].toTensor()));
    call_.arguments[input.position] = Tensor();
  }
  const Record call(op, call_.arguments, {}, call_.inputs);
  const auto save = [&](size_t position) {
    call_.saved_arguments.push_back(position);
    saved_.emplace_back(arguments[position].toTensor(), false);
  };
  for (const auto& [argument, only_for, or_to_skip_nan] : formula.saves) {
    const bool is_needed =
        !only_for || call.wants(only_for) || (or_to_skip_nan && call.skips_nan());
    if (call.input(argument) && is_needed) save(call.position(argument));
  }
  if (!formula.expansion) return;
  for (const Input& input : call_.inputs) save(input.position);
}

void Backward::save_results(const Results& results) {
  for (const size_t i : call_.formula->saves_results)
    saved_.emplace_back(results[call_.formula->rounded_results + i], true);
}

void Backward::release_variables() {
  const std::scoped_lock lock(mutex_);
  for (torch::autograd::SavedVariable& saved : saved_) saved.reset_data();
}

Tensors Backward::Outline::gradients(const Tensors& grads, const Tensors& saved) && {
  Tensors gradients(inputs.size());
  if (std::ranges::none_of(grads, &Tensor::defined)) return gradients;

  const std::vector<c10::Argument>& formals = op.schema().arguments();
  const char* const name = op.operator_name().name.c_str();
  for (const Tensor& grad : grads) {
    if (grad.defined()) check_storage(name, "a gradient", grad);
  }
  auto next = saved.begin();
  for (const size_t position : saved_arguments) {
    check_storage(name, "a tensor saved for backward", *next);
    arguments[position] = *next++;
  }
  Results folded(grads.begin() + std::ptrdiff_t(formula->rounded_results), grads.end());
  for (size_t i = 0; i < formula->rounded_results; ++i) folded[i] = plus(grads[i], folded[i]);
  Results results(folded.size());
  for (const size_t i : formula->saves_results) {
    check_storage(name, "a result saved for backward", *next);
    results[i] = *next++;
  }

  const auto scope = transformed_scope(std::ranges::any_of(saved, is_wrapped_for_grad));
  Record call(op, arguments, results, inputs);
  call.formula = formula;
  const ByArgument found = formula->backward(call, folded);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor gradient = found[formals[inputs[i].position].name()];
    if (!inputs[i].is_wanted || !gradient.defined()) continue;
    gradients[i] = at::isComplexType(inputs[i].dtype) ? gradient : real_part(gradient);
  }
  return gradients;
}

Backward::Outline Backward::outline_for_this_pass() const {
  Outline outline = call_;
  for (size_t i = 0; i < outline.inputs.size(); ++i)
    outline.inputs[i].is_wanted = task_should_compute_output(i);
  return outline;
}

Tensors Backward::unpack() {
  Tensors tensors;
  tensors.reserve(saved_.size());
  for (const torch::autograd::SavedVariable& saved : saved_)
    tensors.push_back(saved.unpack(getptr()));
  return tensors;
}

Tensors Backward::apply(Tensors&& grads) {
  const std::scoped_lock lock(mutex_);
  // Unpacking happens outside the part, since torch.utils.checkpoint may run any code to recompute
  // the tensors.
  const Tensors saved = unpack();
  if (!part_) return outline_for_this_pass().gradients(grads, saved);
  Tensors gradients;
  part_->run([&] { gradients = outline_for_this_pass().gradients(grads, saved); });
  return gradients;
}

// Sizes and saved tensors become inputs of the compiled graph. Everything else goes into the key of
// its cache.
void Backward::compiled_args(compiled::CompiledNodeArgs& key) const {
  TORCH_CHECK_NOT_IMPLEMENTED(!part_, name(), " along a sharded dim works only in eager mode");
  key.collect(c10::toString(call_.op.operator_name()));
  for (const c10::IValue& value : call_.arguments) {
    key.collect(value.tagKind());
    if (value.isScalar()) key.collect(value.toScalar());
    if (value.isString()) key.collect(value.toStringRef());
    if (value.isIntList()) key.collect(value.toIntVector());
    if (value.isDoubleList()) key.collect(value.toDoubleVector());
  }
  for (const Input& input : call_.inputs) {
    key.collect(input.dtype);
    key.collect(at::SymIntArrayRef(input.sizes));
  }
  for (const size_t position : call_.saved_arguments) key.collect(uint64_t{position});
  for (size_t i = 0; i < saved_.size(); ++i)
    key.collect(saved_[i], i >= call_.saved_arguments.size());
}

Tensors Backward::apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) {
  using Sizes = std::vector<c10::SymInt>;
  Sizes sizes;
  for (const Input& input : call_.inputs)
    sizes.insert(sizes.end(), input.sizes.begin(), input.sizes.end());
  swap.before(sizes);
  swap.before(saved_);

  const auto function = [outline = outline_for_this_pass()](
                            const Tensors& given, const std::vector<c10::IValue>& values) {
    compiled::PackedArgs packed(values);
    const auto traced_sizes = packed.unpack<Sizes>();
    Outline traced = outline;
    auto next = traced_sizes.begin();
    for (Input& input : traced.inputs) {
      for (c10::SymInt& size : input.sizes) size = *next++;
    }
    return std::move(traced).gradients(given, packed.unpack<Tensors>());
  };
  compiled::PackedArgs packed;
  packed.pack(sizes);
  packed.pack(unpack());

  const auto& python = compiled::getPyCompilerInterface();
  const std::string bound = python->bind_function(
      swap.get_py_compiler(), c10::str("dimwise_", Arguments(call_.op, call_.arguments).name()),
      function,
      {compiled::IValuePacker<Sizes>::packed_type(),
       compiled::IValuePacker<Tensors>::packed_type()},
      /*is_custom_function=*/true, /*is_traceable=*/true);
  using Edges = std::vector<std::optional<torch::autograd::InputMetadata>>;
  Tensors gradients = python->call_function(
      swap.get_py_compiler(), "apply_functional", bound, grads, std::move(packed).vec(),
      compiled::IValuePacker<Edges>::pack(compiled::get_input_metadata(next_edges())));

  swap.after(sizes);
  swap.after(saved_);
  return gradients;
}

}  // namespace dimwise
