#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace plait {

/// An operator's settings: an immutable struct, which needs an `operator==`. Calls with equal
/// attributes and inputs must give equal results, since `compile` merges and matches them.
class Attributes {
 public:
  Attributes() = default;

  template <class Struct>
    requires std::is_aggregate_v<Struct> && std::equality_comparable<Struct>
  Attributes(Struct values)
      : values_(std::make_shared<const Struct>(std::move(values))), type_(&kType<Struct>) {}

  /// Throws if they are of another type.
  template <class Struct>
  [[nodiscard]] const Struct& as() const {
    if (type_ == nullptr || type_->id != typeid(Struct)) throw_wrong_type(typeid(Struct));
    return *static_cast<const Struct*>(values_.get());
  }

  friend bool operator==(const Attributes& a, const Attributes& b) {
    if (a.values_ == b.values_) return true;
    return a.type_ != nullptr && b.type_ != nullptr && a.type_->id == b.type_->id &&
           a.type_->equal(a.values_.get(), b.values_.get());
  }

 private:
  struct Type {
    const std::type_info& id;
    bool (*equal)(const void*, const void*);
  };

  template <class Struct>
  static constexpr Type kType = {typeid(Struct), [](const void* a, const void* b) {
                                   return *static_cast<const Struct*>(a) ==
                                          *static_cast<const Struct*>(b);
                                 }};

  [[noreturn]] void throw_wrong_type(const std::type_info& wanted) const;

  std::shared_ptr<const void> values_;
  const Type* type_ = nullptr;
};

}  // namespace plait
