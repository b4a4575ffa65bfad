/* Gives each request its own block, but for the fault that its one setting names. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "allocbench.h"

static ab_device *device;
static const char *fault;
static uint64_t live, first, lives;

static int is(const char *name) { return !strcmp(fault, name); }

static int create(ab_device *given, const char *params, void **self) {
  device = given, fault = *params ? strchr(params, '=') + 1 : "", live = first = 0;
  if (is("create") || (is("again") && lives++)) abort();
  return AB_OK;
}

static int alloc(void *self, const ab_request *request, ab_placement *placement) {
  int third = ++live == 3;
  if (third && is("segfault")) *(volatile int *)self = 0;
  if (third && is("exit")) exit(0);
  if (third && is("status")) return 77;
  while (third && is("hang")) pause();
  assert(!(third && is("assert")));
  *placement = (ab_placement){first, 0, request->nbytes, 0};
  if (third && is("overlap")) return AB_OK;
  int status = device->alloc(device, request, &placement->block);
  placement->cookie = first = placement->block;
  return status;
}

static void release(void *self, const ab_placement *placement) {
  live--;
  if (placement->cookie) device->free(device, placement->cookie);
}

static void destroy(void *self) {
  if (is("destroy")) abort();
}

#ifndef ABI
#define ABI AB_ABI
#endif

const ab_policy *allocbench_policy(void) {
  static const ab_policy policy = {ABI, create, alloc, release, NULL, destroy};
  return &policy;
}
