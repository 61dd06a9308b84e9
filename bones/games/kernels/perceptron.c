/* A ReLU perceptron on a tile of rows at a time. Each vector holds one unit for many rows, so any width
   fills the lanes, and a tile stays in cache from the first layer to the last.

   A tile's rows are alike, so many units are zero throughout it. Bounds on each layer find those, and
   they are neither computed nor read. */

#include <math.h>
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
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t bits __attribute__((vector_size(4 * LANES)));
typedef struct { vector of[VECTORS]; } unit;

/* `values` holds the `count` units that `live` lists. `least` and `most` bound every unit. */
typedef struct { unit *values; int64_t *live, count; float *least, *most; } layer;

static inline vector relu(vector x) { return (vector)((bits)x & ~(x < 0)); } /* NaN passes through. */

static inline vector in_register(vector x) { /* Or GCC loads it again for every product. */
#ifdef __x86_64__
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* `count` outputs from the `first` on, whose sums stay in registers. `weights` is [inputs, width]. */
static inline __attribute__((always_inline)) void some_units(
    const layer *in, const float *weights, const float *bias, int64_t width, int rectify, layer *out,
    int64_t first, const int count
) {
    vector sums[UNITS][VECTORS];
    const float *columns[UNITS];
    for (int u = 0; u < count; u++) {
        columns[u] = weights + out->live[first + u];
        for (int v = 0; v < VECTORS; v++) sums[u][v] = (vector){0} + (bias ? bias[out->live[first + u]] : 0);
    }
    for (int64_t i = 0; i < in->count; i++) {
        vector given[VECTORS];
        for (int v = 0; v < VECTORS; v++) given[v] = in_register(in->values[i].of[v]);
        for (int u = 0; u < count; u++)
            for (int v = 0; v < VECTORS; v++) sums[u][v] += columns[u][in->live[i] * width] * given[v];
    }
    for (int u = 0; u < count; u++)
        for (int v = 0; v < VECTORS; v++)
            out->values[first + u].of[v] = rectify ? relu(sums[u][v]) : sums[u][v];
}

static void dense(
    const layer *in, const float *weights, const float *bias, int64_t width, int rectify, layer *out
) {
    int64_t o = 0;
    for (; o + UNITS <= out->count; o += UNITS) some_units(in, weights, bias, width, rectify, out, o, UNITS);
    if (o + 2 <= out->count) some_units(in, weights, bias, width, rectify, out, o, 2), o += 2;
    if (o < out->count) some_units(in, weights, bias, width, rectify, out, o, 1);
}

static void list_all(layer *units, int64_t width) {
    for (int64_t i = 0; i < width; i++) units->live[i] = i;
    units->count = width;
}

/* Takes the bounds through the ReLU, and lists the units that may be above zero. */
static void list_live(layer *units, int64_t width) {
    int64_t count = 0;
    for (int64_t i = 0; i < width; i++) {
        units->live[count] = i;
        count += !(units->most[i] <= 0);
    }
    for (int64_t i = 0; i < width; i++) units->least[i] = units->least[i] < 0 ? 0 : units->least[i];
    units->count = count;
}

/* Interval arithmetic. It reads up to a tile's length past `width`, into padding. */
static void bound(const layer *in, const float *weights, const float *bias, int64_t width, layer *out) {
    for (int64_t o = 0; o < width; o += ROWS) {
        vector middle[VECTORS], radius[VECTORS] = {0};
        for (int v = 0; v < VECTORS; v++) middle[v] = ((const unaligned *)(bias + o))[v];
        for (int64_t n = 0; n < in->count; n++) {
            const int64_t i = in->live[n];
            const float centre = (in->most[i] + in->least[i]) / 2, reach = (in->most[i] - in->least[i]) / 2;
            for (int v = 0; v < VECTORS; v++) {
                const vector weight = ((const unaligned *)(weights + i * width + o))[v];
                middle[v] += centre * weight;
                radius[v] += reach * (vector)((bits)weight & INT32_MAX);
            }
        }
        for (int v = 0; v < VECTORS; v++) {
            ((unaligned *)(out->least + o))[v] = middle[v] - radius[v];
            ((unaligned *)(out->most + o))[v] = middle[v] + radius[v];
        }
    }
}

static inline void copy_rows(void *to, const void *from, int64_t rows) {
    if (rows == ROWS) memcpy(to, from, sizeof(unit));
    else memcpy(to, from, rows * sizeof(float));
}

/* The first layer without its bias, for `rows` of the M `columns`. Inputs with no weight are left out. */
static void first_sums(
    const float *columns, int64_t k, int64_t M, int64_t rows, const float *weights, int64_t H, layer *given,
    layer *sums
) {
    given->count = 0;
    for (int64_t i = 0; i < k; i++) {
        int64_t zeros = 0;
        while (zeros < H && weights[i * H + zeros] == 0) zeros++;
        if (zeros == H) continue;
        float *values = (float *)(given->values + given->count);
        copy_rows(values, columns + i * M, rows);
        for (int64_t row = rows; row < ROWS; row++) values[row] = values[0];
        float least = INFINITY, most = -INFINITY;
#pragma omp simd reduction(min : least) reduction(max : most)
        for (int row = 0; row < ROWS; row++) {
            least = values[row] < least ? values[row] : least;
            most = values[row] > most ? values[row] : most;
        }
        given->least[i] = least, given->most[i] = most, given->live[given->count++] = i;
    }
    for (int64_t o = 0; o < H; o++) sums->least[o] = sums->most[o] = 0;
    for (int64_t n = 0; n < given->count; n++) {
        const int64_t i = given->live[n];
        const float least = given->least[i], most = given->most[i];
        for (int64_t o = 0; o < H; o++) {
            const float low = weights[i * H + o] * least, high = weights[i * H + o] * most;
            sums->least[o] += low < high ? low : high;
            sums->most[o] += low < high ? high : low;
        }
    }
}

static layer layer_at(char **memory, int64_t width) {
    layer made = {.values = (unit *)*memory};
    made.live = (int64_t *)(made.values + width);
    made.least = (float *)(made.live + width), made.most = made.least + width;
    *memory = (char *)(made.most + width);
    return made;
}

/* The shapes are those in this package's docstring. `later` holds each later layer's weights and then its
   bias, and 64 numbers of padding. `widths` holds the `depth` + 1 widths from H to K. `room`, a multiple
   of 64, is at least k and every width. Returns 1 if memory runs out. */
int perceptron(
    const float *inputs, const float *weights, const float *biases, const float *later,
    const int64_t *widths, float *logits, int64_t depth, int64_t room,
    int64_t Q, int64_t k, int64_t M, int64_t P, int64_t h, int64_t threads
) {
    const int64_t H = widths[0], K = widths[depth], tiles = (M + ROWS - 1) / ROWS, work = P * tiles * h;
    const size_t each = 4 * room * (sizeof(unit) + sizeof(int64_t) + 2 * sizeof(float));
    char *scratch = aligned_alloc(sizeof(unit), threads * each);
    if (!scratch) return 1;

#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        char *memory = scratch + thread * each;
        layer given = layer_at(&memory, room), sums = layer_at(&memory, room);
        layer in = layer_at(&memory, room), out = layer_at(&memory, room);
        const int64_t first = work * thread / threads, last = work * (thread + 1) / threads;
        for (int64_t item = first; item < last; item++) {
            const int64_t shift = item % h, start = item / h % tiles * ROWS, p = item / h / tiles;
            const int64_t rows = M - start < ROWS ? M - start : ROWS;
            const float *own = weights + p * k * H, *bias = biases + (p * h + shift) * H, *next = later;
            if (shift == 0 || item == first) {
                first_sums(inputs + p / (P / Q) * k * M + start, k, M, rows, own, H, &given, &sums);
                if (h > 1) list_all(&sums, H), dense(&given, own, 0, H, 0, &sums);
            }

            for (int64_t i = 0; i < H; i++)
                in.least[i] = sums.least[i] + bias[i], in.most[i] = sums.most[i] + bias[i];
            list_live(&in, H);
            if (h == 1) dense(&given, own, bias, H, 1, &in);
            else for (int64_t n = 0; n < in.count; n++)
                for (int v = 0; v < VECTORS; v++)
                    in.values[n].of[v] = relu(sums.values[in.live[n]].of[v] + bias[in.live[n]]);

            for (int64_t n = 1; n <= depth; n++) {
                bias = next + widths[n - 1] * widths[n];
                if (n < depth) bound(&in, next, bias, widths[n], &out), list_live(&out, widths[n]);
                else list_all(&out, K);
                dense(&in, next, bias, widths[n], n < depth, &out);
                next = bias + widths[n];
                const layer spent = in;
                in = out, out = spent;
            }
            for (int64_t c = 0; c < K; c++)
                copy_rows(logits + ((p * h + shift) * K + c) * M + start, in.values + c, rows);
        }
    }
    free(scratch);
    return 0;
}
