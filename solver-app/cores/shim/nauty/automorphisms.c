// Graph automorphisms from an unmodified nauty, in a search that its caller can end.

#include "nausparse.h"

#include <stdbool.h>

// Each level holds a set of all the vertices.
enum { MAX_LEVELS = 1000 };

// Mirrors `RawSearch` in src/nauty.rs.
typedef struct covey_search {
  void *context;
  void (*found)(void *context, const int *permutation, size_t size);
  bool (*goes_on)(void *context);
} covey_search;

static _Thread_local const covey_search *search;
static _Thread_local volatile int is_ended;

// nauty reads a global flag at every node. build.rs turns that into a call of this function.
volatile int *covey_nauty_kill_request(void) {
  is_ended = is_ended || !search->goes_on(search->context);
  return &is_ended;
}

static void handle_generator(int count, int *permutation, int *orbits, int orbit_count, int fixed, int size) {
  search->found(search->context, permutation, size);
}

static void handle_node(graph *g, int *lab, int *ptn, int level, int cells, int target, int code, int m, int n) {
  is_ended = is_ended || level > MAX_LEVELS;
}

// `order` lists the vertices by colour, and `continues` is 0 at the last of each colour. Both are overwritten.
void covey_automorphisms(int vertices, size_t *starts, int *degrees, int *neighbours, size_t edges, int *order,
                         int *continues, int *orbits, const covey_search *caller) {
  sparsegraph g = {.nv = vertices, .nde = edges, .v = starts, .d = degrees, .e = neighbours};
  g.vlen = g.dlen = vertices, g.elen = edges;
  DEFAULTOPTIONS_SPARSEGRAPH(options);
  options.defaultptn = FALSE;
  options.userautomproc = handle_generator;
  options.usernodeproc = handle_node;
  // Choosing the best cell takes quadratic time in the number of cells.
  options.tc_level = 0;
  statsblk statistics;
  search = caller, is_ended = false;
  sparsenauty(&g, order, continues, orbits, &options, &statistics, NULL);
  nauty_freedyn();
  nautil_freedyn();
  nausparse_freedyn();
}
