/* Hands a program's marked calls to `covey`, and keeps track of the memory whose content is a task's output.

   An output is written into memory only when the program is about to use that memory. So a later call can replace an
   output that nothing has read, and an input is sent as bytes and as references to outputs, without any wait.

   A program may have its own `send`, `access` or `fork`, so those are called by their numbers. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "layout.h"
#include "prelude.h"
/* It defines PROTOCOL and COVEY, and with WebAssembly MODULE. */
#include "settings.h"

#ifdef MODULE
__asm__(".pushsection .rodata\n__covey_module:\n.incbin \"" MODULE "\"\n__covey_module_end:\n.popsection");
extern const char __covey_module[], __covey_module_end[];
#endif

/* The requests that wire.rs reads. */
enum { CALL = 1, READ, RELEASE, FINISH };

struct result {
  uint64_t call, parts;
};

/* Memory whose content is a part of a call's result. No two overlap. */
struct part {
  uintptr_t start, end;
  struct result *result;
  uint64_t offset;
};

unsigned __covey_pages[1 << 16];
static void *parts;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int link_to_covey = -1;
static pid_t owner;
static uint64_t calls;
static char unsent[1 << 16];
static size_t unsent_bytes;

/* Returns once `covey` has ended. */
static void hang_up(void) {
  char rest[256];
  syscall(SYS_shutdown, link_to_covey, SHUT_WR);
  for (long received; (received = syscall(SYS_recvfrom, link_to_covey, rest, sizeof rest, 0, NULL, NULL));)
    if (received < 0 && errno != EINTR) break;
  syscall(SYS_close, link_to_covey);
  link_to_covey = -1, owner = 0;
}

/* Without a reason, `covey` has ended and has said why. */
static _Noreturn void fail(const char *reason) {
  if (reason) fprintf(stderr, "error: %s\n", reason);
  fflush(NULL);
  if (owner == getpid()) hang_up();
  _exit(1);
}

void *__covey_allocate(unsigned long long bytes) {
  void *block = malloc(bytes ? bytes : 1);
  if (!block) fail("there is no memory for a marked call");
  return block;
}

static void send_now(const char *data, size_t bytes) {
  while (bytes) {
    ssize_t sent = syscall(SYS_sendto, link_to_covey, data, bytes, MSG_NOSIGNAL, NULL, 0);
    if (sent < 0 && errno != EINTR) fail(NULL);
    if (sent > 0) data += sent, bytes -= sent;
  }
}

static void flush(void) {
  send_now(unsent, unsent_bytes);
  unsent_bytes = 0;
}

static void put(const void *data, size_t bytes) {
  if (bytes > sizeof unsent - unsent_bytes) flush();
  if (bytes > sizeof unsent) {
    send_now(data, bytes);
  } else {
    memcpy(unsent + unsent_bytes, data, bytes);
    unsent_bytes += bytes;
  }
}

static void put_numbers(uint64_t a, uint64_t b, uint64_t c, uint64_t d) { put((uint64_t[]){a, b, c, d}, 4 * sizeof a); }

static void receive(char *data, size_t bytes) {
  flush();
  while (bytes) {
    ssize_t received = syscall(SYS_recvfrom, link_to_covey, data, bytes, 0, NULL, NULL);
    if (received == 0 || (received < 0 && errno != EINTR)) fail(NULL);
    if (received > 0) data += received, bytes -= received;
  }
}

/* A call that crashes must fail the program, even if nothing reads its outputs. */
static void finish(void) {
  if (owner != getpid()) return;
  __covey_wait_for_all();
  pthread_mutex_lock(&lock);
  put_numbers(FINISH, 0, 0, 0);
  receive(&(char){0}, 1);
  hang_up();
  pthread_mutex_unlock(&lock);
}

/* It is no child of the program, which may wait for all of those. */
static int spawn(char **words, int input) {
  posix_spawn_file_actions_t actions;
  if (posix_spawn_file_actions_init(&actions) || posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) ||
      posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0))
    return 1;
  long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (!child) _exit(posix_spawnp(&(pid_t){0}, words[0], &actions, NULL, words, environ));
  posix_spawn_file_actions_destroy(&actions);
  int status = child < 0;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {}
  return status;
}

static void start_covey(void) {
  if (link_to_covey >= 0) syscall(SYS_close, link_to_covey);
  char program[64], *path = getenv("COVEY_PROGRAM");
  snprintf(program, sizeof program, "/proc/%d/exe", getpid());
  if (!path) path = syscall(SYS_faccessat, AT_FDCWD, COVEY, X_OK) ? "covey" : COVEY;
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
      spawn((char *[]){path, "marked-calls", "--protocol", PROTOCOL, program, NULL}, ends[1])) {
    fprintf(stderr, "error: cannot start %s: put covey on PATH, or give its path in COVEY_PROGRAM\n", path);
    fail(NULL);
  }
  syscall(SYS_close, ends[1]);
  link_to_covey = ends[0], owner = getpid(), calls = unsent_bytes = 0;
  atexit(finish);
#ifdef MODULE
  put_numbers(__covey_module_end - __covey_module, 0, 0, 0);
  put(__covey_module, __covey_module_end - __covey_module);
#else
  put_numbers(0, 0, 0, 0);
#endif
}

/* Parts that overlap count as equal. */
static int compare(const void *one, const void *other) {
  const struct part *a = one, *b = other;
  return a->end <= b->start ? -1 : b->end <= a->start;
}

static struct part *find(uintptr_t start, uintptr_t end) {
  struct part **found = start < end ? tfind(&(struct part){.start = start, .end = end}, &parts, compare) : NULL;
  return found ? *found : NULL;
}

static void count_pages(const struct part *part, int change) {
  for (uintptr_t page = part->start >> 12; page <= (part->end - 1) >> 12; page++) __covey_pages[page & 0xffff] += change;
}

static void add(struct part part) {
  if (part.start >= part.end) return;
  if (!tsearch(memcpy(__covey_allocate(sizeof part), &part, sizeof part), &parts, compare)) fail("there is no memory for a marked call");
  count_pages(&part, 1);
  part.result->parts++;
}

static void release(struct result *result) {
  if (--result->parts) return;
  put_numbers(RELEASE, result->call, 0, 0);
  free(result);
}

/* The memory is to have other content, or is the program's no longer. */
static void forget(uintptr_t start, uintptr_t end) {
  for (struct part *found; (found = find(start, end));) {
    struct part part = *found;
    tdelete(found, &parts, compare);
    free(found);
    count_pages(&part, -1);
    add((struct part){part.start, start, part.result, part.offset});
    add((struct part){end, part.end, part.result, part.offset + (end - part.start)});
    release(part.result);
  }
}

/* Returns errno, which the program may be about to read. */
static int enter(void) {
  int error = errno;
  pthread_mutex_lock(&lock);
  return error;
}

static void leave(int error) {
  pthread_mutex_unlock(&lock);
  errno = error;
}

static void forget_now(const volatile void *start, uint64_t bytes) {
  if (!parts) return;
  int error = enter();
  forget((uintptr_t)start, (uintptr_t)start + bytes);
  leave(error);
}

void __covey_wait(const volatile void *start, unsigned long long bytes) {
  if (!parts) return;
  int error = enter();
  for (struct part *part; (part = find((uintptr_t)start, (uintptr_t)start + bytes));) {
    put_numbers(READ, part->result->call, part->offset, part->end - part->start);
    receive((char *)part->start, part->end - part->start);
    forget(part->start, part->end);
  }
  leave(error);
}

void __covey_wait_for_all(void) { __covey_wait(NULL, UINTPTR_MAX); }

void __covey_wait_at_exit(char *unused) {
  (void)unused;
  __covey_wait_for_all();
}

void __covey_track(struct __covey_local *local, const volatile void *start, unsigned long long bytes) {
  /* A jump backwards has declared the variable anew. */
  __covey_untrack(local);
  *local = (struct __covey_local){local, start, bytes};
}

void __covey_untrack(struct __covey_local *local) {
  if (local->self == local) forget_now(local->start, local->bytes);
  local->self = NULL;
}

void __covey_free(void *block) {
  forget_now(block, malloc_usable_size(block));
  free(block);
}

void *__covey_memmove(void *to, const void *from, unsigned long bytes) {
  __covey_wait(from, bytes);
  forget_now(to, bytes);
  return memmove(to, from, bytes);
}

void *__covey_memcpy(void *to, const void *from, unsigned long bytes) { return __covey_memmove(to, from, bytes); }

void *__covey_memset(void *to, int value, unsigned long bytes) {
  forget_now(to, bytes);
  return memset(to, value, bytes);
}

int __covey_memcmp(const void *one, const void *other, unsigned long bytes) {
  __covey_wait(one, bytes);
  __covey_wait(other, bytes);
  return memcmp(one, other, bytes);
}

unsigned long __covey_fread(void *to, unsigned long size, unsigned long count, void *file) {
  __covey_wait(to, size * count);
  return fread(to, size, count, file);
}

unsigned long __covey_fwrite(const void *from, unsigned long size, unsigned long count, void *file) {
  __covey_wait(from, size * count);
  return fwrite(from, size, count, file);
}

static void put_bytes(const void *data, uint64_t bytes, int is_optional) {
  if (!bytes) return;
  put_numbers(bytes, is_optional, 0, 0);
  put(data, bytes);
}

static void put_memory(uintptr_t start, uintptr_t end, int is_optional) {
  const struct part *part = find(start, end);
  if (!part) {
    put_bytes((void *)start, end - start, is_optional);
    return;
  }
  uintptr_t from = part->start > start ? part->start : start, to = part->end < end ? part->end : end;
  put_memory(start, from, is_optional);
  put_numbers(to - from, is_optional, part->result->call + 1, part->offset + (from - part->start));
  put_memory(to, end, is_optional);
}

static uint64_t length(struct __covey_argument argument) {
  return argument.input_bytes > argument.output_bytes ? argument.input_bytes : argument.output_bytes;
}

/* Returns how many regions the arguments make. */
static unsigned lay_out(unsigned count, const struct __covey_argument *arguments, struct region *regions, struct place *places) {
  unsigned order[count + 1], made = 0;
  for (unsigned a = 0, at; a < count; order[at] = a++)
    for (at = a; at && (uintptr_t)arguments[order[at - 1]].start > (uintptr_t)arguments[a].start; at--) order[at] = order[at - 1];
  for (unsigned at = 0; at < count; at++) {
    struct __covey_argument argument = arguments[order[at]];
    uintptr_t start = (uintptr_t)argument.start, end = start + length(argument);
    places[order[at]] = (struct place){NO_REGION, 0, 0, argument.unit};
    if (!start) continue;
    /* An empty buffer at the end of another is where that one ends. */
    if (made && start < regions[made - 1].address + regions[made - 1].bytes + (start == end)) {
      struct region *region = &regions[made - 1];
      region->content = SENT;
      if (end - region->address > region->bytes) region->bytes = end - region->address;
    } else {
      int is_renamed = argument.use == __covey_only_writes && !argument.input_bytes && argument.unit % 4 == 0 &&
                       start % 4 == 0 && find(start, end);
      regions[made++] = (struct region){end - start, start, argument.use == __covey_overwrites ? ABSENT : is_renamed ? OPTIONAL : SENT};
    }
    places[order[at]] = (struct place){made - 1, start - regions[made - 1].address, argument.output_bytes, argument.unit};
  }
  return made;
}

void __covey_call(const char *site, unsigned count, const struct __covey_argument *arguments) {
  int error = enter();
  for (unsigned a = 0; a < count; a++)
    if (length(arguments[a]) > MAX_BUFFER_BYTES) {
      fprintf(stderr, "error: %s: the size of argument %u is negative, or passes the limit of %llu MiB\n", site, a + 1,
              MAX_BUFFER_BYTES >> 20);
      fail(NULL);
    }
  if (owner != getpid()) start_covey();
  struct region regions[count + 1];
  struct place places[count + 1];
  struct header header = {strlen(site), lay_out(count, arguments, regions, places), count};
  uint64_t result_bytes = 0;
  for (unsigned a = 0; a < count; a++) result_bytes += places[a].output_bytes;

  put_numbers(CALL, header.site_bytes, result_bytes, 0);
  put(site, header.site_bytes);
  put_bytes(&header, sizeof header, 0);
  put_bytes(site, header.site_bytes, 0);
  put_bytes(regions, header.regions * sizeof *regions, 0);
  put_bytes(places, count * sizeof *places, 0);
  for (uint64_t content = SENT; content <= OPTIONAL; content++)
    for (struct region *region = regions; region < regions + header.regions; region++)
      if (region->content == content) put_memory(region->address, region->address + region->bytes, content == OPTIONAL);
  put_numbers(0, 0, 0, 0);

  struct result *result = __covey_allocate(sizeof *result);
  *result = (struct result){calls++, 1};
  for (uint64_t a = 0, offset = 0; a < count; offset += places[a++].output_bytes) {
    uintptr_t start = (uintptr_t)arguments[a].start;
    forget(start, start + places[a].output_bytes);
    add((struct part){start, start + places[a].output_bytes, result, offset});
  }
  release(result);
  flush();
  leave(error);
}
