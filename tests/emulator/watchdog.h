// Ends the process if a counter stands still for too long. It goes by processor time, so a busy
// machine or a debugger cannot set it off.
#pragma once

#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace simt {

class Watchdog {
 public:
  Watchdog(const std::atomic<uint64_t>& progress, int seconds) {
    progress_ = &progress;
    seen_ = progress.load();
    std::signal(SIGVTALRM, look);
    look_every(seconds);
  }
  Watchdog(const Watchdog&) = delete;
  ~Watchdog() { look_every(0); }

 private:
  static void look_every(int seconds) {
    const itimerval timer{{seconds, 0}, {seconds, 0}};
    setitimer(ITIMER_VIRTUAL, &timer, nullptr);
  }

  static void look(int /*signal*/) {
    const uint64_t now = *progress_;
    if (seen_.exchange(now) != now) return;
    constexpr std::string_view kReport =
        "simt: deadlock: a thread loops without an atomic load, so no other can run\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kReport.data(), kReport.size());
    std::abort();
  }

  static inline const std::atomic<uint64_t>* progress_;
  static inline std::atomic<uint64_t> seen_;
};

}  // namespace simt
