/* Prices 100,000 European options by the formula of Black and Scholes, and finds each one's worst loss over a range of
   shocks to its stock and its volatility. The argument is the number of shocks. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPTIONS = 100000, BATCH = 1000 };

struct option {
  double stock, strike, rate, years, volatility;
};

struct valuation {
  double call, put, worst_loss;
};

static double normal(double x) { return erfc(-x / sqrt(2)) / 2; }

static double call_price(struct option o) {
  double spread = o.volatility * sqrt(o.years);
  double d1 = (log(o.stock / o.strike) + o.rate * o.years) / spread + spread / 2;
  return o.stock * normal(d1) - o.strike * exp(-o.rate * o.years) * normal(d1 - spread);
}

static void value(const struct option *options, int count, int shocks, struct valuation *valuations) {
  for (int i = 0; i < count; i++) {
    struct option o = options[i];
    double call = call_price(o), lowest = call;
    for (int shock = 0; shock < shocks; shock++) {
      struct option shocked = o;
      shocked.stock *= 0.8 + 0.4 * shock / shocks;
      shocked.volatility *= 0.75 + 0.05 * (shock % 11);
      lowest = fmin(lowest, call_price(shocked));
    }
    valuations[i] = (struct valuation){call, call - o.stock + o.strike * exp(-o.rate * o.years), call - lowest};
  }
}

int main(int argc, char **argv) {
  int shocks = argc > 1 ? atoi(argv[1]) : 1000;
  struct option *options = malloc(OPTIONS * sizeof *options);
  struct valuation *valuations = calloc(OPTIONS, sizeof *valuations);
  if (!options || !valuations) return 1;
  for (int i = 0; i < OPTIONS; i++)
    options[i] = (struct option){50 + i % 101, 40 + i % 127, 0.01 + i % 5 * 0.01, 0.25 + i % 23 * 0.25, 0.1 + i % 41 * 0.01};

  for (int first = 0; first < OPTIONS; first += BATCH) {
#pragma mCluster input(struct option *options, BATCH) output(struct valuation *valuations, BATCH)
    value(options + first, BATCH, shocks, valuations + first);
  }

  for (int i = 0; i < OPTIONS; i++) printf("%.6f %.6f %.6f\n", valuations[i].call, valuations[i].put, valuations[i].worst_loss);
}
