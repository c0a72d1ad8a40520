// The first derivative of a scan, a piece at a time. The scan is run again, unrounded, into
// buffers, and then its transpose is run the other way. A line that spans pieces is first totalled
// forwards, so that each piece has its carry.
#pragma once

#include "glue/autograd/pieces.h"
#include "glue/autograd/scans.h"
#include "glue/call/device.h"

namespace dimwise {

// A scan's kernel, with its operands for one piece.
struct PieceScan {
  std::function<void(const Plan&, Device&)> launch;
  c10::SmallVector<Tensor, 3> inputs;  // in the order of their slots
  Tensor initial{};                    // for each line
};

auto launching(const auto& kernel_call) {
  return [kernel_call](const Plan& plan, Device& device) { device.run(kernel_call, plan); };
}

// Takes a scan from one piece of its lines to the next.
class Carry {
 public:
  Carry(const Arguments& call, const Line& line) : call_(&call), line_(line) {}

  void scan(const PieceScan& piece, at::TensorList results) const;
  void move_past(const PieceScan& piece);

 private:
  const Arguments* call_;
  Line line_;
  Tensor state_;  // undefined at the start
};

struct Sweep {
  // What the transpose of h = a h + scale b takes for a piece, and where its result goes.
  struct Transposed {
    Tensor a, grad, scale, result;
  };

  // Gives `found` for a piece. Null if there is nothing to find.
  std::function<PieceScan(const Piece&)> forward;
  int found_count = 0;
  std::function<Transposed(const Piece&, const Results& found)> transposed;
  // Gets each piece's result, once it is written.
  std::function<void(const Piece&, const Transposed&)> finish = nullptr;

  // `widest` is the dtype of what is found.
  void run(const Arguments& call, const Line& line, const Pieces& pieces,
           at::ScalarType widest) const;
};

}  // namespace dimwise
