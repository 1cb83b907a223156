/* IPASIR, the common interface of incremental SAT solvers, as libcovey has it.
 *
 * A literal is a variable from 1 to 268,435,455, or its negative. One thread at a time may use a solver, and a
 * callback may not use the solver that called it. */
#ifndef ipasir_h_INCLUDED
#define ipasir_h_INCLUDED

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's name and release. */
const char *ipasir_signature(void);

/* A solver with no clauses, or null if there is no memory for one. */
void *ipasir_init(void);

void ipasir_release(void *solver);

/* Adds a literal to the clause that is being written. 0 ends the clause. */
void ipasir_add(void *solver, int32_t literal);

/* Makes the literal true for the next ipasir_solve alone. */
void ipasir_assume(void *solver, int32_t literal);

/* Returns 10 if there is a model, and 20 if there is none. Returns 0 if the terminate callback has stopped the
 * search, or after an error, which covey_error in covey.h names. */
int ipasir_solve(void *solver);

/* After 10: returns the literal if it is true, and its negative if it is false. Otherwise it returns 0. */
int32_t ipasir_val(void *solver, int32_t literal);

/* After 20: returns 1 if the refutation needed this assumption. Otherwise it returns 0. */
int ipasir_failed(void *solver, int32_t literal);

/* The callback is asked often during a search, on the thread of ipasir_solve. Any result but 0 stops the search.
 * Null removes it. */
void ipasir_set_terminate(void *solver, void *data, int (*terminate)(void *data));

/* The callback gets each clause of up to max_length literals that is learnt on the thread of ipasir_solve. The
 * clause ends with a 0, and lasts until the callback returns. Null removes it. */
void ipasir_set_learn(void *solver, void *data, int max_length, void (*learn)(void *data, int32_t *clause));

#ifdef __cplusplus
}
#endif

#endif
