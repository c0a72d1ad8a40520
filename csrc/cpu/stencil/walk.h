// Takes a stencil's plan and cuts it into boxes. The result is written in memory order, a block at
// a time. A piece is a range of positions along the dim that share one formula, such as the
// interior or an edge. Within a block, each piece is an elementwise map of shifted views of the
// input, whichever axis the dim is.
#pragma once

#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {

// The blocks of a call. They span three axes, with the result's fastest first, and axis[dim] is the
// stencil's dim. Any further axes are in `rest`.
struct StencilTiling {
  Axes rest;
  Axis axis[3];
  int64_t block[3];
  int dim = 0;

  // If the stencil has sides, a block takes a short part of many lines, which can then share their
  // factors.
  StencilTiling(const Plan& plan, bool has_sides);
  int64_t count() const;
};

// Cuts a block into boxes that each lie in one piece and fit a stage, and calls run_box() on each.
class StencilWalk {
 public:
  void run_block(const StencilTiling& tiling, int64_t index);

 protected:
  explicit StencilWalk(int64_t capacity) : capacity_(capacity) {}
  ~StencilWalk() = default;

 private:
  virtual int64_t piece_end(int64_t position) const = 0;
  virtual void run_box(int64_t position, const Box& box) = 0;

  void run_piece(int64_t position, const Offsets& corner, const Axis (&axis)[3]);

  int64_t capacity_;  // The most elements in a box.
};

}  // namespace dimwise::DIMWISE_TARGET
