#pragma once

#include <memory>
#include <string>

#include "graph/compile_counter.h"
#include "graph/static/specialization.h"

namespace plait::graph {

/// A static function's specializations, the most recently used first. Any thread may call it.
class StaticCache {
 public:
  static constexpr std::size_t kCapacity = 256;

  struct Entry {
    /// What else the host language's trace depends on, and what it needs to make results.
    std::shared_ptr<const void> host_state;
    std::shared_ptr<const Specialization> specialization;
  };
  /// Says whether an entry's host state holds now.
  using HostGuard = FunctionRef<bool(const void* host_state)>;

  /// An entry with no specialization if none fits.
  Entry find(Inputs arguments, HostGuard holds);
  /// Returns the cause if it is time to warn, and otherwise nothing. `host_difference` says how a
  /// host state differs from the new one, if it does.
  std::string add(const Entry& entry, Inputs arguments,
                  FunctionRef<std::string(const void*)> host_difference);

  [[nodiscard]] std::int64_t compile_count() const { return counter_.compilations(); }

  using Entries = std::vector<Entry>;
  /// Guards run the host's code, so they work on a list that never changes.
  [[nodiscard]] std::shared_ptr<const Entries> entries() const;

 private:
  void put_first(const Entry& entry);

  std::shared_ptr<const Entries> entries_ = std::make_shared<Entries>();
  CompileCounter counter_;
};

}  // namespace plait::graph
