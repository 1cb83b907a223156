// Comes before each of CaDiCaL's files. Variables such as CADICAL_FACTOR would otherwise change its options, and
// some of those make shared lemmas unsound.

#include <cstdlib>
#include <stdlib.h>

#define getenv(name) static_cast<char *>(nullptr)
