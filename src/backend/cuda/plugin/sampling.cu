/* The sampling operator. Blocks first sift slices of the vocabulary side by side; then a block for each row samples
 * from what is left. docs/sampling.md defines the stages, and cpu/sample*.c are their twins. The number of threads
 * depends on the vocabulary alone, so a sum over them has one order. */
#include "backend/cuda/plugin/candidates.cuh"
#include "backend/cuda/plugin/queue.cuh"

namespace {

constexpr int MAX_THREADS = CRIA_CUDA_SAMPLING_THREADS;
constexpr float MAX_LOGIT = 1e30F; /* No setting takes a logit past this, so differences of logits stay finite. */

using Row = cria_sample_row;
using Chain = cria_sample_chain;

__device__ float saturate(float logit) {
    return logit > MAX_LOGIT ? MAX_LOGIT : logit < -MAX_LOGIT ? -MAX_LOGIT : logit;
}

/* ---- Stages ---- */

__device__ NOT_INLINED void penalise(Candidates &c, cria_bias_span biases, float repeat_penalty) {
    bool has_banned = false;
    for (size_t i = 0; i < biases.len; i++) {
        cria_bias entry = biases.data[i];
        Candidate *found = c.find_own(entry.token);
        if (!found) continue;
        float logit = saturate(found->logit <= 0 ? found->logit * repeat_penalty : found->logit / repeat_penalty);
        found->logit = entry.bias == -INFINITY ? entry.bias : saturate(logit + entry.bias);
        has_banned |= entry.bias == -INFINITY;
    }
    if (has_banned) c.update([](Candidate one) { return one.logit; });
}

/* Keeps those whose logit reaches the threshold, or else the best min_keep, and at least one. */
__device__ NOT_INLINED void keep_at_least(Candidates &c, double threshold, uint32_t min_keep) {
    Rank cut = c.reduce(~Rank(0), Smallest(),
                        [&](Candidate one) { return one.logit >= threshold ? ByLogit()(one) : ~Rank(0); });
    c.keep_from(cut == ~Rank(0) ? c.rank_of_kth(1, ByLogit()) : cut, min_keep, ByLogit());
}

__device__ void min_p(Candidates &c, const Chain &chain) {
    keep_at_least(c, c.largest() + log((double)chain.min_p), chain.min_keep);
}

__device__ void top_n_sigma(Candidates &c, float n_sigma) {
    double len = c.count(), mean = c.sum<double>([](Candidate one) { return one.logit; }) / len;
    double squares = c.sum<double>([&](Candidate one) { return (one.logit - mean) * (one.logit - mean); });
    keep_at_least(c, c.largest() - n_sigma * sqrt(squares / len), 0);
}

template <class Ranking>
__device__ void keep_until_mass(Candidates &c, SoftmaxTerms softmax, Mass target, uint32_t min_keep, Ranking rank) {
    auto each = [&](auto use) { c.each([&](Candidate one) { use(rank(one), mass_of(softmax.weight(one))); }); };
    c.keep_from(find_crossing(target, each), min_keep, rank);
}

__device__ void top_p(Candidates &c, const Chain &chain) {
    SoftmaxTerms softmax = c.weigh();
    /* Candidates lighter than this hold less than 1 - p between them, so they cannot be needed. Most are. */
    float lightest = 0.99 * (1 - (double)chain.top_p) * softmax.total / c.count();
    if (chain.min_keep <= 1) c.keep_if([&](Candidate one) { return softmax.weight(one) >= lightest; });
    keep_until_mass(c, softmax, (Mass)ceil(chain.top_p * (double)softmax.total_mass), chain.min_keep, ByLogit());
}

/* How far a drawn logit lies below the largest, on average. The entropy is this plus log_total. */
__device__ double expected_gap(const Candidates &c, SoftmaxTerms softmax) {
    Mass sum = c.sum<Mass>([&](Candidate one) {
        float weight = softmax.weight(one);
        return weight > 0 ? mass_of(weight * (softmax.largest - one.logit)) : 0;
    });
    return (double)sum / (double)softmax.total_mass;
}

__device__ void typical(Candidates &c, const Chain &chain) {
    SoftmaxTerms softmax = c.weigh();
    double expected = softmax.largest - expected_gap(c, softmax);
    auto by_closeness = [=](Candidate one) { return rank_of(saturate((float)-fabs(one.logit - expected)), one.token); };
    keep_until_mass(c, softmax, (Mass)(chain.typical_p * (double)softmax.total_mass) + 1, chain.min_keep, by_closeness);
}

__device__ void xtc(Candidates &c, const Row &row, uint32_t stage) {
    if (cria_noise_uniform(row.key, CRIA_NOISE_XTC, stage) > row.chain.xtc_probability) return;
    SoftmaxTerms softmax = c.weigh();
    double threshold = row.chain.xtc_threshold * softmax.total;
    auto is_likely = [&](Candidate one) { return softmax.weight(one) >= threshold; };
    int n_likely = c.sum<int>(is_likely);
    if (n_likely < 2 || (uint32_t)(c.count() - (n_likely - 1)) < row.chain.min_keep) return;
    Rank least =
        c.reduce(~Rank(0), Smallest(), [&](Candidate one) { return is_likely(one) ? ByLogit()(one) : ~Rank(0); });
    c.keep_if([&](Candidate one) { return !is_likely(one) || one.token == index_in(least); });
}

__device__ float dynamic_temperature(const Candidates &c, const Chain &chain) {
    double len = c.count();
    if (len < 2) return 1;
    SoftmaxTerms softmax = c.weigh();
    double share = fmin((softmax.log_total + expected_gap(c, softmax)) / log(len), 1.0);
    double low = fmax((double)chain.temperature - chain.dynatemp_range, 0.0);
    double high = (double)chain.temperature + chain.dynatemp_range;
    return saturate((float)(low + (high - low) * pow(share, (double)chain.dynatemp_exponent)));
}

__device__ bool is_too_cold(const Candidates &c, float temperature) {
    return fabsf(c.largest() / temperature) > MAX_LOGIT;
}

__device__ void temperature(Candidates &c, const Chain &chain) {
    float t = chain.dynatemp_range > 0 ? dynamic_temperature(c, chain) : chain.temperature;
    if (t <= 0 || is_too_cold(c, t)) return c.keep_likeliest(1);
    c.update([=](Candidate one) { return one.logit / t; });
}

/* ---- Infill. Its contest is short and goes in order, so one thread holds it. ---- */

__device__ bool has_prefix(const cria_sample_vocab &vocab, cria_token token, cria_token prefix) {
    uint32_t len = vocab.offsets[prefix + 1] - vocab.offsets[prefix];
    if (len == 0 || len > vocab.offsets[token + 1] - vocab.offsets[token]) return false;
    for (uint32_t i = 0; i < len; i++)
        if (vocab.bytes[vocab.offsets[token] + i] != vocab.bytes[vocab.offsets[prefix] + i]) return false;
    return true;
}

/* Spares the tokens that end generation. Returns how many others are left. */
__device__ int drop_text_below(SamplingShared &s, const cria_sample_vocab &vocab, double threshold) {
    int n_left = 0;
    for (int i = 0; i < s.n_listed; i++) {
        if (vocab.is_end[s.listed[i].token]) continue;
        s.is_out[i] |= s.probabilities[i] < threshold;
        n_left += !s.is_out[i];
    }
    return n_left;
}

/* Marks the losers. False if no text is likely enough. */
__device__ bool hold_contest(SamplingShared &s, const cria_sample_vocab &vocab, SoftmaxTerms softmax) {
    constexpr double MIN_PROBABILITY = 0.2;
    double *p = s.probabilities, left = 0;
    for (int i = 0; i < s.n_listed; i++) p[i] = exp(softmax.log_probability(s.listed[i].logit)), s.is_out[i] = false;
    for (int prefix = 0; prefix < s.n_listed; prefix++)
        for (int other = 0; other < s.n_listed && !s.is_out[prefix]; other++) {
            if (other == prefix || s.is_out[other]) continue;
            if (!has_prefix(vocab, s.listed[other].token, s.listed[prefix].token)) continue;
            int winner = p[other] > p[prefix] ? other : prefix, loser = other + prefix - winner;
            p[winner] += p[loser];
            s.is_out[loser] = true;
        }
    int n_text = drop_text_below(s, vocab, MIN_PROBABILITY);
    for (int i = 0; i < s.n_listed; i++) left += s.is_out[i] ? 0 : p[i];
    drop_text_below(s, vocab, left / (n_text + 1));
    return n_text > 0;
}

__device__ bool may_draw(const Row &row, cria_token token) {
    if (token == CRIA_NO_TOKEN || (row.allowed && !(row.allowed[token / 64] >> token % 64 & 1))) return false;
    for (size_t i = 0; i < row.biases.len; i++)
        if (row.biases.data[i].token == token) return row.biases.data[i].bias != -INFINITY;
    return true;
}

__device__ void infill(Candidates &c, const Row &row) {
    SamplingShared &s = shared<SamplingShared>();
    SoftmaxTerms softmax = c.weigh();
    auto is_end = [&](Candidate one) { return row.vocab.is_end[one.token] != 0; };
    Mass end_mass = c.sum<Mass>([&](Candidate one) { return is_end(one) ? mass_of(softmax.weight(one)) : 0; });
    if (3 * (double)end_mass * c.count() > (double)(softmax.total_mass - end_mass)) return c.keep_if(is_end);

    int n_listed = c.list_likeliest(CRIA_MAX_TOP_LOGPROBS);
    if (reduce_block<int>(threadIdx.x == 0 && hold_contest(s, row.vocab, softmax), 0, Largest())) {
        c.keep_from(ByLogit()(s.listed[n_listed - 1]), 0, ByLogit());
        for (int i = 0; i < n_listed; i++)
            if (s.is_out[i] && c.owns(s.listed[i].token)) c.find_own(s.listed[i].token)->logit = -INFINITY;
        c.update([](Candidate one) { return one.logit; });
    } else if (may_draw(row, row.vocab.end_of_turn)) {
        c.n_own = c.owns(row.vocab.end_of_turn);
        if (c.n_own) c.own(0) = {0, row.vocab.end_of_turn};
    }
}

__device__ void run_stage(Candidates &c, const Row &row, uint32_t stage) {
    const Chain &chain = row.chain;
    switch ((cria_sampler_kind)chain.stages[stage]) {
    case CRIA_SAMPLER_PENALTIES: return penalise(c, row.penalties, chain.repeat_penalty);
    case CRIA_SAMPLER_DRY: return penalise(c, row.dry, 1);
    case CRIA_SAMPLER_TOP_N_SIGMA: return top_n_sigma(c, chain.top_n_sigma);
    case CRIA_SAMPLER_TOP_K: return c.keep_likeliest(chain.top_k);
    case CRIA_SAMPLER_TYPICAL: return typical(c, chain);
    case CRIA_SAMPLER_TOP_P: return top_p(c, chain);
    case CRIA_SAMPLER_MIN_P: return min_p(c, chain);
    case CRIA_SAMPLER_XTC: return xtc(c, row, stage);
    case CRIA_SAMPLER_TEMPERATURE: return temperature(c, chain);
    case CRIA_SAMPLER_INFILL: return infill(c, row);
    case CRIA_SAMPLER_ADAPTIVE_P: return;
    }
}

/* ---- Selectors and the draw ---- */

__device__ void cut_mirostat_1(Candidates &c, float mu) {
    constexpr int N_FITTED = 100;
    const Candidate *listed = shared<SamplingShared>().listed;
    int n_listed = c.list_likeliest(N_FITTED);
    double products = 0, squares = 0;
    for (int i = 1 + threadIdx.x; i < n_listed; i += blockDim.x) {
        double t = log((double)(i + 1) / i);
        products += t * ((double)listed[i - 1].logit - listed[i].logit);
        squares += t * t;
    }
    double exponent = reduce_block(products, 0.0, Sum()) / reduce_block(squares, 0.0, Sum());
    double epsilon = exponent - 1, n_vocab = c.n_vocab;
    double zipf_factor = epsilon == 0 ? 1 / log(n_vocab) : epsilon / (1 - exp(-epsilon * log(n_vocab)));
    double k = exp(log(zipf_factor * exp2((double)mu)) / exponent);
    c.keep_likeliest(k >= 1 ? (uint32_t)fmin(k, n_vocab) : 1); /* NaN, from one candidate, keeps it. */
}

/* The token with the largest logit + Gumbel noise. Most are so unlikely that no noise could lift them. */
template <class Logit> __device__ cria_token draw(const Candidates &c, uint64_t key, Logit logit_of) {
    constexpr float MAX_NOISE_SPREAD = 41; /* The noise lies between -3.7 and 36.8. */
    float largest = c.reduce(-INFINITY, Largest(), logit_of);
    double best_score = -INFINITY;
    cria_token best = CRIA_NO_TOKEN;
    c.each([&](Candidate one) {
        float logit = logit_of(one);
        if (largest - logit > MAX_NOISE_SPREAD) return;
        double score = ((double)logit - largest) - log(-log(cria_noise_uniform(key, CRIA_NOISE_DRAW, one.token)));
        if (score > best_score) best_score = score, best = one.token;
    });
    bool has_won = best_score == reduce_block<double>(best_score, -INFINITY, Largest());
    return reduce_block<cria_token>(has_won ? best : CRIA_NO_TOKEN, CRIA_NO_TOKEN, Smallest());
}

struct Choice {
    cria_token token;
    float feedback;
};

__device__ Choice draw_adaptive_p(Candidates &c, const Row &row) {
    SoftmaxTerms softmax = c.weigh();
    auto reshaped = [&](Candidate one) {
        constexpr double WIDTH = 0.3, PEAK = 5, SHARPNESS = 10;
        double distance = fabs(softmax.weight(one) / softmax.total - row.target) / WIDTH;
        return (float)(PEAK - SHARPNESS * distance * distance / (1 + distance));
    };
    cria_token token = draw(c, row.key, reshaped);
    float feedback = (float)softmax.log_probability(c.logit_of(token));
    c.update(reshaped);
    return {token, feedback};
}

__device__ Choice select_token(Candidates &c, const Row &row) {
    cria_selector selector = row.chain.selector;
    if (selector == CRIA_SELECT_ADAPTIVE_P) return draw_adaptive_p(c, row);
    if (selector == CRIA_SELECT_MIROSTAT_1) cut_mirostat_1(c, row.target);
    if (selector == CRIA_SELECT_MIROSTAT_2) {
        SoftmaxTerms softmax = c.weigh();
        keep_at_least(c, softmax.largest + (softmax.log_total - row.target * M_LN2), 0);
    }
    cria_token token = draw(c, row.key, [](Candidate one) { return one.logit; });
    if (selector == CRIA_SELECT_PLAIN) return {token, 0};
    SoftmaxTerms softmax = c.weigh();
    return {token, (float)softmax.log_probability(c.logit_of(token))};
}

/* ---- Sifting. A slice runs the row's stages up to its first cut, if the tokens that pass it in the whole vocabulary
 * are sure to pass it in their slice. ---- */

/* Returns the thread's marks. */
__device__ uint32_t sift_by_stages(Candidates &c, const Row &row) {
    const Chain &chain = row.chain;
    penalise(c, row.biases, 1);
    for (uint32_t stage = 0; stage < chain.n_stages; stage++) {
        float t = chain.temperature;
        switch ((cria_sampler_kind)chain.stages[stage]) {
        case CRIA_SAMPLER_PENALTIES: penalise(c, row.penalties, chain.repeat_penalty); break;
        case CRIA_SAMPLER_DRY: penalise(c, row.dry, 1); break;
        case CRIA_SAMPLER_TOP_K: return c.drop_unlikely(chain.top_k), c.marks();
        case CRIA_SAMPLER_MIN_P: return min_p(c, chain), c.marks();
        case CRIA_SAMPLER_TEMPERATURE:
            if (chain.dynatemp_range > 0 || (t > 0 && is_too_cold(c, t))) return ALL_MARKS;
            if (t <= 0) return c.drop_unlikely(1), c.marks();
            c.update([=](Candidate one) { return one.logit / t; });
            break;
        default: return ALL_MARKS;
        }
    }
    if (chain.selector != CRIA_SELECT_PLAIN || row.logprobs == CRIA_LOGPROBS_POST_SAMPLING) return ALL_MARKS;
    cria_token winner = draw(c, row.key, [](Candidate one) { return one.logit; });
    c.keep_if([=](Candidate one) { return one.token == winner; });
    return c.marks();
}

/* Grid (slice, row). A fault keeps all its slice's marks, so that the row's block finds it. */
__global__ void __launch_bounds__(MAX_THREADS, 2) sift(cria_cuda_sampling s, const Row *rows) {
    int slice = blockIdx.x, i = blockIdx.y;
    const Row &row = rows[i];
    Candidates c = {s.candidates + (size_t)i * s.logits.width + slice * CRIA_CUDA_SLICE_LEN, s.logits.width};
    bool is_finite =
        c.add_slice(slice, ALL_MARKS, row_of(s.logits, i), row.mode == CRIA_SAMPLE_DRAW ? row.allowed : nullptr);
    uint32_t marks = ALL_MARKS;
    if (!__syncthreads_or(!is_finite) && row.mode != CRIA_SAMPLE_SCORE)
        marks = row.mode == CRIA_SAMPLE_DRAW ? sift_by_stages(c, row) : 0;
    s.marks[(i * gridDim.x + slice) * MAX_THREADS + threadIdx.x] = marks;
}

/* ---- A row. Thread 0 writes the result. ---- */

__device__ void report_logprobs(Candidates &c, cria_token token, uint32_t n_top, cria_sample_result &out) {
    SoftmaxTerms softmax = c.weigh();
    float logprob = (float)softmax.log_probability(c.logit_of(token));
    if (n_top > 0) c.keep_likeliest(n_top);
    int n_listed = n_top > 0 ? c.list_likeliest(n_top) : 0;
    if (threadIdx.x == 0) out.logprob = logprob, out.n_top = n_listed;
    const Candidate *listed = shared<SamplingShared>().listed;
    for (int i = threadIdx.x; i < n_listed; i += blockDim.x)
        out.top[i] = {listed[i].token, (float)softmax.log_probability(listed[i].logit)};
}

__device__ cria_sample_outcome sample_row(Candidates c, const float *logits, const uint8_t *marks, const Row &row,
                                          cria_sample_result &out) {
    bool draws = row.mode == CRIA_SAMPLE_DRAW;
    if (!c.load(logits, draws ? row.allowed : nullptr, marks)) return CRIA_SAMPLE_NOT_FINITE;
    if (row.mode == CRIA_SAMPLE_SKIP) return CRIA_SAMPLED;
    Choice choice = {row.token, 0};
    if (draws) {
        penalise(c, row.biases, 1);
        if (c.count() == 0) return CRIA_SAMPLE_ALL_BANNED;
        for (uint32_t stage = 0; stage < row.chain.n_stages; stage++) run_stage(c, row, stage);
        choice = select_token(c, row);
        if (threadIdx.x == 0) {
            out.token = choice.token, out.feedback = choice.feedback;
            out.has_feedback = row.chain.selector != CRIA_SELECT_PLAIN;
        }
        if (row.logprobs == CRIA_LOGPROBS_NONE) return CRIA_SAMPLED;
        if (row.logprobs == CRIA_LOGPROBS_RAW) c.load(logits, nullptr, nullptr);
    }
    report_logprobs(c, choice.token, min(row.n_top, (uint32_t)CRIA_MAX_TOP_LOGPROBS), out);
    return CRIA_SAMPLED;
}

__global__ void __launch_bounds__(MAX_THREADS, 1) sample(cria_cuda_sampling s, const Row *rows, int n_slices) {
    int i = blockIdx.x;
    Candidates empty = {s.candidates + (size_t)i * s.logits.width, s.logits.width};
    const uint8_t *marks = s.marks ? s.marks + i * n_slices * MAX_THREADS : nullptr;
    cria_sample_result &out = s.out[i];
    if (threadIdx.x == 0)
        out.token = rows[i].token, out.has_feedback = false, out.feedback = out.logprob = 0, out.n_top = 0;
    cria_sample_outcome outcome = sample_row(empty, row_of(s.logits, i), marks, rows[i], out);
    if (threadIdx.x == 0) out.outcome = outcome;
}

} // namespace

void run_sampling(const Launcher &launch, const cria_cuda_sampling &all) {
    int n_vocab = all.logits.width, n_slices = ceil_div(n_vocab, CRIA_CUDA_SLICE_LEN);
    int n_threads = min(ceil_div(n_vocab, 8 * WARP) * WARP, MAX_THREADS);
    for (int first = 0; first < launch.n_rows; first += CRIA_CUDA_MAX_SAMPLING_ROWS) {
        int n_rows = min(launch.n_rows - first, (int)CRIA_CUDA_MAX_SAMPLING_ROWS);
        cria_cuda_sampling s = all;
        s.logits.data += (size_t)first * s.logits.stride, s.out += first;
        const Row *rows = launch.step.samples + first;
        if (s.marks) launch(sift, dim3(n_slices, n_rows), n_threads, sizeof(SamplingShared), s, rows);
        launch(sample, dim3(n_rows), n_threads, sizeof(SamplingShared), s, rows, n_slices);
    }
}
