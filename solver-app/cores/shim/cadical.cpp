// The interface of a CaDiCaL whose formula is fixed. Mirrors src/cadical.rs.

#include "sharing_cadical.hpp"

extern "C" {

covey_cadical *covey_cadical_new() { return new covey_cadical; }

void covey_cadical_delete(covey_cadical *core) { delete core; }

bool covey_cadical_set(covey_cadical *core, const char *option, int value) {
  return core->solver.set(option, value);
}

// The formula's clauses get the ids from 1.
void covey_cadical_trace(covey_cadical *core, covey_trace trace, int64_t clauses) {
  core->trace = trace;
  core->solver.connect_proof_tracer(core, true);
  core->internal->clause_id = core->internal->reserved_ids = clauses;
}

void covey_cadical_reserve(covey_cadical *core, int variables) { core->solver.resize(variables); }

void covey_cadical_add(covey_cadical *core, const int *literals, size_t count) {
  for (size_t i = 0; i < count; i++)
    core->solver.add(literals[i]);
}

void covey_cadical_connect(covey_cadical *core) {
  core->external->is_observed.resize(1 + (size_t)core->external->max_var, false);
  core->solver.connect_external_propagator(core);
  core->solver.connect_learner(core);
  core->solver.connect_fixed_listener(core);
  core->solver.connect_terminator(core);
}

int covey_cadical_solve(covey_cadical *core, const int *cube, size_t size, const covey_port *port) {
  for (size_t i = 0; i < size; i++)
    core->solver.assume(cube[i]);
  core->port = port;
  core->polled_at = -1;
  core->signal = COVEY_CONTINUE;
  const int status = core->solver.solve();
  core->port = nullptr;
  return status;
}

bool covey_cadical_is_true(covey_cadical *core, int variable) { return core->solver.val(variable) > 0; }

bool covey_cadical_failed(covey_cadical *core, int literal) { return core->solver.failed(literal); }

// The open variable with the highest VSIDS score, or 0. Scores grow only in stable mode, so the
// time of the last bump in focused mode breaks ties.
int covey_cadical_split_variable(covey_cadical *core, const int *cube, size_t size) {
  Internal *const internal = core->internal;
  const auto activity = [&](int index) { return std::make_pair(internal->stab[index], internal->btab[index]); };
  int best = 0;
  for (int index = 1; index <= internal->max_var; index++) {
    if (!internal->active(index) || (best && activity(index) <= activity(best)))
      continue;
    const int variable = abs(internal->externalize(index));
    const bool implied = internal->val(index) && (size_t)internal->var(index).level <= size;
    const bool assumed = std::any_of(cube, cube + size, [&](int each) { return abs(each) == variable; });
    if (!implied && !assumed && core->is_shared(variable))
      best = index;
  }
  return best ? abs(internal->externalize(best)) : 0;
}
}
