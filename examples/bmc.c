/* A bounded model checker for any IPASIR solver: bmc CIRCUIT.aig DEPTH
 *
 * It asks, for one number of steps after the other, whether the circuit can go bad after just so many. The circuit is
 * binary AIGER 1.9. Only the gates that a question depends on become clauses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipasir.h"

/* A literal of the circuit is twice a node's number, plus one if it is negated. Node 0 is false. */
struct node {
  enum { INPUT, LATCH, GATE } kind;
  unsigned left, right; /* A gate's inputs, or a latch's next and first value. */
};

static struct node *nodes;
static unsigned node_count;
/* For each step and node: the solver's literal, or 0 if it has none yet. */
static int **steps;
static void *solver;
static int variables = 1;
enum { TRUE = 1 };

static void fail(const char *why) {
  fprintf(stderr, "error: %s\n", why);
  exit(1);
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory)
    fail("out of memory");
  return memory;
}

/* Reads a line of up to `most` numbers, and returns how many it has. */
static int read_line(FILE *file, unsigned *numbers, int most) {
  char line[256], *rest = line, *end;
  int count = 0;
  if (!fgets(line, sizeof line, file))
    fail("the circuit ends too soon");
  for (; count < most && (numbers[count] = strtoul(rest, &end, 10), end != rest); rest = end)
    count++;
  return count;
}

static unsigned checked(unsigned literal) {
  if (literal / 2 >= node_count)
    fail("the circuit has a literal above its header's limit");
  return literal;
}

static unsigned read_literal(FILE *file) {
  unsigned literal;
  read_line(file, &literal, 1);
  return checked(literal);
}

static unsigned read_difference(FILE *file) {
  unsigned value = 0;
  for (int shift = 0, byte; shift < 32 && (byte = getc(file)) != EOF; shift += 7) {
    value |= (unsigned)(byte & 127) << shift;
    if (byte < 128)
      return value;
  }
  fail("the circuit's gates are damaged");
  return 0;
}

/* Adds a clause of up to three literals. */
static void add(int first, int second, int third) {
  ipasir_add(solver, first);
  if (second)
    ipasir_add(solver, second);
  if (third)
    ipasir_add(solver, third);
  ipasir_add(solver, 0);
}

static int conjunction(int left, int right) {
  if (left == -TRUE || right == -TRUE || left == -right)
    return -TRUE;
  if (left == TRUE || right == TRUE || left == right)
    return left == TRUE ? right : left;
  const int gate = ++variables;
  add(-gate, left, 0);
  add(-gate, right, 0);
  add(gate, -left, -right);
  return gate;
}

static int known(unsigned step, unsigned literal) {
  return literal & 1 ? -steps[step][literal / 2] : steps[step][literal / 2];
}

/* The solver's literal for one of the circuit's at a step. It keeps its own stack, since circuits can be very deep. */
static int encode(unsigned step, unsigned literal) {
  struct place {
    unsigned step, node;
  } *stack = allocate((size_t)(step + 1) * node_count, sizeof *stack), *top = stack;
  for (*top++ = (struct place){step, literal / 2}; top > stack;) {
    const struct place at = top[-1];
    const struct node node = nodes[at.node];
    int *const own = &steps[at.step][at.node];
    if (*own)
      top--;
    else if (node.kind == INPUT || (node.kind == LATCH && !at.step))
      *own = node.kind == LATCH && node.right < 2 ? known(0, node.right) : ++variables;
    else if (node.kind == LATCH && !(*own = known(at.step - 1, node.left)))
      *top++ = (struct place){at.step - 1, node.left / 2};
    else if (node.kind == GATE && !known(at.step, node.left))
      *top++ = (struct place){at.step, node.left / 2};
    else if (node.kind == GATE && !known(at.step, node.right))
      *top++ = (struct place){at.step, node.right / 2};
    else if (node.kind == GATE)
      *own = conjunction(known(at.step, node.left), known(at.step, node.right));
  }
  free(stack);
  return known(step, literal);
}

int main(int count, char **words) {
  if (count != 3 || !*words[2] || words[2][strspn(words[2], "0123456789")])
    fail("usage: bmc CIRCUIT.aig DEPTH, where DEPTH is a whole number");
  FILE *file = fopen(words[1], "rb");
  if (!file)
    fail("cannot open the circuit's file");
  unsigned header[9] = {0}, magic = 0;
  if (fscanf(file, "aig %n", (int *)&magic) || !magic || read_line(file, header, 9) < 5)
    fail("the circuit must be in binary AIGER");
  const unsigned inputs = header[1], latches = header[2], outputs = header[3], gates = header[4];
  const unsigned bads = header[5], constraint_count = header[6], depth = strtoul(words[2], NULL, 10);
  node_count = header[0] + 1;
  if (node_count != 1ull + inputs + latches + gates || !(outputs + bads) || header[7] || header[8])
    fail("the circuit must have a safety property, and no other");
  nodes = allocate(node_count, sizeof *nodes);
  for (unsigned node = inputs + 1; node <= inputs + latches; node++) {
    unsigned values[2] = {0, 0};
    const int has_first = read_line(file, values, 2) == 2;
    nodes[node] = (struct node){LATCH, checked(values[0]), has_first ? values[1] : 0};
  }
  /* The property is the first bad state, or else the first output. */
  unsigned bad = 0, *constraints = allocate(constraint_count, sizeof *constraints);
  for (unsigned i = 0; i < outputs + bads; i++) {
    const unsigned literal = read_literal(file);
    bad = i == (bads ? outputs : 0) ? literal : bad;
  }
  for (unsigned i = 0; i < constraint_count; i++)
    constraints[i] = read_literal(file);
  for (unsigned node = inputs + latches + 1; node < node_count; node++) {
    const unsigned left = 2 * node - read_difference(file), right = left - read_difference(file);
    if (left >= 2 * node || right > left)
      fail("the circuit's gates are damaged");
    nodes[node] = (struct node){GATE, left, right};
  }

  if (!(solver = ipasir_init()))
    fail("out of memory");
  add(TRUE, 0, 0);
  steps = allocate(depth, sizeof *steps);
  unsigned step = 0;
  for (; step <= depth; step++) {
    steps[step] = allocate(node_count, sizeof **steps);
    steps[step][0] = -TRUE;
    for (unsigned i = 0; i < constraint_count; i++)
      add(encode(step, constraints[i]), 0, 0);
    const int is_bad = encode(step, bad);
    ipasir_assume(solver, is_bad);
    const int answer = ipasir_solve(solver);
    if (!answer)
      fail("the solver gave no answer");
    printf("%s after %u steps\n", answer == 10 ? "bad" : "safe", step);
    fflush(stdout);
    if (answer == 10)
      break;
    add(-is_bad, 0, 0);
  }
  ipasir_release(solver);
  return step <= depth ? 10 : 0;
}
