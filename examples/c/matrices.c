/* Seven operations on matrices, of which the second and third can run together, and so can the fourth and fifth.
   This is the task graph of the mCluster paper. */
#include <stdint.h>
#include <stdio.h>

#define N 120
#define SIZE (N * N)

static void add(const uint32_t *a, const uint32_t *b, uint32_t *sum) {
  for (int i = 0; i < SIZE; i++) sum[i] = a[i] + b[i];
}

static void subtract(const uint32_t *a, const uint32_t *b, uint32_t *difference) {
  for (int i = 0; i < SIZE; i++) difference[i] = a[i] - b[i];
}

static void multiply(const uint32_t *a, const uint32_t *b, uint32_t *product) {
  for (int row = 0; row < N; row++)
    for (int column = 0; column < N; column++) {
      uint32_t sum = 0;
      for (int k = 0; k < N; k++) sum += a[row * N + k] * b[k * N + column];
      product[row * N + column] = sum;
    }
}

static uint32_t a[SIZE], b[SIZE], c[SIZE], d[SIZE];
static uint32_t t1[SIZE], t2[SIZE], t3[SIZE], t4[SIZE], t5[SIZE], t6[SIZE], t7[SIZE];

int main(void) {
  for (uint32_t i = 0; i < SIZE; i++) a[i] = i, b[i] = i % 7, c[i] = i * i, d[i] = SIZE - i;

#pragma mCluster input(uint32_t *a, SIZE, uint32_t *b, SIZE) output(uint32_t *t1)
  multiply(a, b, t1);
#pragma mCluster input(uint32_t *t1, uint32_t *a) output(uint32_t *t2)
  add(t1, a, t2);
#pragma mCluster input(uint32_t *t1, uint32_t *b) output(uint32_t *t3)
  subtract(t1, b, t3);
#pragma mCluster input(uint32_t *t3, uint32_t *c) output(uint32_t *t4)
  subtract(t3, c, t4);
#pragma mCluster input(uint32_t *t3, uint32_t *d) output(uint32_t *t5)
  add(t3, d, t5);
#pragma mCluster input(uint32_t *t4, uint32_t *t5) output(uint32_t *t6)
  multiply(t4, t5, t6);
#pragma mCluster input(uint32_t *t1, uint32_t *t6) output(uint32_t *t7)
  add(t1, t6, t7);

  for (int row = 0; row < N; row++) printf("%u %u\n", t2[row * N + row], t7[row * N + row]);
}
