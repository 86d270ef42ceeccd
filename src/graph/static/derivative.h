#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "autograd/node.h"
#include "graph/executable.h"
#include "graph/static/trace.h"
#include "plait/error.h"

namespace plait::graph {

/// How the tracked results of a compiled call pass their gradients back, when eager autograd gets
/// to them.
class Derivative {
 public:
  /// A tracked tensor from outside: an argument, or else one that the function reached.
  struct Target {
    int argument = -1;
    Tensor captured = {};
  };

  /// Traces the backward pass from `results`, and takes its instructions out of the trace.
  Derivative(Trace& trace, const TensorList& results);

  /// The slots of the forward program that the backward one reads.
  [[nodiscard]] const std::vector<int>& saved_slots() const { return saved_slots_; }
  void build(const std::set<std::string>& disabled_passes);
  /// Null if no gradient can flow.
  [[nodiscard]] const Executable* executable() const { return complete_; }

  /// Gives one call's results their history. `saved` has the memory of `saved_slots`.
  static void attach(const std::shared_ptr<const Derivative>& derivative, Inputs arguments,
                     const TensorList& results, std::vector<Binding> saved);

 private:
  class Node;

  struct Result {
    /// Among the call's results.
    int index;
    /// Why its gradient cannot flow, as when the function has run `backward` itself.
    std::optional<Error> error = {};
    /// The layout of its gradient.
    AxisOrder order = {};
    bool shares_memory = false;
    /// By target: whether its gradient gets there.
    std::vector<bool> reaches = {};
  };
  struct Gradient {
    /// In one of the backward program's inputs or outputs. Absent if nothing reaches the target.
    View view;
    std::size_t region = 0;
  };

  /// The program for a pass that gives a gradient to only some of the results that can take one.
  [[nodiscard]] const Executable& executable_for(const std::vector<bool>& is_given) const;
  TensorList find_targets(const Trace& trace);
  void split_off(Trace& trace, std::size_t first_instruction, std::int64_t first_draw,
                 const std::vector<int>& cotangents);

  std::vector<Result> results_;
  std::vector<Target> targets_;
  std::vector<Gradient> gradients_;
  std::vector<int> saved_slots_;
  /// Slots that several results, or a result and an input, share. A write to one spoils the pass.
  std::set<int> shared_slots_;
  Program program_;
  std::set<std::string> disabled_passes_;
  std::shared_ptr<SharedMemory> memory_ = std::make_shared<SharedMemory>();
  const Executable* complete_ = nullptr;
  /// `process_mutex` guards it.
  mutable std::map<std::vector<bool>, std::unique_ptr<Executable>> executables_;
};

}  // namespace plait::graph
