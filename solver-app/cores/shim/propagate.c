// Unit propagation over Kissat's own watch lists. It replaces propsearch.c and proprobe.c.
//
// Kissat spends two thirds of its time here, mostly on mispredicted branches and on waiting for
// clauses. So a list is first sifted without a branch on any value, while the clauses that need a
// look are prefetched. Ticks are counted as Kissat counts them, since its schedules rest on them.

#include "fastassign.h"
#include "proprobe.h"
#include "propsearch.h"
#include "session.h"
#include "trail.h"

#include <string.h>

#define HOT static inline __attribute__((always_inline))

// A list holds a binary clause as one word with this bit set, and a longer clause as a pair.
#define BINARY 0x80000000u

typedef struct pair {
  unsigned blocker;
  reference ref;
} pair;

// The work on the list of one literal that became false.
typedef struct visit {
  unsigned falsified, level;
  value *values;
  assigned *assigned;
  ward *arena;
  // The list is rewritten in place: it ends at `kept` so far, and is given up from `freed` on.
  unsigned *kept, *freed;
  // What sifting left to look at.
  unsigned *binaries, *binaries_end;
  pair *pending, *pending_end;
  // The end of the watches that found no room in their new lists. They overwrite those looked at.
  pair *homeless_end;
  uint64_t ticks;
} visit;

HOT void store(unsigned *at, pair watch) { memcpy(at, &watch, sizeof watch); }

HOT void keep(visit *v, pair watch) {
  store(v->kept, watch);
  v->kept += 2;
}

HOT void free_pair(visit *v) {
  v->freed -= 2;
  store(v->freed, (pair){INVALID_VECTOR_ELEMENT, INVALID_VECTOR_ELEMENT});
}

// Above level 0 this repeats kissat_fast_assign, since going through that makes the search 3% slower.
HOT void force(kissat *solver, visit *v, unsigned literal, unsigned level, bool binary, unsigned reason) {
  v->ticks++;
  if (__builtin_expect(!level, 0)) {
    kissat_fast_assign(solver, solver->probing, 0, v->values, v->assigned, binary, literal, reason);
    return;
  }
  __builtin_prefetch(solver->watches[NOT(literal)].begin);
  const unsigned position = SIZE_ARRAY(solver->trail);
  v->assigned[IDX(literal)] = (assigned){.level = level, .trail = position, .binary = binary, .reason = reason};
  PUSH_ARRAY(solver->trail, literal);
  solver->unassigned--;
  if (!solver->probing)
    solver->phases.saved[IDX(literal)] = 1 - 2 * (int)NEGATED(literal);
  v->values[literal] = 1;
  v->values[NOT(literal)] = -1;
}

// Each watch is written to both places, and only one of the two cursors moves on.
HOT void sift(visit *v) {
  for (const unsigned *from = v->kept; from != v->freed;) {
    const unsigned head = *from;
    if (head & BINARY) {
      from++;
      *v->kept++ = head;
      *v->binaries_end = head ^ BINARY;
      v->binaries_end += v->values[head ^ BINARY] <= 0;
    } else {
      pair watch;
      memcpy(&watch, from, sizeof watch);
      from += 2;
      const size_t blocked = v->values[head] > 0;
      store(v->kept, watch);
      *v->pending_end = watch;
      v->kept += 2 * blocked;
      v->pending_end += 1 - blocked;
      __builtin_prefetch(v->arena + (watch.ref & (blocked - 1)));
    }
  }
}

HOT clause *follow_binaries(kissat *solver, visit *v) {
  for (; v->binaries != v->binaries_end; v->binaries++) {
    const unsigned other = *v->binaries;
    if (v->values[other] > 0)
      continue;
    if (v->values[other] < 0)
      return kissat_binary_conflict(solver, v->falsified, other);
    // Where nearly all clauses are binary, a chain of them is given its first link as the reason.
    const assigned *const cause = v->assigned + IDX(v->falsified);
    const bool jump = solver->classification.bigbig && GET_OPTION(jumpreasons) && v->level && cause->binary;
    force(solver, v, other, v->level, true, jump ? cause->reason : v->falsified);
  }
  return 0;
}

// The position of an unwatched literal that is not false, or 0. It goes on from the last one found.
HOT unsigned find_open(const value *values, const clause *c) {
  unsigned at = c->searched;
  for (unsigned left = c->size - 2; values[c->lits[at]] < 0; at = at + 1 == c->size ? 2 : at + 1)
    if (!--left)
      return 0;
  return at;
}

// Growing a list can move all lists, so a watch that finds no room waits until the visit ends.
HOT void rehome(kissat *solver, visit *v, unsigned literal, pair watch) {
  unsigned *const room = solver->watches[literal].end;
  if (room && END_STACK(solver->vectors.stack) - room >= 2 && (room[0] & room[1]) == INVALID_VECTOR_ELEMENT) {
    store(room, watch);
    solver->watches[literal].end = room + 2;
    solver->vectors.usable -= 2;
  } else
    *v->homeless_end++ = watch;
}

HOT clause *follow_clauses(kissat *solver, visit *v, const clause *ignored) {
  v->ticks += v->pending_end - v->pending;
  while (v->pending != v->pending_end) {
    const reference ref = v->pending++->ref;
    clause *const c = (clause *)(v->arena + ref);
    if (c->garbage)
      continue;
    unsigned *const literals = c->lits;
    const unsigned other = literals[0] ^ literals[1] ^ v->falsified;
    const pair watch = {other, ref};
    const value state = v->values[other];
    const unsigned open = state > 0 ? 0 : find_open(v->values, c);
    if (open) {
      const unsigned heir = literals[open];
      c->searched = open;
      literals[open] = v->falsified, literals[0] = other, literals[1] = heir;
      v->ticks++;
      free_pair(v);
      rehome(solver, v, heir, watch);
      continue;
    }
    keep(v, watch);
    if (state > 0 || c == ignored)
      continue;
    if (state < 0)
      return c;
    // No literal is on a higher level than the current one, which mostly spares a walk over the clause.
    const unsigned level =
        v->level == solver->level ? v->level : kissat_assignment_level(solver, v->values, v->assigned, other, c);
    force(solver, v, other, level, false, ref);
  }
  return 0;
}

HOT clause *visit_list(kissat *solver, unsigned falsified, const clause *ignored) {
  watches *const list = solver->watches + falsified;
  const size_t words = kissat_size_vector(list), room = words + 2;
  assert(EMPTY_STACK(solver->delayed));
  while (CAPACITY_STACK(solver->delayed) < 2 * room)
    ENLARGE_STACK(solver->delayed);
  pair *const pairs = (pair *)BEGIN_STACK(solver->delayed);
  unsigned *const singles = BEGIN_STACK(solver->delayed) + room;
  visit v = {.falsified = falsified,
             .level = LEVEL(falsified),
             .values = solver->values,
             .assigned = solver->assigned,
             .arena = BEGIN_STACK(solver->arena),
             .kept = list->begin,
             .freed = list->end,
             .binaries = singles,
             .binaries_end = singles,
             .pending = pairs,
             .pending_end = pairs,
             .homeless_end = pairs,
             .ticks = 1 + kissat_cache_lines(words, sizeof(watch))};
  sift(&v);
  clause *conflict = follow_binaries(solver, &v);
  if (!conflict)
    conflict = follow_clauses(solver, &v, ignored);
  while (v.pending != v.pending_end)
    keep(&v, *v.pending++);
  while (v.freed != v.kept)
    free_pair(&v);
  solver->vectors.usable += list->end - v.kept;
  list->end = v.kept;
  for (const pair *watch = pairs; watch != v.homeless_end; watch++) {
    const clause *const c = (clause *)(v.arena + watch->ref);
    kissat_push_blocking_watch(solver, solver->watches + c->lits[1], watch->blocker, watch->ref);
  }
  solver->ticks += v.ticks;
  return conflict;
}

HOT clause *propagate(kissat *solver, const clause *ignored, bool flush) {
  assert(solver->watching && !solver->inconsistent);
  clause *conflict = 0;
  unsigned *next = solver->propagate;
  solver->ticks = 0;
  for (; !conflict && next != END_ARRAY(solver->trail); next++)
    conflict = visit_list(solver, NOT(*next), ignored);
  ADD(propagations, next - solver->propagate);
  ADD(ticks, solver->ticks);
  solver->propagate = next;
  if (solver->level) {
    if (conflict && solver->proof)
      covey_note_conflict(solver, conflict->lits, conflict->size);
    return conflict;
  }
  if (conflict) {
    solver->inconsistent = true;
    CHECK_AND_ADD_EMPTY();
    ADD_EMPTY_TO_PROOF();
  } else if (flush && solver->unflushed)
    kissat_flush_trail(solver);
  return conflict;
}

clause *kissat_search_propagate(kissat *solver) {
  clause *const conflict = propagate(solver, 0, true);
  ADD(search_ticks, solver->ticks);
  if (conflict) {
    INC(conflicts);
    solver->randec -= solver->randec > 0; // A run of random decisions lasts so many conflicts.
  }
  return conflict;
}

clause *kissat_probing_propagate(kissat *solver, clause *ignored, bool flush) {
  clause *const conflict = propagate(solver, ignored, flush);
  ADD(probing_ticks, solver->ticks);
  return conflict;
}
