#include "core/fork_safe_mutex.h"

#include <pthread.h>

#include <set>

namespace plait {
namespace {

constinit std::mutex list_mutex;

std::set<ForkSafeMutex*>& all_mutexes() {
  static auto& all = *new std::set<ForkSafeMutex*>;
  return all;
}

void lock_all() {
  list_mutex.lock();
  for (ForkSafeMutex* mutex : all_mutexes()) mutex->lock();
}

void unlock_all() {
  for (ForkSafeMutex* mutex : all_mutexes()) mutex->unlock();
  list_mutex.unlock();
}

// Fork prepares in the reverse order of registration. Registering at load puts this after the
// engine's handler, which drains work that may need the mutexes.
const int kRegistered = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(list_mutex);
  all_mutexes().insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(list_mutex);
  all_mutexes().erase(this);
}

}  // namespace plait
