#include "ops/meta.h"

#include <c10/core/DefaultDtype.h>

namespace dimwise {

Meta::Meta(const char* op, const Tensor& self) : op(op), inputs{&self} {
  TORCH_CHECK(self.dim() <= kMaxDims, op, "(): input has ", self.dim(),
              " dims, but only tensors with up to ", kMaxDims, " dims are supported");
}

void Meta::add_input(const char* argument, const Tensor& tensor) {
  TORCH_CHECK(tensor.device() == self().device(), op, "(): torch.", op,
              " expected each tensor to be on the same device, but input is on ", self().device(),
              " and ", argument, " on ", tensor.device());
  inputs.push_back(&tensor);
}

int64_t Meta::wrap_dim(int64_t dim) const {
  const int64_t rank = std::max<int64_t>(self().dim(), 1);
  TORCH_CHECK_INDEX(-rank <= dim && dim < rank, op,
                    "(): Dimension out of range (expected to be in range of [", -rank, ", ",
                    rank - 1, "], but got ", dim, "): dim must name one of input's ", self().dim(),
                    " dims");
  return dim < 0 ? dim + rank : dim;
}

DimSet Meta::wrap_dims(at::IntArrayRef dims) const {
  DimSet set;
  for (const int64_t dim : dims) {
    const int64_t wrapped = wrap_dim(dim);
    TORCH_CHECK(!set[wrapped], op, "(): dim ", wrapped,
                " appears multiple times in the list of dims; each may appear once");
    set[wrapped] = true;
  }
  return set;
}

DimSet Meta::reduced_dims(at::OptionalIntArrayRef dims) const {
  return dims.has_value() && !dims->empty() ? wrap_dims(*dims) : DimSet().set();
}

void Meta::add_result_like_self(at::ScalarType dtype) {
  results.push_back({at::SymDimVector(self().sym_sizes()), dtype});
}

void Meta::add_reduced_result(const DimSet& dims, bool keepdim, at::ScalarType dtype) {
  at::SymDimVector sizes;
  for (int64_t d = 0; d < self().dim(); ++d) {
    if (!dims[d]) {
      sizes.push_back(self().sym_size(d));
    } else if (keepdim) {
      sizes.emplace_back(1);
    }
  }
  results.push_back({std::move(sizes), dtype});
}

at::ScalarType floating_dtype(at::ScalarType dtype) {
  return at::isIntegralType(dtype, /*includeBool=*/true) ? c10::get_default_dtype_as_scalartype()
                                                         : dtype;
}

void check_out_dtype(const char* op, const Tensor& out, at::ScalarType expected) {
  TORCH_CHECK(out.scalar_type() == expected, op, "(): Expected out tensor to have dtype ", expected,
              ", but got ", out.scalar_type(), " instead");
}

void check_out_castable(const char* op, const Tensor& out, at::ScalarType computed) {
  TORCH_CHECK(at::canCast(computed, out.scalar_type()), op, "(): result type ", computed,
              " can't be cast to the desired output type ", out.scalar_type(), " of out");
}

}  // namespace dimwise
