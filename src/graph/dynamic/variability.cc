#include "graph/dynamic/variability.h"

#include <algorithm>
#include <set>

namespace plait::graph {
namespace {

bool has_number(const ElementwiseAttrs& attrs) {
  return std::ranges::any_of(attrs.scalars, &std::optional<Scalar>::has_value);
}

bool differ_only_in_numbers(const ElementwiseAttrs& a, const ElementwiseAttrs& b) {
  constexpr auto kIsNumber = &std::optional<Scalar>::has_value;
  return a.formula == b.formula && a.compute == b.compute &&
         std::ranges::equal(a.scalars, b.scalars, {}, kIsNumber, kIsNumber);
}

}  // namespace

Variability::Kind Variability::Call::kind_for(const Attributes& given) const {
  if (given == attributes) return Kind::kFixed;
  if (!is_formula()) return Kind::kWhole;
  const ElementwiseAttrs own = formula(attributes);
  const ElementwiseAttrs other = formula(given);
  if (!differ_only_in_numbers(own, other)) return Kind::kWhole;
  return own.scalars == other.scalars ? Kind::kFixed : Kind::kNumbers;
}

Variability::Variability(const CallLog& log, const Program& program) : offsets_(log.offsets) {
  for (const Instruction& instruction : program.instructions) {
    const std::vector<View>& inputs = instruction.inputs;
    const DType result = (instruction.outputs.empty() ? inputs : instruction.outputs)[0].dtype;
    calls_.push_back({.op = instruction.op,
                      .attributes = instruction.attributes,
                      .source = inputs.empty() ? result : inputs.back().dtype,
                      .result = result,
                      .kind = instruction.collective ? Kind::kWhole : Kind::kFixed});
  }
}

Variability::Variability(const CallLog& log, const Program& program, const Variability& relative)
    : Variability(log, program) {
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& other = relative.calls_[i];
    Call& call = calls_[i];
    call.kind = std::max(call.kind, other.kind);
    if (call.kind == Kind::kFixed && other.kind_for(call.attributes) == Kind::kNumbers)
      call.kind = Kind::kNumbers;
  }
}

Variability::Kind Variability::kind_for(const CallLog& log, std::size_t call) const {
  const std::span<const std::int64_t> offsets = log.offsets_of(call);
  const bool has_moved =
      !std::equal(offsets.begin(), offsets.end(), &offsets_[log.calls[call].first_offset]);
  return has_moved ? Kind::kWhole : calls_[call].kind_for(log.calls[call].attributes);
}

bool Variability::covers(const CallLog& log) const {
  const bool has_same_offsets = log.offsets == offsets_;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i];
    if (call.kind == Kind::kWhole) continue;
    if ((has_same_offsets ? call.kind_for(log.calls[i].attributes) : kind_for(log, i)) > call.kind)
      return false;
  }
  return true;
}

Variability Variability::widened(const CallLog& log, const Program& program) const {
  Variability wider(log, program);
  wider.widenings_ = widenings_ + 1;
  // Numbers or positions that start to vary one after another would each cost a compilation.
  const bool looks_ahead = widenings_ > 0;
  std::set<int> slots_with_moving_views;
  auto old_offset = offsets_.begin();
  for (const Instruction& instruction : program.instructions) {
    for (const auto* views : {&instruction.inputs, &instruction.outputs}) {
      for (const View& view : *views) {
        if (view.offset * itemsize(view.dtype) != *old_offset++ && looks_ahead)
          slots_with_moving_views.insert(view.slot);
      }
    }
  }
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    Call& call = wider.calls_[i];
    call.kind = std::max(calls_[i].kind, kind_for(log, i));
    if (looks_ahead && call.is_formula() && has_number(call.formula(call.attributes)))
      call.kind = std::max(call.kind, Kind::kNumbers);
    for (const View& view : program.instructions[i].inputs) {
      if (slots_with_moving_views.contains(view.slot)) call.kind = Kind::kWhole;
    }
  }
  return wider;
}

std::vector<Variation> Variability::variations_in(const CallLog& log) const {
  std::vector<Variation> variations;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    if (calls_[i].kind != Kind::kWhole) continue;
    const auto& [attributes, collective, first_offset] = log.calls[i];
    std::vector<std::int64_t> shifts;
    for (const std::int64_t offset : log.offsets_of(i))
      shifts.push_back(offset - offsets_[first_offset + shifts.size()]);
    variations.push_back({attributes, std::move(shifts), collective});
  }
  return variations;
}

}  // namespace plait::graph
