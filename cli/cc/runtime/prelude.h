/* What translated code calls. It stands before preprocessed text, so it can have no macros and no includes. */

/* One argument of a marked call, or its result. A value is an input of its own size. */
struct __covey_argument {
  const volatile void *start;
  unsigned long long input_bytes, output_bytes;
  /* The size of an element, which a task for another platform compares with its own. */
  unsigned long long unit;
  enum { __covey_may_read, __covey_only_writes, __covey_overwrites } use;
};

/* The memory of a local variable. A jump may skip its initialiser, which `self` then shows. */
struct __covey_local {
  struct __covey_local *self;
  const volatile void *start;
  unsigned long long bytes;
};

/* For each page of memory, by a hash: how many unread outputs touch it. */
extern unsigned __covey_pages[1 << 16];

void __covey_call(const char *site, unsigned count, const struct __covey_argument *arguments);
void __covey_wait(const volatile void *start, unsigned long long bytes);
void __covey_wait_for_all(void);
void __covey_wait_at_exit(char *unused);
void __covey_track(struct __covey_local *local, const volatile void *start, unsigned long long bytes);
void __covey_untrack(struct __covey_local *local);
void *__covey_allocate(unsigned long long bytes);
void __covey_expect_unit(unsigned argument, unsigned long long unit);

static __inline__ __attribute__((always_inline, unused)) void __covey_access(const volatile void *start,
                                                                             unsigned long long bytes) {
  unsigned long first = (unsigned long)start >> 12, last = ((unsigned long)start + bytes - 1) >> 12;
  if (__builtin_expect(first != last || __covey_pages[first & 0xffff], 0)) __covey_wait(start, bytes);
}

/* Takes what __builtin_classify_type says. A pointer, a struct or a union can lead to any output. */
static __inline__ __attribute__((always_inline, unused)) void __covey_pass(int type_class) {
  if (type_class == 5 || type_class > 9) __covey_wait_for_all();
}

/* These wait only for the memory that the C library's function of the same name would use. */
void __covey_free(void *block);
void *__covey_memcpy(void *to, const void *from, unsigned long bytes);
void *__covey_memmove(void *to, const void *from, unsigned long bytes);
void *__covey_memset(void *to, int value, unsigned long bytes);
int __covey_memcmp(const void *one, const void *other, unsigned long bytes);
unsigned long __covey_fread(void *to, unsigned long size, unsigned long count, void *file);
unsigned long __covey_fwrite(const void *from, unsigned long size, unsigned long count, void *file);
