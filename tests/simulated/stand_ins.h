// CPU or meta tensors that stand in for the device's tensors while one of torch's ops runs.
#pragma once

#include <ATen/core/ivalue.h>

#include <map>
#include <vector>

namespace simulated {

// Calls `visit` with each defined tensor in an argument or a result.
void for_each_tensor(const c10::IValue& value, const std::function<void(const at::Tensor&)>& visit);

// Enlarges a storage of the device, and keeps its contents.
void grow(const c10::Storage& storage, size_t bytes);

// The device's memory must be open for as long as CPU stand-ins are used.
class StandIns {
 public:
  // `host` is the CPU, whose stand-ins share the device's memory, or the meta device.
  explicit StandIns(c10::DeviceType host) : host_(host) {}

  c10::IValue for_argument(const c10::IValue& value);
  // Gives each of the device's tensors the shape that the op gave its stand-in.
  void follow_resizing() const;
  // A stand-in becomes the tensor that it stood for, and a new tensor moves to the device.
  c10::IValue for_result(const c10::IValue& value) const;

 private:
  at::Tensor stand_in(const at::Tensor& tensor);
  at::Tensor on_device(const at::Tensor& result) const;

  c10::DeviceType host_;
  // Views of one storage get stand-ins with one storage, so that torch still sees their overlap.
  std::map<const c10::StorageImpl*, c10::Storage> storages_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs_;  // a tensor, and its stand-in
};

}  // namespace simulated
