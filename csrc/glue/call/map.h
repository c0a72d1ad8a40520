// Runs a map's kernel on tensors.
#pragma once

#include "glue/call/device.h"
#include "glue/call/planner.h"

namespace dimwise {

// The dtype that a kernel can read or write all of these in, with no loss short of int64's. Those
// that are undefined do not count.
DType element_for(std::initializer_list<Tensor> operands);

// It broadcasts to the map's input.
struct MapParameter {
  MapParameter(Tensor given, double otherwise = 0)
      : given(std::move(given)), otherwise(otherwise) {}

  Tensor given;
  double otherwise;  // if that is undefined
};

class MapPlan {
 public:
  // `second` and `third` broadcast to self, or are undefined. Only a GPU takes a third operand, or
  // a result that is broadcast, to which it writes sums.
  MapPlan(const Tensor& self, const Tensor& second, c10::ArrayRef<MapParameter> parameters,
          const Tensor& result, const Tensor& third = {});
  MapPlan(const MapPlan&) = delete;

  // The call's first member is its dtype, and the others are these.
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
