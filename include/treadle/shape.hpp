#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <stdexcept>
#include <utility>
#include <vector>

namespace treadle {

/// A tensor's extents or strides. It is used as a vector is, and converts to and from one, but up to five axes need no
/// allocation, which would be a third of the cost of a small request. A plain value: pointers into one do not survive
/// a move.
class Shape {
 public:
  using value_type = std::int64_t;
  using size_type = std::size_t;
  using iterator = value_type*;
  using const_iterator = const value_type*;

  Shape() = default;
  Shape(std::initializer_list<value_type> values) : Shape(values.begin(), values.end()) {}
  Shape(const std::vector<value_type>& values) : Shape(values.begin(), values.end()) {}
  explicit Shape(std::size_t count, value_type value = 0) { resize(count, value); }
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<value_type>(*first));
  }
  operator std::vector<value_type>() const { return {begin(), end()}; }

  [[nodiscard]] std::size_t size() const noexcept { return count_ + many_.size(); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  [[nodiscard]] iterator data() noexcept { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] const_iterator data() const noexcept { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] iterator begin() noexcept { return data(); }
  [[nodiscard]] const_iterator begin() const noexcept { return data(); }
  [[nodiscard]] iterator end() noexcept { return data() + size(); }
  [[nodiscard]] const_iterator end() const noexcept { return data() + size(); }
  [[nodiscard]] const_iterator cbegin() const noexcept { return begin(); }
  [[nodiscard]] const_iterator cend() const noexcept { return end(); }
  [[nodiscard]] auto rbegin() noexcept { return std::reverse_iterator(end()); }
  [[nodiscard]] auto rbegin() const noexcept { return std::reverse_iterator(end()); }
  [[nodiscard]] auto rend() noexcept { return std::reverse_iterator(begin()); }
  [[nodiscard]] auto rend() const noexcept { return std::reverse_iterator(begin()); }
  value_type& operator[](std::size_t axis) noexcept { return data()[axis]; }
  const value_type& operator[](std::size_t axis) const noexcept { return data()[axis]; }
  value_type& at(std::size_t axis) { return data()[checked(axis)]; }
  [[nodiscard]] const value_type& at(std::size_t axis) const { return data()[checked(axis)]; }
  [[nodiscard]] value_type& front() noexcept { return *begin(); }
  [[nodiscard]] const value_type& front() const noexcept { return *begin(); }
  [[nodiscard]] value_type& back() noexcept { return end()[-1]; }
  [[nodiscard]] const value_type& back() const noexcept { return end()[-1]; }

  void push_back(value_type value) {
    if (many_.empty() && count_ < few_.size()) {
      few_[count_++] = value;
      return;
    }
    if (many_.empty()) many_.assign(few_.begin(), few_.end());
    count_ = 0;
    many_.push_back(value);
  }
  value_type& emplace_back(value_type value) {
    push_back(value);
    return back();
  }
  void pop_back() { resize(size() - 1); }
  iterator insert(const_iterator before, value_type value) { return insert(before, &value, &value + 1); }
  iterator insert(const_iterator before, std::size_t count, value_type value) {
    const Shape added(count, value);
    return insert(before, added.begin(), added.end());
  }
  iterator insert(const_iterator before, std::initializer_list<value_type> values) {
    return insert(before, values.begin(), values.end());
  }
  template <std::input_iterator Iterator>
  iterator insert(const_iterator before, Iterator first, Iterator last) {
    const std::ptrdiff_t axis = before - begin();
    const Shape added(first, last);
    for (const value_type value : added) push_back(value);
    std::rotate(begin() + axis, end() - added.size(), end());
    return begin() + axis;
  }
  iterator erase(const_iterator place) { return erase(place, place + 1); }
  iterator erase(const_iterator first, const_iterator last) {
    const std::ptrdiff_t axis = first - begin();
    resize(std::shift_left(begin() + axis, end(), last - first) - begin());
    return begin() + axis;
  }
  void assign(std::initializer_list<value_type> values) { *this = values; }
  void assign(std::size_t count, value_type value) { *this = Shape(count, value); }
  template <std::input_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    *this = Shape(first, last);
  }
  void resize(std::size_t count, value_type value = 0) {
    count_ = std::min(count_, count);
    if (count < many_.size()) many_.resize(count);
    while (size() < count) push_back(value);
  }
  void reserve(std::size_t count) {
    if (count > few_.size()) many_.reserve(count);
  }
  void swap(Shape& other) noexcept { std::swap(*this, other); }
  void clear() { resize(0); }

  friend bool operator==(const Shape& a, const Shape& b) noexcept { return std::ranges::equal(a, b); }
  friend std::strong_ordering operator<=>(const Shape& a, const Shape& b) noexcept {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[nodiscard]] std::size_t checked(std::size_t axis) const {
    if (axis >= size()) throw std::out_of_range("the shape has no such axis");
    return axis;
  }

  /// The values are all in `many_`, or else the first `count_` of `few_`.
  std::size_t count_ = 0;
  std::array<value_type, 5> few_{};
  std::vector<value_type> many_;
};

}  // namespace treadle
