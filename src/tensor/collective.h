#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/operation.h"
#include "plait/extension/buffer.h"
#include "plait/tensor.h"
#include "tensor/storage.h"

namespace plait {

/// Where some collectives run, one at a time and in the order pushed. It lives as long as the
/// process.
struct CollectiveLane {
  explicit CollectiveLane(std::string name) : stream(engine::Stream::create(std::move(name))) {}

  engine::Stream& stream;
  engine::Var order;
};

/// Work on some tensors, in place, that other ranks or devices take part in.
///
/// It runs on the host, beside the compute streams, once every device has finished with its
/// operands. Others wait for it, so it runs even if an operand has failed.
class Collective {
 public:
  struct Call {
    std::span<const Buffer> buffers;
    /// What `describe` gave when it was pushed.
    const std::string& description;
    /// Why an operand has no valid values, if one has none.
    std::optional<std::string> failure;
  };

  /// `name` must last as long as the process.
  Collective(std::string_view name, CollectiveLane& lane) : name(name), lane(lane) {}
  virtual ~Collective() = default;

  /// All that the ranks must agree on. Throws if no collective can run any more.
  [[nodiscard]] virtual std::string describe() const = 0;
  virtual void run(const Call& call) const = 0;

  const std::string_view name;
  CollectiveLane& lane;
};

/// Whether this process is one of several ranks. The others then wait in each of its collectives.
bool has_other_ranks();
/// 0 if it is not, as in a child that a rank has forked.
int rank_in_job();
/// 1 if it is not.
int ranks_in_job();
void become_one_of_several(int rank, int ranks);

/// Pushes it, or adds it to this thread's trace. The operands are dense, and untracked.
void communicate(const std::shared_ptr<const Collective>& collective, const TensorList& operands);

/// Pushes it. Each buffer lies in the storage at its place.
void push_collective(std::shared_ptr<const Collective> collective, std::vector<Buffer> buffers,
                     std::vector<std::shared_ptr<Storage>> storages);

}  // namespace plait
