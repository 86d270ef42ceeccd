#pragma once

#include <memory>
#include <set>

#include "graph/dynamic/variability.h"
#include "graph/executable.h"
#include "plait/compile.h"

namespace plait::graph {

/// A compiled program that runs any log of one structure, if its variability covers that log. Any
/// thread may use it.
class LoggedProgram {
 public:
  /// `program` is the log's own. `moving_slots` are its inputs and outputs whose addresses are
  /// likely to differ from call to call.
  LoggedProgram(const CallLog& log, Program program, Variability variability,
                std::set<int> moving_slots, const CompileOptions& options,
                std::shared_ptr<SharedMemory> shared);

  /// Pushes the log's calls. Its outputs get their memory.
  void run(const CallLog& log) const;

  /// On a device that replays at fixed addresses: the inputs that have moved in several calls in a
  /// row, this log's included, although they were not expected to.
  [[nodiscard]] std::vector<int> watch_addresses(const CallLog& log) const;

  const std::vector<std::int64_t> structure;
  const Variability variability;
  const std::set<int> moving_slots;

 private:
  struct Input {
    int slot;
    /// From the memory's origin to the start of the slot, in bytes.
    std::int64_t start;
  };

  struct Watched {
    int slot;
    const std::byte* address = nullptr;
    int moves_in_a_row = 0;
  };

  void mark_variations(Program& program) const;
  void measure_inputs(Program& program);
  void take_numbers_as_inputs(Program& program);
  [[nodiscard]] Binding numbers_in(const CallLog& log) const;

  std::vector<Input> inputs_;
  std::vector<int> outputs_;
  /// The calls whose numbers make up one more input, of so many words.
  std::vector<std::size_t> calls_with_numbers_;
  std::int64_t number_count_ = 0;
  /// `process_mutex` guards its items.
  mutable std::vector<Watched> watched_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace plait::graph
