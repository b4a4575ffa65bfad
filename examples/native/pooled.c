/* The built-in `pooled`, in C: round up to pages, and reuse only an idle block of that size.
 *
 *   allocbench compare -a pooled -a examples/native/pooled.c:page_size=4096 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocbench.h"

/* The idle blocks of one size, scope and image shape. */
typedef struct {
  uint64_t nbytes;
  uint32_t scope, width, height, format;
  uint64_t *idle;
  size_t count, room;
} bin;

typedef struct {
  ab_device *device;
  uint64_t page_size;
  bin *bins;       /* in the order of first use; a placement's cookie is an index */
  uint32_t *slots; /* a hash table of 1 + index, at most half full */
  size_t count, room;
} pool;

static void *grown(void *items, size_t nbytes) {
  if (!(items = realloc(items, nbytes))) abort();
  return items;
}

static uint32_t *slot_for(const pool *self, const bin *key) {
  uint64_t hash = (key->nbytes + key->width) * 0x9E3779B97F4A7C15u;
  for (size_t at = hash >> 32;; at++) {
    uint32_t *slot = &self->slots[at & (2 * self->room - 1)];
    if (!*slot) return slot;
    const bin *found = &self->bins[*slot - 1];
    if (found->nbytes == key->nbytes && found->scope == key->scope && found->width == key->width &&
        found->height == key->height && found->format == key->format)
      return slot;
  }
}

static void make_room(pool *self) {
  self->room = self->room ? 2 * self->room : 64;
  self->bins = grown(self->bins, self->room * sizeof *self->bins);
  self->slots = grown(self->slots, 2 * self->room * sizeof *self->slots);
  memset(self->slots, 0, 2 * self->room * sizeof *self->slots);
  for (size_t index = 0; index < self->count; index++)
    *slot_for(self, &self->bins[index]) = index + 1;
}

static size_t bin_for(pool *self, const ab_request *wanted) {
  bin key = {wanted->nbytes, wanted->scope, wanted->width, wanted->height, wanted->format};
  if (self->count == self->room) make_room(self);
  uint32_t *slot = slot_for(self, &key);
  if (!*slot) {
    self->bins[self->count] = key;
    *slot = ++self->count;
  }
  return *slot - 1;
}

static void pool_trim(void *handle) {
  pool *self = handle;
  for (bin *each = self->bins; each < self->bins + self->count; each++)
    while (each->count) self->device->free(self->device, each->idle[--each->count]);
}

static int pool_alloc(void *handle, const ab_request *request, ab_placement *placement) {
  pool *self = handle;
  ab_request wanted = *request;
  uint64_t page = self->page_size;
  if (!wanted.width) wanted.nbytes += (page - wanted.nbytes % page) % page;
  size_t index = bin_for(self, &wanted);
  bin *own = &self->bins[index];
  *placement = (ab_placement){.nbytes = wanted.nbytes, .cookie = index};
  if (own->count) {
    placement->block = own->idle[--own->count];
    return AB_OK;
  }
  int status = self->device->alloc(self->device, &wanted, &placement->block);
  if (status != AB_OOM) return status;
  pool_trim(self);
  return self->device->alloc(self->device, &wanted, &placement->block);
}

static void pool_free(void *handle, const ab_placement *placement) {
  bin *own = &((pool *)handle)->bins[placement->cookie];
  if (own->count == own->room) {
    own->room = own->room ? 2 * own->room : 4;
    own->idle = grown(own->idle, own->room * sizeof *own->idle);
  }
  own->idle[own->count++] = placement->block;
}

static int pool_create(ab_device *device, const char *params, void **handle) {
  unsigned long long page_size = 4096;
  char more;
  if (*params && (sscanf(params, "page_size=%llu%c", &page_size, &more) != 1 || !page_size)) {
    device->explain(device, "the one setting is page_size, of 1 or more");
    return AB_ERROR;
  }
  pool *self = *handle = grown(NULL, sizeof *self);
  *self = (pool){.device = device, .page_size = page_size};
  return AB_OK;
}

static void pool_destroy(void *handle) {
  pool *self = handle;
  for (size_t index = 0; index < self->count; index++) free(self->bins[index].idle);
  free(self->bins);
  free(self->slots);
  free(self);
}

const ab_policy *allocbench_policy(void) {
  static const ab_policy policy = {AB_ABI,    pool_create, pool_alloc,
                                   pool_free, pool_trim,   pool_destroy};
  return &policy;
}
