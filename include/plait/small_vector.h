#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace plait {

/// A vector that keeps its first `N` elements inline, so that shapes and operand lists cost no
/// allocation. Moving it invalidates pointers to its elements.
template <class T, std::size_t N>
class SmallVector {
  static_assert(N > 0);

 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the buffer.
  SmallVector(std::size_t count, const T& value) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) { return data_[index]; }
  const T& operator[](std::size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) { emplace_back(std::move(value)); }
  /// The arguments must not refer to elements of this vector.
  template <class... Args>
  T& emplace_back(Args&&... args) {
    if (size_ == capacity_) grow(2 * size());
    T* slot = std::construct_at(data_ + size_, std::forward<Args>(args)...);
    ++size_;
    return *slot;
  }
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    if constexpr (std::is_pointer_v<Iterator>) {
      reserve(size() + static_cast<std::size_t>(last - first));
      for (; first != last; ++first, ++size_) std::construct_at(end(), *first);
    } else {
      for (; first != last; ++first) emplace_back(*first);
    }
  }
  void insert(const T* position, T value) {
    const std::ptrdiff_t index = position - data_;
    emplace_back(std::move(value));
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(T* position) {
    std::move(position + 1, end(), position);
    pop_back();
  }
  template <class Predicate>
  void erase_if(Predicate predicate) {
    truncate(static_cast<std::size_t>(std::remove_if(begin(), end(), predicate) - begin()));
  }
  void pop_back() { truncate(size_ - 1); }
  void clear() { truncate(0); }
  void resize(std::size_t count, const T& value = T()) {
    if (count < size_) truncate(count);
    reserve(count);
    for (; size_ < count; ++size_) std::construct_at(end(), value);
  }
  void reserve(std::size_t count) {
    if (count > capacity_) grow(std::max(count, std::size_t{2} * capacity_));
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  /// A store of a 64-bit element might alias a 64-bit count, which would then be read again.
  using Count = std::uint32_t;

  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  void truncate(std::size_t count) {
    std::destroy(begin() + count, end());
    size_ = static_cast<Count>(count);
  }
  [[gnu::noinline]] void grow(std::size_t capacity) {
    if (capacity > std::numeric_limits<Count>::max()) throw std::bad_array_new_length();
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), larger);
    const Count count = size_;
    release();
    data_ = larger;
    size_ = count;
    capacity_ = static_cast<Count>(capacity);
  }
  void release() {
    clear();
    if (data_ != inline_data()) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_data();
    capacity_ = N;
  }
  void take(SmallVector& other) {
    if (other.data_ == other.inline_data()) {
      for (T& value : other) std::construct_at(data_ + size_++, std::move(value));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    }
  }

  T* data_ = inline_data();
  Count size_ = 0;
  Count capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression)
};

}  // namespace plait
