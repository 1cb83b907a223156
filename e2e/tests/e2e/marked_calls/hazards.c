/* Each part would print something else if a task's output arrived too early, too late, or in the wrong place. */
#include <assert.h>
#include <complex.h>
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifndef __wasi__
#include <sys/wait.h>
#endif

#define COUNT 10
#define TIMES(a, b) ((a) * (b))
typedef int row[COUNT];
typedef struct { int low : 4, high : 12; int values[3]; } record;

static void fill(int *out, int count, int start) { for (int i = 0; i < count; i++) out[i] = start + i; }
static void fill_even(int *out, int count) { for (int i = 0; i < count; i += 2) out[i] = -i; }
static void accumulate(const int *in, int *total, int count) { for (int i = 0; i < count; i++) total[i] += in[i]; }
static void shift(const int *from, int *to, int count) { for (int i = 0; i < count; i++) to[i] = from[i] + 1; }
static int64_t sum(const int values[], int count) { int64_t s = 0; while (count--) s += *values++; return s; }
static record make(int seed, const char *name, const int *absent) { return (record){seed, toupper(*name), {!absent, 2, (int)strlen(name)}}; }
static void scale(int n, double m[n][n], double by) { for (int i = 0; i < n * n; i++) m[i / n][i % n] *= by; }
static int last(row *rows, int count) { return rows[count - 1][COUNT - 1]; }
static int byte_at(const void *bytes, int at) { return ((const char *)bytes)[at]; }
static void greet(char *text) { assert(text); snprintf(text, 8, "caf\xe9"); }

int *matrix_addition(int *table1, int length1, int *table2, int length2) {
  int *table3 = malloc(length1 * sizeof(int));
  for (int i = 0; i < length1; i++) table3[i] = table1[i] + table2[i % length2];
  return table3;
}

static int fibonacci(int n) {
  int a = n, b = 0;
  if (n > 1)
#pragma mCluster
    a = fibonacci(n - 1);
  else
    return n;
  b = fibonacci(n - 2);
  return a + b;
}

static void show(const char *name, const int *values, int count) {
  printf("%s:", name);
  for (int i = 0; i < count; i++) printf(" %d", values[i]);
  putchar('\n');
}

static int first_of(int count, ...) {
  va_list rest;
  va_start(rest, count);
  int value = *va_arg(rest, int *);
  va_end(rest);
  return value;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static int unread(int is_marked) {
  int local[COUNT] = {7};
  if (!is_marked) goto done;
  int other[2];
#pragma mCluster output(int *local)
  fill(local, COUNT, 100);
  (void)other;
  return 0;
done:
  return local[0];
}

static char *greeting(char *text) {
#pragma mCluster output(char *text, 8)
  greet(text);
  return text;
}

static int between(const int *begin, const int *end) { return (int)(end - begin) + end[-1]; }
static int initial(const uint8_t *text) { return text[0] + text[2]; }
static int twice(int x) { return 2 * x; }
static int negated(int x) { return -x; }
#define BOTH(x, y) _Pragma("mCluster") x = twice(4); _Pragma("mCluster") y = negated(4);

static int compute(int *result) {
#pragma mCluster output(int *result, 1)
  fill(result, 1, 60);
  return 0;
}

int64_t total;
int send, recv;

int main(void) {
#ifndef __wasi__
  FILE *reader = popen("cat > /dev/null", "w");
#endif
  row a, b = {0};
  int table1[COUNT], table2[COUNT], *table3;
  fill(table1, COUNT, 1), fill(table2, COUNT, 50);
  #pragma mCluster input(int * table1,10,int *table2,10) output ( int * table3, 10)
  table3 = matrix_addition ( table1,10,table2,10);
  table1[0] = 999;
  show("returned", table3, COUNT);

#pragma mCluster output(int *a) // The size is the array's.
  fill(a, COUNT, 1);
#pragma mCluster input(int *a, COUNT) \
                 output(int *b, COUNT)
  accumulate(a, b, COUNT);
#pragma mCluster output(int *out, COUNT)
  fill(a, COUNT, 20);
#pragma mCluster input(int *a, COUNT, int count) output(int *b, COUNT)
  accumulate(a, b, COUNT);
#pragma mCluster output(int *a)
  fill_even(a, COUNT);
#pragma mCluster input(int *a, 5) output(int *a, 5)
  shift(a, a, 5);
#pragma mCluster input(int *from, 4) output(int *to, 4)
  shift(b + 1, b + 2, 4);
  a[9] = 5;
  show("a", a, COUNT), show("b", b, COUNT);

  int count = 0;
#pragma mCluster
  count = fibonacci(5);
#pragma mCluster input(int *b, count * 2)
  total = sum(b, TIMES(count, 2));
  int lengths[count];
  printf("%d %d\n", (int)total, (int)(sizeof lengths / sizeof *lengths));

  record r, *p = &r;
#pragma mCluster
  r = make(3, "name", NULL);
  printf("%d %d %d %d\n", p->high, r.low, r.values[0], (int)offsetof(record, values));

  int n = 2;
  double m[n][n];
  m[0][0] = m[0][1] = m[1][0] = m[1][1] = creal(1.5 + 2 * I);
#pragma mCluster input(double *m) output(double *m)
  scale(n, m, 3);
#pragma mCluster input(double *m, n * n) output(double *m, n * n)
  scale(n, m, 5);
  printf("%g\n", m[1][1]);

  row table[2] = {[1][COUNT - 1] = 7};
  int found[3];
#pragma mCluster input(row *table, 2)
  found[0] = last(table, 2);
#pragma mCluster input(unsigned *table, 2 * COUNT)
  found[1] = last(table, 2);
#pragma mCluster input(int *table, 2 * COUNT)
  found[2] = byte_at(table, sizeof table - sizeof(int));
  printf("%d %d %d\n", found[0], found[1], found[2]);

  printf("%d\n", unread(1) + unread(0));
  for (int round = 0; round < 3; round++) {
    int *block = calloc(COUNT, sizeof *block), own = round;
    printf("%d %d\n", block[3], own);
#pragma mCluster output(int *block, COUNT)
    fill(block, COUNT, 1);
#pragma mCluster output(int *own)
    fill(&own, 1, 40);
    free(block);
  }

  int result, status = compute(&result), length, letters, x, y;
#pragma mCluster input(int *b, 3, int *b, 0)
  length = between(b, b + 3);
#pragma mCluster
  letters = initial((const uint8_t *)"abc");
  BOTH(x, y)
  printf("%d %d %d %d %d %d\n", result, status, length, letters, x, y);
#ifndef __wasi__
  pclose(reader);
  while (wait(NULL) > 0) {}
#endif

  errno = EDOM;
#pragma mCluster output(int *a, COUNT)
  fill_even(a, COUNT);
  memset(a, 0, 2 * sizeof *a);
  memcpy(b, a + 1, 4 * sizeof *a);
#pragma mCluster output(int *a, 1)
  fill(&a[1], 1, 77);
  qsort(a, COUNT, sizeof *a, ascending);
  show("sorted", a, COUNT);
  char text[8] = "";
  puts(greeting(text));
  printf("%d %d\n", first_of(1, b + 1), errno == EDOM);
  return 3;
}
