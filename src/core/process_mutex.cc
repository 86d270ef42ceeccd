#include "core/process_mutex.h"

namespace plait {

ForkSafeMutex& process_mutex() {
  static auto& mutex = *new ForkSafeMutex;
  return mutex;
}

}  // namespace plait
