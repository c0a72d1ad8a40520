// Turns the sizes and strides of a call's tensors into the merged axes of a Plan.
#include "glue/call/planner.h"

#include <c10/util/TypeCast.h>

namespace dimwise {

Operand operand_of(const Tensor& tensor, const void* data) {
  // This number is just past a tie between two bfloat16s. Rounded to float32 first, it is the tie.
  static const bool torch_rounds_once = float(c10::convert<at::BFloat16>(1 + 0x1p-8 + 0x1p-40)) > 1;
  const DType dtype = to_dtype(tensor.scalar_type());
  const bool is_wide = dtype == DType::Double || dtype == DType::ComplexDouble;
  return {const_cast<void*>(data), dtype, tensor.is_conj(), tensor.is_neg(),
          is_wide && torch_rounds_once};
}

std::optional<DType> kernel_dtype(at::ScalarType dtype) {
  static constexpr auto kByScalarType = [] {
    constexpr at::ScalarType kInOrderOfDType[] = {
        at::kBool,     at::kByte,  at::kChar,   at::kUInt16,       at::kShort,
        at::kUInt32,   at::kInt,   at::kUInt64, at::kLong,         at::kHalf,
        at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};
    std::array<std::optional<DType>, size_t(at::ScalarType::NumOptions)> table{};
    for (size_t i = 0; i < std::size(kInOrderOfDType); ++i)
      table[size_t(kInOrderOfDType[i])] = DType(i);
    return table;
  }();
  return kByScalarType[size_t(dtype)];
}

DType to_dtype(at::ScalarType dtype) {
  const std::optional<DType> known = kernel_dtype(dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(known.has_value(), "dimwise has no kernels for ", dtype);
  return *known;  // NOLINT(bugprone-unchecked-optional-access)
}

Planner::Planner(const Tensor& self, const DimMask& along) : along_(along) {
  for (const int64_t size : self.sizes()) axes_.push({size, {}});
  read(kInput, self);
}

void Planner::read(Slot slot, const Tensor& tensor) {
  if (tensor.defined()) place(slot, tensor, tensor.const_data_ptr(), {});
}

void Planner::read_per_slice(Slot slot, const Tensor& tensor) {
  place(slot, tensor, tensor.const_data_ptr(), tensor.dim() == axes_.rank() ? DimMask() : along_);
}

void Planner::write(at::TensorList results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    place(output_slot(int(i)), result, result.mutable_data_ptr(),
          result.dim() == axes_.rank() ? DimMask() : along_);
  }
}

void Planner::number_elements(Slot slot, at::IntArrayRef sizes) {
  int64_t count = 1;
  for (int d = axes_.rank() - 1; d >= 0; --d) {
    if (!along_[d]) continue;
    axes_[d].stride.of[slot] = count;
    count *= sizes[d];
  }
}

void Planner::number_slices(Slot slot) {
  int64_t count = 1;
  for (int d = axes_.rank() - 1; d >= 0; --d) {
    if (!along_[d]) axes_[d].stride.of[slot] = std::exchange(count, count * axes_[d].size);
  }
}

void Planner::read_along(Slot slot, const Tensor& tensor) {
  plan_.operands[slot] = operand_of(tensor, tensor.const_data_ptr());
  for (int d = 0; d < axes_.rank(); ++d) {
    if (along_[d]) axes_[d].stride.of[slot] = tensor.stride(0);
  }
}

void Planner::place(Slot slot, const Tensor& tensor, const void* data, const DimMask& absent) {
  plan_.operands[slot] = operand_of(tensor, data);
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  size_t own = sizes.size();
  for (int d = axes_.rank() - 1; d >= 0 && own > 0; --d) {
    if (absent[d]) continue;
    if (sizes[--own] != 1) axes_[d].stride.of[slot] = strides[own];
  }
}

Plan& Planner::finish(bool keeps_order) {
  for (int d = axes_.rank() - 1; d >= 0; --d) (along_[d] ? plan_.along : plan_.kept).push(axes_[d]);
  plan_.kept.sort();
  plan_.kept.join();
  // A lone dim keeps its strides even at length 1: a stencil's taps reach past its results.
  if (plan_.along.rank() > 1) {
    if (!keeps_order) plan_.along.sort();
    plan_.along.join();
  }
  if (plan_.along.rank() == 0) plan_.along.push(kUnitAxis);
  plan_.length = plan_.along.count();
  return plan_;
}

Plan& Planner::finish_apart() {
  finish().along = {};
  for (int d = 0; d < axes_.rank(); ++d) {
    if (along_[d]) plan_.along.push(axes_[d]);
  }
  return plan_;
}

}  // namespace dimwise
