// Continues token ids with a language model that Python has saved, and prints the new ids:
//
//   plait.models.load(name).decoding_graph(capacity=1024).save("model.plait")
//   generate model.plait 32 504 3575 282 4649 314

#include <plait/plait.h>

#include <charconv>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

using plait::Tensor;

std::int64_t parse_number(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < 0) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a whole number");
  }
  return number;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: generate MODEL COUNT ID...");
  const std::int64_t count = parse_number(argv[2]);
  std::vector<std::int64_t> prompt;
  for (int i = 3; i < argc; ++i) prompt.push_back(parse_number(argv[i]));

  plait::Graph model = plait::Graph::load(argv[1]);
  if (model.input_names() != std::vector<std::string>{"ids", "slots", "starts", "cache"}) {
    throw std::invalid_argument("the file must hold a language model's decoding_graph");
  }
  const Tensor wanted = model.variables().back();
  const Tensor cache = plait::zeros(wanted.shape(), {.dtype = wanted.dtype()});
  if (const std::int64_t capacity = cache.shape(4).value(); count > capacity - std::ssize(prompt)) {
    throw std::invalid_argument("the ids must fit in the cache of " + std::to_string(capacity));
  }
  const Tensor starts = plait::zeros({1}, {.dtype = plait::int64});
  auto likeliest = plait::compile(
      [&](const Tensor& ids, const Tensor& slots) {
        return plait::argmax(model(plait::TensorList{ids, slots, starts, cache})[0], 1);
      },
      {.is_static = true});

  Tensor ids = plait::asarray(prompt);
  for (std::int64_t step = 0; step < count; ++step) {
    const std::int64_t end = std::ssize(prompt) + step;
    ids = likeliest(ids.reshape({1, -1}), plait::arange(step == 0 ? 0 : end - 1, end));
    std::printf("%s\n", std::to_string(ids.item<std::int64_t>()).c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
