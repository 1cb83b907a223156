// The interface of a CaDiCaL whose formula grows between solves. Mirrors src/incremental.rs.
//
// The propagator that imports lemmas slows short solves down, so it is connected only for those that share.
// This core may run inside another program, so a lack of memory is returned as a failure.

#include "sharing_cadical.hpp"

#include <exception>

// Mirrors `RawListener` in src/incremental.rs.
struct covey_listener {
  void *context;
  size_t longest;
  void (*learnt)(void *context, const int *literals, size_t size);
};

struct covey_incremental final : covey_cadical {
  const covey_listener *listener = nullptr; // Set only during a solve.
  std::vector<int> heard;
  bool is_exported = false, is_heard = false;

  covey_incremental() {
    solver.connect_learner(this);
    solver.connect_fixed_listener(this);
    solver.connect_terminator(this);
  }

  bool is_sharing() const { return external->propagator; }

  bool learning(int size) override {
    is_exported = is_sharing() && covey_cadical::learning(size);
    is_heard = listener && (size_t)size <= listener->longest;
    heard.clear();
    return is_exported || is_heard;
  }

  void learn(int literal) override {
    if (is_exported)
      covey_cadical::learn(literal);
    if (is_heard && literal)
      heard.push_back(literal);
    else if (is_heard)
      listener->learnt(listener->context, heard.data(), heard.size());
  }

  void notify_fixed_assignment(int unit) override {
    if (is_sharing())
      covey_cadical::notify_fixed_assignment(unit);
  }

  bool terminate() override {
    if (port && signal != COVEY_STOP)
      poll();
    return port && signal == COVEY_STOP;
  }

  void begin(const int *assumptions, size_t size, bool shares) {
    solver.reset_assumptions();
    if (shares && !is_sharing())
      solver.connect_external_propagator(this);
    else if (!shares && is_sharing())
      solver.disconnect_external_propagator();
    for (size_t i = 0; i < size; i++)
      solver.assume(assumptions[i]);
    if (shares)
      external->is_observed.resize(1 + (size_t)external->max_var, false);
  }
};

enum { FAILED = -1 };

// Runs `action`, which returns a status.
template <typename Action> static int guarded(Action action) {
  try {
    return action();
  } catch (const std::exception &) {
    return FAILED;
  }
}

// The functions of cadical.cpp take the base, so that is what the handle points to.
static covey_incremental &derived(covey_cadical *core) { return *static_cast<covey_incremental *>(core); }

extern "C" {

covey_cadical *covey_incremental_new() {
  covey_cadical *core = nullptr;
  guarded([&] { return core = new covey_incremental, 0; });
  return core;
}

int covey_incremental_add(covey_cadical *core, const int *literals, size_t count) {
  return guarded([&] {
    for (size_t i = 0; i < count; i++)
      core->solver.add(literals[i]);
    return 0;
  });
}

int covey_incremental_prefer(covey_cadical *core, int literal) {
  // Lucky phases would find a model without looking at the preference.
  core->internal->opts.lucky = 0;
  return guarded([&] { return core->external->reset_extended(), core->solver.phase(literal), 0; });
}

int covey_incremental_solve(covey_cadical *core, const int *assumptions, size_t size, bool shares,
                            const covey_port *port, const covey_listener *listener) {
  return guarded([&] {
    derived(core).begin(assumptions, size, shares);
    core->port = port;
    derived(core).listener = listener;
    core->polled_at = -1;
    core->signal = COVEY_CONTINUE;
    const int status = core->solver.solve();
    core->port = nullptr;
    derived(core).listener = nullptr;
    return status;
  });
}

// Fills in the values of the variables from 1.
int covey_incremental_model(covey_cadical *core, bool *values, size_t count) {
  return guarded([&] {
    // The first question gives the eliminated variables their values.
    core->solver.val(1);
    for (size_t i = 0; i < count; i++)
      values[i] = core->external->ival(i + 1) > 0;
    return 0;
  });
}

int covey_incremental_failed(covey_cadical *core, int literal) {
  return guarded([&] { return (int)core->solver.failed(literal); });
}

// Without a conflict, the listener gets the assumptions and what they imply, less what holds without them.
int covey_incremental_propagate(covey_cadical *core, const int *assumptions, size_t size,
                                const covey_listener *listener) {
  return guarded([&] {
    derived(core).begin(assumptions, size, false);
    const int status = core->solver.propagate();
    std::vector<int> implied;
    for (const int literal : core->internal->trail)
      if (core->internal->var(literal).level)
        implied.push_back(core->internal->externalize(literal));
    if (status != 20)
      listener->learnt(listener->context, implied.data(), implied.size());
    return status;
  });
}

// Mirrors `Effort` in src/incremental.rs.
struct covey_effort {
  int64_t restarts, conflicts, decisions, propagations;
};

covey_effort covey_incremental_effort(covey_cadical *core) {
  const Stats &stats = core->internal->stats;
  return {stats.restarts, stats.conflicts, stats.decisions, stats.propagations.search};
}
}
