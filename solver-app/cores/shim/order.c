// Kissat's variable elimination, in an order that depends on the clauses alone.
//
// Kissat orders the candidates by their recent activity too. Threads then eliminate different
// variables, and each must drop most of the others' lemmas.

#include "inline.h"
#include "inlineheap.h"

// The variable that adds the fewest clauses goes first. Its number in the input breaks ties.
static double priority(kissat *solver, unsigned index) {
  const size_t most = GET_OPTION(eliminateocclim);
  const double positive = MIN(SIZE_WATCHES(WATCHES(LIT(index))), most);
  const double negative = MIN(SIZE_WATCHES(WATCHES(NOT(LIT(index)))), most);
  const double tie = abs(kissat_export_literal(solver, LIT(index))) / (EXTERNAL_MAX_VAR + 1.0);
  // The heap takes a variable that it has not seen to have a score of 0, so all scores stay above that.
  return (double)most * most + 1 - (positive * negative - positive - negative + tie);
}

#define kissat_update_heap(solver, heap, index, score) \
  ((void)(score), kissat_update_heap(solver, heap, index, priority(solver, index)))

#include "eliminate.c"
