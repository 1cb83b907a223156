// Clause sharing for an unmodified Kissat. build.rs sends some of its calls here.
//
// It exports learnt clauses, units, the clauses that vivification has shortened, and equivalences.

#include "backtrack.h"
#include "learn.h"
#include "session.h"
#include "vivify.h"
#include "weaken.h"

// Marks an import that no conflict has used yet. Kissat needs this bit only in irredundant clauses.
#define IS_UNUSED_IMPORT(CLAUSE) ((CLAUSE)->quotient)

// Kissat lists every root-level unit, whichever technique found it.
void covey_export_units(kissat *solver) {
  for (session *const s = session_of(solver); s->units_seen < SIZE_STACK(solver->units); s->units_seen++) {
    const int unit = PEEK_STACK(solver->units, s->units_seen);
    if ((unsigned)ABS(unit) <= s->last_shared)
      s->port->learnt(s->port->context, &unit, 1);
  }
}

static void export_clause(kissat *solver, const unsigned *literals, unsigned size) {
  const session *const s = session_of(solver);
  if (size < 2 || size > COVEY_MAX_LEMMA || !s->port->wants(s->port->context, size))
    return;
  int lemma[COVEY_MAX_LEMMA];
  for (unsigned i = 0; i < size; i++) {
    lemma[i] = kissat_export_literal(solver, literals[i]);
    if (!lemma[i] || (unsigned)ABS(lemma[i]) > s->last_shared)
      return;
  }
  s->port->learnt(s->port->context, lemma, size);
}

static void export_new_clause(kissat *solver) {
  export_clause(solver, BEGIN_STACK(solver->clause), SIZE_STACK(solver->clause));
}

// Kissat adds the clause to its proof only after backtracking, when the reasons are gone. So a copy goes first.
void covey_hook_learn_clause(kissat *solver) {
  ADD_STACK_TO_PROOF(solver->clause);
  export_new_clause(solver);
  kissat_learn_clause(solver);
  DELETE_STACK_FROM_PROOF(solver->clause);
}

// Vivification makes a new clause only if it has come down to two literals. It shortens the others in place.
reference covey_hook_new_redundant_clause(kissat *solver, unsigned glue) {
  const reference added = kissat_new_redundant_clause(solver, glue);
  export_new_clause(solver);
  return added;
}

reference covey_hook_new_irredundant_clause(kissat *solver) {
  const reference added = kissat_new_irredundant_clause(solver);
  export_new_clause(solver);
  return added;
}

// Every thread has the same imports, so vivifying them would be done many times over. For the length of the call,
// their glue puts them into the last tier, which gets the least effort.
void covey_hook_vivify(kissat *solver) {
  enum { PENALTY = 1024 };
  covey_count_used_imports(solver);
  for (all_clauses(c))
    if (IS_UNUSED_IMPORT(c))
      c->glue += PENALTY;
  covey_trust_trail(solver, false); // The last conflict may be from before variables were renumbered.
  covey_trust_trail(solver, true);
  kissat_vivify(solver);
  covey_trust_trail(solver, false);
  for (all_clauses(c)) {
    if (IS_UNUSED_IMPORT(c) && c->glue >= PENALTY)
      c->glue -= PENALTY;
    IS_UNUSED_IMPORT(c) &= c->redundant;
    if (c->shrunken && !c->garbage && !solver->inconsistent)
      export_clause(solver, c->lits, c->size);
  }
}

// Substitution calls this for a variable that it has replaced by an equivalent one.
void covey_hook_weaken_binary(kissat *solver, unsigned replaced, unsigned other) {
  export_clause(solver, (unsigned[]){replaced, other}, 2);
  export_clause(solver, (unsigned[]){NOT(replaced), NOT(other)}, 2);
  kissat_weaken_binary(solver, replaced, other);
}

// Conflict analysis sets `used` to its maximum, and an import starts below that.
void covey_count_used_imports(kissat *solver) {
  for (all_clauses(c))
    if (IS_UNUSED_IMPORT(c) && c->used == MAX_USED) {
      IS_UNUSED_IMPORT(c) = false;
      session_of(solver)->progress.used++;
    }
}

// Puts the lemma into solver->clause, less the literals that are false for good. Returns false if
// it is of no use: true for good, or over a variable that this solver has eliminated.
static bool internalize(kissat *solver, const int *lemma, unsigned size) {
  const unsigned last_shared = session_of(solver)->last_shared;
  for (const int *external = lemma; external != lemma + size; external++) {
    const unsigned literal = internal_literal(solver, *external);
    if (literal == INVALID_LIT || (unsigned)ABS(*external) > last_shared || kissat_fixed(solver, literal) > 0)
      return false;
    if (!kissat_fixed(solver, literal))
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

static void add_internalized(kissat *solver, unsigned glue, bool is_import) {
  const unsigned size = SIZE_STACK(solver->clause);
  unsigned *const literals = BEGIN_STACK(solver->clause);
  if (size == 0) {
    solver->inconsistent = true;
    CHECK_AND_ADD_EMPTY();
    ADD_EMPTY_TO_PROOF();
  } else if (size == 1) {
    kissat_backtrack_without_updating_phases(solver, 0);
    kissat_learned_unit(solver, literals[0]);
  } else {
    const bool forces = make_watchable(solver, literals, size);
    const reference added = kissat_new_redundant_clause(solver, MAX(1, MIN(glue, size - 1)));
    if (size > 2) {
      clause *const large = kissat_dereference_clause(solver, added);
      large->used = is_import ? 1 : MAX_USED - 1;
      IS_UNUSED_IMPORT(large) = is_import;
      if (forces)
        kissat_assign_reference(solver, literals[0], added, large);
    } else if (forces)
      kissat_assign_binary(solver, literals[0], literals[1]);
  }
}

void covey_add_lemma(kissat *solver, const int *lemma, unsigned size, unsigned glue, bool is_import) {
  if (internalize(solver, lemma, size)) {
    ADD_UNCHECKED_EXTERNAL(size, lemma); // With assertions on, Kissat checks its own steps.
    if (solver->proof)
      covey_report_external(solver, COVEY_DRAT_IMPORT, lemma, size);
    add_internalized(solver, glue, is_import);
    if (solver->proof)
      covey_report_external(solver, COVEY_DRAT_DELETE, lemma, size); // Kissat has added its own form of it.
  } else
    session_of(solver)->progress.dropped += is_import;
  CLEAR_STACK(solver->clause);
}

// A glue says little outside the search that measured it. So an import gets the worst, and must earn a better one.
int covey_import_lemmas(kissat *solver) {
  session *const s = session_of(solver);
  const int *lemma;
  unsigned size;
  while (!solver->inconsistent && (lemma = s->port->next(s->port->context, &size)))
    covey_add_lemma(solver, lemma, size, size, true);
  s->units_seen = SIZE_STACK(solver->units); // Imported units are not echoed.
  return solver->inconsistent ? 20 : 0;
}
