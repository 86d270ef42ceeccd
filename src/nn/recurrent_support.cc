#include "nn/recurrent_support.h"

#include <cmath>

#include "core/fail.h"
#include "nn/layer_support.h"
#include "operator/recurrence/recurrence.h"
#include "operator/recurrence/rnn_sweep.h"
#include "plait/nn/functional/dropout.h"
#include "plait/nn/functional/linear.h"
#include "plait/nn/init.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait::nn {
namespace {

/// The parameters of one direction of one layer.
enum Parameter : std::uint8_t { kWeightIh, kWeightHh, kBiasIh, kBiasHh, kParametersInSweep };

std::int64_t directions(const RecurrentLayout& layout) { return layout.bidirectional ? 2 : 1; }
int gate_count(CellKind kind) {
  if (kind == CellKind::kLstm) return 4;
  return kind == CellKind::kGru ? 3 : 1;
}

void check_layout(const RecurrentLayout& layout) {
  constexpr std::int64_t kMostLayers = 1 << 16;
  if (layout.hidden_size < 1) {
    fail(ErrorKind::kValue, "hidden_size must be positive; received {}", layout.hidden_size);
  }
  if (layout.num_layers < 1 || layout.num_layers > kMostLayers) {
    fail(ErrorKind::kValue, "num_layers must be from 1 to {}; received {}", kMostLayers,
         layout.num_layers);
  }
  checked_dropout_probability(layout.dropout);
}

/// The input as (steps, batch, features).
Tensor time_major(const RecurrentLayout& layout, const Tensor& input, bool has_batch) {
  if (layout.is_cell) return expand_dims(has_batch ? input : expand_dims(input, 0), 0);
  if (!has_batch) return expand_dims(input, 1);
  return layout.batch_first ? swapaxes(input, 0, 1) : input;
}

/// A state as one (batch, units) for each direction of each layer.
TensorList starts_of(const RecurrentLayout& layout, const Tensor& state, bool has_batch,
                     Dim batch) {
  const std::int64_t sweeps = layout.num_layers * directions(layout);
  if (!state.defined()) return TensorList(sweeps);
  Shape wanted;
  if (!layout.is_cell) wanted.push_back(sweeps);
  if (has_batch) wanted.push_back(batch);
  wanted.push_back(layout.hidden_size);
  if (state.shape() != wanted) {
    fail(ErrorKind::kValue, "a state must have the shape {}; received {}", wanted, describe(state));
  }
  const Tensor batched = has_batch ? state : expand_dims(state, -2);
  return layout.is_cell ? TensorList{batched} : unstack(batched);
}

TensorList run_sweep(CellKind kind, const Tensor* parameters, const Tensor& input,
                     const TensorList& start, const Tensor& active, bool is_reversed) {
  Tensor bias = parameters[kBiasIh];
  const Tensor& hidden_bias = parameters[kBiasHh];
  if (kind == CellKind::kGru) {
    return gru_sweep(functional::linear(input, parameters[kWeightIh], bias), parameters[kWeightHh],
                     hidden_bias, start[0], active, is_reversed);
  }
  // The others only ever use the sum of their biases.
  if (hidden_bias.defined()) bias = bias.defined() ? bias + hidden_bias : hidden_bias;
  const Tensor projected = functional::linear(input, parameters[kWeightIh], bias);
  if (kind != CellKind::kLstm) {
    return rnn_sweep(projected, parameters[kWeightHh], start[0], active, is_reversed,
                     kind == CellKind::kRelu);
  }
  return lstm_sweep(projected, parameters[kWeightHh], start[0], start[1], active, is_reversed);
}

/// Runs all layers on a time-major `x`, and leaves their output there. The states, by kind and then
/// by sweep, go from the initial to the final ones.
void run_layers(const RecurrentLayout& layout, const TensorList& parameters, const Tensor& active,
                bool training, Tensor& x, std::vector<TensorList>& states) {
  for (std::int64_t layer = 0; layer < layout.num_layers; ++layer) {
    if (layer > 0) x = functional::dropout(x, layout.dropout, training);
    TensorList outputs;
    for (std::int64_t direction = 0; direction < directions(layout); ++direction) {
      const std::int64_t sweep = layer * directions(layout) + direction;
      TensorList start;
      for (const TensorList& kind : states) start.push_back(kind[sweep]);
      const TensorList results = run_sweep(layout.kind, &parameters[sweep * kParametersInSweep], x,
                                           start, active, direction == 1);
      outputs.push_back(results[0]);
      for (std::size_t kind = 0; kind < states.size(); ++kind) {
        states[kind][sweep] = results[kind + 1];
      }
    }
    x = layout.bidirectional ? concat(outputs, 2) : outputs[0];
  }
}

}  // namespace

std::string_view RecurrentLayout::name() const {
  if (kind == CellKind::kLstm) return is_cell ? "LSTMCell" : "LSTM";
  if (kind == CellKind::kGru) return is_cell ? "GRUCell" : "GRU";
  return is_cell ? "RNNCell" : "RNN";
}

CellKind plain_cell_kind(std::string_view nonlinearity) {
  if (nonlinearity != "tanh" && nonlinearity != "relu") {
    fail(ErrorKind::kValue, "RNN: the nonlinearity is 'tanh' or 'relu', not '{:.80}'",
         nonlinearity);
  }
  return nonlinearity == "tanh" ? CellKind::kTanh : CellKind::kRelu;
}

NamedTensors blank_recurrent_parameters(const RecurrentLayout& layout, Device device, DType dtype) {
  const Dim width = naming_errors(layout.name(), [&] {
    check_layout(layout);
    return Dim(layout.hidden_size) * gate_count(layout.kind);
  });
  NamedTensors parameters;
  for (std::int64_t layer = 0; layer < layout.num_layers; ++layer) {
    const Dim inputs = layer == 0 ? layout.input_size : layout.hidden_size * directions(layout);
    for (std::int64_t direction = 0; direction < directions(layout); ++direction) {
      const std::string suffix =
          layout.is_cell ? "" : fmt::format("_l{}{}", layer, direction == 1 ? "_reverse" : "");
      const auto add = [&](const std::string& name, const Shape& shape, bool is_wanted) {
        parameters.emplace_back(
            name + suffix, is_wanted ? blank_state(layout.name(), shape, device, dtype) : Tensor());
      };
      add("weight_ih", {width, inputs}, true);
      add("weight_hh", {width, layout.hidden_size}, true);
      add("bias_ih", {width}, layout.bias);
      add("bias_hh", {width}, layout.bias);
    }
  }
  return parameters;
}

void reset_recurrent_parameters(const RecurrentLayout& layout, const TensorList& parameters) {
  const double bound = 1 / std::sqrt(static_cast<double>(layout.hidden_size));
  for (const Tensor& parameter : parameters) {
    if (parameter.defined()) init::uniform_(parameter, -bound, bound);
  }
}

TensorList recurrent_layer(const RecurrentLayout& layout, const TensorList& parameters,
                           const Tensor& input, const TensorList& states, const Tensor& lengths,
                           bool training) {
  return naming_errors(layout.name(), [&] {
    check_layout(layout);
    if (std::ssize(parameters) != layout.num_layers * directions(layout) * kParametersInSweep ||
        states.size() != layout.state_count()) {
      fail(ErrorKind::kValue, "{} parameters and {} states do not fit its settings",
           parameters.size(), states.size());
    }
    const int batched_axes = layout.is_cell ? 2 : 3;
    const bool has_batch = input.ndim() == batched_axes;
    if ((!has_batch && input.ndim() != batched_axes - 1) ||
        !input.shape(-1).matches(layout.input_size)) {
      fail(ErrorKind::kValue, "the input must have {} or {} axes, the last {} long; received {}",
           batched_axes - 1, batched_axes, layout.input_size, describe(input));
    }
    Tensor x = time_major(layout, input, has_batch);
    Tensor active;
    if (lengths.defined()) {
      if (lengths.shape() != (has_batch ? Shape{x.shape(1)} : Shape())) {
        fail(ErrorKind::kValue, "lengths must have one entry for each sequence of {}; received {}",
             describe(input), describe(lengths));
      }
      active = steps_within(has_batch ? lengths : expand_dims(lengths, 0), x.shape(0));
      if (active.device() != x.device()) active = active.to(x.device());
      // Padding may hold anything, and a NaN there would reach the gradient of the weight.
      x = where(expand_dims(active, 2), x, 0);
    }
    std::vector<TensorList> sweeps;
    sweeps.reserve(states.size());
    for (const Tensor& state : states) {
      sweeps.push_back(starts_of(layout, state, has_batch, x.shape(1)));
    }
    // The product with the weight and that weight's gradient both need this order.
    x = ascontiguousarray(x);
    run_layers(layout, parameters, active, training, x, sweeps);

    TensorList results;
    if (!layout.is_cell) results.push_back(has_batch && layout.batch_first ? swapaxes(x, 0, 1) : x);
    for (const TensorList& kind : sweeps) results.push_back(layout.is_cell ? kind[0] : stack(kind));
    for (Tensor& result : results) {
      if (!has_batch) result = squeeze(result, Axes(-2));
    }
    return results;
  });
}

}  // namespace plait::nn
