/* Turns a picture grey, blurs it and finds its edges, in tiles of whole rows. A tile's next filter starts as soon as
   the tile and its two neighbours are done. It prints the result as a PGM file. The argument is the number of blurs. */
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 1024, HEIGHT = 768, ROWS = 96 };
typedef unsigned char byte;

static void grey(const byte *colour, byte *out) {
  for (int i = 0; i < ROWS * WIDTH; i++) out[i] = (77 * colour[3 * i] + 150 * colour[3 * i + 1] + 29 * colour[3 * i + 2]) >> 8;
}

/* `in` starts one row above the tile. */
static int convolve(const byte *in, int row, int column, const int weights[9]) {
  int sum = 0;
  for (int i = 0; i < 9; i++) {
    int x = column + i % 3 - 1;
    sum += weights[i] * in[(row + i / 3) * WIDTH + (x < 0 ? 0 : x < WIDTH ? x : WIDTH - 1)];
  }
  return sum;
}

static const int GAUSS[9] = {1, 2, 1, 2, 4, 2, 1, 2, 1};
static const int SOBEL_X[9] = {-1, 0, 1, -2, 0, 2, -1, 0, 1}, SOBEL_Y[9] = {-1, -2, -1, 0, 0, 0, 1, 2, 1};

static void blur(const byte *in, byte *out) {
  for (int i = 0; i < ROWS * WIDTH; i++) out[i] = convolve(in, i / WIDTH, i % WIDTH, GAUSS) / 16;
}

static void edges(const byte *in, byte *out) {
  for (int i = 0; i < ROWS * WIDTH; i++) {
    int slope = abs(convolve(in, i / WIDTH, i % WIDTH, SOBEL_X)) + abs(convolve(in, i / WIDTH, i % WIDTH, SOBEL_Y));
    out[i] = slope < 255 ? slope : 255;
  }
}

/* The two grey pictures have a black row above and below. */
static byte picture[HEIGHT][WIDTH][3], first[HEIGHT + 2][WIDTH], second[HEIGHT + 2][WIDTH];

int main(int argc, char **argv) {
  int blurs = argc > 1 ? atoi(argv[1]) : 2;
  for (int y = 0; y < HEIGHT; y++)
    for (int x = 0; x < WIDTH; x++)
      for (int c = 0; c < 3; c++) picture[y][x][c] = ((x - 400 * c) * (x - 400 * c) + y * y) / 9000 % 2 * 255;

  byte(*in)[WIDTH] = first, (*out)[WIDTH] = second;
  for (int y = 0; y < HEIGHT; y += ROWS)
#pragma mCluster input(byte *picture, ROWS * WIDTH * 3) output(byte *in, ROWS * WIDTH)
    grey(picture[y][0], in[y + 1]);

  for (int round = 0; round < blurs; round++) {
    for (int y = 0; y < HEIGHT; y += ROWS)
#pragma mCluster input(byte *in, (ROWS + 2) * WIDTH) output(byte *out, ROWS * WIDTH)
      blur(in[y], out[y + 1]);
    byte(*blurred)[WIDTH] = out;
    out = in, in = blurred;
  }

  for (int y = 0; y < HEIGHT; y += ROWS)
#pragma mCluster input(byte *in, (ROWS + 2) * WIDTH) output(byte *out, ROWS * WIDTH)
    edges(in[y], out[y + 1]);

  printf("P5 %d %d 255\n", WIDTH, HEIGHT);
  fwrite(out[1], WIDTH, HEIGHT, stdout);
}
