// The loops of a varying ewm over some steps of one group, for both devices. They take one line, or
// a vector of lines, and give results or gradients.
//
// As in a plain ewm, the decay builds up through a gap, and is applied when a value comes. Backward
// runs a tile of steps forwards again from its first cursor, and then carries an Influence back.
#pragma once

#include "core/loop_tools.h"
#include "core/segments.h"
#include "ops/varying_ewm/lanes.h"
#include "ops/varying_ewm/sums.h"

namespace dimwise::DIMWISE_TARGET::varying {

// One operand of a line.
struct Series {
  char* data;
  int64_t step, lane;  // the strides along the line, and from one line of a vector to the next
  bool is_narrow;
};

struct Line {
  Series inputs[2], rates, grad, results[2];
  int64_t number, next_lane;  // the line's offset in VaryingEwmCall::kLine, and the stride of that

  DIMWISE_INLINE static Line at(const VaryingEwmCall& call, const Operand* operands,
                                const Offsets& start, const Offsets& steps, const Offsets& lanes) {
    const auto series = [&](Slot slot, void* data) -> Series {
      const bool is_narrow = operands[slot].dtype == DType::Float;
      return {data ? static_cast<char*>(data) + start[slot] * (is_narrow ? 4 : 8) : nullptr,
              steps[slot], lanes[slot], is_narrow};
    };
    const auto of = [&](Slot slot) { return series(slot, operands[slot].data); };
    return {{of(kInput), of(call.kOther)},
            of(call.kRates),
            of(call.kGrad),
            {of(kResult), series(kResult, call.other_gradient.data)},
            start[call.kLine],
            lanes[call.kLine]};
  }
};

template <template <class> class SumsOf, class V>
class Loops {
 public:
  using Sums = SumsOf<V>;
  using Influence = typename Sums::Influence;
  static constexpr int N = Sums::kInputs;
  // The records of a tile have to fit L1, or the local memory of a GPU's thread.
  static constexpr int kTile = kOnGpu || sizeof(V) > sizeof(double) ? 32 : 128;

  struct Cursor {
    V count, poison;
    Weights<V> weights;
    Sums sums;
    V lost[Sums::kSums];
  };
  // What a step has done to the weights. See Reweighing.
  struct Move {
    Sloped<V> factor, own;
    V share;
  };
  // What backward has found from the steps that it has passed.
  struct Trail {
    Influence influence = Influence::none();
    V rate_gradient = V(0);
    V kept = V(1), own = V(0);  // The Reweighing of all those steps, which only a GPU needs.
  };
  // What backward keeps of one step of a tile.
  struct Record {
    Weights<V> weights;
    Sums sums;
    Move move;
  };

  DIMWISE_INLINE Loops(const VaryingEwmCall& call, const Line& line, int ahead = kTile)
      : call_(call), line_(line), rate_(call.rate), ahead_(ahead) {
    if (line.rates.data)
      gather_lanes(rate_, reinterpret_cast<const double*>(line.rates.data), line.rates.lane);
    min_decay_ = V(call.options.min_decay());
    if (!call.options.is_timed) min_decay_ = keep_if(rate_ < V(1), min_decay_);
    // A repeated time can leave a value without weight, and central sums must not move to it.
    const bool may_lack_weight = call.options.is_timed && !call.options.adjusts && Sums::kIsCentral;
    can_run_ =
        !(call.options.expands && Sums::kRounds) && !may_lack_weight && all(min_decay_ > V(0));
  }

  DIMWISE_INLINE static Cursor empty() {
    return {V(0), V(0), {V(0), {V(1), V(0)}}, Sums::empty(), {}};
  }
  DIMWISE_INLINE Cursor first_cursor() const {
    Cursor cursor = empty();
    if (call_.carry) {
      for_carried(cursor, [&](V& word, int64_t at) {
        gather_lanes(word, call_.carry + at, line_.next_lane);
      });
    }
    return cursor;
  }
  DIMWISE_INLINE void leave(Cursor cursor) const {
    if (!call_.next_carry) return;
    for_carried(cursor, [&](const V& word, int64_t at) {
      scatter_lanes(call_.next_carry + at, line_.next_lane, word);
    });
  }

  // Moves the cursor through up to kTile steps, and calls visit(i, cursor, move, is_ordinary) after
  // the i-th. A partial cursor covers only some of a group's values, so its weights need not add up
  // to 1.
  //
  // The CPU takes ordinary steps without masks. Those have moderate values, each of which has a
  // weight and a result, and follows another value. They end the tile, and this returns the index
  // of the first.
  template <bool IsPartial = false, class Visit>
  DIMWISE_INLINE int advance(Cursor& cursor, int64_t begin, int64_t end, const Visit& visit) const {
    const VaryingEwmOptions& options = call_.options;
    const int count = int(end - begin);
    V values[N][kTile], decays[kTile];
    DIMWISE_UNROLL
    for (int j = 0; j < N; ++j) read_tile(line_.inputs[j], begin, count, values[j]);
    if (options.is_timed) find_decays(decays, call_.intervals + begin, count, rate_);
    const auto decay_at = [&](int i, bool is_timed) -> Sloped<V> {
      if (!is_timed) return {V(1) - rate_, V(-1)};
      const V growth = V(call_.intervals[begin + i] * (kLn2High + kLn2Low)) / rate_;
      return {decays[i], keep_if(growth < V(700), decays[i] * growth) / rate_};
    };

    int i = 0;
    const bool are_ordinary = !kOnGpu && can_run_ && are_moderate(values[0], count) &&
                              (N == 1 || are_moderate(values[N - 1], count));
    const auto is_settled = [&] {
      return all((cursor.weights.total > V(0)) & (cursor.weights.fading.value == V(1)) &
                 (cursor.count >= V(options.fewest)) & is_zero(cursor.poison) &
                 cursor.sums.is_ordinary());
    };
    DIMWISE_NO_UNROLL
    for (; i < count && !(are_ordinary && is_settled()); ++i) {
      V x[N];
      x[0] = values[0][i], x[N - 1] = values[N - 1][i];
      visit(i, cursor, step<IsPartial>(cursor, x, decay_at(i, options.is_timed)), false);
    }
    const int first_ordinary = i;
    if (kOnGpu || i == count) return count;

    // The loop reads copies that nothing points to, which a store could not alias.
    const auto run_through = [&](bool is_timed, bool adjusts) {
      Cursor own = cursor;
      typename Sums::Run run(options, own.sums);
      for (; i < count; ++i) {
        V x[N];
        x[0] = values[0][i], x[N - 1] = values[N - 1][i];
        Move move{decay_at(i, is_timed), {V(1), V(0)}, V(1)};
        if (is_timed) move.factor.value = max(move.factor.value, min_decay_);
        V earlier = move.factor.value;
        if (adjusts && Sums::kRounds) {  // Weights have no effect on an extreme.
          earlier = earlier * own.weights.total;
          own.weights.total = earlier + V(1), move.share = V(1) / own.weights.total;
        } else {
          move.own = {is_timed ? V(1) - earlier : rate_, -move.factor.slope};
        }
        run.add(own.sums, {move.factor.value, earlier, move.own.value, move.share, {}, {}}, x);
        own.weights.fading = {V(1), V(0)};
        visit(i, own, move, true);
      }
      cursor = own, cursor.count = own.count + V(count - first_ordinary);
    };
    if (options.is_timed) {
      run_through(true, options.adjusts);
    } else {
      options.adjusts ? run_through(false, true) : run_through(false, false);
    }
    return first_ordinary;
  }
  DIMWISE_INLINE void skip(Cursor& cursor, int64_t begin, int64_t end) const {
    advance(cursor, begin, end, [](const auto&...) {});
  }

  DIMWISE_INLINE void give_results(Cursor& cursor, int64_t begin, int64_t end) const {
    const VaryingEwmOptions options = call_.options;
    V results[kTile];
    constexpr bool kIsVariance = Sums::kIsCentral && N == 1;
    const bool standardises = kIsVariance && options.statistic == Statistic::ZScore;
    if (standardises) read_tile(line_.inputs[0], begin, int(end - begin), results);
    advance(cursor, begin, end,
            [&](int i, const Cursor& after, const Move& /*move*/, bool is_ordinary) {
              V value(0);
              if constexpr (kIsVariance) {
                if (standardises) value = after.sums.z_score(options, after.weights, results[i]);
              }
              if (!standardises) value = after.sums.value(options, after.weights);
              if (!is_ordinary)
                value =
                    select(after.count < V(options.fewest), V(options.fill), value - after.poison);
              results[i] = value;
            });
    write_tile(line_.results[0], begin, int(end - begin), results);
  }
  // For steps that are in no group.
  DIMWISE_INLINE void give_nothing(int64_t begin, int64_t end) const {
    V fills[kTile];
    for (V& fill : fills) fill = V(line_.grad.data ? 0 : call_.options.fill);
    for (int64_t k = begin; k < end; k += kTile) {
      for (const Series& to : line_.results) {
        if (to.data) write_tile(to, k, int(min<int64_t>(end - k, kTile)), fills);
      }
    }
  }

  // Takes the trail back through a tile, given the cursor before it. `records` has room for
  // kTile + 1.
  DIMWISE_INLINE void go_back(Trail& trail, Cursor cursor, int64_t begin, int64_t end,
                              Record* records, bool writes) const {
    const VaryingEwmOptions options = call_.options;
    const int count = int(end - begin);
    V grads[kTile], gradients[N][kTile];
    read_tile(line_.grad, begin, count, grads);
    records[0].weights = cursor.weights, records[0].sums = cursor.sums;
    // Ordinary steps by a fixed decay all make the same move, which is not recorded.
    const auto record = [&](int i, const Cursor& after, const Move& move, bool is_ordinary) {
      Record& own = records[i + 1];
      copy_words<V>(own.sums, after.sums);
      own.weights.total = after.weights.total, own.move.share = move.share;
      if (is_ordinary && !options.is_timed) return;
      copy_words<V>(own.weights, after.weights), copy_words<V>(own.move, move);
      if (!is_ordinary)
        grads[i] = keep_if((after.count >= V(options.fewest)) & is_zero(after.poison), grads[i]);
    };
    const int first_ordinary = advance(cursor, begin, end, record);

    const bool learns = call_.rate_gradients, has_own_slope = learns && !options.adjusts;
    V* const values = gradients[0];  // Each is read before its gradient takes its place.
    if (has_own_slope && !Sums::kIsCentral) read_tile(line_.inputs[0], begin, count, values);
    Influence influence = trail.influence;
    V rate_gradient = trail.rate_gradient;
    const auto pass = [&](int i, const Sloped<V>& fading, const Sloped<V>& factor,
                          const Sloped<V>& own, auto is_ordinary) {
      const Record &before = records[i], &after = records[i + 1];
      const auto only_if_positive = [&](const V& x, const V& term) {
        return is_ordinary ? term : keep_if(x > V(0), term);
      };
      const V& weight = before.weights.total;
      const V direct = influence.add_result(options, after.sums, {after.weights.total, fading},
                                            after.move.share, grads[i]);
      V by_own(0);
      if (has_own_slope) {
        const V total = influence.at(after.sums, values[i], factor.value * weight);
        by_own = only_if_positive(own.value, own.slope * total);
      }
      DIMWISE_UNROLL
      for (int j = 0; j < N; ++j)
        gradients[j][i] =
            only_if_positive(own.value, own.value * influence.gradient(j, after.sums, before.sums));

      influence.move_back(after.sums, before.sums);
      if (learns) {
        const V total = influence.on(before.sums, weight, factor.value, own.value);
        const V by_factor = only_if_positive(abs(factor.slope), factor.slope * total);
        rate_gradient = rate_gradient + only_if_positive(weight, by_own + by_factor);
        if (!is_ordinary) rate_gradient = rate_gradient + direct;
      }
      influence.decay(factor.value, own.value);
      if constexpr (kOnGpu) {
        trail.own = mul_add(trail.kept, own.value, trail.own);
        trail.kept = trail.kept * factor.value;
      }
    };
    int i = count - 1;
    if (!kOnGpu && !options.is_timed) {
      const Sloped<V> factor{V(1) - rate_, V(-1)}, own{options.adjusts ? V(1) : rate_, V(1)};
      for (; i >= first_ordinary; --i) pass(i, {V(1), V(0)}, factor, own, std::true_type{});
    }
    DIMWISE_NO_UNROLL
    for (; i >= 0; --i) {
      const Record& after = records[i + 1];
      pass(i, after.weights.fading, after.move.factor, after.move.own, std::false_type{});
    }
    trail.influence = influence, trail.rate_gradient = rate_gradient;
    DIMWISE_UNROLL
    for (int j = 0; j < N; ++j) {
      if (writes && line_.results[j].data) write_tile(line_.results[j], begin, count, gradients[j]);
    }
  }

 protected:
  // Calls f(i, element) with the address of the operand's element for each of these steps.
  template <class F>
  DIMWISE_INLINE void for_elements(const Series series, int64_t begin, int count,
                                   const F& f) const {
    const auto in = [&]<class T>(T* data) {
      const int64_t *const order = call_.order, last = call_.segments.length - 1;
      if (order) {
        for (int i = 0; i < count; ++i)
          f(i, data + int64_t(min(uint64_t(order[begin + i]), uint64_t(last))) * series.step);
      } else if (sizeof(V) == sizeof(double) && series.step == 1 && count == kTile) {
        // The compiler can move these in vectors.
        for (int i = 0; i < kTile; ++i) f(i, data + begin + i);
        // Memory would otherwise stand idle while the steps are taken.
        if constexpr (!kOnGpu) {
          for (int i = 0; i < kTile; i += 64 / int(sizeof(T)))
            __builtin_prefetch(data + begin + ahead_ + i);
        }
      } else {
        for (int i = 0; i < count; ++i) {
          T* const at = data + (begin + i) * series.step;
          f(i, at);
          // No hardware prefetcher follows a few columns down the rows.
          if constexpr (sizeof(V) > sizeof(double))
            __builtin_prefetch(at + ahead_ * series.step, 0, 2);
        }
      }
    };
    series.is_narrow ? in(reinterpret_cast<float*>(series.data))
                     : in(reinterpret_cast<double*>(series.data));
  }
  DIMWISE_CALLED_LOOP void read_tile(const Series from, int64_t begin, int count,
                                     V* __restrict to) const {
    for_elements(from, begin, count,
                 [&](int i, const auto* at) { gather_lanes(to[i], at, from.lane); });
  }
  DIMWISE_CALLED_LOOP void write_tile(const Series to, int64_t begin, int count,
                                      const V* __restrict from) const {
    for_elements(to, begin, count, [&](int i, auto* at) { scatter_lanes(at, to.lane, from[i]); });
  }

  DIMWISE_INLINE static MaskOf<V> are_present(const V (&x)[N]) {
    return is_number(x[0]) & is_number(x[N - 1]);
  }

  template <bool IsPartial>
  DIMWISE_INLINE Move step(Cursor& cursor, const V (&x)[N], const Sloped<V>& decay) const {
    const VaryingEwmOptions& options = call_.options;
    const MaskOf<V> is_present = are_present(x), is_first = is_zero(cursor.count);
    Weights<V>& weights = cursor.weights;
    Sloped<V> factor = weights.fading * decay, own{V(1), V(0)};
    factor.value = max(factor.value, min_decay_);
    if (!options.ignores_nan)
      weights.fading = {select(is_present, V(1), factor.value), zero_if(is_present, factor.slope)};
    cursor.count = cursor.count + (options.skips_nan ? keep_if(is_present, V(1)) : V(1));
    if (!options.skips_nan) cursor.poison = cursor.poison + zero_if(is_present, V(kNan));

    if (!options.adjusts) {
      if (options.is_timed) {
        own = {V(1) - factor.value, -factor.slope};
      } else {
        const V share = V(1) / (factor.value + rate_);
        const V slope = (factor.value - rate_ * factor.slope) * share * share;
        own = {rate_ * share, slope}, factor = {factor.value * share, -slope};
      }
      own.value = select(is_first, V(1), own.value);
    }
    factor = {select(is_present, factor.value, V(1)), keep_if(is_present, factor.slope)};
    own.value = keep_if(is_present, own.value);

    Reweighing<V> change{factor.value,     factor.value * weights.total, own.value, V(1),
                         own.value > V(0), is_zero(weights.total)};
    if (IsPartial || options.adjusts) {
      weights.total = change.earlier + change.own;
      change.share = V(1) / max(weights.total, V(0x1p-1022));
    } else {
      weights.total = keep_if(weights.total + own.value > V(0), V(1));
    }
    cursor.sums.add(options, change, x, cursor.lost);
    return {factor, own, change.share};
  }

  // Calls f(word, offset) with each word of a carry, in the order of CarryLayout.
  template <class F>
  DIMWISE_INLINE void for_carried(Cursor& cursor, const F& f) const {
    int64_t at = line_.number;
    const auto next = [&](V& word) { f(word, at), at += call_.lines; };
    next(cursor.count), next(cursor.poison);
    next(cursor.weights.total), next(cursor.weights.fading.value);
    DIMWISE_UNROLL
    for (size_t w = 0; w < sizeof(Sums) / sizeof(V); ++w)
      next(reinterpret_cast<V*>(&cursor.sums)[w]);
    DIMWISE_UNROLL
    for (V& lost : cursor.lost) next(lost);
  }

  const VaryingEwmCall& call_;
  Line line_;
  V rate_, min_decay_;
  int ahead_;     // the steps from this tile to the next that will be taken
  bool can_run_;  // whether any steps can be ordinary
};

}  // namespace dimwise::DIMWISE_TARGET::varying
