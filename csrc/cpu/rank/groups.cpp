// Ranks the elements of whole lines, or of the groups in them. The threads share the lines. Where
// those are too few, they share the groups of one line, or the pieces of one long group.
#include "cpu/rank/engine.h"
#include "cpu/rank/lines.h"

namespace dimwise::DIMWISE_TARGET {
namespace ranks {
namespace {

template <class T>
class GroupRanker {
 public:
  using Key = typename KeysOf<T>::Key;

  GroupRanker(const RankRule& rule, const int64_t* order, Context* context)
      : rule_(rule), order_(order), context_(context), ranker_(KeysOf<T>(rule.keys), rule.method) {}

  // Ranks the positions [begin, end) of a line.
  DIMWISE_HOT_LOOP void rank(const Key* line, int64_t begin, int64_t end, double* results) {
    const int64_t size = end - begin, *const order = order_;
    const auto step_at = [=](int64_t i) { return order ? order[begin + i] : begin + i; };
    Key* const keys = buffer_.with_room(3 * size + width_of<Doubles>, context_);
    Key *const ids = keys + size, *const codes = ids + size;
    // Negating a float's key negates its value. The lowest integer has no negative, but a
    // complement.
    const Key flip = rule_.descends ? -1 : 0, carry = is_real<T> && rule_.descends;
    int64_t count = 0;
    memset(codes, 0, (size + width_of<Doubles>)*sizeof(Key));
    for (int64_t i = 0; i < size; ++i) {
      const Key key = line[step_at(i)];
      keys[count] = (key ^ flip) + carry, ids[count] = Key(i);
      count += !KeysOf<T>::is_missing(key);
    }
    if (count < size && rule_.keys.nan_rule == NanRule::Wins) count = 0;
    ranker_.rank({keys, ids}, count, codes, context_);
    const int64_t highest =
        rule_.method == RankRule::Dense ? make_dense(codes, size, keys, count) : count;

    const double divisor = rule_.is_share ? 2 * double(highest) : 2;
    constexpr int kWidth = width_of<Doubles>;
    for (int64_t i = 0; i < size; i += kWidth) {
      // A small integer, as the low bits of this power of two, is added to it.
      Doubles ranks = from_bits(load<Vec<uint64_t>>(codes + i) | to_bits(0x1p52)) - Doubles(0x1p52);
      ranks = select(ranks > Doubles(0), ranks / Doubles(divisor), Doubles(kNan));
      if (!order && i + kWidth <= size) {
        store(results + begin + i, ranks);
      } else {
        double each[kWidth];
        store(each, ranks);
        for (int64_t j = 0; j < min<int64_t>(kWidth, size - i); ++j)
          results[step_at(i + j)] = each[j];
      }
    }
  }

 private:
  // Renumbers the codes so that no rank is skipped, and returns the highest. `used` is room for
  // count + 1.
  static int64_t make_dense(Key* codes, int64_t size, Key* used, int64_t count) {
    if (count == 0) return 0;
    memset(used, 0, (count + 1) * sizeof(Key));
    for (int64_t i = 0; i < size; ++i) used[codes[i] / 2] = 2;
    used[0] = 0;
    for (int64_t rank = 1; rank <= count; ++rank) used[rank] += used[rank - 1];
    for (int64_t i = 0; i < size; ++i) codes[i] = used[codes[i] / 2];
    return used[count] / 2;
  }

  const RankRule& rule_;
  const int64_t* order_;
  Context* context_;
  Ranker<T> ranker_;
  Buffer<Key> buffer_;
};

template <class T>
void rank_lines(const RankRule& rule, const Segments& segments, const int64_t* order, double filler,
                const Plan& plan, Context& context) {
  using Key = typename KeysOf<T>::Key;
  constexpr int64_t kCost = 16;
  const int64_t length = segments.length, whole[] = {0, length};
  const int64_t* const offsets = segments.offsets ? segments.offsets : whole;
  const int64_t groups = segments.offsets ? segments.groups : 1;
  const Panels panels = panels_for(plan, length, context);

  // `threads` is null inside a parallel region.
  const auto take = [&](int64_t begin, int64_t end, Context* threads) {
    Lines<T> lines(plan, rule.keys, threads);
    GroupRanker<T> ranker(rule, order, threads);
    const auto rank_line = [&](const Key* keys, int64_t /*missing*/, double* results) {
      for (int64_t i = 0; i < offsets[0]; ++i) results[order ? order[i] : i] = filler;
      for (int64_t i = offsets[groups]; i < length; ++i) results[order ? order[i] : i] = filler;
      const auto rank_groups = [&](GroupRanker<T>& own, int64_t first, int64_t last) {
        for (int64_t g = first; g < last; ++g) own.rank(keys, offsets[g], offsets[g + 1], results);
      };
      if (!threads || groups < 2 * threads->threads()) return rank_groups(ranker, 0, groups);
      parallel_for(*threads, groups, kCost * length / groups + 1, [&](int64_t first, int64_t last) {
        GroupRanker<T> own(rule, order, nullptr);
        rank_groups(own, first, last);
      });
    };
    for (int64_t index = begin; index < end; ++index)
      lines.for_each(panels[index], panels[index], rank_line);
  };
  if (panels.count() < max(context.threads(), 2)) return take(0, panels.count(), &context);
  parallel_for(context, panels.count(), kCost * length * panels.inner_block,
               [&](int64_t begin, int64_t end) { take(begin, end, nullptr); });
}

}  // namespace
}  // namespace ranks

void rank_in_groups(const RankRule& rule, const Segments& segments, const int64_t* order,
                    double filler, const Plan& plan, Context& context) {
  with_key_type(rule.keys, [&]<class T>() {
    ranks::rank_lines<T>(rule, segments, order, filler, plan, context);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
