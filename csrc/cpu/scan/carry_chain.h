// Orders the tasks of a scan, each of which needs a carry from the one before. A thread takes a
// task, waits for that task's turn, updates the carry and passes the turn on. Tasks are handed out
// in order, so every earlier task has a thread, and a wait always ends.
//
// If threads outnumber the free cores, tasks keep waiting for a thread that is not running. So a
// thread sleeps during a long wait, and a thread that mostly waits leaves the remaining tasks to
// the others.
#pragma once

#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

struct CarryChain {
  alignas(kCacheLine) int64_t next_ticket = 0;
  alignas(kCacheLine) int64_t turn = 0;
};

// One thread's handle on a chain.
class ChainMember {
 public:
  // Exactly one member must be the anchor, which never leaves before every task is taken.
  ChainMember(CarryChain& chain, int64_t tasks, bool is_anchor);

  // Claims the next task. Returns false if there is none, or if this thread has left the chain.
  bool take_task();
  int64_t task() const { return ticket_; }

  void wait_for_turn();
  void pass_turn() { __atomic_store_n(&chain_.turn, ticket_ + 1, __ATOMIC_RELEASE); }

 private:
  CarryChain& chain_;
  int64_t tasks_, ticket_ = -1;
  int64_t started_, waited_ = 0;  // In nanoseconds.
  bool is_anchor_, has_left_ = false;
};

}  // namespace dimwise::DIMWISE_TARGET
