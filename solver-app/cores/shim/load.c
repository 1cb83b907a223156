// Opening and deleting a Kissat, and loading its formula faster than kissat_add does.
//
// Kissat watches each clause as it comes, so its lists keep growing and moving. Here the clauses are first only stored,
// and their watches counted. Then each list gets its place once, and the units are propagated.

#include "import.h"
#include "propsearch.h"
#include "session.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

// Call it before any clause is added.
void covey_kissat_open(kissat *solver, unsigned last_shared) {
  session *const s = calloc(1, sizeof *s);
  if (!s)
    abort();
  s->last_shared = last_shared;
  solver->termination.state = s;
}

void covey_kissat_delete(kissat *solver) {
  session *const s = session_of(solver);
  if (s)
    RELEASE_STACK(s->failed);
  free(s);
  covey_release_proof(solver);
  kissat_release(solver);
}

static unsigned import_literal(kissat *solver, int external) {
  const unsigned variable = ABS(external);
  if (variable >= SIZE_STACK(solver->import) || !solver->import.begin[variable].imported)
    return kissat_import_literal(solver, external);
  return solver->import.begin[variable].lit ^ (external < 0);
}

// Until the lists have their places, the end of each holds the number of words that it will need.
static void count_watches(kissat *solver, const unsigned *literals, unsigned words) {
  for (unsigned i = 0; i < 2; i++)
    WATCHES(literals[i]).end = (unsigned *)((uintptr_t)WATCHES(literals[i]).end + words);
}

static void store_large_clause(kissat *solver, const unsigned *literals, unsigned size) {
  solver->last_irredundant = kissat_allocate_clause(solver, size);
  clause *const c = kissat_unchecked_dereference_clause(solver, solver->last_irredundant);
  memset(c, 0, offsetof(clause, lits));
  c->searched = 2, c->size = size;
  for (unsigned i = 0; i < size; i++)
    c->lits[i] = literals[i];
  INC(clauses_irredundant);
}

// Takes distinct literals that have no value.
static void store_clause(kissat *solver, const unsigned *literals, unsigned size) {
  for (unsigned i = 0; i < size; i++) {
    if (!ACTIVE(IDX(literals[i])))
      kissat_activate_literal(solver, literals[i]);
    kissat_mark_added_literal(solver, literals[i]);
  }
  if (size == 0)
    solver->inconsistent = true;
  else if (size == 1)
    kissat_original_unit(solver, literals[0]);
  else {
    if (size == 2) {
      PUSH_STACK(session_of(solver)->binaries, kissat_litpair(literals[0], literals[1]));
      INC(clauses_binary);
    } else
      store_large_clause(solver, literals, size);
    count_watches(solver, literals, size == 2 ? 1 : 2);
    INC(clauses_added), INC(clauses_original);
  }
}

// With assertions on, Kissat checks its steps and its model against the clauses as they were given.
static void tell_checker(kissat *solver, int external) {
#ifndef NDEBUG
  const size_t start = solver->offset_of_last_original_clause, size = SIZE_STACK(solver->original) - start;
  PUSH_STACK(solver->original, external);
  if (external)
    return;
  solver->offset_of_last_original_clause = SIZE_STACK(solver->original);
  ADD_UNCHECKED_EXTERNAL(size, BEGIN_STACK(solver->original) + start);
  if (!solver->clause_satisfied && SIZE_STACK(solver->clause) < size)
    CHECK_AND_ADD_STACK(solver->clause);
#endif
}

static void end_clause(kissat *solver) {
  for (all_stack(unsigned, literal, solver->clause))
    MARK(literal) = 0;
  if (!solver->clause_satisfied && SIZE_STACK(solver->clause) < session_of(solver)->loaded_literals)
    ADD_STACK_TO_PROOF(solver->clause);
  session_of(solver)->loaded_literals = 0;
  if (!solver->clause_satisfied)
    store_clause(solver, BEGIN_STACK(solver->clause), SIZE_STACK(solver->clause));
  CLEAR_STACK(solver->clause);
  solver->clause_satisfied = false;
}

// A clause may go on in the next call.
void covey_kissat_add(kissat *solver, const int *externals, size_t count) {
  for (const int *external = externals; external != externals + count; external++) {
    tell_checker(solver, *external);
    if (!*external) {
      end_clause(solver);
      continue;
    }
    const unsigned literal = import_literal(solver, *external);
    session_of(solver)->loaded_literals++;
    if (VALUE(literal) > 0 || MARK(NOT(literal)))
      solver->clause_satisfied = true;
    else if (!VALUE(literal) && !MARK(literal)) {
      MARK(literal) = 1;
      PUSH_STACK(solver->clause, literal);
    }
  }
}

// Gives each list room for exactly its watches, and leaves it empty.
static void place_lists(kissat *solver) {
  unsigneds *const words = &solver->vectors.stack;
  while (CAPACITY_STACK(*words) < 1 + 2 * BINARY_CLAUSES + 4 * IRREDUNDANT_CLAUSES)
    ENLARGE_STACK(*words);
  PUSH_STACK(*words, 0); // No list starts at offset 0.
  for (all_literals(literal)) {
    const uintptr_t size = (uintptr_t)WATCHES(literal).end;
    if (size) {
      WATCHES(literal).begin = WATCHES(literal).end = words->end;
      words->end += size;
    }
  }
}

static void watch_clauses(kissat *solver) {
  litpairs *const binaries = &session_of(solver)->binaries;
  place_lists(solver);
  watches *const lists = solver->watches;
  for (all_stack(litpair, pair, *binaries))
    for (unsigned i = 0; i < 2; i++)
      *lists[pair.lits[i]].end++ = kissat_binary_watch(pair.lits[!i]).raw;
  RELEASE_STACK(*binaries);
  for (all_clauses(c))
    for (unsigned i = 0; i < 2; i++) {
      *lists[c->lits[i]].end++ = kissat_blocking_watch(c->lits[!i]).raw;
      *lists[c->lits[i]].end++ = kissat_large_watch(kissat_reference_clause(solver, c)).raw;
    }
}

void covey_kissat_finish_loading(kissat *solver, unsigned variables) {
  watch_clauses(solver);
  if (!solver->inconsistent)
    kissat_search_propagate(solver);
  session_of(solver)->units_seen = SIZE_STACK(solver->units);
  // Kissat numbers its own variables from the end of `import`, so that is filled up.
  while (SIZE_STACK(solver->import) <= variables)
    PUSH_STACK(solver->import, (import){0});
}
