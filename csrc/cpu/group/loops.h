// What the walks through a call know of an accumulator or a map: its sizes, and its loops over one
// tile. Only those loops, in engine.h, are compiled for each.
#pragma once

#include "core/context.h"
#include "cpu/group/rows.h"

namespace dimwise::DIMWISE_TARGET::grouped {

inline constexpr int kMostWords = 16;  // a correlation of float64

// The states of many lanes, a word at a time. So a vector of them may start at any lane.
struct Planes {
  // Room for a last vector, which also keeps the words of a state in different sets of the cache.
  static constexpr int64_t kPitch = kMostLanes + 8;
  alignas(kCacheLine) int64_t word[kMostWords][kPitch];
};

// Rows of a tile that are in one group.
struct Run {
  int first, count;
  int64_t lane;  // of its first state
};

struct RowTile {
  Rows inputs[3], outputs[2];
  const void* steps;  // as lanes, for an accumulator that reads them
  int64_t rows, lanes;
  int64_t ahead;     // how many rows on to fetch, if any
  bool is_one_line;  // so each operand is a plain array
  const Run* runs;
  int run_count;
};

// A scan's runs. Each starts a group, unless it is the first and `goes_on`.
struct ScanTile : RowTile {
  Planes* cursors;  // where the first run goes on from, and the last leaves off
  bool goes_on;
  // For the groups whose lanes are among the first `carried_lanes`, and if not null: what they
  // start from, and what a later piece of them will.
  const Planes *before, *through;
  int64_t carried_lanes;
};

struct Loops {
  const void* accumulator;
  ScanOptions options;
  DType element, lane, outputs[2];
  int inputs, output_count, words, layers;
  int worth_folding;  // rows of a thin run, from which it is better taken several at a time
  bool reads_steps;
  int64_t empty[kMostWords];

  void (*add)(const Loops&, Planes& states, const RowTile&);
  // These two take whole vectors.
  void (*merge)(const Loops&, Planes& states, const Planes& later, int64_t lanes);
  void (*finish)(const Loops&, const Planes&, int layer, const void* given, void* results,
                 int64_t lanes);
  // Adds each row to the states of its label in `table`. Returns the highest label that is no
  // group's, or -1.
  int64_t (*tally)(const Loops&, void* table, int64_t groups, const int64_t* labels,
                   const RowTile&);
  void (*scan)(const Loops&, const ScanTile&);
};

struct MapLoop {
  const void* map;
  DType element, lane, result;
  int inputs, parameters;
  bool reads_steps;

  // `operands` are the parameters, and then the inputs.
  void (*apply)(const void* map, char* const* operands, char* results, int64_t count);
};

void reduce(const Loops& loops, const Groups& groups, const Plan& plan, Context& context);
void scan(const Loops& loops, const Filler& filler, const Groups& groups, const Plan& plan,
          Context& context);
void map(const MapLoop& loop, const Filler& filler, const Groups& groups, const Plan& plan,
         Context& context);

}  // namespace dimwise::DIMWISE_TARGET::grouped
