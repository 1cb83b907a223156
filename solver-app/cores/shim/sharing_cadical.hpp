// Clause sharing and splitting for an unmodified CaDiCaL.
//
// An external propagator is asked for clauses at every fixpoint of propagation. It may only name
// variables that it observes, and observed variables cannot be eliminated. So this one observes
// none, and marks a lemma's variables as observed just while the lemma is handed over.

#pragma once

#include "internal.hpp"

#include <unordered_set>

#include "port.h"

namespace CaDiCaL {

// The public header names a class of this name as the solver's friend.
class Testing {
public:
  static Internal *internal(Solver &solver) { return solver.internal; }
};

} // namespace CaDiCaL

using namespace CaDiCaL;

// Clauses over more decision levels than this are not exported.
enum { MAX_GLUE = 6 };

struct covey_cadical : ExternalPropagator, Learner, FixedAssignmentListener, Terminator, Tracer {
  Solver solver;
  Internal *const internal = Testing::internal(solver);
  External *const external = internal->external;

  const covey_port *port = nullptr; // Set only during a solve.
  int64_t polled_at = -1;
  covey_progress progress = {};
  int signal = COVEY_CONTINUE;
  std::vector<int> outgoing, incoming;
  size_t handed_over = 0;
  // The number of the reduction that was asked for, and the share to remove in all others.
  int64_t relief = -1;
  int usual_target = 0;

  covey_trace trace = {};
  // Clauses that were deleted, and that a later cube may bring back under their old ids.
  std::unordered_set<int64_t> weakened;

  void ask_for_reduction(bool purge) {
    if (relief < 0)
      usual_target = internal->opts.reducetarget;
    relief = internal->stats.reductions + 1;
    internal->lim.reduce = 0;
    if (!purge)
      return;
    internal->opts.reducetarget = 100;
    for (Clause *const clause : internal->clauses)
      if (clause->redundant && clause->glue > 2)
        clause->used = 0;
  }

  void poll() {
    polled_at = internal->stats.conflicts;
    if (relief >= 0 && internal->stats.reductions >= relief) {
      relief = -1;
      internal->opts.reducetarget = usual_target;
      covey_return_memory();
    }
    progress.conflicts = polled_at;
    progress.propagations = internal->stats.propagations.search;
    signal = port->poll(port->context, &progress);
    if (signal == COVEY_REDUCE || signal == COVEY_PURGE)
      ask_for_reduction(signal == COVEY_PURGE);
  }

  bool is_shared(int literal) const {
    return abs(literal) <= external->max_var && !external->ervars[abs(literal)];
  }

  unsigned glue() const { return internal->levels.empty() ? 0 : internal->levels.size() - 1; }

  bool learning(int size) override {
    outgoing.clear();
    return port && size > 1 && size <= COVEY_MAX_LEMMA && glue() <= MAX_GLUE && port->wants(port->context, size);
  }

  void learn(int literal) override {
    if (literal)
      return outgoing.push_back(literal);
    if (!trace.step && std::all_of(outgoing.begin(), outgoing.end(), [&](int each) { return is_shared(each); }))
      port->learnt(port->context, outgoing.data(), outgoing.size());
  }

  void record(int event, int64_t id, const std::vector<int> &clause, const std::vector<int64_t> &hints) {
    trace.step(trace.context, event, id, clause.data(), clause.size(), hints.data(), hints.size());
  }

  // With a proof, lemmas leave from here, so that none can be used before its derivation is recorded.
  void add_derived_clause(int64_t id, bool, int, const std::vector<int> &clause,
                          const std::vector<int64_t> &hints) override {
    if (clause.empty())
      return record(COVEY_CONCLUDED, id, clause, hints);
    const bool is_unit = clause.size() == 1, leaves = port && (is_unit || clause.size() == outgoing.size());
    record(leaves ? COVEY_SHARED : COVEY_PRIVATE, id, clause, hints);
    if (leaves)
      port->learnt(port->context, clause.data(), clause.size());
    if (leaves && !is_unit)
      outgoing.clear();
  }

  void add_assumption_clause(int64_t id, const std::vector<int> &clause, const std::vector<int64_t> &hints) override {
    record(COVEY_CONCLUDED, id, clause, hints);
  }

  void add_original_clause(int64_t id, bool, const std::vector<int> &clause, bool restored) override {
    if (restored)
      weakened.erase(id);
    else if (port)
      record(COVEY_IMPORTED, id, clause, {});
  }

  void weaken_minus(int64_t id, const std::vector<int> &) override { weakened.insert(id); }

  void delete_clause(int64_t id, bool, const std::vector<int> &) override {
    if (!weakened.count(id))
      record(COVEY_DELETED, id, {}, {});
  }

  // The learner misses the units that inprocessing finds.
  void notify_fixed_assignment(int unit) override {
    if (port && !trace.step && is_shared(unit))
      port->learnt(port->context, &unit, 1);
  }

  // A clause over an eliminated variable or a witness would need the removed clauses restored first.
  bool is_importable(int literal) const {
    if (!is_shared(literal) || !external->e2i[abs(literal)])
      return false;
    const Flags &flags = internal->flags(external->e2i[abs(literal)]);
    const bool witness =
        external->marked(external->witness, literal) || external->marked(external->witness, -literal);
    return !witness && (flags.active() || flags.fixed());
  }

  void observe_incoming(bool observed) {
    for (const int literal : incoming)
      external->is_observed[abs(literal)] = observed;
  }

  bool cb_has_external_clause(bool &forgettable) override {
    if (polled_at != internal->stats.conflicts && signal != COVEY_STOP)
      poll();
    while (signal == COVEY_IMPORT) {
      unsigned size;
      const int *const lemma = port->next(port->context, &size);
      if (!lemma)
        signal = COVEY_CONTINUE;
      else if (std::all_of(lemma, lemma + size, [&](int each) { return is_importable(each); })) {
        incoming.assign(lemma, lemma + size);
        handed_over = 0;
        observe_incoming(true);
        return forgettable = true;
      } else
        progress.dropped++;
    }
    return false;
  }

  int cb_add_external_clause_lit() override {
    if (handed_over < incoming.size())
      return incoming[handed_over++];
    observe_incoming(false);
    return 0;
  }

  bool terminate() override { return signal == COVEY_STOP; }

  void notify_assignment(const std::vector<int> &) override {}
  void notify_new_decision_level() override {}
  void notify_backtrack(size_t) override {}
  bool cb_check_found_model(const std::vector<int> &) override { return true; }

  ~covey_cadical() {
    if (trace.step)
      solver.disconnect_proof_tracer(this);
    if (external->propagator)
      solver.disconnect_external_propagator();
  }
};
