// Again and again: find where most memory is live, and among the values that only wait there, drop
// the one that frees most for its cost, computing it again just before its next use.

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "engine/host.h"
#include "graph/cost.h"
#include "graph/memory_plan.h"
#include "graph/passes/passes.h"
#include "graph/usage.h"

namespace plait::graph {
namespace {

/// The most instructions repeated for one value.
constexpr std::size_t kLongestChain = 24;

struct Peak {
  int place = 0;
  std::int64_t bytes = 0;
};

Peak peak_of(const Program& program, const Usage& usage) {
  std::vector<std::int64_t> live(program.instructions.size() + 1);
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    const Usage::OfSlot& uses = usage[slot];
    if (uses.producer < 0 || uses.is_output) continue;
    live[uses.producer] += program.slots[slot].bytes;
    live[(uses.users.empty() ? uses.producer : uses.users.back()) + 1] -= program.slots[slot].bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const auto highest = std::ranges::max_element(live);
  return {.place = static_cast<int>(highest - live.begin()), .bytes = *highest};
}

/// A value to drop, with the instructions that make it again before `next_use`.
struct Eviction {
  int slot = -1;
  int next_use = 0;
  std::set<int> chain = {};
  double bytes_per_cost = 0;
};

class Search {
 public:
  Search(const Program& program, const Usage& usage, int peak)
      : program_(program), usage_(usage), peak_(peak) {}

  /// The best first.
  [[nodiscard]] std::vector<Eviction> evictions(const std::vector<bool>& is_refused) const {
    std::vector<Eviction> found;
    for (int slot = 0; slot < std::ssize(program_.slots); ++slot) {
      const Usage::OfSlot& uses = usage_[slot];
      const auto next = std::ranges::lower_bound(uses.users, peak_);
      if (is_refused[slot] || uses.is_output || uses.producer >= peak_ ||
          next == uses.users.end() || *next == peak_)
        continue;
      Eviction eviction = {.slot = slot, .next_use = *next};
      // Putting work among updates would split their run.
      const Instruction& user = program_.instructions[*next];
      if (user.is_update || user.is_exposed_write || !extend(eviction, slot)) continue;
      double cost = 0;
      for (const int place : eviction.chain) cost += cost_of(program_.instructions[place]);
      eviction.bytes_per_cost = static_cast<double>(program_.slots[slot].bytes) / cost;
      found.push_back(std::move(eviction));
    }
    std::ranges::stable_sort(found, std::greater(), &Eviction::bytes_per_cost);
    return found;
  }

 private:
  /// Adds what makes `slot`, and what makes those of its inputs that the peak has no room to keep.
  bool extend(Eviction& eviction, int slot) const {
    if (!usage_.is_value(slot)) return false;
    const int place = usage_[slot].producer;
    const Instruction& source = program_.instructions[place];
    if (!eviction.chain.insert(place).second) return true;
    if (eviction.chain.size() > kLongestChain || !source.is_pure() || source.is_transfer ||
        source.is_pin || usage_.inputs_change_between(source, place, eviction.next_use)) {
      return false;
    }
    return std::ranges::all_of(source.inputs, [&](const View& input) {
      return !input.present() || is_at_hand(input.slot, eviction.slot) ||
             extend(eviction, input.slot);
    });
  }

  [[nodiscard]] bool is_at_hand(int slot, int evicted) const {
    const Usage::OfSlot& uses = usage_[slot];
    const bool is_negligible = 16 * program_.slots[slot].bytes <= program_.slots[evicted].bytes;
    return uses.producer < 0 || uses.is_output || uses.users.back() > peak_ || is_negligible;
  }

  const Program& program_;
  const Usage& usage_;
  int peak_;
};

/// Returns the slot that now holds the value.
int evict(Program& program, const Eviction& eviction) {
  Renaming remade;
  std::vector<Instruction> chain;
  for (const int place : eviction.chain) {
    Instruction& again = chain.emplace_back(program.instructions[place]);
    remade.apply_to_inputs(again);
    for (View& output : again.outputs) {
      remade.add(output.slot, program.add_slot_like(output.slot));
      output.slot = remade(output.slot);
    }
  }
  Renaming later;
  later.add(eviction.slot, remade(eviction.slot));
  const auto next_use = program.instructions.begin() + eviction.next_use;
  std::for_each(next_use, program.instructions.end(),
                [&](Instruction& each) { later.apply_to_inputs(each); });
  program.instructions.insert(next_use, chain.begin(), chain.end());
  return remade(eviction.slot);
}

void undo(Program& program, const Eviction& eviction, int remade) {
  const auto first = program.instructions.begin() + eviction.next_use;
  const auto rest = program.instructions.erase(first, first + std::ssize(eviction.chain));
  Renaming back;
  back.add(remade, eviction.slot);
  std::for_each(rest, program.instructions.end(),
                [&](Instruction& each) { back.apply_to_inputs(each); });
}

/// Makes the best eviction that raises no other place above the peak. Returns false if there is
/// none.
bool lower_peak(Program& program, std::vector<bool>& is_refused) {
  const Usage usage(program);
  const Peak peak = peak_of(program, usage);
  is_refused.resize(program.slots.size());
  for (const Eviction& eviction : Search(program, usage, peak.place).evictions(is_refused)) {
    const int remade = evict(program, eviction);
    if (peak_of(program, Usage(program)).bytes <= peak.bytes) return true;
    undo(program, eviction, remade);
    is_refused[eviction.slot] = true;
  }
  return false;
}

}  // namespace

std::int64_t recompute_to_fit(Program& program, std::int64_t budget) {
  // The steps do not depend on the budget, so the size that a refusal names can always be met.
  constexpr std::size_t kMostGrowth = 4;
  const std::size_t most_instructions = kMostGrowth * program.instructions.size();
  std::vector<bool> is_refused;
  std::int64_t planned = plan_memory(program).total_bytes();
  while (planned > budget) {
    engine::check_interrupt();
    const bool is_stuck =
        program.instructions.size() > most_instructions || !lower_peak(program, is_refused);
    // Planning is the slow part. It comes out a little under the live bytes at best.
    if (is_stuck || peak_of(program, Usage(program)).bytes / 4 * 3 <= budget)
      planned = plan_memory(program).total_bytes();
    if (is_stuck) break;
  }
  return planned;
}

}  // namespace plait::graph
