/* Thousands of easy IPASIR calls of one kind: easy assumptions | subsets | models */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "ipasir.h"

static uint64_t state = 1;

static int random_literal(int variables) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (int)((state >> 33) % variables + 1) * (state >> 32 & 1 ? 1 : -1);
}

/* Random 3-SAT. With a `selector`, each clause holds only under an assumption of its own, from that variable on. */
static void *formula(int variables, int clauses, int selector) {
  void *solver = ipasir_init();
  for (int clause = 0; clause < clauses; clause++) {
    for (int i = 0; i < 3; i++)
      ipasir_add(solver, random_literal(variables));
    if (selector)
      ipasir_add(solver, -selector - clause);
    ipasir_add(solver, 0);
  }
  return solver;
}

/* Reads each model, or each core. */
static long assumptions(void) {
  void *solver = formula(500, 1250, 0);
  long sum = 0;
  for (int call = 0, assumed[60]; call < 10000; call++) {
    for (int i = 0; i < 60; i++)
      ipasir_assume(solver, assumed[i] = random_literal(500));
    const int has_model = ipasir_solve(solver) == 10;
    for (int i = 0; i < (has_model ? 500 : 60); i++)
      sum += has_model ? ipasir_val(solver, i + 1) > 0 : ipasir_failed(solver, assumed[i]);
  }
  ipasir_release(solver);
  return sum;
}

/* Shrinks formulas to minimal unsatisfiable subsets, one clause at a time. */
static long subsets(void) {
  long sum = 0;
  for (int round = 0; round < 30; round++) {
    void *solver = formula(40, 300, 41);
    char is_out[300] = {0};
    for (int left_out = 0; left_out < 300; left_out++) {
      for (int clause = 0; clause < 300; clause++)
        if (clause != left_out && !is_out[clause])
          ipasir_assume(solver, 41 + clause);
      sum += is_out[left_out] = ipasir_solve(solver) == 20;
    }
    ipasir_release(solver);
  }
  return sum;
}

/* Blocks each model with a clause. */
static long models(void) {
  void *solver = formula(200, 500, 0);
  long count = 0;
  for (int model[200]; count < 10000 && ipasir_solve(solver) == 10; count++) {
    for (int i = 0; i < 200; i++)
      model[i] = ipasir_val(solver, i + 1);
    for (int i = 0; i < 200; i++)
      ipasir_add(solver, -model[i]);
    ipasir_add(solver, 0);
  }
  ipasir_release(solver);
  return count;
}

int main(int count, char **words) {
  const char *const kind = words[count - 1];
  printf("%ld\n", !strcmp(kind, "models") ? models() : !strcmp(kind, "subsets") ? subsets() : assumptions());
  return 0;
}
