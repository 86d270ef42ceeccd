#include "tensor/symbolic/call.h"

#include <algorithm>
#include <unordered_map>

#include "core/fail.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "tensor/tracer.h"

namespace plait::sym {
namespace {

std::map<std::string_view, const Function*>& functions() {
  static auto& registered = *new std::map<std::string_view, const Function*>;
  return registered;
}

/// What `invoke` has seen of the call that this thread infers.
struct Notes {
  std::vector<std::shared_ptr<Storage>> written;
  Dim multiply_adds = 0;
  bool draws_random = false;
};
thread_local Notes notes;

bool holds_only_tensors(const Argument& argument) {
  if (!argument.is<Argument::List>()) return argument.is<Argument::Input>();
  const auto& items = argument.as<Argument::List>();
  return !items.empty() && std::ranges::all_of(items, holds_only_tensors);
}

}  // namespace

Function::Function(std::string_view name, std::string_view parameters, std::size_t arity, Run run)
    : name(name), parameters_(parameters), arity_(arity), run_(std::move(run)) {
  if (!functions().emplace(name, this).second) {
    fail(ErrorKind::kRuntime, "two functions of graphs are named {}", name);
  }
}

const Function& Function::named(std::string_view name) {
  const auto found = functions().find(name);
  if (found == functions().end()) fail(ErrorKind::kValue, "there is no operator '{:.80}'", name);
  return *found->second;
}

std::vector<std::string_view> Function::all_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, function] : functions()) names.push_back(name);
  return names;
}

TensorList Function::run(const Argument::List& arguments, const Reading& reading) const {
  if (arguments.size() != arity_) {
    fail(ErrorKind::kType, "{} takes {} arguments, not {}", name, arity_, arguments.size());
  }
  return run_(arguments, reading);
}

std::string Function::settings(const Argument::List& arguments) const {
  std::string text;
  std::string_view rest = parameters_;
  for (const Argument& argument : arguments) {
    const std::string_view parameter = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), parameter.size() + 2));
    if (argument.is_none() || holds_only_tensors(argument)) continue;
    text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", parameter,
                        parameter.empty() ? "" : "=", to_string(argument));
  }
  return text;
}

TensorList Call::run(const Reading& reading) const {
  const GradMode grad_mode(is_grad_enabled() && !no_grad);
  std::optional<AutocastMode> autocast_mode;
  if (autocast) autocast_mode.emplace(autocast == float32 ? std::nullopt : autocast);
  return function->run(arguments, reading);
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

  notes = {};
  Inferred inferred;
  for (const Tensor& output : run({stand_ins, dims, Device()})) {
    inferred.outputs.push_back(type_of(output));
    inferred.aliases.push_back(place_of(output.impl().storage));
  }
  for (const std::shared_ptr<Storage>& storage : notes.written) {
    if (const int place = place_of(storage); place >= 0) inferred.writes.push_back(place);
  }
  inferred.flops = notes.multiply_adds * 2;
  inferred.draws_random = notes.draws_random;
  return inferred;
}

void note_write(const Tensor& target) { notes.written.push_back(target.impl().storage); }
void note_draw() { notes.draws_random = true; }
void note_multiply_adds(Dim count) { notes.multiply_adds = notes.multiply_adds + count; }

}  // namespace plait::sym
