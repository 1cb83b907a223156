/* A host that holds libcovey to its promises. Its argument names the case. It prints only what fails. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "covey.h"

/* The library has a function of this name too, and must keep to its own. */
void kitten_init(void) { assert(0); }

/* Adds more pigeons than holes, in force only under the assumption `selector`. The variables follow that one. */
static void add_pigeons(void *solver, int selector, int holes) {
  for (int pigeon = 0; pigeon <= holes; pigeon++) {
    for (int hole = 1; hole <= holes; hole++)
      ipasir_add(solver, selector + pigeon * holes + hole);
    ipasir_add(solver, -selector), ipasir_add(solver, 0);
    for (int other = 0; other < pigeon; other++)
      for (int hole = 1; hole <= holes; hole++) {
        ipasir_add(solver, -(selector + pigeon * holes + hole));
        ipasir_add(solver, -(selector + other * holes + hole)), ipasir_add(solver, 0);
      }
  }
}

static void refute(void *solver, int selector) {
  add_pigeons(solver, selector, 7);
  ipasir_assume(solver, selector + 99), ipasir_assume(solver, selector);
  assert(ipasir_solve(solver) == 20 && ipasir_failed(solver, selector) && !ipasir_failed(solver, selector + 99));
  assert(ipasir_solve(solver) == 10 && ipasir_val(solver, selector) == -selector);
}

static int count_threads(void) {
  DIR *folder = opendir("/proc/self/task");
  int count = -2;
  while (readdir(folder))
    count++;
  closedir(folder);
  return count;
}

static pthread_t caller;
static int polls, lemmas;

static int stop_soon(void *solver) {
  assert(pthread_equal(caller, pthread_self()) && ipasir_solve(solver) == 0);
  return ++polls > 1000 && count_threads() == 3;
}

static void count_lemma(void *unused, int *clause) {
  int size = 0;
  while (clause[size])
    size++;
  assert(!unused && pthread_equal(caller, pthread_self()) && size <= 30);
  lemmas++;
}

static void *use_own_solver(void *unused) {
  void *solver = ipasir_init();
  refute(solver, 1);
  ipasir_release(solver);
  return unused;
}

int main(int count, char **words) {
  const char *const name = words[count - 1];
  void *solver = ipasir_init();
  if (!strcmp(name, "easy")) {
    ipasir_add(solver, 1), ipasir_add(solver, 0);
    assert(ipasir_solve(solver) == 10 && ipasir_val(solver, -1) == 1 && count_threads() == 1);
  } else if (!strcmp(name, "callbacks")) {
    caller = pthread_self();
    ipasir_set_terminate(solver, solver, stop_soon), ipasir_set_learn(solver, NULL, 30, count_lemma);
    add_pigeons(solver, 1000, 14), ipasir_assume(solver, 1000);
    assert(ipasir_solve(solver) == 0 && !covey_error(solver) && lemmas > 0);
    ipasir_set_terminate(solver, NULL, NULL);
    refute(solver, 1);
  } else if (!strcmp(name, "signals")) {
    refute(solver, 1);
    /* It would end the process if a helper did not block it too. */
    sigset_t set;
    int number;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), pthread_sigmask(SIG_BLOCK, &set, NULL);
    assert(count_threads() == 3 && !kill(getpid(), SIGUSR1) && !sigwait(&set, &number));
    for (struct sigaction action; number > 0; number--)
      assert(sigaction(number, NULL, &action) || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
  } else if (!strcmp(name, "fork")) {
    for (int round = 0, status; round < 10; round++) {
      refute(solver, 1 + 100 * round);
      if (!fork()) {
        if (round % 2)
          refute(solver, 5000);
        ipasir_release(solver), _exit(count_threads() != 1 && !(round % 2));
      }
      assert(wait(&status) > 0 && status == 0);
    }
  } else if (!strcmp(name, "several")) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
      pthread_create(threads + i, NULL, use_own_solver, NULL);
    for (int i = 0; i < 4; i++)
      pthread_join(threads[i], NULL);
  } else if (!strcmp(name, "slips")) {
    assert(!ipasir_val(solver, 1) && !ipasir_failed(solver, 1) && !ipasir_solve(NULL));
    ipasir_assume(solver, 0);
    assert(ipasir_solve(solver) == 0 && strstr(covey_error(solver), "0 is no literal"));
    assert(ipasir_solve(solver) == 10 && !covey_error(solver) && ipasir_val(solver, INT_MAX) == -INT_MAX);
    /* The formula then lacks a clause, so there are no more answers. */
    ipasir_add(solver, INT_MIN), ipasir_add(solver, 0);
    assert(!ipasir_solve(solver) && !ipasir_solve(solver) && strstr(covey_error(solver), "is no literal"));
  } else if (!strcmp(name, "memory")) {
    setrlimit(RLIMIT_AS, &(struct rlimit){300 << 20, 300 << 20});
    int answer = 10;
    for (int variable = 500000; answer == 10; variable += 500000)
      ipasir_add(solver, variable), ipasir_add(solver, 0), answer = ipasir_solve(solver);
    assert(answer == 0 && strstr(covey_error(solver), "out of memory"));
  } else {
    assert(!strcmp(name, "endless"));
    add_pigeons(solver, 1, 13), ipasir_assume(solver, 1), ipasir_solve(solver);
  }
  ipasir_release(solver);
  return 0;
}
