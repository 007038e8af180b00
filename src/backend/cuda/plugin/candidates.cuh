/* candidates.cuh: the tokens that a row may still draw, shared out among a block's threads. Of T threads, thread i owns
 * the tokens i, i + T, ... and keeps those that are left at the front of its own slots, in order. So a cut needs no
 * thread to wait for another, and later passes are as short as the list. All threads call every function together.
 *
 * Inlining the larger functions at each use would triple the time that this takes to compile. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

using Candidate = cria_cuda_candidate;

/* Weight in fixed point, so that its sum is the same in any order. 2^23 candidates fit. */
using Mass = unsigned long long;
constexpr float UNIT_MASS = 0x1p40F;

__device__ inline Mass mass_of(float weight) {
    return (Mass)(weight * UNIT_MASS);
}

struct SamplingShared {
    unsigned long long partials[WARP];
    /* The list of the best, likeliest first, and what the infill stage makes of it. */
    int n_listed;
    Candidate unsorted[CRIA_MAX_TOP_LOGPROBS], listed[CRIA_MAX_TOP_LOGPROBS];
    double probabilities[CRIA_MAX_TOP_LOGPROBS];
    bool is_out[CRIA_MAX_TOP_LOGPROBS];
};

/* `nothing` is the value that changes no result. */
template <class T, class Combine> __device__ NOT_INLINED T reduce_block(T value, T nothing, Combine combine) {
    T *partials = reinterpret_cast<T *>(shared<SamplingShared>().partials);
    value = reduce_lanes(value, combine);
    if (this_lane() == 0) partials[this_warp()] = value;
    __syncthreads();
    value = this_lane() < count_warps() ? partials[this_lane()] : nothing;
    __syncthreads();
    return reduce_lanes(value, combine);
}

/* The highest rank at which the mass, added up from the best down, reaches `target`; 0 if it never does. `each` calls
 * its argument with the rank and the mass of each of the thread's items. This is a bisection whose ends jump to the
 * nearest rank that exists, so it takes about log2(items) rounds. */
template <class Each> __device__ Rank find_crossing(Mass target, Each each) {
    Rank low = 0, high = 0;
    each([&](Rank rank, Mass) { high = max(high, rank); });
    high = reduce_block<Rank>(high, 0, Largest());
    for (Rank middle = high; low < high; middle = high - (high - low) / 2) {
        Mass above = 0;
        Rank least_above = ~Rank(0), most_below = 0;
        each([&](Rank rank, Mass mass) {
            if (rank >= middle)
                above += mass, least_above = min(least_above, rank);
            else
                most_below = max(most_below, rank);
        });
        if (reduce_block<Mass>(above, 0, Sum()) >= target)
            low = reduce_block(least_above, ~Rank(0), Smallest());
        else
            high = reduce_block<Rank>(most_below, 0, Largest());
    }
    return low;
}

struct SoftmaxTerms {
    float largest; /* Of the logits. */
    Mass total_mass;
    double total, log_total; /* Of the weights. */

    __device__ float weight(Candidate c) const {
        return expf(c.logit - largest);
    }
    __device__ double log_probability(float logit) const {
        return ((double)logit - largest) - log_total;
    }
};

struct ByLogit {
    __device__ Rank operator()(Candidate c) const {
        return rank_of(c.logit, c.token);
    }
};

/* A slice is eight tokens of each thread, so a byte can mark them. */
constexpr uint32_t ALL_MARKS = 0xFF;

struct Candidates {
    Candidate *slots;
    int n_vocab;
    int n_own = 0;

    __device__ Candidate &own(int i) const {
        return slots[i * blockDim.x + threadIdx.x];
    }

    __device__ static bool owns(cria_token token) {
        return token % blockDim.x == threadIdx.x;
    }

    /* NULL if the token is another thread's, or has been cut. */
    __device__ Candidate *find_own(cria_token token) const {
        if (!owns(token)) return nullptr;
        int low = 0, high = n_own;
        while (low < high) {
            int middle = (low + high) / 2;
            own(middle).token < token ? low = middle + 1 : high = middle;
        }
        return low < n_own && own(low).token == token ? &own(low) : nullptr;
    }

    /* Takes those of the slice's tokens that are allowed and have their bit in `marks`. False if a logit that has its
     * bit is not finite. `allowed` is optional. Each thread works alone. */
    __device__ bool add_slice(int slice, uint32_t marks, const float *logits, const uint64_t *allowed) {
        bool is_finite = true;
        UNROLLED (bit, 8) {
            cria_token token = (8 * slice + bit) * blockDim.x + threadIdx.x;
            if (!(marks >> bit & 1) || token >= (cria_token)n_vocab) continue;
            float logit = __ldg(logits + token);
            is_finite &= fabsf(logit) < INFINITY;
            if (!allowed || allowed[token / 64] >> token % 64 & 1) own(n_own++) = {logit, token};
        }
        return is_finite;
    }

    /* The same for all slices. Without `marks`, every token has its bit. */
    __device__ NOT_INLINED bool load(const float *logits, const uint64_t *allowed, const uint8_t *marks) {
        bool is_finite = true;
        n_own = 0;
        for (int slice = 0; slice < ceil_div(n_vocab, 8 * blockDim.x); slice++) {
            uint32_t own_marks = marks ? marks[slice * blockDim.x + threadIdx.x] : ALL_MARKS;
            if (own_marks) is_finite &= add_slice(slice, own_marks, logits, allowed);
        }
        return !__syncthreads_or(!is_finite);
    }

    /* The thread's bits, if all its tokens are of one slice. */
    __device__ uint32_t marks() const {
        uint32_t bits = 0;
        each([&](Candidate c) { bits |= 1 << c.token / blockDim.x % 8; });
        return bits;
    }

    template <class Use> __device__ void each(Use use) const {
#pragma unroll 4
        for (int i = 0; i < n_own; i++) use(own(i));
    }

    template <class T, class Combine, class F> __device__ T reduce(T nothing, Combine combine, F f) const {
        T result = nothing;
        each([&](Candidate c) { result = combine(result, (T)f(c)); });
        return reduce_block(result, nothing, combine);
    }

    template <class T, class F> __device__ T sum(F f) const {
        return reduce<T>(0, Sum(), f);
    }

    __device__ int count() const {
        return reduce_block(n_own, 0, Sum());
    }

    __device__ float largest() const {
        return reduce(-INFINITY, Largest(), [](Candidate c) { return c.logit; });
    }

    __device__ float logit_of(cria_token token) const {
        const Candidate *found = find_own(token);
        return reduce_block(found ? found->logit : -INFINITY, -INFINITY, Largest());
    }

    __device__ NOT_INLINED SoftmaxTerms weigh() const {
        SoftmaxTerms softmax = {largest(), 0, 0, 0};
        softmax.total_mass = sum<Mass>([&](Candidate c) { return mass_of(softmax.weight(c)); });
        softmax.total = (double)softmax.total_mass / UNIT_MASS;
        softmax.log_total = log(softmax.total);
        return softmax;
    }

    /* Gives each a new logit, and drops those whose logit is -INFINITY. */
    template <class F> __device__ void update(F f) {
        int n_kept = 0;
        for (int i = 0; i < n_own; i++) {
            Candidate c = own(i);
            c.logit = f(c);
            if (c.logit > -INFINITY) own(n_kept++) = c;
        }
        n_own = n_kept;
    }

    template <class F> __device__ void keep_if(F is_kept) {
        update([&](Candidate c) { return is_kept(c) ? c.logit : -INFINITY; });
    }

    /* 0 if there are fewer than k, which is at least 1. */
    template <class Ranking> __device__ NOT_INLINED Rank rank_of_kth(uint32_t k, Ranking rank) const {
        return find_crossing(k, [&](auto use) { each([&](Candidate c) { use(rank(c), 1); }); });
    }

    /* Keeps those that reach the cut, or the best min_keep if that is more. */
    template <class Ranking> __device__ void keep_from(Rank cut, uint32_t min_keep, Ranking rank) {
        if (min_keep > 1) cut = min(cut, rank_of_kth(min_keep, rank));
        keep_if([&](Candidate c) { return rank(c) >= cut; });
    }

    /* Keeps at least the best k. The k-th best of the threads' best is a bound that removes nearly all others. */
    __device__ NOT_INLINED void drop_unlikely(uint32_t k) {
        Rank best = 0;
        each([&](Candidate c) { best = max(best, ByLogit()(c)); });
        keep_from(find_crossing(k, [&](auto use) { use(best, best != 0); }), 0, ByLogit());
    }

    __device__ NOT_INLINED void keep_likeliest(uint32_t k) {
        drop_unlikely(k);
        if (k > 1) keep_from(rank_of_kth(k, ByLogit()), 0, ByLogit());
    }

    /* Fills the list in shared memory, and returns its length. k is at most CRIA_MAX_TOP_LOGPROBS. */
    __device__ NOT_INLINED int list_likeliest(uint32_t k) const {
        SamplingShared &s = shared<SamplingShared>();
        Rank cut = rank_of_kth(k, ByLogit());
        if (threadIdx.x == 0) s.n_listed = 0;
        __syncthreads();
        each([&](Candidate c) {
            if (ByLogit()(c) >= cut) s.unsorted[atomicAdd(&s.n_listed, 1)] = c;
        });
        __syncthreads();
        for (int i = threadIdx.x; i < s.n_listed; i += blockDim.x) {
            int place = 0;
            for (int j = 0; j < s.n_listed; j++) place += ByLogit()(s.unsorted[j]) > ByLogit()(s.unsorted[i]);
            s.listed[place] = s.unsorted[i];
        }
        __syncthreads();
        return s.n_listed;
    }
};
