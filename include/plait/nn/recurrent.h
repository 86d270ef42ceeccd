#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "plait/nn/module.h"

/// Recurrent layers, with PyTorch's formulas, gate order and parameter names. In the list that one
/// takes, all after the input may be undefined or left off the end. States start as zeros.
namespace plait::nn {

struct RecurrentLayout;

struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  /// The input and the output are (batch, steps, features), not (steps, batch, features).
  bool batch_first = false;
  /// In training, for the output of each layer but the last.
  double dropout = 0;
  /// The output holds the features of both directions, the forward one's first.
  bool bidirectional = false;
  Device device = {};
  DType dtype = float32;
};

struct RecurrentCellOptions {
  bool bias = true;
  Device device = {};
  DType dtype = float32;
};

/// What the layers below share.
class Recurrent : public Module {
 public:
  /// Draws all parameters uniformly within `1 / sqrt(hidden_size)` of zero.
  void reset_parameters() const;
  /// Only the first result, so that it fits in a `Sequential`.
  Tensor forward(const Tensor& input) override;
  TensorList forward(const TensorList& inputs) override;

 protected:
  Recurrent(const RecurrentLayout& layout, Device device, DType dtype);

 private:
  [[nodiscard]] TensorList weights() const;

  std::shared_ptr<const RecurrentLayout> layout_;
  std::vector<Tensor*> weights_;
};

/// Takes `{input, hidden, cell, lengths}`, and returns `{output, hidden, cell}`. The states are
/// (layers * directions, batch, hidden_size). All may lack the batch axis together.
///
/// `lengths` has an integer for each sequence. Steps past it are ignored and give zeros, the final
/// states are those at a sequence's own end, and the reverse direction starts there.
class LSTM : public Recurrent {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});
};

/// As `LSTM`, but it takes `{input, hidden, lengths}` and returns `{output, hidden}`.
class GRU : public Recurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});
};

/// One step: takes `{input, hidden, cell}`, each (batch, features), and returns `{hidden, cell}`.
class LSTMCell : public Recurrent {
 public:
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size,
           const RecurrentCellOptions& options = {});
};

/// One step: takes `{input, hidden}`, each (batch, features), and returns `{hidden}`.
class GRUCell : public Recurrent {
 public:
  GRUCell(std::int64_t input_size, std::int64_t hidden_size,
          const RecurrentCellOptions& options = {});
};

/// As `GRU` and `GRUCell`, with no gates. The nonlinearity is "tanh" or "relu".
class RNN : public Recurrent {
 public:
  RNN(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {},
      std::string_view nonlinearity = "tanh");
};
class RNNCell : public Recurrent {
 public:
  RNNCell(std::int64_t input_size, std::int64_t hidden_size,
          const RecurrentCellOptions& options = {}, std::string_view nonlinearity = "tanh");
};

}  // namespace plait::nn
