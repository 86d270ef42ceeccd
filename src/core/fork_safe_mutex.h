#pragma once

#include <mutex>

namespace plait {

/// A mutex that is held across `fork`, so a child never inherits it locked. Hold it briefly, and
/// take no other lock and call no operator under it.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace plait
