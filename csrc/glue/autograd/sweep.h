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

// An adjoint op of a scan, whose one result is contiguous and has self's shape.
class LineAdjoint : public Adjoint {
 public:
  explicit LineAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_result_like_self(floating_dtype(self().scalar_type()));
  }
};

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

using ForwardScan = std::function<PieceScan(const Piece&)>;
// Runs the k-th backward scan over the current piece, and moves that scan's carry past the piece.
using ScanBack = c10::function_ref<void(size_t k, const PieceScan& scan, const Tensor& result)>;
// `before` has each forward scan's carry into the piece. A pass in which `writes` is false only
// totals the backward scans, for other processes, and `scan_back` then ignores its `result`.
using VisitPiece = c10::function_ref<void(const Piece&, c10::ArrayRef<Carry> before,
                                          ScanBack scan_back, bool writes)>;

// Visits the pieces of `whole` from the end of each line to its start, and keeps the carries of
// some scans that run along `line` and of `backward_count` that run against it.
void sweep_pieces(const Arguments& call, const Line& line, const Tensor& whole,
                  c10::ArrayRef<ForwardScan> forwards, size_t backward_count, VisitPiece visit);

// The usual sweep, with at most one forward scan, and a linear recurrence as its transpose.
struct Sweep {
  // The operands of the transpose of h = a h + scale b for one piece, and the tensor for its
  // result.
  struct Transposed {
    Tensor a, grad, scale, result;
  };

  // Gives the scan whose results are passed to `transposed` as `found`. It is null if the transpose
  // needs nothing from a forward scan.
  ForwardScan forward;
  int found_count = 0;
  std::function<Transposed(const Piece&, const Results& found)> transposed;
  // If set, this is called after each piece's result is written.
  std::function<void(const Piece&, const Transposed&)> finish = nullptr;

  // Sweeps the pieces of `whole`. `widest` is the dtype of the buffers for `found`.
  void run(const Arguments& call, const Line& line, const Tensor& whole,
           at::ScalarType widest) const;
};

}  // namespace dimwise
