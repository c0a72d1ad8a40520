// Cuts a map's call into tiles, stages each tile's operands and parameters, and runs the map's
// loops on it. The result is written in memory order. Elements that share parameters form a slice,
// and the layout decides how the slices lie in a tile:
//
//   rows             each step of the tile is a slice, so its parameters are broadcast to all lanes
//   very short rows  are transposed, so that each lane is a slice
//   wide columns     each lane is a slice, and one set of parameters serves many tiles in turn
//   narrow columns   each lane is a slice, and several rows are laid end to end to fill the lanes
#include "cpu/map/walk.h"

#include "cpu/memory/workspace.h"
#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kMapTileElements = 4096;  // A tile of this size holds four rows of wide columns.
// Rows of narrow columns are joined end to end, up to this many lanes.
constexpr int64_t kJoinedColumns = 256;
// A band of wide columns has at least this many rows, to amortise preparing its parameters.
constexpr int64_t kMapBandRows = 64;

// Cuts a call into bands of rows, which are the units of work that threads share.
struct MapTiling {
  Panels bands;  // `inner` runs along a row, and `outer` from one row to the next.
  bool are_rows, is_uniform_down;

  explicit MapTiling(const Plan& plan) : bands(plan) {
    const auto take_fastest = [](Axes& axes) {
      return axes.take(max(axes.faster_than(kUnitAxis, kResult), 0));
    };
    Axes sorted;
    while (bands.rest.rank() > 0) sorted.push(take_fastest(bands.rest));
    sorted.join();
    bands.inner = sorted.take(0);
    bands.outer = sorted.take(0);
    bands.rest = sorted;

    are_rows = bands.inner.stride[kParameters] == 0;
    is_uniform_down = bands.outer.stride[kParameters] == 0;
    bands.inner_block = min(bands.inner.size, are_rows ? kElementsPerThread : kMapSlices);
    bands.outer_block = max(kElementsPerThread / bands.inner_block, are_rows ? 1 : kMapBandRows);
  }
};

class MapWorker {
 public:
  MapWorker(const MapLoops& loops, const Plan& plan, const MapTiling& tiling)
      : loops_(loops), plan_(plan), tiling_(tiling) {}
  MapWorker(const MapWorker&) = delete;
  ~MapWorker() {
    if (is_large_) finish_streaming();
  }

  void run(const Box& band, const Box& following) {
    const int64_t width = min(band.inner.size, kStageElements), height = height_for(width);
    const auto piece = [&](const Box& whole, int64_t row, int64_t column) {
      Box box = Box{whole.corner, whole.outer, kUnitAxis, whole.inner}.slice(row, height);
      box.corner.advance(whole.inner.stride, column);
      box.inner.size = min(width, whole.inner.size - column);
      return box;
    };
    for (int64_t row = 0; row < band.outer.size; row += height) {
      for (int64_t column = 0; column < band.inner.size; column += width) {
        const Box next = column + width < band.inner.size ? piece(band, row, column + width)
                         : row + height < band.outer.size ? piece(band, row + height, 0)
                                                          : piece(following, 0, 0);
        run_rows(piece(band, row, column), next);
      }
    }
  }

 private:
  static int64_t rows_joined(int64_t width) {
    return width >= kJoinedColumns / kFewestRows ? 1 : kJoinedColumns / width & -kFewestRows;
  }

  int64_t height_for(int64_t width) const {
    if (tiling_.are_rows) return min(kStageElements / width, kMapSlices);
    if (!tiling_.is_uniform_down) return kMapSlices / width;
    const int64_t joined = rows_joined(width);
    return kMapTileElements / (width * joined) * joined;
  }

  // Lays out some rows as one or two tiles, and runs those. Each step of `rows` is one row, which
  // runs along the box's `inner` axis.
  void run_rows(const Box& rows, const Box& next) {
    const auto& [corner, down, unit, along] = rows;
    if (tiling_.are_rows) {
      if (along.size >= loops_.width) return run_tile(rows, next, true);
      return run_tile({corner, along, unit, down}, next, false);
    }
    if (!tiling_.is_uniform_down) return run_tile({corner, unit, down, along}, next, false);

    const int64_t joined = rows_joined(along.size), whole = down.size / joined * joined;
    Box box{corner, {down.size / joined, {}}, {joined, down.stride}, along};
    box.steps.stride.advance(down.stride, joined);
    if (whole > 0) run_tile(box, next, false);
    if (whole < down.size) run_tile(rows.slice(whole, joined), next, false);
  }

  void run_tile(const Box& box, const Box& next, bool slices_are_steps) {
    slices_are_steps ? hold_parameters(box.corner, kUnitAxis, box.steps)
                     : hold_parameters(box.corner, box.outer, box.inner);
    MapTile tile{};
    tile.steps = box.steps.size, tile.lanes = box.lanes();
    tile.parameters = parameters_, tile.slices_are_steps = slices_are_steps;
    const auto read = [&](Slot slot, void* buffer, Prefetcher& ahead) {
      ahead = Prefetcher::of(plan_, slot, next);
      return Stager{loops_.element, buffer}.read(View::of(plan_, slot, box), box, &ahead);
    };
    tile.x = read(kInput, x_, tile.next);
    if (plan_.has(kSecondOperand)) tile.second = read(kSecondOperand, second_, tile.next_second);

    const View result = View::of(plan_, kResult, box);
    const Stager stager{loops_.result, result_};
    const bool streams = is_large_ && can_stream(result, box);
    const View staged{{result_, loops_.result}, tile.lanes, box.inner.size, 1};
    tile.result = streams ? Tile<void>{result_, tile.lanes} : stager.target(result, box);
    loops_.apply(tile);
    streams ? stream(result, staged, box, room_, nullptr) : stager.commit(result, box);
  }

  // Loads and prepares the parameters of `outer` x `inner` slices, unless they are already held.
  void hold_parameters(const Offsets& corner, const Axis& outer, const Axis& inner) {
    const Held wanted{corner[kParameters], outer.size, inner.size};
    if (std::exchange(held_, wanted) == wanted) return;
    const Box box{{}, kUnitAxis, outer, inner};
    for (int k = 0; k < loops_.parameters; ++k) {
      const Parameter& parameter = plan_.parameters[k];
      View from{parameter.operand, 0, 0, 0};
      if (!from.operand.data) {
        from.operand = {const_cast<double*>(&parameter.otherwise), DType::Double};
      } else if (!parameter.is_single) {
        from.operand.data =
            static_cast<char*>(from.operand.data) + wanted.first * size_of(from.operand.dtype);
        from.outer = outer.stride[kParameters], from.inner = inner.stride[kParameters];
      }
      char* const to = parameters_ + k * kParameterPitch * size_of(loops_.lane);
      copy({{to, loops_.lane}, 0, inner.size, 1}, from, box);
    }
    loops_.prepare(parameters_, box.lanes());
  }

  struct Held {
    int64_t first, outer, inner;
    bool operator==(const Held&) const = default;
  };
  static constexpr int64_t kWidest = size_of(DType::ComplexDouble);

  const MapLoops& loops_;
  const Plan& plan_;
  const MapTiling& tiling_;
  const bool is_large_ = outgrows_cache(plan_, kResult);
  Held held_{};
  alignas(kCacheLine) char parameters_[kMostParameters * kParameterPitch * kWidest];
  alignas(kCacheLine) char x_[kMapTileElements * kWidest], second_[kMapTileElements * kWidest];
  alignas(kCacheLine) char result_[kMapTileElements * kWidest], room_[kMostStreamed];
};

}  // namespace

void walk(const MapLoops& loops, const Plan& plan, Context& context) {
  const MapTiling tiling(plan);
  const int64_t count = tiling.bands.count();
  parallel_for(context, count, plan.kept.count() / count, [&](int64_t begin, int64_t end) {
    const InWorkspace<MapWorker> worker(loops, plan, tiling);
    tiling.bands.for_each(begin, end,
                          [&](const Box& band, const Box& next) { worker->run(band, next); });
  });
}

}  // namespace dimwise::DIMWISE_TARGET
