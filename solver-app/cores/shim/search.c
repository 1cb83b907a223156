// A search loop for an unmodified Kissat, which can be stopped and continued, and which takes a cube.
//
// The cube's literals are decided before any others, so every learnt clause still follows from the formula alone.
// A literal whose variable has been eliminated is skipped. That only widens the cube.

#include "analyze.h"
#include "backtrack.h"
#include "collect.h"
#include "decide.h"
#include "eliminate.h"
#include "probe.h"
#include "propsearch.h"
#include "reduce.h"
#include "reorder.h"
#include "rephase.h"
#include "restart.h"
#include "session.h"

enum { GO_ON = 0, STOPPED = 1, SATISFIABLE = 10, UNSATISFIABLE = 20 };

static int reduce(kissat *solver) {
  covey_count_used_imports(solver);
  return kissat_reduce(solver);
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
  const int status = reduce(solver);
  solver->options.reducelow = low;
  if (!status) {
    kissat_defrag_watches(solver);
    covey_release_pages(solver->arena.end, solver->arena.allocated);
    covey_release_pages(solver->vectors.stack.end, solver->vectors.stack.allocated);
    covey_return_memory();
  }
  return status;
}

// The solver is fully propagated here, at any level. So an import costs no restart.
static int poll_port(kissat *solver, session *s) {
  s->progress.conflicts = CONFLICTS;
  s->progress.variables = solver->active;
  s->progress.clauses = BINIRR_CLAUSES;
  const statistics *const counted = &solver->statistics;
  // Kissat counts no ticks for a conflict's analysis, or for elimination.
  s->progress.ticks = counted->search_ticks + counted->probing_ticks + counted->kitten_ticks + counted->factor_ticks +
                      counted->walk_steps + counted->forward_steps + 10 * counted->eliminate_resolutions + 1000 * CONFLICTS;
  const int signal = s->port->poll(s->port->context, &s->progress);
  covey_export_units(solver);
  switch (signal) {
  case COVEY_CONTINUE:
    return GO_ON;
  case COVEY_STOP:
    return STOPPED;
  case COVEY_IMPORT:
    return covey_import_lemmas(solver);
  default:
    return relieve(solver, signal == COVEY_PURGE);
  }
}

static void mark_cause(kissat *solver, unsigned literal) {
  if (LEVEL(literal) && !ASSIGNED(literal)->analyzed)
    kissat_push_analyzed(solver, solver->assigned, IDX(literal));
}

// Collects the decisions that made a literal of the cube false. They are all the cube's own.
static void collect_failed(kissat *solver, session *s, int external, unsigned falsified) {
  PUSH_STACK(s->failed, external);
  mark_cause(solver, falsified);
  for (size_t next = 0; next < SIZE_STACK(solver->analyzed); next++) {
    const unsigned index = PEEK_STACK(solver->analyzed, next);
    const assigned cause = solver->assigned[index];
    if (cause.binary)
      mark_cause(solver, cause.reason);
    else if (cause.reason == DECISION_REASON)
      PUSH_STACK(s->failed, kissat_export_literal(solver, FRAME(cause.level).decision));
    else {
      clause *const reason = kissat_dereference_clause(solver, cause.reason);
      for (all_literals_in_clause(other, reason))
        mark_cause(solver, other);
    }
  }
  for (all_stack(unsigned, index, solver->analyzed))
    solver->assigned[index].analyzed = false;
  CLEAR_STACK(solver->analyzed);
}

static int decide(kissat *solver, session *s) {
  for (size_t i = 0; i < s->cube_size && solver->level <= s->cube_levels; i++) {
    const unsigned literal = internal_literal(solver, s->cube[i]);
    if (literal == INVALID_LIT || VALUE(literal) > 0)
      continue;
    if (VALUE(literal) < 0) {
      collect_failed(solver, s, s->cube[i], literal);
      return UNSATISFIABLE;
    }
    kissat_internal_assume(solver, literal);
    s->cube_levels = solver->level;
    return GO_ON;
  }
  s->cube_levels = MIN(s->cube_levels, solver->level);
  kissat_decide(solver);
  return GO_ON;
}

// build.rs sends a restart's backtracking here. The cube would only be decided again.
void covey_hook_backtrack_in_consistent_state(kissat *solver, unsigned level) {
  const unsigned kept = MIN(session_of(solver)->cube_levels, solver->level);
  kissat_backtrack_in_consistent_state(solver, MAX(level, kept));
}

// Kissat cannot interrupt a sweep, whose length is a share of the search since the last one. This caps a share that
// has been raised, so that the sweep takes LONGEST_TICKS at most, which is some seconds.
static int probe(kissat *solver) {
  enum { DEFAULT_PER_MILLE = 100, LONGEST_TICKS = 300000000 };
  const uint64_t wanted = solver->options.sweepeffort;
  const uint64_t searched = solver->statistics.search_ticks - solver->last.ticks.probe + 1;
  solver->options.sweepeffort = MIN(wanted, MAX(DEFAULT_PER_MILLE, 1000ull * LONGEST_TICKS / searched));
  const int status = kissat_probe(solver);
  solver->options.sweepeffort = wanted;
  return status;
}

static int analyze(kissat *solver, clause *conflict) {
  covey_trust_trail(solver, true);
  const int status = kissat_analyze(solver, conflict);
  covey_trust_trail(solver, false);
  return status;
}

// Does the first thing that is due when propagation has found no conflict.
static int step(kissat *solver, session *s) {
  if (!solver->unassigned)
    return SATISFIABLE;
  if (s->progress.conflicts != CONFLICTS)
    return poll_port(solver, s);
  if (kissat_reducing(solver))
    return reduce(solver);
  if (kissat_switching_search_mode(solver))
    kissat_switch_search_mode(solver);
  else if (kissat_restarting(solver))
    kissat_restart(solver);
  else if (kissat_reordering(solver))
    kissat_reorder(solver);
  else if (kissat_rephasing(solver))
    kissat_rephase(solver);
  else if (kissat_probing(solver))
    return probe(solver);
  else if (kissat_eliminating(solver))
    return kissat_eliminate(solver);
  else
    return decide(solver, s);
  return GO_ON;
}

// Kissat's own loop does the preprocessing and sets the schedules, and is left before its first decision.
static int start(kissat *solver, session *s) {
  s->has_started = true;
  kissat_set_decision_limit(solver, 0);
  const int status = kissat_solve(solver);
  solver->stable = !status && GET_OPTION(stable) == 2;
  return status;
}

int covey_kissat_solve(kissat *solver, const int *cube, size_t size, bool is_new_cube, const covey_port *port) {
  session *const s = session_of(solver);
  s->port = port, s->cube = cube, s->cube_size = size;
  s->progress.conflicts = UINT64_MAX;
  CLEAR_STACK(s->failed);
  int status = solver->inconsistent ? UNSATISFIABLE : s->has_started ? GO_ON : start(solver, s);
  if (!status && is_new_cube) {
    kissat_backtrack_in_consistent_state(solver, 0);
    s->cube_levels = 0;
  }
  while (!status) {
    clause *const conflict = kissat_search_propagate(solver);
    solver->iterating = false;
    status = conflict ? analyze(solver, conflict) : step(solver, s);
  }
  s->port = 0, s->cube = 0, s->cube_size = 0;
  return status;
}

const int *covey_kissat_failed(kissat *solver, size_t *size) {
  *size = SIZE_STACK(session_of(solver)->failed);
  return BEGIN_STACK(session_of(solver)->failed);
}

// The most active variable up to `last` that the last cube leaves open, or 0.
int covey_kissat_split_variable(kissat *solver, const int *cube, size_t size, int last) {
  const unsigned cube_levels = session_of(solver)->cube_levels;
  int best = 0;
  double best_activity = -1;
  for (all_variables(index)) {
    const double activity = solver->stable ? kissat_get_heap_score(SCORES, index) : solver->links[index].stamp;
    if (!ACTIVE(index) || activity <= best_activity || (VALUE(LIT(index)) && LEVEL(LIT(index)) <= cube_levels))
      continue;
    const int variable = ABS(kissat_export_literal(solver, LIT(index)));
    bool is_open = variable <= last;
    for (size_t i = 0; i < size; i++)
      is_open &= ABS(cube[i]) != variable;
    if (is_open)
      best = variable, best_activity = activity;
  }
  return best;
}

void covey_kissat_return_memory(void) { covey_return_memory(); }

void covey_kissat_map_large_blocks(void) {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
}
