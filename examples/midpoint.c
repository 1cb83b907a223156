// With -DFAULTY, the sum can wrap around.
#include <assert.h>

unsigned nondet_unsigned(void);

int main(void) {
  unsigned low = nondet_unsigned(), high = nondet_unsigned();
  if (low > high)
    return 0;
#ifdef FAULTY
  unsigned middle = (low + high) / 2;
#else
  unsigned middle = low + (high - low) / 2;
#endif
  assert(low <= middle && middle <= high);
  return 0;
}
