#pragma once

#include <cstdint>
#include <string_view>

#include "plait/nn/module.h"

/// The checks and arithmetic of the recurrent layers, for C++ and Python alike.
namespace plait::nn {

/// The last two are the plain RNN, by its nonlinearity.
enum class CellKind : std::uint8_t { kLstm, kGru, kTanh, kRelu };

/// Throws unless `nonlinearity` is "tanh" or "relu".
CellKind plain_cell_kind(std::string_view nonlinearity);

/// All that tells one such layer from another.
struct RecurrentLayout {
  CellKind kind;
  /// It takes one step, and its inputs and states have no axis for time or for layers.
  bool is_cell;
  std::int64_t input_size;
  std::int64_t hidden_size;
  bool bias;
  std::int64_t num_layers = 1;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;

  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] std::size_t state_count() const { return kind == CellKind::kLstm ? 2 : 1; }
};

/// Zeros, with PyTorch's names and in its order: four for each direction of each layer, of which
/// the biases may be undefined. Throws if the layout makes no sense.
NamedTensors blank_recurrent_parameters(const RecurrentLayout& layout, Device device, DType dtype);
/// Draws them all uniformly within `1 / sqrt(hidden_size)` of zero.
void reset_recurrent_parameters(const RecurrentLayout& layout, const TensorList& parameters);

/// `states` has the hidden state and, for an LSTM, the cell state; each is zeros if undefined.
/// Returns the output, unless it is a cell, and then the new states.
TensorList recurrent_layer(const RecurrentLayout& layout, const TensorList& parameters,
                           const Tensor& input, const TensorList& states, const Tensor& lengths,
                           bool training);

}  // namespace plait::nn
