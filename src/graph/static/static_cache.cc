#include "graph/static/static_cache.h"

#include <algorithm>

#include "core/process_mutex.h"

namespace plait::graph {

std::shared_ptr<const StaticCache::Entries> StaticCache::entries() const {
  const std::lock_guard lock(process_mutex());
  return entries_;
}

void StaticCache::put_first(const Entry& entry) {
  // If two threads get here together, one change is lost, which only costs a compilation.
  Entries ordered = {entry};
  for (const std::shared_ptr<const Entries> known = entries(); const Entry& other : *known) {
    if (other.specialization != entry.specialization && ordered.size() < kCapacity)
      ordered.push_back(other);
  }
  std::shared_ptr<const Entries> replacement = std::make_shared<Entries>(std::move(ordered));
  const std::lock_guard lock(process_mutex());
  entries_.swap(replacement);
}

StaticCache::Entry StaticCache::find(Inputs arguments, HostGuard holds) {
  counter_.count_call();
  const std::shared_ptr<const Entries> known = entries();
  const auto found = std::ranges::find_if(*known, [&](const Entry& entry) {
    return entry.specialization->fits(arguments) && holds(entry.host_state.get());
  });
  if (found == known->end()) return {};
  if (found != known->begin()) put_first(*found);
  return *found;
}

std::string StaticCache::add(const Entry& entry, Inputs arguments,
                             FunctionRef<std::string(const void*)> host_difference) {
  const std::shared_ptr<const Entries> known = entries();
  put_first(entry);
  return counter_.count_compilation([&] {
    const std::string cause = host_difference(known->front().host_state.get());
    return cause.empty() ? known->front().specialization->difference(arguments) : cause;
  });
}

}  // namespace plait::graph
