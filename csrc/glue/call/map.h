// Runs a map's kernel on tensors: an input, up to two more operands and some parameters go in, and
// one result is written.
#pragma once

#include "glue/call/device.h"
#include "glue/call/planner.h"

namespace dimwise {

// Returns a floating or complex dtype that holds the values of all these tensors exactly, except
// for large 64-bit integers. Undefined tensors are ignored.
DType element_for(std::initializer_list<Tensor> operands);

// A parameter of a map: a tensor that broadcasts to the map's input, or else a constant.
struct MapParameter {
  MapParameter(Tensor given, double otherwise = 0)
      : given(std::move(given)), otherwise(otherwise) {}

  Tensor given;
  double otherwise;  // the constant, if `given` is undefined
};

using MapParameters = c10::SmallVector<MapParameter, kMostParameters>;

class MapPlan {
 public:
  // `second` and `third` broadcast to self, or are undefined. Only a GPU takes a third operand, or
  // a result that is broadcast, to which it writes sums.
  MapPlan(const Tensor& self, const Tensor& second, c10::ArrayRef<MapParameter> parameters,
          const Tensor& result, const Tensor& third = {});
  MapPlan(const MapPlan&) = delete;

  // Runs the kernel for a `Call` whose first member is `element` and whose others are `settings`.
  template <class Call>
  void run(auto... settings) {
    device_.run(Call{element, settings...}, *plan_);
  }

  DType element;

 private:
  Planner planner_;
  Device device_;
  const Plan* plan_;
  std::array<Tensor, kMostParameters> laid_out_;
  std::array<Parameter, kMostParameters> parameters_;
};

}  // namespace dimwise
