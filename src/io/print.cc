// Tensors as text.

#include <algorithm>
#include <cmath>
#include <ostream>
#include <vector>

#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/extension/argument.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

constexpr std::int64_t kMostShownInFull = 1000;
constexpr std::int64_t kShownAtEachEnd = 3;
constexpr std::int64_t kMostShown = 50'000;
constexpr std::size_t kLineWidth = 80;
constexpr std::string_view kOpening = "Tensor(";

/// One notation for all the elements, so that they line up and compare at a glance.
std::vector<std::string> format_floats(const std::vector<double>& values) {
  double largest = 0;
  double smallest = HUGE_VAL;
  bool all_whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
    all_whole = all_whole && value == std::trunc(value);
  }
  const bool scientific = largest >= 1e8 || smallest < 1e-4;
  std::vector<std::string> texts;
  for (const double value : values) {
    if (std::isnan(value))
      texts.emplace_back("nan");
    else if (scientific)
      texts.push_back(fmt::format("{:.4e}", value));
    else
      texts.push_back(all_whole ? fmt::format("{:#.0f}", value) : fmt::format("{:.4f}", value));
  }
  return texts;
}

std::vector<std::string> format_elements(const Tensor& x) {
  if (is_floating(x.dtype())) return format_floats(x.to_vector<double>());
  std::vector<std::string> texts;
  for (const std::int64_t value : x.to_vector<std::int64_t>()) {
    texts.push_back(to_string(x.dtype() == bool_ ? Scalar(value != 0) : Scalar(value)));
  }
  return texts;
}

class Printer {
 public:
  /// `shown` is what is left of a tensor of `shape` with the middles of its axes cut out.
  Printer(const Shape& shape, const Tensor& shown)
      : sizes_(shape.sizes()),
        shown_sizes_(shown.shape().sizes()),
        elements_(format_elements(shown)) {
    for (const std::string& element : elements_) width_ = std::max(width_, element.size());
    append_block(0);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void append_block(std::size_t axis) {
    if (axis == sizes_.size()) {
      text_ += fmt::format("{:>{}}", elements_[next_++], width_);
      return;
    }
    text_ += '[';
    for (std::int64_t i = 0; i < shown_sizes_[axis]; ++i) {
      if (i > 0) append_separator(axis);
      if (i == kShownAtEachEnd && shown_sizes_[axis] < sizes_[axis]) {
        text_ += "...";
        append_separator(axis);
      }
      append_block(axis + 1);
    }
    text_ += ']';
  }

  void append_separator(std::size_t axis) {
    const std::size_t inner_axes = sizes_.size() - 1 - axis;
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    text_ += ',';
    if (inner_axes == 0 && column + width_ + 3 <= kLineWidth) {
      text_ += ' ';
    } else {
      text_.append(inner_axes > 1 ? 2 : 1, '\n').append(kOpening.size() + axis + 1, ' ');
    }
  }

  Ints sizes_;
  Ints shown_sizes_;
  std::vector<std::string> elements_;
  std::size_t next_ = 0;
  std::size_t width_ = 0;
  std::string text_{kOpening};
};

std::string format_values(const Tensor& x) {
  const NoGrad no_grad;
  const bool shortened = x.size() > kMostShownInFull;
  // Cut with views, which cost nothing however large the tensor is.
  Geometry ends = {.shape = {}, .strides = {}, .offset = x.impl().geometry.offset};
  Shape shown;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const std::int64_t size = x.shape(axis).value();
    const bool cut = shortened && size > 2 * kShownAtEachEnd;
    if (cut) {
      ends.shape.push_back(2);
      ends.strides.push_back((size - kShownAtEachEnd) * x.strides()[axis]);
    }
    ends.shape.push_back(cut ? kShownAtEachEnd : size);
    ends.strides.push_back(x.strides()[axis]);
    shown.push_back(cut ? 2 * kShownAtEachEnd : size);
  }
  if (x.size() == 0) return fmt::format("{}[]", kOpening);
  if (shown.numel() > kMostShown || ends.shape.ndim() > kMaxAxes)
    return fmt::format("{}...", kOpening);
  return Printer(x.shape(), reshape(alias(x, ends), shown)).text();
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "Tensor(undefined)";
  if (sym::wants_node(tensor))
    return fmt::format("Symbol(shape={}, dtype={})", tensor.shape(), tensor.dtype());
  if (active_tracer() != nullptr || tensor.impl().storage->has_no_data()) {
    return fmt::format("Tensor(traced, shape={}, dtype={})", tensor.shape(), tensor.dtype());
  }
  std::string text = format_values(tensor);
  if (tensor.size() == 0 || tensor.size() > kMostShownInFull)
    text += fmt::format(", shape={}", tensor.shape());
  text += fmt::format(", dtype={}", tensor.dtype());
  if (tensor.device() != Device()) text += fmt::format(", device='{}'", tensor.device());
  return text + (tensor.requires_grad() ? ", requires_grad=True)" : ")");
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace plait
