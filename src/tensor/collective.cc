#include "tensor/collective.h"

#include <pthread.h>

#include "core/fail.h"
#include "engine/engine.h"
#include "plait/extension/argument.h"
#include "tensor/deferred.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

constexpr int kAlone = -1;
std::atomic<int> own_rank = kAlone;
std::atomic<int> rank_count = 1;
const int kForkRegistered = pthread_atfork(nullptr, nullptr, [] { own_rank = kAlone; });

class CollectiveOperation final : public engine::Operation {
 public:
  CollectiveOperation(std::shared_ptr<const Collective> collective, std::vector<Buffer> buffers,
                      std::vector<std::shared_ptr<Storage>> storages)
      : Operation(collective->name, collective->lane.stream),
        collective_(std::move(collective)),
        description_(collective_->describe()),
        buffers_(std::move(buffers)),
        storages_(std::move(storages)) {
    is_long = prefers_worker = runs_on_failure = true;
    // As an overwrite, the order carries no failure from one collective to the next.
    add_use(collective_->lane.order, Access::kOverwrite);
    for (const std::shared_ptr<Storage>& storage : storages_) {
      add_use(storage->var, Access::kUpdate);
      bytes += storage->bytes();
    }
  }

 private:
  void run() override {
    const std::shared_ptr<engine::Outcome> failure = first_failure(pending_outcomes());
    collective_->run({buffers_, description_,
                      failure ? std::optional<std::string>(failure->message()) : std::nullopt});
  }

  std::shared_ptr<const Collective> collective_;
  std::string description_;
  std::vector<Buffer> buffers_;
  std::vector<std::shared_ptr<Storage>> storages_;
};

}  // namespace

bool has_other_ranks() { return own_rank != kAlone; }
int rank_in_job() { return has_other_ranks() ? own_rank.load() : 0; }
int ranks_in_job() { return has_other_ranks() ? rank_count.load() : 1; }

void become_one_of_several(int rank, int ranks) {
  rank_count = ranks;
  own_rank = rank;
}

void communicate(const std::shared_ptr<const Collective>& collective, const TensorList& operands) {
  if (sym::wants_node(operands)) {
    fail(ErrorKind::kRuntime, "trace: {} cannot be part of a graph", collective->name);
  }
  if (Tracer* tracer = active_tracer()) {
    // To passes it is a kernel that they do not know, and that must run as it can fail.
    const std::vector<Access> accesses(operands.size(), Access::kUpdate);
    return tracer->record({.op = nullptr,
                           .attributes = {},
                           .inputs = operands,
                           .accesses = accesses,
                           .outputs = {},
                           .device = operands[0].device(),
                           .is_transfer = false,
                           .can_fail = true,
                           .collective = collective});
  }
  std::vector<Buffer> buffers;
  std::vector<std::shared_ptr<Storage>> storages;
  for (const Tensor& operand : operands) {
    require_memory(storages.emplace_back(operand.impl().storage));
    ++storages.back()->version;
    buffers.push_back(operand.impl().buffer());
  }
  push_collective(collective, std::move(buffers), std::move(storages));
}

void push_collective(std::shared_ptr<const Collective> collective, std::vector<Buffer> buffers,
                     std::vector<std::shared_ptr<Storage>> storages) {
  engine::engine().push(std::make_unique<CollectiveOperation>(
      std::move(collective), std::move(buffers), std::move(storages)));
}

}  // namespace plait
