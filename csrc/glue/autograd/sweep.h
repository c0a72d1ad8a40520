// The first derivative of a scan, a piece at a time. The scan is run again, unrounded, into
// buffers, and then its transpose is run the other way. A line that spans pieces is first totalled
// forwards, so that each piece has its carry. One that spans processes is totalled both ways.
#pragma once

#include "glue/autograd/adjoint.h"
#include "glue/autograd/scans.h"

namespace dimwise {

// A scan's kernel, with its operands for one piece.
struct PieceScan {
  Launch launch;
  c10::SmallVector<Tensor, 3> inputs;  // in the order of their slots, without kCarry
  Tensor initial{};                    // for each line
  bool is_whole = false;               // and so may be too large for one thread to take a line
};

// Takes a scan from one piece of its lines to the next.
class Carry {
 public:
  // Of no steps, at the start of this process's part of lines, which has so many.
  Carry(const Arguments& call, const Line& line, int64_t steps)
      : call_(&call), line_(line), starts_line_(line.starts_here(steps)) {}

  // Only a running sum looks at the carry `past` its piece.
  void scan(const PieceScan& piece, at::TensorList results, const Carry* past = nullptr) const;
  void move_past(const PieceScan& piece);

  // For the lines of one piece alone.
  Carry of(const Piece& piece) const;
  // The way back, for lines among those of a tensor of these sizes.
  void take_over(const Carry& lines, const Piece& piece, at::IntArrayRef sizes);
  // From the carry past this process's part alone, those into and past it in the whole line.
  std::pair<Carry, Carry> among_parts() const;

 private:
  const Arguments* call_;
  Line line_;
  bool starts_line_;
  Tensor state_;   // undefined at the start
  Launch launch_;  // of the scan that made it
};

// Runs a scan's kernel along whole lines, through all parts.
void scan_lines(const Arguments& call, const Line& line, const PieceScan& scan,
                at::TensorList results);

// The steps of x that each follow one of a piece's. `beyond` is the one that follows its last.
Tensor one_step_later(const Line& line, Piece piece, const Tensor& x, const Tensor& beyond);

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

  // Over the pieces of `whole`. `widest` is the dtype of what is found.
  void run(const Arguments& call, const Line& line, const Tensor& whole,
           at::ScalarType widest) const;
};

}  // namespace dimwise
