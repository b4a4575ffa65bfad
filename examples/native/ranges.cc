// Wraps a fixed-range allocator: when no range has room, it takes another block from the device.
// That rule of growth is the wrapper's, and is part of the figures.
//
//   allocbench compare -a examples/native/ranges.cc:block=4MiB
#include <algorithm>
#include <cstdio>
#include <map>

#include "allocbench.h"
#include "range.hpp"

namespace {

struct Policy {
  ab_device *device;
  uint64_t block_bytes;
  std::map<uint64_t, Range> ranges;  // by block, so the oldest is tried first
};

int create(ab_device *device, const char *params, void **self) noexcept {
  unsigned long long block_bytes = 4 << 20;
  char more;
  if (*params && std::sscanf(params, "block=%llu%c", &block_bytes, &more) != 1) {
    device->explain(device, "the one setting is block, as in block=4MiB");
    return AB_ERROR;
  }
  *self = new Policy{device, block_bytes, {}};
  return AB_OK;
}

int alloc(void *self, const ab_request *request, ab_placement *placement) noexcept {
  auto &[device, block_bytes, ranges] = *static_cast<Policy *>(self);
  if (request->width || request->scope) {
    device->explain(device, "only global buffers; use --flatten-images");
    return AB_UNSUPPORTED;
  }
  uint64_t nbytes = std::max<uint64_t>(request->nbytes, 1);
  for (auto &[block, range] : ranges) {
    if (auto offset = range.allocate(nbytes, request->alignment)) {
      *placement = {block, *offset, nbytes, 0};
      return AB_OK;
    }
  }
  ab_request wanted = *request;
  wanted.nbytes = std::max(nbytes, block_bytes);
  uint64_t block;
  if (int status = device->alloc(device, &wanted, &block)) return status;
  Range &range = ranges.emplace(block, wanted.nbytes).first->second;
  *placement = {block, *range.allocate(nbytes, request->alignment), nbytes, 0};
  return AB_OK;
}

void release(void *self, const ab_placement *placement) noexcept {
  Range &range = static_cast<Policy *>(self)->ranges.at(placement->block);
  range.release(placement->offset, placement->nbytes);
}

void trim(void *self) noexcept {
  auto &[device, block_bytes, ranges] = *static_cast<Policy *>(self);
  for (auto each = ranges.begin(); each != ranges.end();) {
    if (each->second.empty()) {
      device->free(device, each->first);
      each = ranges.erase(each);
    } else {
      ++each;
    }
  }
}

void destroy(void *self) noexcept { delete static_cast<Policy *>(self); }

}  // namespace

const ab_policy *allocbench_policy() {
  static const ab_policy policy = {AB_ABI, create, alloc, release, trim, destroy};
  return &policy;
}
