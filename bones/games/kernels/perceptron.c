/* A ReLU perceptron on a tile of rows at a time. Each vector holds one unit for many rows, so any width
   fills the lanes, and a tile stays in the first-level cache from the first layer to the last. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16, UNITS = 4 };
#elif defined(__AVX__)
enum { LANES = 8, UNITS = 2 };
#else
enum { LANES = 4, UNITS = 2 };
#endif
enum { VECTORS = 4, ROWS = VECTORS * LANES };

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef struct { vector of[VECTORS]; } unit;

static inline vector relu(vector x) { /* Written so that NaN passes through. */
    typedef int32_t bits __attribute__((vector_size(4 * LANES)));
    return (vector)((bits)x & ~(x < 0));
}

static inline vector in_register(vector x) { /* Or GCC loads it again for every product. */
#ifdef __x86_64__
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* `count` outputs at once, whose sums stay in registers. */
static inline __attribute__((always_inline)) void some_units(
    const unit *in, int64_t inputs, const float *weights, int64_t stride, const float *bias, int rectify,
    unit *out, const int count
) {
    vector sums[UNITS][VECTORS];
    for (int u = 0; u < count; u++)
        for (int v = 0; v < VECTORS; v++) sums[u][v] = (vector){0} + (bias ? bias[u] : 0);
    for (int64_t i = 0; i < inputs; i++) {
        vector given[VECTORS];
        for (int v = 0; v < VECTORS; v++) given[v] = in_register(in[i].of[v]);
        for (int u = 0; u < count; u++)
            for (int v = 0; v < VECTORS; v++) sums[u][v] += weights[i * stride + u] * given[v];
    }
    for (int u = 0; u < count; u++)
        for (int v = 0; v < VECTORS; v++) out[u].of[v] = rectify ? relu(sums[u][v]) : sums[u][v];
}

/* `weights` is [inputs, outputs]. */
static void dense(
    const unit *in, int64_t inputs, const float *weights, const float *bias, int rectify, unit *out,
    int64_t outputs
) {
    int64_t o = 0;
    for (; o + UNITS <= outputs; o += UNITS)
        some_units(in, inputs, weights + o, outputs, bias ? bias + o : 0, rectify, out + o, UNITS);
    for (; o < outputs; o++)
        some_units(in, inputs, weights + o, outputs, bias ? bias + o : 0, rectify, out + o, 1);
}

static inline void copy_rows(void *to, const void *from, int64_t rows) {
    if (rows == ROWS) memcpy(to, from, sizeof(unit));
    else memcpy(to, from, rows * sizeof(float));
}

/* The shapes are those in this package's docstring. `later` holds each later layer's weights and then its
   bias, and `widths` the `depth` + 1 widths from H to K. Returns 1 if memory runs out. */
int perceptron(
    const float *inputs, const float *weights, const float *biases, const float *later,
    const int64_t *widths, float *logits, int64_t depth, int64_t widest,
    int64_t Q, int64_t k, int64_t M, int64_t P, int64_t h, int64_t threads
) {
    const int64_t H = widths[0], K = widths[depth], tiles = (M + ROWS - 1) / ROWS, work = P * tiles * h;
    const size_t room = (k + H + 2 * widest) * sizeof(unit);
    char *scratch = aligned_alloc(sizeof(unit), threads * room);
    if (!scratch) return 1;
    memset(scratch, 0, threads * room);

#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        unit *given = (unit *)(scratch + thread * room), *sums = given + k;
        const int64_t first = work * thread / threads, last = work * (thread + 1) / threads;
        for (int64_t item = first; item < last; item++) {
            const int64_t shift = item % h, start = item / h % tiles * ROWS, p = item / h / tiles;
            const int64_t rows = M - start < ROWS ? M - start : ROWS;
            if (shift == 0 || item == first) {
                const float *columns = inputs + p / (P / Q) * k * M + start;
                for (int64_t i = 0; i < k; i++) copy_rows(given + i, columns + i * M, rows);
                dense(given, k, weights + p * k * H, 0, 0, sums, H);
            }

            unit *in = sums + H, *out = in + widest;
            const float *bias = biases + (p * h + shift) * H, *layer = later;
            for (int64_t i = 0; i < H; i++)
                for (int v = 0; v < VECTORS; v++) in[i].of[v] = relu(sums[i].of[v] + bias[i]);
            for (int64_t n = 0; n < depth; n++) {
                bias = layer + widths[n] * widths[n + 1];
                dense(in, widths[n], layer, bias, n + 1 < depth, out, widths[n + 1]);
                layer = bias + widths[n + 1];
                unit *spent = in;
                in = out, out = spent;
            }
            for (int64_t c = 0; c < K; c++)
                copy_rows(logits + ((p * h + shift) * K + c) * M + start, in + c, rows);
        }
    }
    free(scratch);
    return 0;
}
