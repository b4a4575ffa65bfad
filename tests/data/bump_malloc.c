/* A malloc that never reuses memory. Certain sizes make it misbehave. */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { CRASHES = 1001, HANGS = 1002, IS_REFUSED = 1003, IS_MISALIGNED = 1004, IS_RESIDENT = 65537 };

static char heap[64 << 20], warm[IS_RESIDENT];
static size_t used;

__attribute__((constructor)) static void warm_up(void) {
  for (size_t byte = 0; byte < sizeof warm; byte++) ((volatile char *)warm)[byte] = 1;
}

static void *take(size_t alignment, size_t nbytes) {
  if (nbytes == CRASHES && write(2, "bad size\n", 9)) abort();
  while (nbytes == HANGS) pause();
  if (nbytes == IS_RESIDENT) return warm;
  if (nbytes == IS_REFUSED || nbytes + alignment >= sizeof heap - used) return NULL;
  char *address = (char *)(((uintptr_t)heap + used + alignment - 1) & -alignment);
  used = address + nbytes - heap;
  return address + (nbytes == IS_MISALIGNED);
}

void *malloc(size_t nbytes) { return take(16, nbytes); }

int posix_memalign(void **address, size_t alignment, size_t nbytes) {
  return !(*address = take(alignment, nbytes));
}

void free(void *address) {}
