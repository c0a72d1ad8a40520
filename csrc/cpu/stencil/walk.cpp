// Chooses the axes and block sizes of a stencil's call, and cuts each block into the boxes that the
// stencil's loop takes.
#include "cpu/stencil/walk.h"

#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// A block is small enough that an element is still in L2 when another tap reads it.
constexpr int64_t kBlockElements = 1 << 15;
constexpr int64_t kTransposedRun = 64;  // This is at least a cache line, for any dtype.

StencilTiling::StencilTiling(const Plan& plan, bool has_sides) : rest(plan.kept) {
  const auto take_fastest = [&](Slot slot) {
    return rest.take(max(rest.faster_than(kUnitAxis, slot), 0));
  };
  const auto exchange = [&](int a, int b) {
    const Axis held = axis[a];
    axis[a] = axis[b];
    axis[b] = held;
  };
  axis[0] = plan.along[0];
  axis[1] = take_fastest(kResult);
  axis[2] = take_fastest(kInput);
  for (; dim < 2 && spacing(axis[dim + 1], kResult) < spacing(axis[dim], kResult); ++dim) {
    exchange(dim, dim + 1);
  }
  // If the input is contiguous along another axis than the result, that axis comes second, and
  // blocks are short in the first, so that both tensors use whole cache lines.
  if (spacing(axis[2], kInput) < min(spacing(axis[0], kInput), spacing(axis[1], kInput))) {
    exchange(1, 2);
    if (dim > 0) dim = 3 - dim;
  }
  const bool crossed = spacing(axis[1], kInput) < spacing(axis[0], kInput) &&
                       axis[0].stride[kInput] != 0 && axis[1].size >= kFewestRows;
  const bool runs_on = (dim == 0 && !(has_sides && axis[1].size > 1)) || axis[dim].size == 1;
  block[0] = min(axis[0].size, crossed   ? kTransposedRun
                               : runs_on ? kBlockElements
                                         : kStageElements);
  block[1] = min(axis[1].size, kBlockElements / block[0]);
  block[2] = min(axis[2].size, kBlockElements / (block[0] * block[1]));
}

int64_t StencilTiling::count() const {
  int64_t count = rest.count();
  for (int a = 0; a < 3; ++a) count *= ceil_div(axis[a].size, block[a]);
  return count;
}

void StencilWalk::run_block(const StencilTiling& tiling, int64_t index) {
  Axis axis[3];
  Offsets corner{};
  int64_t begin = 0;
  for (int a = 0; a < 3; ++a) {
    axis[a] = tiling.axis[a];
    const int64_t count = ceil_div(axis[a].size, tiling.block[a]);
    const int64_t first = index % count * tiling.block[a];
    index /= count;
    axis[a].size = min(tiling.block[a], axis[a].size - first);
    if (a == tiling.dim) {
      begin = first;
    } else {
      corner.advance(axis[a].stride, first);
    }
  }
  corner.advance(tiling.rest.offsets(index), 1);

  Axis& dim = axis[tiling.dim];
  for (const int64_t end = begin + dim.size; begin < end; begin += dim.size) {
    dim.size = min(piece_end(begin), end) - begin;
    run_piece(begin, corner, axis);
  }
}

void StencilWalk::run_piece(int64_t position, const Offsets& corner, const Axis (&axis)[3]) {
  // Joining the axes gives longer rows in two cases: a piece at an edge is one position thick, and
  // narrow columns are contiguous from one position to the next.
  Axes axes;
  for (const Axis& a : axis) axes.push(a);
  axes.join();
  Axis inner = axes.take(0), rows = axes.take(0), planes = axes.take(0);
  // A box of a few elements would not pay for its setup, so the longer axis supplies its rows.
  constexpr int64_t kSmallestStencilBox = 128;
  if (inner.size * rows.size < kSmallestStencilBox && planes.size > rows.size)
    std::swap(rows, planes);

  const int64_t width = min(inner.size, capacity_), height = capacity_ / width;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; r += height) {
      for (int64_t c = 0; c < inner.size; c += width) {
        Box box = Box{corner, rows, kUnitAxis, inner}.slice(r, height);
        box.corner.advance(planes.stride, p);
        box.corner.advance(inner.stride, c);
        box.inner.size = min(width, inner.size - c);
        run_box(position, box);
      }
    }
  }
}

}  // namespace dimwise::DIMWISE_TARGET
