// Cuts a tensor into pieces, and assembles a gradient from them. Some derivatives need a float64
// temporary for each element. Taking the input a piece at a time keeps those temporaries in the
// cache, and far smaller than the input.
#pragma once

#include "glue/call/meta.h"

namespace dimwise {

inline constexpr int64_t kFewestLines = 16;  // A scan needs this many lines to fill its vectors.

struct Piece {
  at::DimVector origin, sizes;

  // Returns this piece's view of a tensor that broadcasts to the whole, or of a tensor of states
  // that do. An undefined tensor is returned as it is.
  Tensor of(const Tensor& tensor) const;
  // This lets a piece serve as a PartOf.
  Tensor operator()(const Tensor& tensor) const { return of(tensor); }
};

// A function that selects what a formula should see of a tensor: one piece, or all of it.
using PartOf = c10::function_ref<Tensor(const Tensor&)>;
inline constexpr auto all_of = [](const Tensor& tensor) { return tensor; };

class Pieces {
 public:
  // The pieces depend only on the shape, strides and device of `whole`. They are as long along
  // `dim` as they can be while keeping enough lines to fill the vectors.
  explicit Pieces(const Tensor& whole, std::optional<int64_t> dim = {});
  // Makes pieces that are small enough for a formula in torch's own ops. `elements` is the size
  // that the formula's temporaries would have for all of `whole`. If that is small, there is only
  // one piece.
  static Pieces for_formula(const Tensor& whole, int64_t elements, std::optional<int64_t> dim = {});

  // Makes pieces that may be as short as `steps` along `dim`, if that gives them longer contiguous
  // stretches of memory.
  static Pieces wide(const Tensor& whole, int64_t dim, int64_t steps);

  bool is_one() const { return whole_.sizes() == at::IntArrayRef(largest_); }

  // Calls f with each run, which is the pieces that cover the same lines, in order along the dim.
  // With no dim, each piece is a run of its own.
  void for_runs(c10::function_ref<void(c10::ArrayRef<Piece>)> f) const;

  // Allocates a tensor of the shape of the largest piece.
  Tensor buffer(at::ScalarType dtype) const;

 private:
  Pieces(const Tensor& whole, std::optional<int64_t> dim, int64_t room, int64_t adjacent_lines = 0);

  Tensor whole_;
  std::optional<int64_t> dim_;
  at::DimVector order_, largest_;  // the dims from fastest to slowest; a piece's sizes
};

// Returns a view of `buffer` with the shape of `piece`.
Tensor buffer_view(const Piece& piece, const Tensor& buffer);

// Returns the dims along which `sums` has one element for several of `terms`.
at::DimVector dims_summed(const Tensor& terms, const Tensor& sums);

// Assembles an argument's gradient from the terms of each piece. If the argument was broadcast, the
// terms are summed in the dtype `terms`, and finish() rounds the sums once.
class GradientInPieces {
 public:
  GradientInPieces(const Tensor& result, const Tensor& whole, at::ScalarType terms);

  bool is_summed() const { return sums_.defined(); }
  void add(PartOf part_of, const Tensor& terms) const;

  void finish() const;

 private:
  Tensor result_, sums_;
};

using TermsOfPiece = c10::function_ref<Tensor(PartOf)>;

// Calls f on each piece of Pieces::for_formula().
void for_pieces(const Tensor& whole, int64_t elements, c10::function_ref<void(PartOf)> f);
// Writes the terms of each such piece to `result`, and sums them along the dims where `result` is
// broadcast.
void sum_in_pieces(const Tensor& whole, int64_t elements, const Tensor& result, TermsOfPiece terms);

}  // namespace dimwise
