// How a core reaches its Rust owner during search. Mirrors `RawPort` in src/port.rs.
// Every call is made on the thread that called solve.
#ifndef COVEY_PORT_H
#define COVEY_PORT_H

#include <stdbool.h>
#include <stdint.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { COVEY_MAX_LEMMA = 64 };
enum { COVEY_CONTINUE = 0, COVEY_IMPORT = 1, COVEY_STOP = 2, COVEY_REDUCE = 3, COVEY_PURGE = 4 };

// Freed memory stays with the process until the allocator is told to return it.
static inline void covey_return_memory(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

// A stack that shrank keeps the pages beyond its end. This gives them back, and is written in Rust.
void covey_release_pages(void *end, void *allocated);

// Mirrors `Progress` in src/port.rs.
typedef struct covey_progress {
  uint64_t conflicts, dropped, used, variables, clauses, propagations, ticks;
} covey_progress;

typedef struct covey_port {
  void *context;
  bool (*wants)(void *context, unsigned size);
  void (*learnt)(void *context, const int *literals, unsigned size);
  int (*poll)(void *context, const covey_progress *progress);
  // Null when there are no more. The literals are of distinct variables, and last until the next call.
  const int *(*next)(void *context, unsigned *size);
} covey_port;

enum { COVEY_PRIVATE = 0, COVEY_SHARED = 1, COVEY_CONCLUDED = 2, COVEY_IMPORTED = 3, COVEY_DELETED = 4 };

// Where CaDiCaL writes its proof. Mirrors `RawTrace` in src/trace.rs.
typedef struct covey_trace {
  void *context;
  void (*step)(void *context, int event, int64_t id, const int *literals, size_t size, const int64_t *hints,
               size_t count);
} covey_trace;

#endif
