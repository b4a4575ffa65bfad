/* Makes seeded random calls to the device, sound or not, and places requests at random. */
#include <stdio.h>
#include <stdlib.h>

#include "allocbench.h"

static ab_device *device;
static uint64_t state, newest;
static int wild;

static uint64_t below(uint64_t bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (state >> 33) % bound;
}

static void meddle(const ab_request *request) {
  ab_request other = *request;
  uint64_t block;
  switch (below(wild ? 40 : 6)) {
    case 0: other.nbytes = below(30000); break;
    case 1: other.width += below(2) * !!other.width; break;
    case 6: other.nbytes = UINT64_MAX - below(2) * (UINT64_MAX / 2); break;
    case 7: other.scope += 9; break;
    case 8: other.width = 3, other.height = below(2), other.format = below(3); break;
    case 9: device->free(device, below(newest + 3)); return;
    case 10: device->host(device, below(newest + 3)); return;
    default: return;
  }
  if (device->alloc(device, &other, &block) != AB_OK) return;
  newest = block;
  if (below(2)) device->host(device, block);
  if (below(2)) device->free(device, block);
}

static int create(ab_device *given, const char *params, void **self) {
  unsigned long long seed;
  if (sscanf(params, "seed=%llu,wild=%d", &seed, &wild) != 2) return AB_ERROR;
  device = given, state = seed, newest = 0;
  meddle(&(ab_request){.nbytes = device->capacity % 1000, .alignment = 1});
  return AB_OK;
}

static int alloc(void *self, const ab_request *request, ab_placement *placement) {
  meddle(request);
  int status = device->alloc(device, request, &placement->cookie);
  if (status != AB_OK && below(2)) device->explain(device, "in its own words");
  if (status != AB_OK) return status;
  newest = placement->cookie;
  placement->block = wild && !below(20) ? below(newest + 2) : newest;
  placement->offset = wild && !below(20) ? UINT64_MAX >> below(64) : 0;
  placement->nbytes = request->nbytes;
  if (below(2)) {
    placement->block = AB_BY_ADDRESS;
    placement->offset = (uintptr_t)device->host(device, newest) + (wild && !below(9)) * below(9999);
  }
  return AB_OK;
}

static void release(void *self, const ab_placement *placement) {
  if (below(4)) device->free(device, placement->cookie);
}

static void trim(void *self) { meddle(&(ab_request){.alignment = 1}); }

static void destroy(void *self) { device->free(device, newest); }

const ab_policy *allocbench_policy(void) {
  static const ab_policy policy = {AB_ABI, create, alloc, release, trim, destroy};
  return &policy;
}
