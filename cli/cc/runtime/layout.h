/* A task's standard input is a header, the site's name, the regions, the places, the content of the regions that are
   sent, and perhaps that of the optional ones. Its standard output is its outputs, in the order of the arguments. */
#include <stdint.h>

struct header {
  uint64_t site_bytes, regions, arguments;
};

/* Arguments that overlap are in one region, so that they overlap in the task too. */
struct region {
  uint64_t bytes, address, content;
};

/* An optional region is an output that the task should write whole. If it may not have, it prints nothing, and runs
   again with the content. */
enum { SENT, OPTIONAL, ABSENT };

struct place {
  uint64_t region, offset, output_bytes, unit;
};

/* The region of a null pointer. */
#define NO_REGION UINT64_MAX
