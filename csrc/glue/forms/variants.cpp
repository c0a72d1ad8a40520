// Allocates an op's results, or checks and resizes the tensors that the caller gave for them, and
// then runs the kernels or an alternative.
#include "glue/forms/variants.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_permuted.h>

#include <algorithm>

#include "glue/call/device.h"
#include "glue/call/planner.h"
#include "glue/forms/overlap.h"
#include "glue/memory/large_results.h"

namespace dimwise {
namespace {

// Whether a tensor has plain memory, which kernels can read and write without the dispatcher.
bool is_ordinary(const Tensor& tensor) {
  return !at::isTensorSubclassLike(tensor) && !tensor._is_zerotensor() && has_kernels(tensor);
}

bool needs_dispatcher(const Tensor& tensor) {
  return !is_ordinary(tensor) || has_derivative(tensor);
}

bool needs_resize(const Tensor& out, const ResultSpec& spec) {
  return out.sym_sizes() != at::SymIntArrayRef(spec.sizes);
}

Tensor empty_like_spec(const ResultSpec& spec, const Tensor& self) {
  if (!self.is_cpu()) {
    const at::TensorOptions options = self.options().dtype(spec.dtype);
    return spec.order.empty() ? at::empty_symint(spec.sizes, options)
                              : at::empty_permuted_symint(spec.sizes, spec.order, options);
  }
  const at::IntArrayRef sizes = c10::asIntArrayRefUnchecked(spec.sizes);
  c10::Allocator* const allocator = result_allocator(
      at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(spec.dtype)));
  constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::CPU);
  if (spec.order.empty()) return at::detail::empty_generic(sizes, allocator, kKeys, spec.dtype, {});
  at::DimVector strides(sizes.size());
  int64_t elements = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    const size_t d = spec.order[i];
    strides[d] = elements;
    elements *= std::max<int64_t>(sizes[d], 1);
  }
  return at::detail::empty_strided_generic(sizes, strides, allocator, kKeys, spec.dtype);
}

// Whether `out` may overlap `other` once it has the result's size. An out that has to be resized
// may then cover any part of its storage.
bool may_overlap_once_resized(const Tensor& out, const ResultSpec& spec, const Tensor& other) {
  return (needs_resize(out, spec) && out.is_alias_of(other)) || may_overlap(out, other);
}

void check_writable(const Meta& meta, at::TensorList outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    const Tensor& out = outs[i];
    TORCH_CHECK(out.device() == meta.self().device(), meta.op,
                "(): Expected out tensor to have device ", meta.self().device(), ", but got ",
                out.device(), " instead");
    const bool ordinary = is_ordinary(out);
    for (size_t j = 0; j < i; ++j) {
      const bool shared = ordinary && is_ordinary(outs[j])
                              ? may_overlap_once_resized(out, meta.results[i], outs[j]) ||
                                    may_overlap_once_resized(outs[j], meta.results[j], out)
                              : out.is_same(outs[j]);
      if (!shared) continue;
      const std::string message = c10::str(meta.op, "(): out tensors ", j, " and ", i,
                                           " share memory, but must not overlap");
      TORCH_CHECK_VALUE(!kHasFinerErrors || !meta.shared_outs_are_a_value_error, message);
      TORCH_CHECK(false, message);
    }
    if (!needs_resize(out, meta.results[i])) check_storage(meta.op, "out", out);
    if (!ordinary) continue;
    TORCH_CHECK(!out.is_inference() || c10::InferenceMode::is_enabled(), meta.op,
                "(): Inplace update to inference tensor outside InferenceMode is not allowed; "
                "write to a clone instead");
    TORCH_CHECK(needs_resize(out, meta.results[i]) || !may_overlap_itself(out), meta.op,
                "(): unsupported operation: more than one element of the written-to tensor refers "
                "to a single memory location; write to a clone instead");
  }
}

// Whether writing the outs could change an input that has yet to be read. An out that is exactly
// the input is safe for an op that can overwrite its input.
bool overlaps_an_input(const Meta& meta, at::TensorList outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    const Tensor& out = outs[i];
    const ResultSpec& spec = meta.results[i];
    const auto disturbed = [&](const Tensor& input) {
      const bool can_overwrite = &input == &meta.self()
                                     ? meta.can_overwrite_input
                                     : input.unsafeGetTensorImpl() == meta.updatable;
      if (can_overwrite && !needs_resize(out, spec) && is_same_view(out, input)) return false;
      return may_overlap_once_resized(out, spec, input);
    };
    if (meta.any_input(disturbed)) return true;
  }
  return false;
}

bool can_write_directly(const Meta& meta, at::TensorList outs) {
  return !meta.any_input(needs_dispatcher) && std::ranges::none_of(outs, needs_dispatcher) &&
         !at::tracer::impl::is_dispatch_enabled() && !overlaps_an_input(meta, outs);
}

void resize(const Meta& meta, at::TensorList outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    if (at::native::resize_output_symint(outs[i], meta.results[i].sizes))
      advise_huge_pages(outs[i]);
  }
}

void write(const Meta& meta, at::TensorList outs, Impl impl, Alternative functional) {
  if (!can_write_directly(meta, outs)) {
    const Results results = functional();
    for (size_t i = 0; i < outs.size(); ++i) {
      at::native::resize_output_symint(outs[i], results[i].sym_sizes());
    }
    for (size_t i = 0; i < outs.size(); ++i) outs[i].copy_(results[i]);
    return;
  }
  resize(meta, outs);
  for (const Tensor& out : outs) out.unsafeGetTensorImpl()->bump_version();
  if (outs[0].numel() > 0) impl(outs);
}

}  // namespace

Tensor allocate(const ResultSpec& spec, const Tensor& self) {
  Tensor result = empty_like_spec(spec, self);
  advise_huge_pages(result);
  return result;
}

Results compute(const Meta& meta, Impl impl, Alternative aten) {
  if (meta.any_input(std::not_fn(has_kernels)) || !kernel_dtype(meta.results[0].dtype)) {
    return aten();
  }
  Results results;
  for (const ResultSpec& spec : meta.results) {
    try {
      results.push_back(allocate(spec, meta.self()));
    } catch (c10::Error& error) {
      TORCH_RETHROW(error, meta.op, "(): a result of shape ", at::SymIntArrayRef(spec.sizes),
                    " cannot be allocated");
    }
  }
  const auto is_empty = [](const Tensor& result) { return result.numel() == 0; };
  if (meta.self().is_meta() || std::ranges::all_of(results, is_empty)) return results;
  impl(results);
  return results;
}

void compute_into(const Meta& meta, at::TensorList outs, Impl impl, Alternative functional) {
  TORCH_CHECK(!meta.any_input(needs_gradient) && std::ranges::none_of(outs, needs_gradient),
              meta.op,
              "(): functions with out=... arguments don't support automatic differentiation, but "
              "one of the arguments requires grad. Leave out `out`, or use torch.no_grad()");
  check_writable(meta, outs);
  write(meta, outs, impl, functional);
}

bool try_to_compute_into(const Meta& meta, at::TensorList outs, Impl impl) {
  for (size_t i = 0; i < outs.size(); ++i) {
    if (outs[i].scalar_type() != meta.results[i].dtype) return false;
  }
  try {
    check_writable(meta, outs);
  } catch (const c10::Error&) {
    return false;
  }
  if (overlaps_an_input(meta, outs)) return false;
  resize(meta, outs);
  if (outs[0].numel() > 0) impl(outs);
  return true;
}

void compute_in_place(const Meta& meta, Impl impl, Alternative functional) {
  check_writable(meta, meta.self());
  write(meta, meta.self(), impl, functional);
}

}  // namespace dimwise
