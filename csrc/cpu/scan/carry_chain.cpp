// Hands out a chain's tasks by an atomic counter, and makes a thread wait for its task's turn by
// spinning, and then by sleeping.
#include "cpu/scan/carry_chain.h"

#include <ctime>

namespace dimwise::DIMWISE_TARGET {
namespace {

// These are in nanoseconds. kLongestSpin is longer than a sleep and its wake-up, or else one
// sleeping thread would send all those behind it to sleep. kWaitAllowance is how much longer a
// thread may wait than work before it leaves. It covers a late start or a page fault, but not a
// lost time slice.
constexpr int64_t kSleep = 50'000, kLongestSpin = 200'000, kWaitAllowance = 1'000'000;

int64_t now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

ChainMember::ChainMember(CarryChain& chain, int64_t tasks, bool is_anchor)
    : chain_(chain), tasks_(tasks), started_(is_anchor ? 0 : now()), is_anchor_(is_anchor) {}

bool ChainMember::take_task() {
  if (has_left_) return false;
  ticket_ = __atomic_fetch_add(&chain_.next_ticket, 1, __ATOMIC_RELAXED);
  return ticket_ < tasks_;
}

void ChainMember::wait_for_turn() {
  const auto turn = [&] { return __atomic_load_n(&chain_.turn, __ATOMIC_ACQUIRE); };
  int64_t seen = turn();
  if (seen == ticket_) return;

  const int64_t began = now();
  int64_t time = began, last_moved = began;
  for (int64_t current; (current = turn()) != ticket_; time = now()) {
    if (current != seen) seen = current, last_moved = time;
    constexpr timespec kOneSleep{0, kSleep};
    if (time - last_moved > kLongestSpin) nanosleep(&kOneSleep, nullptr);
  }
  waited_ += time - began;
  const int64_t worked = time - started_ - waited_;
  has_left_ = !is_anchor_ && waited_ > worked + kWaitAllowance;
}

}  // namespace dimwise::DIMWISE_TARGET
