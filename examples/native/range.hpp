// An allocator of offsets within one fixed range. It stands for your own class, and knows nothing
// of allocbench.
#pragma once
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>

class Range {
 public:
  explicit Range(uint64_t size) : size_(size), holes_{{0, size}} {}

  // First fit.
  std::optional<uint64_t> allocate(uint64_t size, uint64_t alignment) {
    for (auto [start, end] : holes_) {
      uint64_t offset = (start + alignment - 1) / alignment * alignment;
      if (offset > end || size > end - offset) continue;
      holes_.erase(start);
      if (start < offset) holes_[start] = offset;
      if (offset + size < end) holes_[offset + size] = end;
      return offset;
    }
    return std::nullopt;
  }

  void release(uint64_t offset, uint64_t size) {
    auto hole = holes_.emplace(offset, offset + size).first;
    if (auto next = std::next(hole); next != holes_.end() && next->first == hole->second) {
      hole->second = next->second;
      holes_.erase(next);
    }
    if (hole != holes_.begin() && std::prev(hole)->second == hole->first) {
      std::prev(hole)->second = hole->second;
      holes_.erase(hole);
    }
  }

  bool empty() const { return holes_.count(0) && holes_.at(0) == size_; }

 private:
  uint64_t size_;
  std::map<uint64_t, uint64_t> holes_;  // from start to end
};
