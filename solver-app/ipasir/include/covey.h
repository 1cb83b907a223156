/* What libcovey adds to IPASIR. The library never prints, so these say what went wrong.
 * Each text lasts until the solver's next call of ipasir_solve or of the same function. */
#ifndef COVEY_H
#define COVEY_H

#include "ipasir.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Why the last ipasir_solve returned 0, or null if the terminate callback was the cause. */
const char *covey_error(void *solver);

/* Why a call since the last covey_trouble had less help than it asked for, as when the grid is out of reach, or null. */
const char *covey_trouble(void *solver);

#ifdef __cplusplus
}
#endif

#endif
