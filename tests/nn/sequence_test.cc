#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plait/error.h"
#include "plait/nn/init.h"
#include "plait/nn/recurrent.h"
#include "plait/nn/transformer.h"
#include "plait/ops/creation.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/random.h"
#include "plait/runtime.h"
#include "support/report.h"

namespace plait::nn {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(NnSequence, ShortFormsGiveTheFirstResult) {
  const Tensor x = randn({3, 2, 4});
  Sequential model{GRU(4, 4), MultiheadAttention(4, 2), TransformerEncoderLayer(4, 2)};
  model.eval();
  const Tensor hidden = model[0](TensorList{x})[0];
  const Tensor expected = model[2](model[1](TensorList{hidden, hidden, hidden}))[0];
  EXPECT_EQ(model(x).to_vector<float>(), expected.to_vector<float>());
}

TEST(NnSequence, RefuseListsOfOtherLengths) {
  const auto throws = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  const Tensor x = randn({3, 4});
  EXPECT_THAT([&] { GRUCell(4, 4)(TensorList{x, x, x}); }, throws("GRUCell: takes from 1 to 2"));
  EXPECT_THAT([&] { MultiheadAttention(4, 2)(TensorList{x}); }, throws("from 3 to 5"));
  EXPECT_THAT([&] { TransformerDecoder(TransformerDecoderLayer(4, 2), 1)(x); }, throws("from 2"));
  EXPECT_THAT([] { TransformerEncoder(TransformerEncoderLayer(4, 2), 0); }, throws("num_layers"));
}

// test_languages_agree.py does the same in Python, and compares the tensors in this test's report.
TEST(NnSequence, AModelOfEveryLayerReachesAllItsParameters) {
  manual_seed(7);
  ModuleList model;
  auto& lstm = model.append(LSTM(3, 2, {.num_layers = 2, .dropout = 0.3, .bidirectional = true}));
  auto& gru = model.append(GRU(4, 4, {.bias = false, .batch_first = true}));
  auto& lstm_cell = model.append(LSTMCell(4, 4));
  auto& gru_cell = model.append(GRUCell(4, 4));
  auto& attention = model.append(MultiheadAttention(
      4, 2, {.add_bias_kv = true, .kdim = 3, .num_kv_heads = 1, .need_weights = true}));
  auto& encoder = model.append(TransformerEncoder(
      TransformerEncoderLayer(4, 2, {.dim_feedforward = 6, .norm_first = true}), 2, LayerNorm(4)));
  auto& decoder = model.append(TransformerDecoder(
      TransformerDecoderLayer(4, 2, {.dim_feedforward = 6, .is_causal = true}), 2));

  const Tensor x = randn({5, 2, 3});
  const TensorList masks = {randn({5, 5}), randn({5, 5}), randn({2, 5}), randn({2, 5})};
  const Tensor y = gru(lstm(TensorList{x, {}, {}, asarray({5, 3})})[0]);
  const TensorList attended = attention(TensorList{y, x, y, masks[2], masks[0]});
  const Tensor memory = encoder(TensorList{attended[0], masks[0], masks[2]})[0];
  const Tensor z = decoder(TensorList{y, memory, masks[0], masks[1], masks[2], masks[3]})[0];
  const Tensor loss = gru_cell(lstm_cell(select(z, 0, -1))).sum() + attended[1].max();
  loss.backward();

  report("loss", loss);
  for (const auto& [key, parameter] : model.named_parameters()) {
    ASSERT_TRUE(parameter.grad().defined()) << key;
    report(key, parameter);
    report(key + ".grad", parameter.grad());
  }
}

TEST(NnSequence, AnRnnWithUnitWeightsAddsUpItsInputs) {
  RNN layer(1, 1, {.bias = false}, "relu");
  for (const Tensor& weight : layer.parameters()) init::ones_(weight);
  EXPECT_EQ(layer(asarray({1.0F, 2.0F, -9.0F}).reshape({3, 1})).to_vector<double>(),
            (std::vector<double>{1, 3, 0}));
}

}  // namespace
}  // namespace plait::nn
