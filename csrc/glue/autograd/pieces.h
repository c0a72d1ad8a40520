// Some derivatives need a float64 value for each element on the way. They take the input a piece at
// a time, so that those values stay in the cache and never take the input's room.
#pragma once

#include "glue/call/meta.h"

namespace dimwise {

inline constexpr int64_t kFewestLines = 16;  // to fill the vectors of a scan

struct Piece {
  at::DimVector origin, sizes;

  // A view of a tensor that broadcasts to the whole, or of states that do. Undefined stays so.
  Tensor of(const Tensor& tensor) const;
};

// Takes from a tensor what a formula is to see of it: a piece, or all.
using PartOf = c10::function_ref<Tensor(const Tensor&)>;
inline constexpr auto all_of = [](const Tensor& tensor) { return tensor; };

class Pieces {
 public:
  // They depend on the shape, strides and device of `whole` alone. A `dim` is cut as seldom as
  // leaves a piece enough lines to fill the vectors.
  explicit Pieces(const Tensor& whole, std::optional<int64_t> dim = {});
  // Small enough for a formula in torch's own ops. There is only one, if the temporaries that it
  // would make for all of `whole` have few `elements`.
  static Pieces for_formula(const Tensor& whole, int64_t elements, std::optional<int64_t> dim = {});

  // Those that cut `dim` as short as so many `steps`, if that makes their runs in memory longer.
  static Pieces wide(const Tensor& whole, int64_t dim, int64_t steps);

  bool is_one() const { return whole_.sizes() == at::IntArrayRef(largest_); }

  // Calls f with each run of pieces along the dim, in order. With no dim, each is a run of one.
  void for_runs(c10::function_ref<void(c10::ArrayRef<Piece>)> f) const;

  // Room for any piece, as a tensor of the largest.
  Tensor buffer(at::ScalarType dtype) const;

 private:
  Pieces(const Tensor& whole, std::optional<int64_t> dim, int64_t room, int64_t adjacent_lines = 0);

  Tensor whole_;
  std::optional<int64_t> dim_;
  at::DimVector order_, largest_;  // the dims from fastest to slowest; a piece's sizes
};

// The part of a buffer that a piece takes.
Tensor room_for(const Piece& piece, const Tensor& buffer);

// Those along which `sums` has one element for several terms.
at::DimVector dims_summed(const Tensor& terms, const Tensor& sums);

// The gradient of an argument that may be broadcast, and is then a sum of unrounded terms.
class GradientInPieces {
 public:
  GradientInPieces(const Tensor& result, const Tensor& whole, at::ScalarType terms);

  bool is_summed() const { return sums_.defined(); }
  void add(PartOf part_of, const Tensor& terms) const;
  void add(const Piece& piece, const Tensor& terms) const {
    add([&](const Tensor& whole) { return piece.of(whole); }, terms);
  }
  void finish() const;

 private:
  Tensor result_, sums_;
};

using Formulated = c10::function_ref<Tensor(PartOf)>;

// Calls f on each of Pieces::for_formula().
void for_pieces(const Tensor& whole, int64_t elements, c10::function_ref<void(PartOf)> f);
// Writes the terms for each such piece to `result`, and sums them where that is broadcast.
void sum_in_pieces(const Tensor& whole, int64_t elements, const Tensor& result, Formulated terms);

}  // namespace dimwise
