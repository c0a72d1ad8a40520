// Tasks that each need a carry from the one before. They are handed out in order and pass the turn
// on in order, so a wait always ends.
//
// Where threads outnumber the free cores, every task waits for a thread that is not running. So a
// long wait is slept through, and a thread that mostly waits leaves the rest to the others.
#pragma once

#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

struct CarryChain {
  alignas(kCacheLine) int64_t next_ticket = 0;
  alignas(kCacheLine) int64_t turn = 0;
};

// One thread's part in a chain.
class ChainMember {
 public:
  // Exactly one member has to be the anchor, which stays until every task is taken.
  ChainMember(CarryChain& chain, int64_t tasks, bool is_anchor);

  // False once there is none left for this thread.
  bool take_task();
  int64_t task() const { return ticket_; }

  void wait_for_turn();
  void pass_turn() { __atomic_store_n(&chain_.turn, ticket_ + 1, __ATOMIC_RELEASE); }

 private:
  CarryChain& chain_;
  int64_t tasks_, ticket_ = -1;
  int64_t started_, waited_ = 0;  // nanoseconds
  bool is_anchor_, has_left_ = false;
};

}  // namespace dimwise::DIMWISE_TARGET
