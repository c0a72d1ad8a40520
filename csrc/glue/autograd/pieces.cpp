// Cuts a tensor into pieces that fit the cache, and sums their gradients into a result.
#include "glue/autograd/pieces.h"

#include <ATen/ops/empty_permuted.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "glue/autograd/tools.h"

namespace dimwise {
namespace {

// On the CPU a piece fits in L3, unless the input is so large that pieces should grow to occupy
// many threads. On a GPU a piece is large enough to amortise a few launches.
int64_t elements_in_a_piece(const Tensor& whole) {
  const int64_t all = whole.numel();
  if (!whole.is_cpu()) return std::max<int64_t>(1 << 21, all / 16);
  return std::max(std::clamp<int64_t>(all / 16, 1 << 17, 1 << 19), all / 128);
}

int64_t elements_for_a_formula(const Tensor& whole) {
  constexpr int64_t kTemporaries = 8;
  return elements_in_a_piece(whole) / kTemporaries;
}
bool needs_pieces(const Tensor& whole, int64_t elements) {
  return elements > elements_for_a_formula(whole);
}

// A piece needs this many adjacent lines for memory to be read at full speed.
constexpr int64_t kFewestAdjacentLines = 128;

}  // namespace

Tensor Piece::of(const Tensor& tensor) const {
  if (!tensor.defined()) return tensor;
  Tensor part = with_rank(tensor, std::ssize(sizes));
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (part.size(d) > sizes[d]) part = part.narrow(d, origin[d], sizes[d]);
  }
  return part;
}

Pieces::Pieces(const Tensor& whole, std::optional<int64_t> dim)
    : Pieces(whole, dim, elements_in_a_piece(whole)) {}

Pieces Pieces::for_formula(const Tensor& whole, int64_t elements, std::optional<int64_t> dim) {
  return {whole, dim,
          needs_pieces(whole, elements) ? elements_for_a_formula(whole) : whole.numel()};
}

Pieces Pieces::wide(const Tensor& whole, int64_t dim, int64_t steps) {
  const int64_t room = elements_in_a_piece(whole);
  return {whole, dim, room, room / steps};
}

Pieces::Pieces(const Tensor& whole, std::optional<int64_t> dim, int64_t room,
               int64_t adjacent_lines)
    : whole_(with_rank(whole, 1)), dim_(dim), order_(whole_.dim()), largest_(whole_.dim(), 1) {
  std::iota(order_.rbegin(), order_.rend(), 0);
  if (std::ranges::count(whole_.strides(), 0) == 0)
    std::ranges::sort(order_, {}, [&](int64_t d) { return std::pair(whole_.stride(d), -d); });

  if (dim) {
    int64_t adjacent = 1;
    for (const int64_t* d = order_.begin(); *d != *dim; ++d) adjacent *= whole_.size(*d);
    const int64_t lines =
        std::min(std::clamp(adjacent, kFewestLines, std::max(adjacent_lines, kFewestAdjacentLines)),
                 whole_.numel() / whole_.size(*dim));
    largest_[*dim] = std::min(whole_.size(*dim), room / lines);
    room /= largest_[*dim];
  }
  for (const int64_t d : order_) {
    if (d == dim) continue;
    largest_[d] = std::min(whole_.size(d), room);
    if (largest_[d] < whole_.size(d) && room > kFewestLines) largest_[d] &= -kFewestLines;
    room /= largest_[d];
  }
}

void Pieces::for_runs(c10::function_ref<void(c10::ArrayRef<Piece>)> f) const {
  const auto piece_at = [&](const at::DimVector& origin) {
    Piece piece{origin, largest_};
    for (const int64_t d : order_)
      piece.sizes[d] = std::min(largest_[d], whole_.size(d) - origin[d]);
    return piece;
  };
  const auto moves_on = [&](at::DimVector& origin, int64_t d) {
    origin[d] += largest_[d];
    if (origin[d] >= whole_.size(d)) origin[d] = 0;
    return origin[d] > 0;
  };
  at::DimVector origin(whole_.dim(), 0);
  do {
    std::vector<Piece> run{piece_at(origin)};
    while (dim_ && moves_on(origin, *dim_)) run.push_back(piece_at(origin));
    f(run);
  } while (
      std::ranges::any_of(order_, [&](int64_t d) { return d != dim_ && moves_on(origin, d); }));
}

Tensor Pieces::buffer(at::ScalarType dtype) const {
  return at::empty_permuted(largest_, at::DimVector(order_.rbegin(), order_.rend()),
                            whole_.options().dtype(dtype));
}

Tensor buffer_view(const Piece& piece, const Tensor& buffer) {
  return buffer.as_strided(piece.sizes, buffer.strides());
}

at::DimVector dims_summed(const Tensor& terms, const Tensor& sums) {
  at::DimVector dims;
  for (int64_t d = 0; d < sums.dim(); ++d) {
    if (sums.size(d) < terms.size(d)) dims.push_back(d);
  }
  return dims;
}

GradientInPieces::GradientInPieces(const Tensor& result, const Tensor& whole, at::ScalarType terms)
    : result_(result) {
  if (result.numel() != whole.numel())
    sums_ = at::zeros(result.sizes(), result.options().dtype(terms));
}

void GradientInPieces::add(PartOf part_of, const Tensor& terms) const {
  const Tensor own = part_of(is_summed() ? sums_ : result_);
  const at::DimVector dims = dims_summed(terms, own);
  const Tensor total = dims.empty() ? terms : dimwise::sum(terms, dims, true);
  is_summed() ? own.add_(total) : own.copy_(own.is_complex() ? total : real_part(total));
}

void GradientInPieces::finish() const {
  if (is_summed()) result_.copy_(result_.is_complex() ? sums_ : real_part(sums_));
}

void for_pieces(const Tensor& whole, int64_t elements, c10::function_ref<void(PartOf)> f) {
  if (whole.numel() == 0) return;
  if (!needs_pieces(whole, elements))
    return f([&](const Tensor& x) { return x.defined() ? with_rank(x, whole.dim()) : x; });
  Pieces::for_formula(whole, elements).for_runs([&](c10::ArrayRef<Piece> run) { f(run[0]); });
}

void sum_in_pieces(const Tensor& whole, int64_t elements, const Tensor& result,
                   TermsOfPiece terms) {
  if (whole.numel() == 0) return void(result.zero_());
  const GradientInPieces sums(result, whole, widest_dtype(result.scalar_type()));
  for_pieces(whole, elements, [&](PartOf part_of) {
    const Tensor own = terms(part_of);
    sums.add(part_of, result.is_complex() ? own : real_part(own));
  });
  sums.finish();
}

}  // namespace dimwise
