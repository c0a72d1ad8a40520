// dimwise's functional ops, called through the dispatcher: dimwise::cumsum(x, 0, std::nullopt).
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <mutex>
#include <optional>
#include <tuple>

namespace dimwise {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using OptionalScalar = std::optional<at::Scalar>;
using OptionalDtype = std::optional<at::ScalarType>;
using TensorPair = std::tuple<Tensor, Tensor>;

template <class Signature>
class Op;

template <class Result, class... Args>
class Op<Result(Args...)> {
 public:
  constexpr explicit Op(const char* qualified_name) : qualified_name_(qualified_name) {}

  // As users know it, without the namespace.
  const char* name() const { return qualified_name_ + sizeof("dimwise::") - 1; }

  Result operator()(Args... args) const {
    std::call_once(found_, [&] {
      handle_ = c10::Dispatcher::singleton()
                    .findSchemaOrThrow(qualified_name_, "")
                    .template typed<Result(Args...)>();
    });
    return handle_->call(args...);  // NOLINT(bugprone-unchecked-optional-access)
  }

 private:
  const char* qualified_name_;
  mutable std::once_flag found_;
  mutable std::optional<c10::TypedOperatorHandle<Result(Args...)>> handle_;
};

template <class Result>
using VarianceOp = Op<Result(const Tensor& self, at::OptionalIntArrayRef dim,
                             const OptionalScalar& correction, bool keepdim)>;
using ArithmeticScanOp = Op<Tensor(const Tensor& self, int64_t dim, OptionalDtype dtype)>;
using ExtremeScanOp = Op<TensorPair(const Tensor& self, int64_t dim)>;

inline const VarianceOp<Tensor> var{"dimwise::var"};
inline const VarianceOp<Tensor> std_dev{"dimwise::std"};
inline const VarianceOp<TensorPair> var_mean{"dimwise::var_mean"};
inline const VarianceOp<TensorPair> std_mean{"dimwise::std_mean"};

inline const ArithmeticScanOp cumsum{"dimwise::cumsum"};
inline const ArithmeticScanOp cumprod{"dimwise::cumprod"};
inline const ExtremeScanOp cummax{"dimwise::cummax"};
inline const ExtremeScanOp cummin{"dimwise::cummin"};
inline const Op<Tensor(const Tensor& self, int64_t dim)> logcumsumexp{"dimwise::logcumsumexp"};

inline const Op<Tensor(const Tensor& self, int64_t n, int64_t dim, const OptionalTensor& prepend,
                       const OptionalTensor& append)>
    diff{"dimwise::diff"};

// One result of `gradient`.
inline const Op<Tensor(const Tensor& self, int64_t dim, const OptionalTensor& coordinates,
                       const at::Scalar& spacing, int64_t edge_order)>
    gradient_along{"dimwise::_gradient_along"};

}  // namespace dimwise
