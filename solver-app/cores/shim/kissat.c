// Clause sharing for an unmodified Kissat. build.rs sends three of its calls here.
//
// Exports happen where a clause is learnt. Imports pose as a reduction of the clause database,
// because that branch of the search loop is entered fully propagated at any level, may report
// UNSAT, and is followed by propagation. So an import costs no restart.

#include "backtrack.h"
#include "collect.h"
#include "inline.h"
#include "learn.h"
#include "reduce.h"

#include <sys/mman.h>
#include <unistd.h>

#include "port.h"

typedef struct search {
  const covey_port *port;
  size_t units_seen;
  uint64_t polled_at;
  int signal;
} search;

// Kissat stores this pointer for a callback that it never calls.
static search *search_of(kissat *solver) { return (search *)solver->termination.state; }

// Bounded variable addition makes variables that mean something else in every other solver.
// The flag decides, not the number, because Kissat reuses numbers that the input left free.
static bool is_shared(kissat *solver, int external) {
  const unsigned variable = ABS(external);
  if (!variable || variable >= SIZE_STACK(solver->import))
    return false;
  const import entry = PEEK_STACK(solver->import, variable);
  return entry.imported && !entry.extension;
}

// Kissat lists every root-level unit, whichever technique found it.
static void export_units(kissat *solver, search *s) {
  for (; s->units_seen < SIZE_STACK(solver->units); s->units_seen++) {
    const int unit = PEEK_STACK(solver->units, s->units_seen);
    if (is_shared(solver, unit))
      s->port->learnt(s->port->context, &unit, 1, 0);
  }
}

static void export_learnt(kissat *solver, const covey_port *port) {
  const unsigned size = SIZE_STACK(solver->clause), glue = SIZE_STACK(solver->levels);
  if (size < 2 || size > COVEY_MAX_LEMMA || !port->wants(port->context, size, glue))
    return;
  int lemma[COVEY_MAX_LEMMA];
  for (unsigned i = 0; i < size; i++) {
    lemma[i] = kissat_export_literal(solver, PEEK_STACK(solver->clause, i));
    if (!is_shared(solver, lemma[i]))
      return;
  }
  port->learnt(port->context, lemma, size, glue);
}

// Puts the lemma into solver->clause, less the literals that are false for good. Returns false if
// it is of no use: true for good, or over a variable that this solver has eliminated.
static bool internalize(kissat *solver, const int *lemma, unsigned size) {
  for (const int *external = lemma; external != lemma + size; external++) {
    if (!is_shared(solver, *external))
      return false;
    const import entry = PEEK_STACK(solver->import, (unsigned)ABS(*external));
    if (entry.eliminated)
      return false;
    const unsigned literal = *external < 0 ? NOT(entry.lit) : entry.lit;
    const value fixed = kissat_fixed(solver, literal);
    if (fixed > 0 || (!fixed && !ACTIVE(IDX(literal))))
      return false;
    if (!fixed)
      PUSH_STACK(solver->clause, literal);
  }
  return true;
}

// True literals make the best watches, the earliest first; then open ones; then the latest false.
static bool watches_better(kissat *solver, unsigned a, unsigned b) {
  const value value_a = VALUE(a), value_b = VALUE(b);
  if (value_a != value_b)
    return value_a > value_b;
  return value_a > 0 ? LEVEL(a) < LEVEL(b) : value_a < 0 && LEVEL(a) > LEVEL(b);
}

// Moves the best watches to the front, and backtracks as little as keeps the watch invariant.
// Returns whether the clause then forces its first literal.
static bool make_watchable(kissat *solver, unsigned *literals, unsigned size) {
  for (unsigned watch = 0; watch < 2; watch++)
    for (unsigned other = watch + 1; other < size; other++)
      if (watches_better(solver, literals[other], literals[watch]))
        SWAP(unsigned, literals[other], literals[watch]);
  const unsigned first = literals[0], second = literals[1];
  if (VALUE(second) >= 0 || (VALUE(first) > 0 && LEVEL(first) <= LEVEL(second)))
    return false;
  const bool both_on_one_level = VALUE(first) < 0 && LEVEL(first) == LEVEL(second);
  kissat_backtrack_without_updating_phases(solver, LEVEL(second) - both_on_one_level);
  return !both_on_one_level;
}

static void add_internalized(kissat *solver, unsigned glue) {
  const unsigned size = SIZE_STACK(solver->clause);
  unsigned *const literals = BEGIN_STACK(solver->clause);
  if (size == 0) {
    solver->inconsistent = true;
    CHECK_AND_ADD_EMPTY();
  } else if (size == 1) {
    kissat_backtrack_without_updating_phases(solver, 0);
    kissat_learned_unit(solver, literals[0]);
  } else {
    const bool forces = make_watchable(solver, literals, size);
    const reference added = kissat_new_redundant_clause(solver, MAX(1, MIN(glue, size - 1)));
    if (size > 2) {
      clause *const large = kissat_dereference_clause(solver, added);
      large->used = MAX_USED;
      if (forces)
        kissat_assign_reference(solver, literals[0], added, large);
    } else if (forces)
      kissat_assign_binary(solver, literals[0], literals[1]);
  }
}

void covey_hook_learn_clause(kissat *solver) {
  export_learnt(solver, search_of(solver)->port);
  kissat_learn_clause(solver);
}

// Runs before every decision, so the port is polled only once for each conflict.
bool covey_hook_reducing(kissat *solver) {
  search *const s = search_of(solver);
  if (s->polled_at != CONFLICTS) {
    s->polled_at = CONFLICTS;
    export_units(solver, s);
    s->signal = s->port->poll(s->port->context, CONFLICTS);
    if (s->signal == COVEY_STOP) {
      kissat_terminate(solver);
      s->signal = COVEY_CONTINUE;
    }
  }
  return s->signal != COVEY_CONTINUE || kissat_reducing(solver);
}

// A stack that shrank keeps the pages beyond its end.
static void release_pages(void *end, void *allocated) {
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t first = ((uintptr_t)end + page - 1) / page * page, last = (uintptr_t)allocated / page * page;
  if (first < last)
    madvise((void *)first, last - first, MADV_DONTNEED);
}

static int relieve(kissat *solver, bool purge) {
  const int low = solver->options.reducelow;
  if (purge) {
    kissat_backtrack_propagate_and_flush_trail(solver);
    for (all_clauses(c))
      if (c->redundant && c->glue > 2)
        c->used = 0;
    solver->options.reducelow = 1000;
  }
  const int status = kissat_reduce(solver);
  solver->options.reducelow = low;
  if (!status) {
    kissat_defrag_watches(solver);
    release_pages(solver->arena.end, solver->arena.allocated);
    release_pages(solver->vectors.stack.end, solver->vectors.stack.allocated);
    covey_return_memory();
  }
  return status;
}

void covey_kissat_return_memory(void) { covey_return_memory(); }

int covey_hook_reduce(kissat *solver) {
  search *const s = search_of(solver);
  const int signal = s->signal;
  s->signal = COVEY_CONTINUE;
  if (signal == COVEY_CONTINUE)
    return kissat_reduce(solver);
  if (signal != COVEY_IMPORT)
    return relieve(solver, signal == COVEY_PURGE);
  const int *lemma;
  unsigned size, glue;
  while (!solver->inconsistent && (lemma = s->port->next(s->port->context, &size, &glue))) {
    if (internalize(solver, lemma, size)) {
      ADD_UNCHECKED_EXTERNAL(size, lemma); // With assertions on, Kissat checks its own steps.
      add_internalized(solver, glue);
    }
    CLEAR_STACK(solver->clause);
  }
  s->units_seen = SIZE_STACK(solver->units); // Imported units are not echoed.
  return solver->inconsistent ? 20 : 0;
}

int covey_kissat_solve(kissat *solver, const covey_port *port) {
  search s = {.port = port, .polled_at = UINT64_MAX};
  solver->termination.state = &s;
  const int status = kissat_solve(solver);
  solver->termination.state = 0;
  return status;
}
