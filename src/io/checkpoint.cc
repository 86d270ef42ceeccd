// Gathering objects' states from all ranks, and giving them back.

#include "plait/checkpoint.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/philox.h"
#include "engine/host.h"
#include "io/checkpoint_file.h"
#include "kvstore/world.h"
#include "plait/autograd.h"
#include "plait/ops/creation.h"
#include "plait/runtime.h"
#include "tensor/host_access.h"
#include "tensor/rank_draws.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

using kvstore::World;
using nlohmann::json;

/// No object can have this name.
constexpr const char* kRandomKey = "/random";
/// It is there if the ranks were drawing differently outside any loop.
constexpr const char* kOwnDrawsKey = "/own draws";

World& world_of_process() { return World::joined() != nullptr ? *World::joined() : World::alone(); }

/// Runs `work`, and gives every rank the results of all. If it throws on any rank, all throw.
std::vector<json> on_all_ranks(const std::string& subject, FunctionRef<json()> work) {
  World& world = world_of_process();
  if (world.job().size == 1) return {work()};
  json own;
  std::exception_ptr failure;
  try {
    own["result"] = work();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    const auto* known = dynamic_cast<const Error*>(&error);
    own = {{"kind", known != nullptr ? known->kind() : ErrorKind::kValue}, {"error", error.what()}};
  }
  std::vector<json> results;
  for (const std::string& text :
       world.gather_texts(own.dump(-1, ' ', false, json::error_handler_t::replace), subject)) {
    json each = json::parse(text);
    if (failure) std::rethrow_exception(failure);
    if (each.contains("error"))
      fail(each["kind"], "on rank {}: {}", results.size(), each["error"].get<std::string>());
    results.push_back(std::move(each["result"]));
  }
  return results;
}

StateDict flat_state_of(const NamedObjects& objects) {
  const RandomState random = get_random_state();
  StateDict flat = {
      {kRandomKey, asarray<std::int64_t>({static_cast<std::int64_t>(random.seed),
                                          static_cast<std::int64_t>(random.offset)})}};
  if (trains_outside_loops()) flat[kOwnDrawsKey] = zeros({0});
  for (const auto& [name, object] : objects) {
    if (name.empty() || name.find('/') != std::string::npos) {
      fail(ErrorKind::kValue, "an object's name must not be empty or hold a '/'; received '{}'",
           name);
    }
    for (const auto& [key, tensor] : object.get())
      flat[fmt::format("{}/{}", name, key)] = tensor.detach();
  }
  return flat;
}

/// For each tensor: its checksum, dtype and shape.
json table_of(const StateDict& state) {
  json table = json::object();
  for (const auto& [name, tensor] : state) {
    const Tensor values = naming_errors(fmt::format("tensor '{}'", name),
                                        [&] { return host_snapshot(tensor, tensor.dtype()); });
    const Ints sizes = tensor.shape().sizes();
    table[name] = {io::checksum_of(name, values), to_string(tensor.dtype()),
                   std::vector(sizes.begin(), sizes.end())};
  }
  return table;
}

/// On rank 0, what each of the others holds that it does not.
std::vector<StateDict> gather_differences(const StateDict& own) {
  World& world = world_of_process();
  std::string subject = "save_checkpoint, which every rank must call";
  const std::vector<json> tables = on_all_ranks(subject, [&] { return table_of(own); });
  std::vector<StateDict> differences(tables.size());
  for (int rank = 1; rank < std::ssize(tables); ++rank) {
    for (const auto& [name, entry] : tables[0].items()) {
      if (!tables[rank].contains(name))
        fail(ErrorKind::kValue, "rank 0 has '{}', but rank {} has not", name, rank);
    }
    for (const auto& [name, entry] : tables[rank].items()) {
      if (tables[0].contains(name) && tables[0][name] == entry) continue;
      const DType dtype = parse_dtype(entry[1].get<std::string>());
      const auto sizes = entry[2].get<std::vector<std::int64_t>>();
      const Tensor values = rank == world.job().rank
                                ? host_snapshot(own.at(name), dtype)
                                : zeros(Shape(sizes.begin(), sizes.end()), {.dtype = dtype});
      world.broadcast(values, [subject] { return subject; }, rank);
      if (world.job().rank == 0) differences[rank][name] = values;
    }
  }
  return differences;
}

/// A rank that the checkpoint does not know takes after one that it does, but draws numbers of its
/// own if those did.
RandomState random_state_for(int rank, const std::vector<StateDict>& ranks) {
  const auto state_of = [&](std::size_t saved) -> RandomState {
    const StateDict& holder = ranks[saved].contains(kRandomKey) ? ranks[saved] : ranks[0];
    if (!holder.contains(kRandomKey) || holder.at(kRandomKey).shape() != Shape{2}) {
      fail(ErrorKind::kValue, "the checkpoint has no random state");
    }
    const auto words = holder.at(kRandomKey).to_vector<std::int64_t>();
    return {static_cast<std::uint64_t>(words[0]), static_cast<std::uint64_t>(words[1])};
  };
  RandomState state = state_of(rank % ranks.size());
  if (rank >= std::ssize(ranks) && (ranks.size() == 1 || state_of(0).seed != state_of(1).seed)) {
    state.seed = philox(state.seed, ~std::uint64_t{0}, rank).wide_word(0);
  }
  return state;
}

std::map<std::string, StateDict> states_for(int rank, const io::CheckpointContents& contents) {
  std::map<std::string, StateDict> states;
  for (const std::string& name : contents.objects) states[name] = {};
  for (const std::size_t source : {std::size_t{0}, rank % contents.ranks.size()}) {
    for (const auto& [name, tensor] : contents.ranks[source]) {
      const std::size_t slash = name.find('/');
      const auto state = states.find(name.substr(0, slash));
      if (state != states.end()) state->second[name.substr(slash + 1)] = tensor;
    }
  }
  return states;
}

/// Each object leaves itself as it was if it throws, and this then takes back the earlier ones, on
/// every rank.
void restore(const NamedObjects& objects, const std::map<std::string, StateDict>& states) {
  std::vector<std::pair<const Stateful*, StateDict>> earlier;
  const engine::Uninterruptible all_or_nothing;
  const bool is_alone = world_of_process().job().size == 1;
  try {
    for (const auto& [name, object] : objects) {
      const bool is_last_to_fail = is_alone && earlier.size() + 1 == objects.size();
      StateDict before = is_last_to_fail ? StateDict() : object.get();
      // On the host, as a GPU may have no room for a second model.
      for (auto& [key, x] : before)
        x = x.device().is_cpu() ? x.detach().copy() : x.detach().to(Device());
      const Stateful& target = object;
      const StateDict& state = states.at(name);
      const std::string& subject = name;
      on_all_ranks("load_checkpoint of " + name, [&] {
        naming_errors(subject, [&] { target.set(state); });
        earlier.emplace_back(&target, std::move(before));
        return json();
      });
    }
  } catch (...) {
    for (auto each = earlier.rbegin(); each != earlier.rend(); ++each)
      each->first->set(each->second);
    throw;
  }
}

}  // namespace

Stateful::Stateful(const Tensor& tensor)
    : get([tensor] { return StateDict{{"value", tensor}}; }), set([tensor](const StateDict& state) {
        if (state.size() != 1 || !state.contains("value") ||
            state.at("value").shape() != tensor.shape()) {
          fail(ErrorKind::kValue, "what was saved is not a tensor of shape {}", tensor.shape());
        }
        const NoGrad no_grad;
        tensor.assign(state.at("value"));
      }) {}

void save_checkpoint(const std::filesystem::path& path, const NamedObjects& objects) {
  refuse_while_tracing("saving a checkpoint", "do it outside the function");
  naming_errors(fmt::format("save_checkpoint '{}'", path.string()), [&] {
    const kvstore::Job& job = world_of_process().job();
    const StateDict own = flat_state_of(objects);
    io::CheckpointContents contents = {
        {}, job.size > 1 ? gather_differences(own) : std::vector<StateDict>(1)};
    contents.ranks[0] = own;
    for (const auto& [name, object] : objects) contents.objects.insert(name);
    on_all_ranks("the end of save_checkpoint", [&] {
      if (job.rank == 0) io::write_checkpoint(path, contents);
      return json();
    });
  });
}

std::map<std::string, StateDict> load_checkpoint(const std::filesystem::path& path,
                                                 const NamedObjects& objects) {
  refuse_while_tracing("loading a checkpoint", "do it outside the function");
  return naming_errors(fmt::format("load_checkpoint '{}'", path.string()), [&] {
    io::CheckpointContents contents;
    const std::vector<json> checksums =
        on_all_ranks("load_checkpoint, which every rank must call", [&] {
          std::uint32_t checksum = 0;
          contents = io::read_checkpoint(path, checksum);
          return json(checksum);
        });
    for (std::size_t rank = 1; rank < checksums.size(); ++rank) {
      if (checksums[rank] != checksums[0]) {
        fail(ErrorKind::kValue,
             "ranks 0 and {} see different files there; all must share the folder", rank);
      }
    }
    for (const auto& [name, object] : objects) {
      if (contents.objects.contains(name)) continue;
      fail(ErrorKind::kValue, "it has no '{}', only '{}'", name,
           fmt::join(contents.objects, "', '"));
    }
    const int rank = world_of_process().job().rank;
    const RandomState random = random_state_for(rank, contents.ranks);
    std::map<std::string, StateDict> states = states_for(rank, contents);
    restore(objects, states);
    set_random_state(random);
    set_trains_outside_loops(contents.ranks[0].contains(kOwnDrawsKey));
    std::erase_if(states, [&](const auto& entry) { return objects.contains(entry.first); });
    return states;
  });
}

}  // namespace plait
