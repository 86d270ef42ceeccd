#include "tensor/symbolic/call.h"

#include <algorithm>
#include <unordered_map>

#include "core/fail.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "tensor/tracer.h"

namespace plait::sym {
namespace {

/// What `invoke` has seen of the call that this thread infers.
struct InferredEffects {
  std::vector<std::shared_ptr<Storage>> written;
  Dim multiply_adds = 0;
  bool draws_random = false;
};
thread_local InferredEffects effects;

bool holds_only_tensors(const Argument& argument) {
  if (!argument.is<Argument::List>()) return argument.is<Argument::Input>();
  const auto& items = argument.as<Argument::List>();
  return !items.empty() && std::ranges::all_of(items, holds_only_tensors);
}

}  // namespace

std::string Call::settings() const {
  std::string text;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].is_none() || holds_only_tensors(arguments[i])) continue;
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", function->parameters()[i].name,
                        to_string(arguments[i]));
  }
  return text;
}

TensorList Call::run(const CallContext& context) const {
  const GradMode grad_mode(is_grad_enabled() && !no_grad);
  std::optional<AutocastMode> autocast_mode;
  if (autocast) autocast_mode.emplace(autocast == float32 ? std::nullopt : autocast);
  return function->run(arguments, context);
}

Inferred Call::infer(std::span<const ValueType> inputs, const DimValues& dims) const {
  const PhaseScope inferring(Phase::kInferring);
  const TracerScope untraced(nullptr);
  const NoGrad untracked;
  const AutocastMode own_mode_alone(std::nullopt);
  TensorList stand_ins;
  std::unordered_map<const Storage*, int> places;
  for (const ValueType& type : inputs) {
    places.emplace(stand_ins.emplace_back(placeholder(type)).impl().storage.get(), places.size());
  }
  const auto place_of = [&](const std::shared_ptr<Storage>& storage) {
    const auto found = places.find(storage.get());
    return found == places.end() ? -1 : found->second;
  };

  effects = {};
  Inferred inferred;
  for (const Tensor& output : run({stand_ins, dims, Device()})) {
    inferred.outputs.push_back(type_of(output));
    inferred.aliases.push_back(place_of(output.impl().storage));
  }
  for (const std::shared_ptr<Storage>& storage : effects.written) {
    if (const int place = place_of(storage); place >= 0) inferred.writes.push_back(place);
  }
  inferred.flops = effects.multiply_adds * 2;
  inferred.draws_random = effects.draws_random;
  return inferred;
}

void note_write(const Tensor& target) { effects.written.push_back(target.impl().storage); }
void note_draw() { effects.draws_random = true; }
void note_multiply_adds(Dim count) { effects.multiply_adds = effects.multiply_adds + count; }

}  // namespace plait::sym
