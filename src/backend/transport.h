#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plait/device.h"
#include "plait/extension/buffer.h"

namespace plait {

/// The ranks that a transport joins, and how they find each other.
struct Peers {
  int rank = 0;
  int count = 1;
  bool are_on_one_host = true;
  /// A board that all ranks see. `fetch` waits for the key, and throws once the job has failed.
  std::function<void(const std::string& key, const std::string& value)> post = {};
  std::function<std::string(const std::string& key)> fetch = {};
};

/// The calls into a library of collectives, and nothing else. All ranks have agreed on each call
/// beforehand, and no device is still using its buffers, which are dense and not empty.
///
/// One thread at a time makes the calls, which block until the bytes have arrived.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Each buffer, one for each of this process's devices, gets the sum of all, with equal bits
  /// everywhere. The dtype is float32, float64 or int64.
  virtual void all_reduce(std::span<const Buffer> buffers) = 0;
  /// The others get that rank's bytes.
  virtual void broadcast(const Buffer& buffer, int root) = 0;
  /// The buffer is a run of bytes for each rank in turn. Each rank brings its own, and gets all.
  virtual void all_gather(const Buffer& buffer, const std::vector<std::size_t>& bytes) = 0;
  /// Makes the present call, and all later ones, throw. Any thread may call it.
  virtual void abort() = 0;
};

}  // namespace plait
