// The interface between the group engine's two halves. engine.h fills a Loops or a MapLoop with the
// sizes and the tile loops of one accumulator or map. reduce(), scan() and map() then walk a whole
// call with it, and so are compiled only once.
#pragma once

#include "core/context.h"
#include "cpu/group/rows.h"

namespace dimwise::DIMWISE_TARGET::grouped {

inline constexpr int kMostWords = 16;  // The largest state is that of a float64 correlation.

// The states of many lanes, with one array (a plane) for each 8-byte word of the state. In this
// layout a vector of states can start at any lane.
struct Planes {
  // The padding lets a last vector run past the end, and also puts the words of one state in
  // different cache sets.
  static constexpr int64_t kPitch = kMostLanes + 8;
  alignas(kCacheLine) int64_t word[kMostWords][kPitch];
};

// Consecutive rows of a tile that belong to one group.
struct Run {
  int first, count;
  int64_t lane;  // Where the group's states start in the Planes.
};

// The rows that a loop takes at a time, and their division into runs.
struct RowTile {
  Rows inputs[3], outputs[2];
  const void* steps;  // Each row's step number as a Lane, if the accumulator reads those.
  int64_t rows, lanes;
  int64_t ahead;     // How many rows ahead to prefetch, or 0.
  bool is_one_line;  // Whether the tile is one dense line, so that each operand is a plain array.
  const Run* runs;
  int run_count;
};

// A tile of a scan. Each run starts a new group, except that the first run continues the previous
// tile's last group if `continues_group` is set.
struct ScanTile : RowTile {
  Planes* cursors;  // The first run resumes from these, and the last run leaves its own here.
  bool continues_group;
  // Optional states for the groups whose lanes are below `carried_lanes`. `before` is the state
  // that a group's scan starts from, and `through` is the state that its next piece will start
  // from.
  const Planes *before, *through;
  int64_t carried_lanes;
};

struct Loops {
  const void* accumulator;
  ScanOptions options;
  DType element, lane, outputs[2];
  int inputs, output_count, words, layers;
  int min_rows_to_fold;  // The shortest run for which Worker::fold() pays.
  bool reads_steps;
  int64_t empty[kMostWords];

  void (*add)(const Loops&, Planes& states, const RowTile&);
  // merge and finish work in whole vectors, and so may touch padding past `lanes`.
  void (*merge)(const Loops&, Planes& states, const Planes& later, int64_t lanes);
  void (*finish)(const Loops&, const Planes&, int layer, const void* given, void* results,
                 int64_t lanes);
  // Adds each row to the states of its label in `table`, and skips rows whose labels are out of
  // range. Returns the highest such label, or -1. The first has a state for each lane, and the
  // second one for each vector of lanes.
  using Tally = int64_t (*)(const Loops&, void* table, int64_t groups, const int64_t* labels,
                            const RowTile&);
  Tally tally, tally_vectors;
  void (*scan)(const Loops&, const ScanTile&);
};

struct MapLoop {
  const void* map;
  DType element, lane, result;
  int inputs, parameters;
  bool reads_steps;

  // Maps `count` elements. `operands` has the rows of the parameters, and then those of the inputs.
  void (*apply)(const void* map, char* const* operands, char* results, int64_t count);
};

void reduce(const Loops& loops, const Groups& groups, const Plan& plan, Context& context);
void scan(const Loops& loops, const Filler& filler, const Groups& groups, const Plan& plan,
          Context& context);
void map(const MapLoop& loop, const Filler& filler, const Groups& groups, const Plan& plan,
         Context& context);

}  // namespace dimwise::DIMWISE_TARGET::grouped
