// What the shims keep beside each Kissat.
#ifndef COVEY_SESSION_H
#define COVEY_SESSION_H

#include "inline.h"

#include "port.h"

typedef struct session {
  // These three are set only during a solve.
  const covey_port *port;
  const int *cube;
  size_t cube_size;
  // The decision levels that the cube takes.
  unsigned cube_levels;
  // Clauses over higher variables neither leave nor enter. Bounded variable addition makes those, and they mean
  // something else in every other solver.
  unsigned last_shared;
  // The binary clauses, until loading ends. From then on Kissat holds them only as watches.
  litpairs binaries;
  // How many literals of the clause that is being loaded have come.
  size_t loaded_literals;
  bool has_started;
  size_t units_seen;
  covey_progress progress;
  // The literals of the cube that the last refutation needed.
  ints failed;
} session;

// Kissat stores this pointer for a callback that it never calls.
static inline session *session_of(kissat *solver) { return (session *)solver->termination.state; }

// The solver's own literal for one of the formula's. It is INVALID_LIT unless the variable is active or fixed.
static inline unsigned internal_literal(kissat *solver, int external) {
  const unsigned variable = ABS(external);
  if (variable >= SIZE_STACK(solver->import))
    return INVALID_LIT;
  const import entry = PEEK_STACK(solver->import, variable);
  if (!entry.imported || entry.eliminated)
    return INVALID_LIT;
  const unsigned literal = external < 0 ? NOT(entry.lit) : entry.lit;
  return kissat_fixed(solver, literal) || ACTIVE(IDX(literal)) ? literal : INVALID_LIT;
}

// In sharing.c.
void covey_export_units(kissat *solver);
int covey_import_lemmas(kissat *solver);
void covey_add_lemma(kissat *solver, const int *lemma, unsigned size, unsigned glue, bool is_import);
void covey_count_used_imports(kissat *solver);

enum { COVEY_DRAT_ADD = 0, COVEY_DRAT_IMPORT = 1, COVEY_DRAT_DELETE = 2 };

// Where Kissat writes its proof. Mirrors `RawDrat` in src/drat.rs.
typedef struct covey_drat {
  void *context;
  void (*step)(void *context, int event, const int *literals, size_t size, const uint64_t *reasons, size_t count);
} covey_drat;

// In proof.c. The last two need a proof.
void covey_release_proof(kissat *solver);
void covey_trust_trail(kissat *solver, bool trusts);
void covey_note_conflict(kissat *solver, const unsigned *literals, unsigned size);
void covey_report_external(kissat *solver, int event, const int *literals, size_t size);

#endif
