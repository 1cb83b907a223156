/* Stands in for the file that covey cc writes, so that the runtime can be checked alone. */
#define PROTOCOL "0"
#define COVEY "covey"
#define MAX_BUFFER_BYTES 1ULL
