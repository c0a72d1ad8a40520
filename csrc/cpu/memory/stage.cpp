// Hands a loop a tile for reading or writing a box: the tensor's own memory if it has the right
// layout, and otherwise a buffer that is copied in or out.
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// Returns the view of the stager's buffer. Its steps run in the same direction as the operand's, so
// that a reverse scan is copied in whole runs, like a forward one.
View staged(const Stager& stager, const View& view, const Box& box) {
  View buffer{{stager.buffer, stager.dtype}, box.lanes(), box.inner.size, 1};
  if (view.steps < 0) {
    const int64_t last = (box.steps.size - 1) * box.lanes();
    buffer.operand.data = static_cast<char*>(stager.buffer) + last * size_of(stager.dtype);
    buffer.steps = -buffer.steps;
  }
  return buffer;
}

}  // namespace

Tile<const void> Stager::read(const View& view, const Box& box, Prefetcher* ahead) const {
  if (is_direct(dtype, view, box)) return {view.operand.data, view.steps};
  Box distinct = box;
  // If all steps are the same broadcast row, only one is copied.
  if (view.steps == 0) distinct.steps.size = 1;
  const View to = staged(*this, view, distinct);
  copy(to, view, distinct, ahead);
  return {to.operand.data, view.steps == 0 ? 0 : to.steps};
}

Tile<void> Stager::target(const View& view, const Box& box) const {
  const View to = is_direct(dtype, view, box) ? view : staged(*this, view, box);
  return {to.operand.data, to.steps};
}

void Stager::commit(const View& view, const Box& box, Prefetcher* ahead) const {
  if (!is_direct(dtype, view, box)) copy(view, staged(*this, view, box), box, ahead);
}

Tile<void> ResultWriter::open(const Stager& stager, const View& view, const Box& box) {
  // Results that can be written in place are left to the loop's TileWriter. For wide columns it is
  // faster to read and write at the same time, which a buffer of the whole box would prevent.
  streams_ = is_large_ && !is_direct(stager.dtype, view, box) && can_stream(view, box);
  if (!streams_) return stager.target(view, box);
  const View to = staged(stager, view, box);
  return {to.operand.data, to.steps};
}

void ResultWriter::close(const Stager& stager, const View& view, const Box& box,
                         Prefetcher* ahead) {
  streams_ ? stream(view, staged(stager, view, box), box, room_, ahead)
           : stager.commit(view, box, ahead);
}

}  // namespace dimwise::DIMWISE_TARGET
