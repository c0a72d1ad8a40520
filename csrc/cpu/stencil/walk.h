// How a stencil is tiled. The result is written in memory order, a block at a time. Within a block,
// each piece of the dim is an elementwise map of shifted views of the input, whichever way the dim
// runs.
#pragma once

#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {

// Three axes, the result's fastest first, one of which is the dim. Any others are in `rest`.
struct StencilTiling {
  Axes rest;
  Axis axis[3];
  int64_t block[3];
  int dim = 0;

  // Lines that share sides are walked a short piece of each at a time.
  StencilTiling(const Plan& plan, bool has_sides);
  int64_t count() const;
};

// Cuts a block into boxes that each lie in one piece, and fit a stage.
class StencilWalk {
 public:
  void run_block(const StencilTiling& tiling, int64_t index);

 protected:
  ~StencilWalk() = default;

 private:
  virtual int64_t piece_end(int64_t position) const = 0;
  virtual void run_box(int64_t position, const Box& box) = 0;

  void run_piece(int64_t position, const Offsets& corner, const Axis (&axis)[3]);
};

}  // namespace dimwise::DIMWISE_TARGET
