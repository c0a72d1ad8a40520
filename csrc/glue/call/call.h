// An op is a kind of Call. Its constructor is the meta function, which checks the arguments and
// describes the results, and run() is the implementation. All of its forms are made from those.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

class Call {
 public:
  Meta meta;
  DimMask along;
  // The dtype that `out` asks the op to compute in, if that differs from the usual one.
  OptionalDtype dtype_for_out;
  const char* aten_overload = "";  // The overload of ATen's op that with_aten() calls.

  Call(const char* op, const Tensor& self) : meta(op, self) {}
  virtual ~Call() = default;

  // The results have the right sizes, and are not empty.
  virtual void run(at::TensorList results) const = 0;

  // Serves the tensors that have no kernels here. ATen lacks the private ops, so for one of those
  // this prefers the decomposition.
  virtual Results with_aten(const Arguments& arguments) const {
    const Traits& traits = arguments.traits();
    if (traits.is_private() && traits.decomposition) return traits.decomposition(arguments);
    return arguments.call_aten(meta.op, aten_overload);
  }

  // Checks the dtypes of `out`, and adapts to them.
  virtual void take_outs(at::TensorList outs) {
    for (size_t i = 0; i < outs.size(); ++i)
      check_out_dtype(meta.op, outs[i], meta.results[i].dtype);
  }

  // For vmap: a tensor argument as a view that has self's dims and means the same.
  virtual Tensor aligned(std::string_view /*argument*/, const Tensor& tensor) const {
    return with_rank(tensor, meta.self().dim());
  }
};

// A base for an op that works along the one dim that its argument `dim` names.
class CallAlongDim : public Call {
 protected:
  CallAlongDim(const Arguments& arguments, const Tensor& self)
      : Call(arguments.name(), self), dim_(meta.maybe_wrap_dim(arguments.integer("dim"))) {
    along.set(dim_);
  }

  int64_t dim_;
};

// A base for an op whose input is expand_with() another tensor. Call only refers to its input, so
// this base, which is constructed first, owns it.
struct ExpandedInput {
  Tensor expanded;
};

// The Describe that constructs a Kind from the arguments and `settings`.
template <class Kind, class... Settings>
Describe describe_as(Settings... settings) {
  return [=](const Arguments& arguments) { return std::make_unique<Kind>(arguments, settings...); };
}

}  // namespace dimwise
