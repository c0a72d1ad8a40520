// Reduces a panel of contiguous rows to one state for each row. A row is folded: it is read as a
// matrix one vector wide, so that fold f takes elements f, f + width, f + 2 width and so on. The
// folds' states are merged at the end. The few steps that do not fill a vector are transposed,
// together with those of the panel's other rows.
#pragma once

#include "cpu/memory/transpose.h"
#include "cpu/reduce/feeder.h"

namespace dimwise::DIMWISE_TARGET {

class RowFolder {
 public:
  explicit RowFolder(TileFeeder& feeder)
      : feeder_(feeder), loops_(feeder.loops), plan_(feeder.plan) {}

  // Sets `states` to the states of steps [begin, end) of the panel's slices.
  void summarise(const Box& panel, int64_t begin, int64_t end, void* states) {
    const int64_t width = loops_.width, lanes = panel.lanes();
    row_bytes_ = width * panel.inner.size * loops_.state_bytes;
    loops_.clear(&row_states_, width * lanes);
    bool has_leftovers = false;
    feeder_.for_lines(panel, begin, end, [&](const Box& line) {
      if (feeder_.tiling.bundle.size > 1) return each_row(line, &RowFolder::add_bundles);
      const int64_t whole = line.steps.size & -width;
      const bool keep_going = whole == 0 || add_rows(line.slice(0, whole));
      if (whole == line.steps.size) return keep_going;
      if (!std::exchange(has_leftovers, true)) loops_.clear(states, lanes);
      feeder_.add_tile(line.slice(whole, width), nullptr, states);
      return keep_going &&
             (feeder_.tiling.lines.rank() == 0 || !feeder_.is_settled(states, lanes, lanes));
    });

    const int64_t padded = round_up(lanes, width), fold_bytes = padded * loops_.state_bytes;
    const int64_t stride = panel.steps.stride[kPositions];
    const void* const totals = lanes == 1 ? &row_states_ : &folds_;
    if (lanes == 1) {
      merge_folds_of_one_row(stride);
    } else {
      if (lanes < padded) loops_.clear(&folds_, width * padded);
      unfold(panel.outer.size, panel.inner.size, fold_bytes);
      // Each fold now has the panel's rows side by side, so the merges run on vectors too.
      for (int64_t half = width / 2; half > 0; half /= 2)
        loops_.merge(&folds_, folds_.bytes + half * fold_bytes, half * padded, half * stride);
    }
    has_leftovers ? loops_.merge(states, totals, lanes, 0)
                  : void(memcpy(states, totals, fold_bytes));
  }

 private:
  // A single row's folds are the lanes of one vector. Merging that with itself, rotated by ever
  // fewer lanes, leaves their total in the first.
  void merge_folds_of_one_row(int64_t stride) {
    const int64_t width = loops_.width;
    for (int64_t half = width / 2; half > 0; half /= 2) {
      for (int64_t at = 0; at < row_bytes_; at += kVecBytes) {
        char twice[2 * kVecBytes];
        memcpy(twice, row_states_.bytes + at, kVecBytes),
            memcpy(twice + kVecBytes, twice, kVecBytes);
        memcpy(folds_.bytes + at, twice + half * kVecBytes / width, kVecBytes);
      }
      loops_.merge(&row_states_, &folds_, width, half * stride);
    }
  }

  // Like TileFeeder::add(), the functions below that return a bool return false once their rows
  // have settled.
  bool add_rows(const Box& line) {
    const Box rows{line.corner, line.outer, line.steps, line.inner};
    const bool ready = feeder_.needs_no_staging(rows);
    const bool by_words = ready && loops_.takes_words && line.inner.size == 1;
    if (by_words) return each_row(line, &RowFolder::add_words);
    const bool is_long = rows.lanes() > kStageElements;
    if (is_long && (!ready || loops_.can_settle)) return each_row(line, &RowFolder::add_row);

    const int64_t together = ready ? rows.steps.size : kStageElements / rows.lanes();
    for (int64_t row = 0; row < rows.steps.size; row += together) {
      add_together(rows.slice(row, together), row_states_.bytes + row * row_bytes_, ready);
    }
    return feeder_.tiling.lines.rank() == 0 || !are_settled(line);
  }

  bool each_row(const Box& line, bool (RowFolder::*add)(const Box&, void*)) {
    bool keep_going = false;
    Box row = line;
    row.outer = kUnitAxis;
    for (int64_t r = 0; r < line.outer.size; ++r, row.corner.advance(line.outer.stride, 1)) {
      keep_going |= (this->*add)(row, row_states_.bytes + r * row_bytes_);
    }
    return keep_going;
  }

  // Returns how many lanes must settle before a row can stop. One settled fold decides a plain row.
  // With several narrow columns, every lane has to settle.
  int64_t enough(const Box& line) const {
    return line.inner.size == 1 ? 1 : loops_.width * line.inner.size;
  }
  bool is_settled(const Box& line, const void* states) const {
    return feeder_.is_settled(states, loops_.width * line.inner.size, enough(line));
  }
  bool are_settled(const Box& line) const {
    for (int64_t r = 0; r < line.outer.size; ++r) {
      if (!is_settled(line, row_states_.bytes + r * row_bytes_)) return false;
    }
    return true;
  }

  bool add_row(const Box& row, void* states) {
    const int64_t width = loops_.width;
    Box box{row.corner, {row.steps.size / width, {}}, {width, row.steps.stride}, row.inner};
    box.steps.stride.advance(row.steps.stride, width);
    return feeder_.add(box, box.steps, states, enough(row));
  }

  // Adds a dense row of one-byte elements, eight of them to a lane.
  bool add_words(const Box& row, void* states) {
    const int64_t whole = row.steps.size & -kVecBytes;
    const int64_t steps_per_check = loops_.can_settle ? kBlocksBeforeSettling * kBlockBytes : whole;
    const auto* const bytes = static_cast<const char*>(View::of(plan_, kInput, row).operand.data);
    for (int64_t first = 0; first < whole; first += steps_per_check) {
      loops_.add_words(states, bytes + first, min(steps_per_check, whole - first) / kVecBytes);
      if (is_settled(row, states)) return false;
    }
    if (whole == row.steps.size) return true;
    ReduceTile rest = feeder_.tile_of(loops_.width, (row.steps.size - whole) / loops_.width);
    rest.values = {bytes + whole, loops_.width};
    loops_.add(states, rest);
    return feeder_.tiling.lines.rank() == 0 || !is_settled(row, states);
  }

  // Adds several rows in one call of the loop. In `rows`, each step is a whole row.
  void add_together(const Box& rows, void* states, bool ready) {
    const int64_t width = loops_.width, size = size_of(loops_.element);
    ReduceTile tile = feeder_.tile_of(width * rows.inner.size, rows.outer.size / width);
    tile.rows.size = rows.steps.size, tile.row_bytes = row_bytes_;
    tile.positions = {plan_.first_position + rows.corner[kPositions],
                      width * rows.outer.stride[kPositions]};
    const auto read = [&](Slot slot, void* buffer, Prefetcher& ahead) -> Tile<const void> {
      const auto [data, pitch] =
          Stager{loops_.element, buffer}.read(View::of(plan_, slot, rows), rows);
      tile.rows.stride.of[slot] = pitch;
      // Prefetch kBlockBytes ahead: along the row if it is that long, and otherwise in a later row.
      const int64_t bytes = rows.lanes() * size;
      if (ready)
        ahead = Prefetcher::from(
            data, bytes >= kBlockBytes ? kBlockBytes : kBlockBytes / bytes * pitch * size);
      return {data, tile.lanes};
    };
    tile.values = read(kInput, &feeder_.values, tile.next);
    if (loops_.takes_weights)
      tile.weights = read(kSecondInput, &feeder_.weights, tile.next_weights);
    loops_.add(states, tile);
  }

  // Gathers a slice's many short rows end to end in the buffer, and folds them as one long row.
  bool add_bundles(const Box& row, void* states) {
    const int64_t width = loops_.width, columns = row.inner.size;
    Box bundles = row;
    bundles.outer = feeder_.tiling.bundle;
    const int64_t fit = kStageElements / bundles.lanes(),
                  together = fit < width ? fit : fit & -width;
    for (int64_t first = 0; first < row.steps.size; first += together) {
      const Box box = bundles.slice(first, together);
      const auto gather = [&](Slot slot, void* buffer) {
        copy({{buffer, loops_.element}, box.lanes(), columns, 1}, View::of(plan_, slot, box), box);
      };
      gather(kInput, &feeder_.values);
      if (loops_.takes_weights) gather(kSecondInput, &feeder_.weights);

      const auto add = [&](int64_t skipped, int64_t steps, int64_t folds) {
        const int64_t offset = skipped * columns * size_of(loops_.element);
        ReduceTile tile = feeder_.tile_of(folds * columns, steps);
        tile.values = {feeder_.values.bytes + offset, tile.lanes};
        tile.weights = {feeder_.weights.bytes + offset, tile.lanes};
        loops_.add(states, tile);
      };
      const int64_t count = box.steps.size * box.outer.size;
      add(0, count / width, width);
      if (count % width != 0) add(count & -width, 1, count % width);
      if (is_settled(row, states)) return false;
    }
    return true;
  }

  // Transposes the states. In row_states_, the folds of each row are side by side. In folds_, each
  // fold has a StateArray of `fold_bytes`, in which the rows are side by side.
  void unfold(int64_t rows, int64_t columns, int64_t fold_bytes) {
    const int64_t width = loops_.width, bytes = loops_.state_bytes;
    if (width == 1) return void(memcpy(&folds_, &row_states_, fold_bytes));
    const int64_t word_bytes = kVecBytes / width, words = bytes / word_bytes;
    const DType word = word_bytes == 1   ? DType::Int8
                       : word_bytes == 2 ? DType::Int16
                       : word_bytes == 4 ? DType::Int32
                                         : DType::Int64;
    if (columns == 1 && word_bytes == 8 && rows >= width)
      return unfold_rows(rows, words, fold_bytes / 8);
    if (columns == 1) {
      for (int64_t row = 0; row < rows; row += width) {
        copy({{folds_.bytes + row * bytes, word}, width, fold_bytes / word_bytes, 1},
             {{row_states_.bytes + row * row_bytes_, word}, width, 1, width * words},
             {{}, {words, {}}, {width, {}}, {min(width, rows - row), {}}});
      }
      return;
    }
    with_type(Types<int8_t, int16_t, int32_t, int64_t>{}, word, [&]<class Word>() {
      unfold_columns<Word>(rows, columns, words, fold_bytes / word_bytes);
    });
  }

  // The usual case, for which copy() would spend more on choosing its loops than on running them.
  DIMWISE_HOT_LOOP void unfold_rows(int64_t rows, int64_t words, int64_t fold_words) {
    constexpr int64_t kWidth = width_of<Doubles>;
    Prefetcher none;
    for (int64_t row = 0; row < rows; row += kWidth) {
      for (int64_t w = 0; w < words; ++w) {
        uint64_t* const to = reinterpret_cast<uint64_t*>(&folds_) + row * words + w * kWidth;
        const auto* const from =
            reinterpret_cast<const uint64_t*>(&row_states_) + (row * words + w) * kWidth;
        if (row + kWidth > rows) {
          transpose(to, fold_words, from, words * kWidth, rows - row, kWidth, none);
        } else {
          transpose_vectors(to, fold_words, from, words * kWidth);
        }
      }
    }
  }

  template <class Word>
  DIMWISE_HOT_LOOP void unfold_columns(int64_t rows, int64_t columns, int64_t words,
                                       int64_t fold_words) {
    constexpr int64_t kWidth = width_of<Vec<Word>>;
    // Returns the index of a lane's first word in a StateArray.
    const auto at = [&](int64_t lane) { return (lane & -kWidth) * words + (lane & (kWidth - 1)); };
    for (int64_t c = 0; c < columns; ++c) {
      int64_t sources[kWidth];
      for (int64_t f = 0; f < kWidth; ++f) sources[f] = at(f * columns + c);
      for (int64_t row = 0; row < rows; ++row) {
        Word* const to = reinterpret_cast<Word*>(folds_.bytes) + at(row * columns + c);
        const auto* const from =
            reinterpret_cast<const Word*>(row_states_.bytes + row * row_bytes_);
        for (int64_t w = 0; w < words * kWidth; w += kWidth) {
          DIMWISE_UNROLL
          for (int64_t f = 0; f < kWidth; ++f) to[f * fold_words + w] = from[sources[f] + w];
        }
      }
    }
  }

  TileFeeder& feeder_;
  const TileLoops& loops_;
  const Plan& plan_;
  int64_t row_bytes_ = 0;
  Buffer<width_of<Doubles> * kFoldedPanelLanes * kMostStateBytes> row_states_, folds_;
};

}  // namespace dimwise::DIMWISE_TARGET
