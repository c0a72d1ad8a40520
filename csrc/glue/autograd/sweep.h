// Computes the first derivative of a scan a piece at a time. For each piece, the scan is run again
// into unrounded buffers, and its transpose is then run in the opposite direction to give the
// gradient.
//
// If a line spans several pieces, a first pass finds the forward carry into each piece. If it spans
// several processes, the carries in both directions are first exchanged.
#pragma once

#include "glue/autograd/adjoint.h"
#include "glue/autograd/scans.h"

namespace dimwise {

// A scan's kernel, with its operands for one piece.
struct PieceScan {
  Launch launch;
  c10::SmallVector<Tensor, 3> inputs;  // in the order of their slots, without kCarry
  Tensor initial{};                    // the value that each line starts from, if any
  // Whether the piece is the whole tensor, whose lines may be too long to give each to one thread.
  bool is_whole = false;
};

// The state that takes a scan from one piece of its lines to the next.
class Carry {
 public:
  // Makes the empty carry at the start of this process's part of the lines, which is `steps` long.
  Carry(const Arguments& call, const Line& line, int64_t steps)
      : call_(&call), line_(line), starts_line_(line.starts_here(steps)) {}

  // Scans a piece from this carry, and writes `results`. `past` is the carry after the piece, which
  // only a running sum uses, to cap its results.
  void scan(const PieceScan& piece, at::TensorList results, const Carry* past = nullptr) const;
  void move_past(const PieceScan& piece);

  // Returns the carry of only those lines that `piece` covers.
  Carry of(const Piece& piece) const;
  // The inverse of of(): copies the carry of a piece's `lines` into this carry, which covers a
  // tensor of the given `sizes`.
  void take_over(const Carry& lines, const Piece& piece, at::IntArrayRef sizes);
  // This carry must cover exactly this process's part. Exchanges it with the other processes, and
  // returns the whole line's carries into and past the part.
  std::pair<Carry, Carry> among_parts() const;

 private:
  const Arguments* call_;
  Line line_;
  bool starts_line_;
  Tensor state_;   // undefined at the start
  Launch launch_;  // the kernel that made the state, which can also merge states
};

// Runs a scan's kernel along whole lines, through all parts.
void scan_lines(const Arguments& call, const Line& line, const PieceScan& scan,
                at::TensorList results);

// Returns the piece of x that lies one step later than `piece`. `beyond` supplies the step after
// the end of x.
Tensor one_step_later(const Line& line, Piece piece, const Tensor& x, const Tensor& beyond);

struct Sweep {
  // The operands of the transpose of h = a h + scale b for one piece, and the tensor for its
  // result.
  struct Transposed {
    Tensor a, grad, scale, result;
  };

  // Gives the scan whose results are passed to `transposed` as `found`. It is null if the transpose
  // needs nothing from a forward scan.
  std::function<PieceScan(const Piece&)> forward;
  int found_count = 0;
  std::function<Transposed(const Piece&, const Results& found)> transposed;
  // If set, this is called after each piece's result is written.
  std::function<void(const Piece&, const Transposed&)> finish = nullptr;

  // Sweeps the pieces of `whole`. `widest` is the dtype of the buffers for `found`.
  void run(const Arguments& call, const Line& line, const Tensor& whole,
           at::ScalarType widest) const;
};

}  // namespace dimwise
