/* Runs one marked call, in a task. The list of the program's call sites is in sites.h. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layout.h"
#include "prelude.h"

#define SITE(name, function) void function(void **);
#include "sites.h"
#undef SITE

static const struct site {
  const char *name;
  void (*run)(void **);
} sites[] = {
#define SITE(name, function) {name, function},
#include "sites.h"
    {NULL, NULL}};

/* The bytes on each side of a region, which show a write beyond it. A region also keeps its alignment to this. */
#define MARGIN 64
/* Fills the memory that has no content. */
static const uint32_t UNWRITTEN = 0x7fa5c3e1;

static struct place *places;

static _Noreturn void fail(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vfprintf(stderr, format, values);
  va_end(values);
  fputc('\n', stderr);
  _Exit(1);
}

static void *allocate(uint64_t bytes) {
  void *block = bytes < SIZE_MAX / 2 ? aligned_alloc(MARGIN, (bytes / MARGIN + 1) * MARGIN) : NULL;
  if (!block) fail("there is no memory for its arguments");
  return block;
}

static void *receive(void *to, uint64_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) fail("its input is cut short");
  return to;
}

void __covey_expect_unit(unsigned argument, unsigned long long unit) {
  if (places[argument].unit != unit)
    fail("the type of argument %u, or of the result, has %llu bytes in the program and %llu in WebAssembly: use a type "
         "such as int64_t",
         argument + 1, (unsigned long long)places[argument].unit, unit);
}

/* A region in the task's memory, and a copy of it from before the call. */
struct buffer {
  unsigned char *block, *start, *before;
  uint64_t block_bytes;
};

static struct buffer make_buffer(struct region region) {
  uint64_t lead = MARGIN + region.address % MARGIN, bytes = lead + region.bytes + MARGIN;
  unsigned char *block = allocate(bytes);
  for (uint64_t at = 0; at < bytes; at += sizeof UNWRITTEN) memcpy(block + at, &UNWRITTEN, sizeof UNWRITTEN);
  return (struct buffer){block, block + lead, allocate(bytes), bytes};
}

static int may_be_unwritten(const unsigned char *start, uint64_t bytes) {
  for (uint64_t at = 0; at + sizeof UNWRITTEN <= bytes; at += sizeof UNWRITTEN)
    if (!memcmp(start + at, &UNWRITTEN, sizeof UNWRITTEN)) return 1;
  return 0;
}

static _Noreturn void run_call(void) {
  struct header header;
  receive(&header, sizeof header);
  char *name = receive(allocate(header.site_bytes), header.site_bytes);
  name[header.site_bytes] = 0;
  const struct site *site = sites;
  while (site->name && strcmp(site->name, name)) site++;
  if (!site->name) fail("the build for this platform lacks the call");
  struct region *regions = receive(allocate(header.regions * sizeof *regions), header.regions * sizeof *regions);
  places = receive(allocate(header.arguments * sizeof *places), header.arguments * sizeof *places);

  struct buffer *buffers = allocate(header.regions * sizeof *buffers);
  for (uint64_t r = 0; r < header.regions; r++) {
    buffers[r] = make_buffer(regions[r]);
    if (regions[r].content == SENT) receive(buffers[r].start, regions[r].bytes);
  }
  int has_optional = ungetc(getchar(), stdin) != EOF;
  for (uint64_t r = 0; r < header.regions; r++) {
    if (regions[r].content == OPTIONAL && has_optional) receive(buffers[r].start, regions[r].bytes);
    memcpy(buffers[r].before, buffers[r].block, buffers[r].block_bytes);
  }
  void **arguments = allocate(header.arguments * sizeof *arguments);
  for (uint64_t a = 0; a < header.arguments; a++)
    arguments[a] = places[a].region == NO_REGION ? NULL : buffers[places[a].region].start + places[a].offset;

  /* For a function that returns a pointer, it replaces the last argument by that. */
  site->run(arguments);

  for (uint64_t a = 0; a < header.arguments; a++) {
    if (places[a].region == NO_REGION) continue;
    struct buffer buffer = buffers[places[a].region];
    unsigned char *output = buffer.start + places[a].offset;
    if (arguments[a] != output) {
      if (!arguments[a]) fail("it returned a null pointer");
      for (uint64_t r = 0; r < header.regions; r++)
        if ((uintptr_t)arguments[a] - (uintptr_t)buffers[r].block < buffers[r].block_bytes)
          fail("it returned a pointer into an argument: list that as the output, and do not assign the result");
      memcpy(output, arguments[a], places[a].output_bytes);
    }
    memcpy(buffer.before + (output - buffer.block), output, places[a].output_bytes);
  }
  for (uint64_t a = 0; a < header.arguments; a++) {
    if (places[a].region == NO_REGION) continue;
    struct buffer buffer = buffers[places[a].region];
    if (memcmp(buffer.before, buffer.block, buffer.block_bytes))
      fail("it wrote to argument %llu outside of the pragma's outputs", (unsigned long long)a + 1);
  }
  for (uint64_t r = 0; r < header.regions; r++)
    if (regions[r].content == OPTIONAL && !has_optional && may_be_unwritten(buffers[r].start, regions[r].bytes)) _Exit(0);
  for (uint64_t a = 0; a < header.arguments; a++)
    if (places[a].output_bytes) fwrite(buffers[places[a].region].start + places[a].offset, 1, places[a].output_bytes, stdout);
  if (fflush(stdout) || ferror(stdout)) fail("it cannot print its outputs");
  _Exit(0);
}

#ifdef __wasi__
int main(void) { run_call(); }

/* Code that is not linked names these. */
unsigned __covey_pages[1 << 16];
#else
/* A native task is the program itself, which never gets to its own constructors or to main. */
__attribute__((constructor(101))) static void run_if_task(void) {
  if (getenv("COVEY_MARKED_CALL")) run_call();
}
#endif
