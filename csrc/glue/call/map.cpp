// Lays out a map's operands and parameters as a plan for its kernel.
#include "glue/call/map.h"

#include <ATen/ExpandUtils.h>

namespace dimwise {

DType element_for(std::initializer_list<Tensor> operands) {
  at::ScalarType element = at::kBool;
  for (const Tensor& operand : operands) {
    if (!operand.defined() || operand.scalar_type() == at::kBool) continue;
    const at::ScalarType exact = operand.element_size() <= 2 ? at::kFloat : at::kDouble;
    element = promoted(element, is_integral(operand.scalar_type()) ? exact : operand.scalar_type());
  }
  return to_dtype(element == at::kBool ? at::kFloat : element);
}

MapPlan::MapPlan(const Tensor& self, const Tensor& second, c10::ArrayRef<MapParameter> parameters,
                 const Tensor& result, const Tensor& third)
    : element(element_for({self, second, third, result})),
      planner_(self, DimMask()),
      device_(self) {
  at::DimVector joint;
  for (size_t k = 0; k < parameters.size(); ++k) {
    parameters_[k].otherwise = parameters[k].otherwise;
    if (!parameters[k].given.defined()) continue;
    laid_out_[k] = without_repeats(parameters[k].given);
    joint = at::infer_size_dimvector(joint, laid_out_[k].sizes());
  }
  for (size_t k = 0; k < parameters.size(); ++k) {
    Tensor& values = laid_out_[k];
    if (!values.defined()) continue;
    parameters_[k].is_single = values.numel() == 1;
    if (!parameters_[k].is_single) {
      values =
          (values.sizes() == at::IntArrayRef(joint) ? values : values.expand(joint)).contiguous();
      planner_.read(kParameters, values);
    }
    parameters_[k].operand = operand_of(values, values.const_data_ptr());
  }
  planner_.read(kSecondOperand, second);
  planner_.read(kThirdOperand, third);
  planner_.write(result);
  Plan& plan = planner_.finish();
  plan.parameters = parameters_.data();
  plan_ = &plan;
}

}  // namespace dimwise
