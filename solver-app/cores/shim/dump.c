// Taking a formula or what was learnt out of one Kissat, so that another can start from it.

#include "inlineheap.h"
#include "inlinequeue.h"
#include "session.h"

// Gets one clause. Mirrors `RawSink` in src/kissat.rs.
typedef struct covey_sink {
  void *context;
  void (*put)(void *context, const int *literals, size_t size, unsigned glue);
} covey_sink;

// Leaves out a clause that is true for good, and the literals that are false for good.
static void put(kissat *solver, const covey_sink *sink, ints *buffer, const unsigned *literals, unsigned size,
                unsigned glue) {
  CLEAR_STACK(*buffer);
  for (unsigned i = 0; i < size; i++) {
    const value fixed = kissat_fixed(solver, literals[i]);
    if (fixed > 0 || (!fixed && !ACTIVE(IDX(literals[i]))))
      return;
    if (!fixed)
      PUSH_STACK(*buffer, kissat_export_literal(solver, literals[i]));
  }
  sink->put(sink->context, BEGIN_STACK(*buffer), SIZE_STACK(*buffer), glue);
}

static void put_large_clauses(kissat *solver, const covey_sink *sink, ints *buffer, bool redundant) {
  for (all_clauses(c))
    if (!c->garbage && c->redundant == redundant)
      put(solver, sink, buffer, c->lits, c->size, c->glue);
}

// The irredundant clauses, with the units. Returns the highest variable.
unsigned covey_kissat_dump_formula(kissat *solver, const covey_sink *sink) {
  ints buffer = {0};
  for (all_stack(int, unit, solver->units))
    sink->put(sink->context, &unit, 1, 0);
  for (all_literals(literal))
    for (all_binary_blocking_watches(watch, WATCHES(literal)))
      if (watch.type.binary && literal < watch.binary.lit)
        put(solver, sink, &buffer, (unsigned[]){literal, watch.binary.lit}, 2, 0);
  put_large_clauses(solver, sink, &buffer, false);
  RELEASE_STACK(buffer);
  return SIZE_STACK(solver->import) - 1;
}

// The clauses that elimination removed, oldest first. Each starts with the literal that is to mend it.
void covey_kissat_dump_removed(kissat *solver, const covey_sink *sink) {
  ints buffer = {0};
  for (const extension *entry = solver->extend.begin; entry != solver->extend.end; entry++) {
    PUSH_STACK(buffer, entry->lit);
    if (entry + 1 == solver->extend.end || entry[1].blocking) {
      sink->put(sink->context, BEGIN_STACK(buffer), SIZE_STACK(buffer), 0);
      CLEAR_STACK(buffer);
    }
  }
  RELEASE_STACK(buffer);
}

// The learnt clauses of three literals or more. Returns how often they have been reduced.
uint64_t covey_kissat_dump_learnt(kissat *solver, const covey_sink *sink) {
  ints buffer = {0};
  put_large_clauses(solver, sink, &buffer, true);
  RELEASE_STACK(buffer);
  return solver->statistics.reductions;
}

// Each variable's saved phase, as a clause of one literal.
void covey_kissat_dump_phases(kissat *solver, const covey_sink *sink) {
  for (all_variables(index))
    if (ACTIVE(index) && SAVED(index)) {
      const int literal = SAVED(index) * kissat_export_literal(solver, LIT(index));
      sink->put(sink->context, &literal, 1, 0);
    }
}

// Reductions grow rarer as a search goes on, and starting their schedule again would throw the clauses away.
void covey_kissat_adopt_phases(kissat *solver, const int *phases, size_t count, uint64_t reductions) {
  for (size_t i = 0; i < count; i++) {
    const unsigned literal = internal_literal(solver, phases[i]);
    if (literal != INVALID_LIT)
      SAVED(IDX(literal)) = NEGATED(literal) ? -1 : 1;
  }
  solver->statistics.reductions = reductions;
}

void covey_kissat_adopt_lemma(kissat *solver, const int *literals, unsigned size, unsigned glue) {
  if (!solver->inconsistent)
    covey_add_lemma(solver, literals, size, glue, false);
}
