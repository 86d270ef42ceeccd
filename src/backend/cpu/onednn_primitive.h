#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <unordered_map>

#include "backend/cpu/threads.h"
#include "core/process_mutex.h"
#include "plait/dtype.h"

/// Making, keeping and running oneDNN's primitives, in version 2.6 or 3.x.
namespace plait::cpu::onednn {

using Layout = dnnl::memory::desc;

inline const dnnl::engine& cpu_engine() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

inline dnnl::memory wrap(const Layout& layout, const void* data) {
  return {layout, cpu_engine(), const_cast<void*>(data)};
}

inline dnnl::memory::data_type type_of(DType dtype) {
  return dtype == bfloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

/// False if oneDNN has nothing for it, or only its reference loops.
inline bool is_tuned(const dnnl::primitive_desc_base& description) {
  return description && !std::string_view(description.impl_info_str()).starts_with("ref");
}

/// With scratch memory from the caller, several threads may run one primitive at once.
inline dnnl::primitive_attr own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

class Primitive {
 public:
  Primitive() = default;
  explicit Primitive(const dnnl::primitive_desc_base& description)
      : primitive_(description.get()), scratch_(description.scratchpad_desc()) {}

  [[nodiscard]] bool exists() const { return static_cast<bool>(primitive_); }
  [[nodiscard]] std::int64_t scratch_bytes() const {
    return static_cast<std::int64_t>(scratch_.get_size());
  }

  void run(std::unordered_map<int, dnnl::memory> arguments) const {
    const Scratch scratch(scratch_bytes());
    arguments.emplace(DNNL_ARG_SCRATCHPAD, wrap(scratch_, scratch.data<void>()));
    dnnl::stream stream(cpu_engine());
    primitive_.execute(stream, arguments);
    stream.wait();
  }

 private:
  dnnl::primitive primitive_;
  Layout scratch_;
};

/// oneDNN 2 builds a primitive's description in two steps, from the arguments that 3 takes at once.
/// `forward` is the forward pass's description, which only gradients are given.
template <class Operation, class... Forward>
auto describer(const Forward&... forward) {
  return [=](const auto&... arguments) -> typename Operation::primitive_desc {
    constexpr bool kAllowEmpty = true;
#if DNNL_VERSION_MAJOR >= 3
    return {cpu_engine(), arguments..., forward..., own_scratch(), kAllowEmpty};
#else
    return {typename Operation::desc(arguments...), own_scratch(), cpu_engine(), forward...,
            kAllowEmpty};
#endif
  };
}

/// Keeps the plans that were used last.
template <class PlanKey, class Plan>
class PlanCache {
 public:
  std::shared_ptr<const Plan> get(const PlanKey& key, Plan (*make_plan)(const PlanKey&)) {
    {
      const std::lock_guard lock(process_mutex());
      if (const auto found = entries_.find(key); found != entries_.end()) {
        found->second.last_use = ++clock_;
        return found->second.plan;
      }
    }
    // Making and freeing a plan take oneDNN's own locks, so both happen outside ours.
    auto plan = std::make_shared<const Plan>(make_plan(key));
    typename Entries::node_type evicted;
    const std::lock_guard lock(process_mutex());
    if (entries_.size() >= kMostPlans) {
      evicted = entries_.extract(std::min_element(
          entries_.begin(), entries_.end(),
          [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; }));
    }
    entries_.try_emplace(key, Entry{.plan = plan, .last_use = ++clock_});
    return plan;
  }

 private:
  static constexpr std::size_t kMostPlans = 512;

  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::uint64_t last_use;
  };
  using Entries = std::map<PlanKey, Entry>;

  // Both are guarded by `process_mutex()`.
  Entries entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace plait::cpu::onednn
