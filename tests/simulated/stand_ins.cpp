#include "simulated/stand_ins.h"

#include <ATen/core/Tensor.h>

#include <cstring>

#include "simulated/events.h"
#include "simulated/memory.h"

namespace simulated {
namespace {

using at::Tensor;
using c10::IValue;

IValue map_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const IValue& each : value.toListRef()) mapped.push_back(map_tensors(each, map));
  return mapped;
}

void copy_layout(const Tensor& to, const Tensor& from) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

Tensor view_of(c10::Storage storage, const Tensor& like) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey({}, {}, storage.device()));
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  copy_layout(view, like);
  view._set_conj(like.is_conj());
  view._set_neg(like.is_neg());
  return view;
}

// Makes the device's storage hold what the host's does, unless they share their memory.
void take_contents(const c10::Storage& device, const c10::Storage& host) {
  if (host.data() == device.data() && host.device_type() == c10::kCPU) return;
  grow(device, host.nbytes());
  if (host.data()) std::memcpy(device.mutable_data(), host.data(), host.nbytes());
}

}  // namespace

void for_each_tensor(const IValue& value, const std::function<void(const Tensor&)>& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const IValue& each : value.toListRef()) for_each_tensor(each, visit);
}

void grow(const c10::Storage& storage, size_t bytes) {
  if (bytes <= storage.nbytes()) return;
  c10::DataPtr larger = allocator()->allocate(bytes);
  if (storage.nbytes() > 0 && !only_counts())
    allocator()->copy_data(larger.get(), storage.data(), storage.nbytes());
  storage.set_data_ptr_noswap(std::move(larger));
  storage.set_nbytes(bytes);
}

IValue StandIns::for_argument(const IValue& value) {
  if (value.isDevice()) return c10::Device(host_);
  return map_tensors(value, [&](const Tensor& tensor) { return stand_in(tensor); });
}

void StandIns::follow_resizing() const {
  for (const auto& [tensor, host] : pairs_) {
    if (tensor.sizes() == host.sizes() && tensor.strides() == host.strides()) continue;
    take_contents(tensor.storage(), host.storage());
    copy_layout(tensor, host);
  }
}

IValue StandIns::for_result(const IValue& value) const {
  return map_tensors(value, [&](const Tensor& result) { return on_device(result); });
}

Tensor StandIns::stand_in(const Tensor& tensor) {
  for (const auto& [known, host] : pairs_) {
    if (known.is_same(tensor)) return host;
  }
  if (tensor.device().type() != kType) return pairs_.emplace_back(tensor, tensor).second;
  const c10::Storage& own = tensor.storage();
  c10::Storage& storage = storages_[own.unsafeGetStorageImpl()];
  if (!storage) {
    void* const data = host_ == c10::kCPU ? const_cast<void*>(own.data()) : nullptr;
    storage = c10::Storage(c10::Storage::use_byte_size_t(), own.nbytes(), {data, host_},
                           c10::GetAllocator(host_), /*resizable=*/true);
  }
  return pairs_.emplace_back(tensor, view_of(storage, tensor)).second;
}

Tensor StandIns::on_device(const Tensor& result) const {
  for (const auto& [tensor, host] : pairs_) {
    if (host.is_same(result)) return tensor;
  }
  const c10::Storage storage(c10::Storage::use_byte_size_t(), 0, allocator(), /*resizable=*/true);
  take_contents(storage, result.storage());
  return view_of(storage, result);
}

}  // namespace simulated
