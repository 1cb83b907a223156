// Kissat's proof, handed to Rust step by step. It replaces Kissat's proof.c, which writes DRAT to a file.
//
// DRAT does not say why a clause holds. Most clauses come from a conflict, so their reasons are read off the trail here,
// which is far quicker than finding them again.

#include "session.h"

#include <stdlib.h>

enum { UNSEEN = 0, SEEN = 1 };
// On the walk's stack, it stands for the latest of the `open` reasons, whose causes have then all been listed.
#define FINISHED INVALID_LIT

typedef STACK(uint64_t) keys;

struct proof {
  covey_drat drat;
  ints clause;
  keys reasons, open;
  // The literals of the latest clause that was false.
  unsigneds conflict;
  // Other techniques keep other things in the trail's reasons.
  bool trusts_trail;
  chars marks;
  unsigneds marked, pending;
};

void covey_kissat_trace(kissat *solver, covey_drat drat) {
  if (!(solver->proof = calloc(1, sizeof *solver->proof)))
    abort();
  solver->proof->drat = drat;
}

void covey_release_proof(kissat *solver) {
  proof *const p = solver->proof;
  if (!p)
    return;
  RELEASE_STACK(p->clause);
  RELEASE_STACK(p->reasons);
  RELEASE_STACK(p->open);
  RELEASE_STACK(p->conflict);
  RELEASE_STACK(p->marks);
  RELEASE_STACK(p->marked);
  RELEASE_STACK(p->pending);
  free(p);
  solver->proof = 0;
}

void covey_note_conflict(kissat *solver, const unsigned *literals, unsigned size) {
  CLEAR_STACK(solver->proof->conflict);
  for (unsigned i = 0; i < size; i++)
    PUSH_STACK(solver->proof->conflict, literals[i]);
}

void covey_trust_trail(kissat *solver, bool trusts) {
  if (!solver->proof)
    return;
  solver->proof->trusts_trail = trusts;
  if (!trusts)
    CLEAR_STACK(solver->proof->conflict);
}

// A clause's key is the sum of those of its literals. Mirrors `clause_key` in src/drat.rs.
static inline uint64_t key_of(kissat *solver, unsigned literal) {
  const uint64_t code = (uint64_t)PEEK_STACK(solver->export, IDX(literal)) << 1 | NEGATED(literal);
  uint64_t product = code * 0x9e3779b97f4a7c15;
  product = (product ^ product >> 32) * 0xbf58476d1ce4e5b9;
  return product ^ product >> 29;
}

static void mark_seen(kissat *solver, proof *p, unsigned literal) {
  p->marks.begin[IDX(literal)] = SEEN;
  PUSH_STACK(p->marked, IDX(literal));
}

// The clause that made this literal true. `pair` is room for a short one. Null for a decision.
static const unsigned *reason_of(kissat *solver, unsigned literal, unsigned pair[2], unsigned *size) {
  const assigned *const cause = ASSIGNED(literal);
  if (!cause->level || cause->binary) {
    pair[0] = literal, pair[1] = cause->reason, *size = cause->level ? 2 : 1;
    return pair;
  }
  if (cause->reason == DECISION_REASON || cause->reason == UNIT_REASON)
    return 0;
  const clause *const reason = kissat_dereference_clause(solver, cause->reason);
  *size = reason->size;
  return reason->lits;
}

// Lists the reasons of the pending true literals, each after those of its causes, as far back as the marked variables.
static bool walk(kissat *solver, proof *p) {
  const value *const values = solver->values;
  const char *const marks = BEGIN_STACK(p->marks);
  while (!EMPTY_STACK(p->pending)) {
    const unsigned literal = POP_STACK(p->pending);
    if (literal == FINISHED) {
      const uint64_t key = POP_STACK(p->open);
      PUSH_STACK(p->reasons, key);
      continue;
    }
    if (marks[IDX(literal)])
      continue;
    unsigned pair[2], size, holding = 0, own = 0;
    const unsigned *const reason = reason_of(solver, literal, pair, &size);
    if (!reason)
      return false;
    mark_seen(solver, p, literal);
    while (CAPACITY_STACK(p->pending) < SIZE_STACK(p->pending) + size + 2)
      ENLARGE_STACK(p->pending);
    unsigned *end = END_STACK(p->pending);
    *end++ = FINISHED;
    uint64_t key = 0;
    // The loop has no branch, since none could be predicted.
    for (unsigned i = 0; i < size; i++) {
      const unsigned other = reason[i];
      key += key_of(solver, other);
      holding += values[other] >= 0, own += other == literal;
      *end = NOT(other);
      end += !marks[IDX(other)];
    }
    p->pending.end = end;
    PUSH_STACK(p->open, key);
    // The reason may have been strengthened since.
    if (holding != 1 || own != 1)
      return false;
  }
  return true;
}

// Lists clauses that become units in turn once this one is false, and last one that is false too.
static bool explain(kissat *solver, proof *p, const unsigned *literals, size_t size) {
  unsigned implied = INVALID_LIT;
  for (size_t i = 0; i < size; i++) {
    const unsigned literal = literals[i];
    if (!VALUE(literal))
      return false;
    if (VALUE(literal) < 0)
      mark_seen(solver, p, literal);
    else if (implied == INVALID_LIT || TRAIL(literal) < TRAIL(implied))
      implied = literal;
  }
  if (implied != INVALID_LIT) {
    PUSH_STACK(p->pending, implied);
    return walk(solver, p);
  }
  uint64_t key = 0;
  for (all_stack(unsigned, literal, p->conflict)) {
    key += key_of(solver, literal);
    if (VALUE(literal) >= 0)
      return false;
    PUSH_STACK(p->pending, NOT(literal));
  }
  if (EMPTY_STACK(p->conflict) || !walk(solver, p))
    return false;
  PUSH_STACK(p->reasons, key);
  // The analysis of a conflict may go on from the new clause.
  covey_note_conflict(solver, literals, size);
  return true;
}

static void report(kissat *solver, int event, const unsigned *literals, size_t size) {
  proof *const p = solver->proof;
  for (size_t i = 0; i < size; i++)
    PUSH_STACK(p->clause, kissat_export_literal(solver, literals[i]));
  p->drat.step(p->drat.context, event, BEGIN_STACK(p->clause), size, BEGIN_STACK(p->reasons), SIZE_STACK(p->reasons));
  CLEAR_STACK(p->clause);
  CLEAR_STACK(p->reasons);
}

void covey_report_external(kissat *solver, int event, const int *literals, size_t size) {
  solver->proof->drat.step(solver->proof->drat.context, event, literals, size, 0, 0);
}

void kissat_add_lits_to_proof(kissat *solver, size_t size, const unsigned *literals) {
  proof *const p = solver->proof;
  if (p->trusts_trail && solver->level) {
    while (SIZE_STACK(p->marks) < solver->vars)
      PUSH_STACK(p->marks, UNSEEN);
    if (!explain(solver, p, literals, size))
      CLEAR_STACK(p->reasons);
    for (all_stack(unsigned, index, p->marked))
      p->marks.begin[index] = UNSEEN;
    CLEAR_STACK(p->marked);
    CLEAR_STACK(p->pending);
    CLEAR_STACK(p->open);
  }
  report(solver, COVEY_DRAT_ADD, literals, size);
}

void kissat_delete_internal_from_proof(kissat *solver, size_t size, const unsigned *literals) {
  report(solver, COVEY_DRAT_DELETE, literals, size);
}

void kissat_delete_external_from_proof(kissat *solver, size_t size, const int *literals) {
  covey_report_external(solver, COVEY_DRAT_DELETE, literals, size);
}

void kissat_add_empty_to_proof(kissat *solver) { covey_report_external(solver, COVEY_DRAT_ADD, 0, 0); }

void kissat_add_unit_to_proof(kissat *solver, unsigned literal) { report(solver, COVEY_DRAT_ADD, &literal, 1); }

void kissat_add_binary_to_proof(kissat *solver, unsigned a, unsigned b) {
  kissat_add_lits_to_proof(solver, 2, (unsigned[]){a, b});
}

void kissat_add_clause_to_proof(kissat *solver, const clause *c) { kissat_add_lits_to_proof(solver, c->size, c->lits); }

void kissat_delete_binary_from_proof(kissat *solver, unsigned a, unsigned b) {
  report(solver, COVEY_DRAT_DELETE, (unsigned[]){a, b}, 2);
}

void kissat_delete_clause_from_proof(kissat *solver, const clause *c) {
  report(solver, COVEY_DRAT_DELETE, c->lits, c->size);
}

// The clause loses `remove`, and the literals other than `keep` that are false for good.
void kissat_shrink_clause_in_proof(kissat *solver, const clause *c, unsigned remove, unsigned keep) {
  unsigneds left = {0};
  for (const unsigned *literal = c->lits; literal != c->lits + c->size; literal++)
    if (*literal != remove && (*literal == keep || kissat_fixed(solver, *literal) >= 0))
      PUSH_STACK(left, *literal);
  kissat_add_lits_to_proof(solver, SIZE_STACK(left), BEGIN_STACK(left));
  RELEASE_STACK(left);
  kissat_delete_clause_from_proof(solver, c);
}
