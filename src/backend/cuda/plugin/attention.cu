/* Paged flash attention. The order of every sum is fixed by position: the softmax runs online over the pages of a span,
 * and the spans merge in order. A step with few rows gives each span to a warp of its own and merges them in a second
 * kernel; otherwise a warp walks through its spans. A page or a span that a row cannot see changes none of its bits, so
 * both ways agree, whatever the rows' neighbours. A selection hides slots as a mask does, and whole pages where it can.
 */
#include "backend/cuda/plugin/pages.cuh"
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/tail.cuh"

#include <type_traits>

namespace {

using Attention = cria_cuda_attention;
constexpr int SPAN = CRIA_CUDA_SPAN_LEN, MAX_WARPS = 4;
constexpr int TILE_QUERIES = 16, SLICE_CHUNKS = 4; /* A warp's share. Wider heads repeat the scores for each slice. */
constexpr float LOG2_E = M_LOG2E;                  /* Scores are exponents of 2. */

struct Range {
    int begin, end;
};

__device__ Range visible_to(const Attention &a, const cria_cuda_step &step, int row) {
    cria_range visible = step.rows[row].visible[a.settings.mask];
    return {(int)visible.begin, (int)visible.end};
}

/* At least one. */
__device__ Range spans_of(Range positions) {
    int first = min(positions.begin, max(positions.end - 1, 0)) / SPAN;
    return {first, max(ceil_div(positions.end, SPAN), first + 1)};
}

/* The largest score and the total weight of a softmax so far. After `admit`, `mix` merges each feature likewise. */
struct Softmax {
    float largest = -1e30F, weight = 0; /* Finite, so that differences are never NaN. */
    float keep, take;

    __device__ void start_with_sink(const Attention &a, int row, int head) {
        if (a.sinks.data) largest = row_of(a.sinks, row)[head] * LOG2_E, weight = 1;
    }
    __device__ void admit(float other_largest, float other_weight) {
        float both = fmaxf(largest, other_largest);
        keep = exp2f(largest - both), take = exp2f(other_largest - both);
        largest = both, weight = mix(weight, other_weight);
    }
    __device__ float mix(float so_far, float other) const {
        return fmaf(so_far, keep, other * take);
    }
    __device__ float finish(float sum) const {
        return weight == 0 ? 0 : sum / weight;
    }
};

__device__ float *output_of(const Attention &a, int row, int head) {
    return a.out + ((size_t)row * a.settings.n_heads + head) * a.layer.values.len;
}

__device__ float *partial_of(const Attention &a, const cria_cuda_step &step, int row, int span, int head) {
    return a.partials + (((size_t)row * step.n_spans + span) * a.settings.n_heads + head) * (a.layer.values.len + 2);
}

/* Bit i says whether the row's selection, if it has one, keeps slot i of a page. Inlined, it would hold registers that
 * the kernel cannot spare. */
__device__ NOT_INLINED uint64_t kept_slots(const Attention &a, int row, int head, int first_position) {
    if (!a.selection.data) return ~0ULL;
    cria_selection_settings s = a.settings.selection;
    const float *list = row_of(a.selection, row) + head * cria_count_lists(s) / a.settings.n_heads * cria_list_len(s);
    int first = first_position / s.block_len, end = ceil_div(first_position + PAGE, s.block_len);
    uint64_t kept = 0, block_bits = s.block_len < PAGE ? (1ULL << s.block_len) - 1 : ~0ULL;
    for (uint32_t i = cria_list_find(s, list, (float)first); i < cria_list_len(s) && list[i] < end; i++)
        kept |= block_bits << ((int)list[i] - first) * s.block_len;
    return kept;
}

/* Scales and caps a product, and adds the bias. */
struct Scorer {
    float scale, cap;
    const float *bias;
    int own_slot, bias_len;

    __device__ Scorer(const Attention &a, const cria_cuda_step &step, int row, int head)
        : scale(a.settings.scale), cap(a.settings.cap), own_slot(step.rows[row].slot),
          bias_len(a.distance_bias.width / a.settings.n_heads) {
        bias = row_of(a.distance_bias, row) + head * bias_len;
    }
    __device__ float operator()(float product, int position) const {
        float score = product * scale;
        if (cap > 0) score = cap * tanhf(score / cap);
        int distance = own_slot - position;
        return distance >= 0 && distance < bias_len ? score + bias[distance] : score;
    }
};

/* ---- With tensor cores ---- */

/* Eight codes as halves. Word i of `scales` has the two for word i of the result. A byte is its code times UNIT. */
template <int UNIT> __device__ uint4 expand_codes(uint2 codes, uint4 scales) {
    auto pair = [](uint32_t two_codes, uint32_t two_scales) {
        return to_halves((int8_t)two_codes * (from_half(two_scales) / UNIT),
                         (int8_t)(two_codes >> 8) * (from_half(two_scales >> 16) / UNIT));
    };
    return {pair(codes.x, scales.x), pair(codes.x >> 16, scales.y), pair(codes.y, scales.z),
            pair(codes.y >> 16, scales.w)};
}

/* The low or the high half of each byte, in its high half. */
__device__ uint32_t nibbles(uint32_t word, bool is_high) {
    return (is_high ? word : word << 4) & 0xF0F0F0F0;
}

template <cria_type TYPE> using Tag = std::integral_constant<cria_type, TYPE>;

/* Calls use(Tag<type>()). */
template <bool IS_PLAIN, class Use> __device__ void with_cache_type(cria_type type, Use use) {
    if (type == CRIA_TYPE_Q8_0) return use(Tag<CRIA_TYPE_Q8_0>());
    if (!IS_PLAIN && type == CRIA_TYPE_Q4_0) return use(Tag<CRIA_TYPE_Q4_0>());
    use(Tag<CRIA_TYPE_F16>());
}

template <cria_type TYPE> __device__ uint4 load_keys(Tag<TYPE>, const Keys &keys, int chunk, int n) {
    int piece = key_piece(chunk, n, this_lane());
    if (TYPE == CRIA_TYPE_F16) return keys.as<uint4>()[piece];
    uint32_t scale = keys.scales(chunk)[8 * n + this_quad()] * 0x10001U;
    if (TYPE == CRIA_TYPE_Q8_0) return expand_codes<1>(keys.as<uint2>()[piece], {scale, scale, scale, scale});
    uint32_t pairs = keys.as<uint32_t>()[piece];
    return expand_codes<16>({nibbles(pairs, false), nibbles(pairs, true)}, {scale, scale, scale, scale});
}

template <cria_type TYPE> __device__ uint4 load_values(Tag<TYPE>, const Values &values, int f, int half) {
    int piece = value_piece(TYPE == CRIA_TYPE_Q4_0 ? f >> 1 : f, half, this_lane());
    if (TYPE == CRIA_TYPE_F16) return values.as<uint4>()[piece];
    auto *words = reinterpret_cast<const uint32_t *>(values.scales(8 * f / CHUNK) + 32 * half) + lane_in_quad();
    uint4 scales = {words[0], words[4], words[8], words[12]};
    uint2 codes = values.as<uint2>()[piece];
    if (TYPE == CRIA_TYPE_Q8_0) return expand_codes<1>(codes, scales);
    return expand_codes<16>({nibbles(codes.x, f & 1), nibbles(codes.y, f & 1)}, scales);
}

/* From 8 features by 16 slots as values are kept, to each 8 slots by those features. A product with the identity does
 * it, and exactly, since values are finite. */
__device__ uint2 turn(uint2 values) {
    constexpr uint32_t HALF_ONE = 0x3C00;
    uint32_t diagonal = this_quad() / 2 == lane_in_quad() ? HALF_ONE << this_quad() % 2 * 16 : 0;
    float turned[4] = {};
    multiply_16_halves(turned, {diagonal, 0, 0, diagonal}, values);
    return {to_halves(turned[0], turned[1]), to_halves(turned[2], turned[3])};
}

/* Those past the run's last repeat its row. */
struct Query {
    int row, head;
    Range visible;

    __device__ uint4 load(const Attention &a, int chunk) const {
        size_t chunks_before = ((size_t)afresh(row) * a.settings.n_heads + head) * a.layer.keys.n_chunks + chunk;
        return static_cast<const uint4 *>(a.queries)[4 * chunks_before + lane_in_quad()];
    }

    /* The lane's two of features 8f to 8f + 7. */
    __device__ uint32_t load_latent(const Attention &a, int f) const {
        size_t chunks_before = ((size_t)row * a.settings.n_heads + head) * a.layer.values.n_chunks;
        return static_cast<const uint32_t *>(a.latent_queries)[16 * chunks_before + 4 * f + lane_in_quad()];
    }
};

/* A warp's 16 queries within one span. A lane has queries g and g + 8, as index 0 and 1. Most models need only the
 * plain kind, which leaves out the code for latents, caps, biases, selections and Q4_0. */
template <bool IS_PLAIN> struct SpanSums {
    Softmax softmax[2];                   /* Each lane of a quad has its own part of the weight. */
    float sums[4 * SLICE_CHUNKS][4] = {}; /* For each 8 features. */
    float scores[PAGE / 8][4];
    uint32_t weights[2][PAGE / 8]; /* Pairs of halves. */

    template <class Type>
    __device__ void score(Type type, const Attention &of, const Query (&queries)[2], const Keys &keys) {
        UNROLLED (n, PAGE / 8)
            UNROLLED (j, 4) scores[n][j] = 0;
#pragma unroll 1 /* Or the registers run out. */
        for (int chunk = 0; chunk < keys.n_chunks; chunk++) {
            uint4 a = {}, b = {};
            if (IS_PLAIN || of.queries) a = queries[0].load(of, chunk), b = queries[1].load(of, chunk);
            uint4 k[PAGE / 8];
            UNROLLED (n, PAGE / 8) k[n] = load_keys(type, keys, chunk, n);
            UNROLLED (n, PAGE / 8) {
                multiply_16_halves(scores[n], {a.x, b.x, a.y, b.y}, {k[n].x, k[n].y});
                multiply_16_halves(scores[n], {a.z, b.z, a.w, b.w}, {k[n].z, k[n].w});
            }
        }
    }

    template <class Type>
    __device__ void add_latent_scores(Type type, const Attention &of, const Query (&queries)[2], const Values &values) {
#pragma unroll 1
        for (int f = 0; f < 4 * values.n_chunks; f += 2) {
            uint4 q = {queries[0].load_latent(of, f), queries[1].load_latent(of, f), queries[0].load_latent(of, f + 1),
                       queries[1].load_latent(of, f + 1)};
            UNROLLED (half, 2) {
                uint4 a = load_values(type, values, f, half), b = load_values(type, values, f + 1, half);
                UNROLLED (i, 2) {
                    uint2 first = turn(i ? uint2{a.z, a.w} : uint2{a.x, a.y});
                    uint2 second = turn(i ? uint2{b.z, b.w} : uint2{b.x, b.y});
                    multiply_16_halves(scores[4 * half + 2 * i], q, {first.x, second.x});
                    multiply_16_halves(scores[4 * half + 2 * i + 1], q, {first.y, second.y});
                }
            }
        }
    }

    /* Bit 16 i + j is for the lane's score j of query i. */
    __device__ static uint32_t kept_scores(const Attention &a, const Query (&queries)[2], int first_position) {
        uint32_t kept = 0;
        UNROLLED (i, 2) {
            uint64_t slots = kept_slots(a, queries[i].row, queries[i].head, first_position) >> 2 * lane_in_quad();
            UNROLLED (n, PAGE / 8) kept |= (uint32_t)(slots >> 8 * n & 3) << (16 * i + 2 * n);
        }
        return kept;
    }

    __device__ void finish_scores(int i, Scorer scorer, int first_position, uint32_t kept) {
        UNROLLED (j, PAGE / 4) {
            int slot = j / 2 * 8 + 2 * lane_in_quad() + j % 2;
            float &score = scores[j / 2][2 * i + j % 2];
            score = kept >> (16 * i + j) & 1 ? scorer(score, first_position + slot) : -INFINITY;
        }
    }

    /* `slots` are those of the page that query i sees. */
    __device__ void weigh(int i, Range slots, float scale) {
        float masked[PAGE / 4], largest = -INFINITY, weight = 0;
        UNROLLED (j, PAGE / 4) {
            int slot = j / 2 * 8 + 2 * lane_in_quad() + j % 2;
            masked[j] = slot >= slots.begin && slot < slots.end ? scores[j / 2][2 * i + j % 2] * scale : -INFINITY;
            largest = fmaxf(largest, masked[j]);
        }
        softmax[i].admit(reduce_lanes<4>(largest, Largest()), 0);
        UNROLLED (n, PAGE / 8) {
            float even = exp2f(masked[2 * n] - softmax[i].largest), odd = exp2f(masked[2 * n + 1] - softmax[i].largest);
            weights[i][n] = to_halves(even, odd);
            weight += even + odd;
        }
        softmax[i].weight += weight;
        UNROLLED (f, 4 * SLICE_CHUNKS)
            UNROLLED (j, 2) sums[f][2 * i + j] *= softmax[i].keep;
    }

    template <class Type> __device__ void add_values(Type type, const Values &values, int first_chunk) {
        UNROLLED (chunk, SLICE_CHUNKS) {
            if (first_chunk + chunk >= values.n_chunks) break;
            uint4 v[8];
            UNROLLED (i, 8) v[i] = load_values(type, values, 4 * (first_chunk + chunk) + i / 2, i % 2);
            UNROLLED (i, 8) {
                const uint32_t *a = weights[0] + i % 2 * 4, *b = weights[1] + i % 2 * 4;
                multiply_16_halves(sums[4 * chunk + i / 2], {a[0], b[0], a[1], b[1]}, {v[i].x, v[i].y});
                multiply_16_halves(sums[4 * chunk + i / 2], {a[2], b[2], a[3], b[3]}, {v[i].z, v[i].w});
            }
        }
    }

    __device__ void visit(const Attention &a, const cria_cuda_step &step, const Query (&queries)[2], int first_position,
                          uint32_t page, int head, int first_chunk) {
        uint32_t kept = IS_PLAIN || !a.selection.data ? ~0U : kept_scores(a, queries, first_position);
        if (!IS_PLAIN && !reduce_lanes(kept, Largest())) return;
        Keys keys(a.layer, page, head);
        Values values(a.layer, page, head);
        with_cache_type<IS_PLAIN>(keys.type, [&](auto type) { score(type, a, queries, keys); });
        if (!IS_PLAIN && a.latent_queries)
            with_cache_type<IS_PLAIN>(values.type, [&](auto type) { add_latent_scores(type, a, queries, values); });
        UNROLLED (i, 2) {
            if (!IS_PLAIN) finish_scores(i, Scorer(a, step, queries[i].row, queries[i].head), first_position, kept);
            Range visible = queries[i].visible;
            weigh(i, {visible.begin - first_position, visible.end - first_position},
                  IS_PLAIN ? a.settings.scale * LOG2_E : LOG2_E);
        }
        with_cache_type<IS_PLAIN>(values.type, [&](auto type) { add_values(type, values, first_chunk); });
    }

    /* Calls use(place, sum) for the lane's features of query i, whose places are in `head`. */
    template <class Use> __device__ void each_sum(int i, float *head, int first_chunk, int d_value, Use use) const {
        int first = first_chunk * CHUNK + 2 * lane_in_quad();
        float *places = head + first;
        UNROLLED (f, 4 * SLICE_CHUNKS)
            UNROLLED (j, 2)
                if (8 * f + j < d_value - first) use(places[8 * f + j], sums[f][2 * i + j]);
    }
};

/* Grid (tiles of queries times n_splits, cache heads times slices, run). A run's queries for one cache head are
 * numbered by row and then by head. n_splits is 1 for a walk, during which the output holds the sums so far. */
template <bool IS_PLAIN>
__global__ void __launch_bounds__(MAX_WARPS *WARP)
    attend(const __grid_constant__ Attention a, const __grid_constant__ cria_cuda_step step, int n_rows, int n_splits) {
    const cria_run &run = step.runs[blockIdx.z];
    int group = a.settings.n_heads / a.layer.n_heads, n_queries = run.n_rows * group, d_value = a.layer.values.len;
    int first_query = (blockIdx.x / n_splits * count_warps() + this_warp()) * TILE_QUERIES;
    if ((int)run.first_row >= n_rows || first_query >= n_queries) return;
    int cache_head = blockIdx.y % a.layer.n_heads, first_chunk = blockIdx.y / a.layer.n_heads * SLICE_CHUNKS;
    auto row_of_query = [&](int index) { return (int)run.first_row + min(index, n_queries - 1) / group; };

    Query queries[2];
    Softmax totals[2];
    UNROLLED (i, 2) {
        int index = first_query + this_quad() + 8 * i, row = row_of_query(index);
        int head = cache_head * group + index % group;
        queries[i] = {row, head, visible_to(a, step, row)};
        totals[i].start_with_sink(a, row, head);
    }
    Range visible = {visible_to(a, step, row_of_query(first_query)).begin,
                     visible_to(a, step, row_of_query(first_query + TILE_QUERIES - 1)).end};
    Range spans = spans_of(visible);
    int split = blockIdx.x % n_splits;
    if (n_splits > 1) spans = {max(spans.begin, split), min(spans.end, split + 1)};

    for (int span = spans.begin; span < spans.end; span++) {
        SpanSums<IS_PLAIN> s;
        int begin = max(visible.begin, span * SPAN), end = min(visible.end, (span + 1) * SPAN);
        for (int at = begin; at < end; at += PAGE - at % PAGE)
            s.visit(a, step, queries, at - at % PAGE, run.pages[a.layer.pool][at / PAGE], cache_head, first_chunk);
        UNROLLED (i, 2) {
            float largest = s.softmax[i].largest, weight = reduce_lanes<4>(s.softmax[i].weight, Sum());
            if (first_query + this_quad() + 8 * i >= n_queries) continue;
            if (n_splits > 1) {
                float *partial = partial_of(a, step, queries[i].row, span, queries[i].head);
                s.each_sum(i, partial, first_chunk, d_value, [](float &place, float sum) { place = sum; });
                if (first_chunk + lane_in_quad() == 0) partial[d_value] = largest, partial[d_value + 1] = weight;
                continue;
            }
            float *out = output_of(a, queries[i].row, queries[i].head);
            totals[i].admit(largest, weight);
            s.each_sum(i, out, first_chunk, d_value, [&](float &place, float sum) {
                float total = totals[i].mix(span > spans.begin ? place : 0, sum);
                place = span + 1 < spans.end ? total : totals[i].finish(total);
            });
        }
    }
}

/* Grid (row, block of the output), with a thread for each number. It takes the tail too. */
__global__ void __launch_bounds__(CRIA_CUDA_BLOCK_LEN)
    merge_spans(const __grid_constant__ Attention a, const __grid_constant__ cria_cuda_step step) {
    int row = blockIdx.x, column = blockIdx.y * CRIA_CUDA_BLOCK_LEN + threadIdx.x, d_value = a.layer.values.len;
    int head = column / d_value, feature = column % d_value;
    if (head < (int)a.settings.n_heads) {
        Range spans = spans_of(visible_to(a, step, row));
        Softmax total;
        total.start_with_sink(a, row, head);
        float sum = 0;
#pragma unroll 8
        for (int span = spans.begin; span < spans.end; span++) {
            const float *partial = partial_of(a, step, row, span, head);
            total.admit(partial[d_value], partial[d_value + 1]);
            sum = total.mix(sum, partial[feature]);
        }
        output_of(a, row, head)[feature] = total.finish(sum);
    }
    __syncthreads();
    if (this_warp() == 0) run_tail_on(a.tail, row, blockIdx.y);
}

/* ---- In floats, for an F32 cache, which is for checking and not for speed ---- */

struct PageWeights {
    float of[PAGE];
};

/* Grid (row, head), of one warp. */
__global__ void attend_in_floats(const __grid_constant__ Attention a, const __grid_constant__ cria_cuda_step step) {
    int row = blockIdx.x, head = blockIdx.y, cache_head = head / (a.settings.n_heads / a.layer.n_heads);
    int d_key = a.layer.keys.len, d_value = a.layer.values.len;
    const cria_run &run = step.runs[step.rows[row].run];
    size_t heads_before = (size_t)row * a.settings.n_heads + head;
    const float *queries = static_cast<const float *>(a.queries),
                *latent = static_cast<const float *>(a.latent_queries);
    Scorer scorer(a, step, row, head);
    float *out = output_of(a, row, head), *weights = shared<PageWeights>().of;
    Range visible = visible_to(a, step, row);
    Softmax total;
    total.start_with_sink(a, row, head);
    for (int i = this_lane(); i < d_value; i += WARP) out[i] = 0;
    for (int at = visible.begin; at < visible.end; at += PAGE - at % PAGE) {
        int first_position = at - at % PAGE;
        uint32_t page = run.pages[a.layer.pool][at / PAGE];
        Keys keys(a.layer, page, cache_head);
        Values values(a.layer, page, cache_head);
        uint64_t kept = kept_slots(a, row, head, first_position);
        Range slots = {at % PAGE, min(PAGE, at % PAGE + visible.end - at)};
        float largest = Softmax().largest, weight = 0;
        for (int slot = slots.begin + this_lane(); slot < slots.end; slot += WARP) {
            float dot = queries ? 0 : keys.read(slot, 0); /* Zero, or a fault. */
            for (int i = 0; i < d_key; i++) dot = fmaf(queries[heads_before * d_key + i], keys.read(slot, i), dot);
            for (int i = 0; latent && i < d_value; i++)
                dot = fmaf(latent[heads_before * d_value + i], values.read(slot, i), dot);
            weights[slot] = kept >> slot & 1 ? scorer(dot, first_position + slot) * LOG2_E : -INFINITY;
            largest = fmaxf(largest, weights[slot]);
        }
        largest = reduce_lanes(largest, Largest());
        for (int slot = slots.begin + this_lane(); slot < slots.end; slot += WARP)
            weight += weights[slot] = exp2f(weights[slot] - largest);
        total.admit(largest, reduce_lanes(weight, Sum()));
        __syncthreads();
        for (int i = this_lane(); i < d_value; i += WARP) {
            float sum = 0;
            for (int slot = slots.begin; slot < slots.end; slot++) sum = fmaf(weights[slot], values.read(slot, i), sum);
            out[i] = total.mix(out[i], sum);
        }
        __syncthreads();
    }
    for (int i = this_lane(); i < d_value; i += WARP) out[i] = total.finish(out[i]);
}

bool is_plain(const Attention &a) {
    return !a.latent_queries && !a.distance_bias.data && !a.selection.data && a.settings.cap == 0 &&
           a.layer.keys.type != CRIA_TYPE_Q4_0 && a.layer.values.type != CRIA_TYPE_Q4_0;
}

} // namespace

void run_attention(const Launcher &launch, const cria_cuda_attention &a) {
    const cria_cuda_step &step = launch.step;
    if (a.form == CRIA_CUDA_AS_IT_IS) {
        launch(attend_in_floats, dim3(launch.n_rows, a.settings.n_heads), WARP, sizeof(PageWeights), a, step);
        return run_tail(launch, a.tail);
    }

    bool may_split = launch.n_rows <= CRIA_CUDA_MAX_SPLIT_ROWS && launch.n_rows * step.n_spans <= a.max_partials;
    int n_splits = may_split ? step.n_spans : 1;
    int n_tiles = ceil_div(step.longest_run * (a.settings.n_heads / a.layer.n_heads), TILE_QUERIES);
    int n_warps = min(n_tiles, MAX_WARPS), n_slices = ceil_div(a.layer.values.n_chunks, SLICE_CHUNKS);
    dim3 grid(ceil_div(n_tiles, n_warps) * n_splits, a.layer.n_heads * n_slices, step.n_runs);
    launch(is_plain(a) ? attend<true> : attend<false>, grid, n_warps * WARP, 0, a, step, launch.n_rows, n_splits);
    if (n_splits == 1) return run_tail(launch, a.tail);
    int n_blocks = ceil_div(a.settings.n_heads * a.layer.values.len, CRIA_CUDA_BLOCK_LEN);
    launch(merge_spans, dim3(launch.n_rows, n_blocks), CRIA_CUDA_BLOCK_LEN, 0, a, step);
}
