#include "support/graph_reference.h"

#include "support/reference_node.h"

#include <math.h>

static double *decode(const cria_tensor *tensor) {
    if (!tensor) return zeros(0);
    size_t len = tensor->shape[0];
    double *numbers = zeros(cria_tensor_n_rows(tensor) * len);
    float *decoded = (float *)zeros(len);
    for (size_t r = 0; r < cria_tensor_n_rows(tensor); r++) {
        cria_tensor_decode(tensor, r, 0, len, decoded);
        for (size_t i = 0; i < len; i++) numbers[r * len + i] = decoded[i];
    }
    free(decoded);
    return numbers;
}

static double activation(cria_activation function, double x) {
    switch (function) {
    case CRIA_SILU: return x / (1 + exp(-x));
    case CRIA_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case CRIA_GELU_ERF: return x / 2 * (1 + erf(x / sqrt(2)));
    case CRIA_SIGMOID: return 1 / (1 + exp(-x));
    case CRIA_TANH: return tanh(x);
    case CRIA_SOFTPLUS: return log1p(exp(x));
    case CRIA_RELU_SQUARED: return x > 0 ? x * x : 0;
    case CRIA_EXP: return exp(x);
    case CRIA_RECIPROCAL: return 1 / x;
    case CRIA_SIGNED_ROOT: return x < 0 ? -sqrt(-x) : sqrt(x);
    }
    return NAN;
}

static double norm(const context *c, const double *x, size_t i) {
    size_t len = c->node->norm.group_width;
    const double *group = x + i / len * len;
    double mean = 0, variance = 0;
    for (size_t j = 0; j < len && c->node->op == CRIA_OP_LAYER_NORM; j++) mean += group[j] / (double)len;
    for (size_t j = 0; j < len; j++) variance += (group[j] - mean) * (group[j] - mean) / (double)len;
    double normal = (x[i] - mean) / sqrt(variance + c->node->norm.epsilon);
    return normal * (c->node->weight ? c->weight[i % len] : 1) + (c->node->bias ? c->bias[i % len] : 0);
}

static double rope(cria_rope_options options, size_t position, const double *x, size_t i) {
    size_t within = i % options.d_head;
    if (within >= 2 * options.n_pairs) return x[i];
    bool adjacent = options.pairing == CRIA_ROPE_ADJACENT;
    size_t pair = adjacent ? within / 2 : within % options.n_pairs, distance = adjacent ? 1 : options.n_pairs;
    bool is_first = adjacent ? within % 2 == 0 : within < options.n_pairs;
    double angle = ((float)position - (float)options.lag) * options.frequencies[pair];
    return options.magnitude * (x[i] * cos(angle) + (is_first ? -x[i + distance] : x[i - distance]) * sin(angle));
}

static double softmax(const double *x, size_t len, size_t i) {
    double sum = 0;
    for (size_t j = 0; j < len; j++) sum += exp(x[j] - x[i]);
    return 1 / sum;
}

static double index_of_rank(const double *x, size_t len, size_t rank) {
    for (size_t i = 0; i < len; i++) {
        size_t n_before = 0;
        for (size_t j = 0; j < len; j++) n_before += x[j] > x[i] || (x[j] == x[i] && j < i);
        if (n_before == rank) return (double)i;
    }
    return 0;
}

static double sum_of(const double *x, size_t len, size_t stride) {
    double sum = 0;
    for (size_t i = 0; i < len; i++) sum += x[i * stride];
    return sum;
}

static double best_two(const double *x, size_t len) {
    return x[(size_t)index_of_rank(x, len, 0)] + x[(size_t)index_of_rank(x, len, 1)];
}

static double best_groups(const cria_node *node, const double *x, size_t i) {
    size_t len = node->groups.width, n_groups = node->width / len;
    double scores[CRIA_MAX_GROUPS];
    for (size_t group = 0; group < n_groups; group++) scores[group] = best_two(x + group * len, len);
    for (size_t rank = 0; rank < node->groups.n_kept; rank++)
        if ((size_t)index_of_rank(scores, n_groups, rank) == i / len) return x[i];
    return CRIA_ABSENT_LOGIT;
}

static void divide_by_sum(double *x, size_t len, size_t stride, double epsilon) {
    double divisor = sum_of(x, len, stride) + epsilon;
    for (size_t i = 0; i < len; i++) x[i * stride] /= divisor;
}

static double sinkhorn(const cria_node *node, const double *x, size_t i) {
    size_t n = node->sinkhorn.side;
    double *matrix = memcpy(zeros(n * n), x, n * n * sizeof *x);
    for (size_t round = 0; round < node->sinkhorn.n_rounds; round++) {
        for (size_t row = 0; row < n && round > 0; row++) divide_by_sum(matrix + row * n, n, 1, node->sinkhorn.epsilon);
        for (size_t column = 0; column < n; column++) divide_by_sum(matrix + column, n, n, node->sinkhorn.epsilon);
    }
    double result = matrix[i];
    free(matrix);
    return result;
}

static double temperature(cria_temperature t, size_t position) {
    double n_periods = (double)(position + t.counts_from_one) / (double)t.period;
    return 1 + t.strength * log(t.is_smooth ? fmax(n_periods, 1) : 1 + floor(n_periods));
}

static double recent_row(const context *c, size_t row, size_t i) {
    size_t width = input_width(c, 0), age = (c->node->width - 1 - i) / width;
    return age > row ? 0 : row_of(c, c->node->inputs[0], row - age)[i % width];
}

static double recent_token(const context *c, size_t row, size_t age) {
    cria_token boundary = c->node->state.boundary;
    for (size_t back = 1; back <= age; back++)
        if (back > row || c->rows[row - back].token == boundary) return boundary;
    return c->rows[row - age].token;
}

static size_t ngram_row(cria_ngram_hash hash, const double *tokens, size_t len) {
    uint64_t mixed = 0;
    for (size_t i = 0; i < len; i++) mixed ^= (uint64_t)tokens[i] * hash.multipliers[i];
    return hash.first_row + mixed % hash.n_rows;
}

static double spread(const context *c, const double *x, size_t i) {
    for (size_t j = 0; j < input_width(c, 0); j++)
        if (c->node->targets[j] == i) return x[j];
    return CRIA_ABSENT_LOGIT;
}

static double expert_linear(const context *c, const double *x, const double *experts, size_t i) {
    size_t n_inputs = c->node->weight->shape[0], n_outputs = c->node->weight->shape[1], choice = i / n_outputs;
    size_t row = (size_t)experts[choice] * n_outputs + i % n_outputs;
    const double *input = input_width(c, 0) == n_inputs ? x : x + choice * n_inputs;
    return dot(c->weight + row * n_inputs, input, n_inputs) + (c->node->bias ? c->bias[row] : 0);
}

static double weighted_sum(const context *c, const double *x, const double *weights, size_t i) {
    size_t len = c->node->groups.width, n_parts = input_width(c, 0) / len, n_sums = input_width(c, 1) / n_parts;
    double sum = 0;
    for (size_t j = 0; j < n_parts; j++) sum += weights[j * n_sums + i / len] * x[j * len + i % len];
    return sum;
}

static double causal_conv(const context *c, size_t row, size_t channel) {
    size_t n_taps = c->node->weight->shape[0], dilation = c->node->state.dilation;
    size_t n_groups = input_width(c, 1) / n_taps, group = channel * n_groups / c->node->width;
    double sum = 0;
    for (size_t age = 0; age < n_taps && age * dilation <= row; age++) {
        double added = n_groups ? row_of(c, c->node->inputs[1], row)[group * n_taps + age] : 0;
        double input = row_of(c, c->node->inputs[0], row - age * dilation)[channel];
        sum += (c->weight[channel * n_taps + n_taps - 1 - age] + added) * input;
    }
    return sum;
}

/* Rows must come in order. */
static double matrix_rule(const context *c, size_t row, size_t i) {
    const cria_value *inputs = c->node->inputs;
    bool is_delta = c->node->op == CRIA_OP_DELTA_RULE;
    size_t n_key_heads = c->node->state.n_key_heads, d_key = input_width(c, 0) / n_key_heads;
    size_t n_heads = input_width(c, 3), head = i / (c->node->width / n_heads);
    size_t key_head = is_delta ? head % n_key_heads : head * n_key_heads / n_heads;
    const double *query = row_of(c, inputs[0], row) + key_head * d_key;
    const double *key = row_of(c, inputs[1], row) + key_head * d_key, *decays = row_of(c, inputs[4], row);
    double *column = c->state + i * d_key;
    for (size_t j = 0; j < d_key; j++) column[j] *= decays[input_width(c, 4) == n_heads ? head : head * d_key + j];
    double error = row_of(c, inputs[2], row)[i] - (is_delta ? dot(column, key, d_key) : 0);
    for (size_t j = 0; j < d_key; j++) column[j] += key[j] * row_of(c, inputs[3], row)[head] * error;
    return dot(column, query, d_key);
}

/* Number i of the node's result in a row. */
static double element(const context *c, size_t row, size_t i) {
    const cria_node *node = c->node;
    reference_row facts = c->rows[row];
    const double *x = row_of(c, node->inputs[0], row), *y = row_of(c, node->inputs[1], row);
    size_t group = node->groups.width;
    switch (node->op) {
    case CRIA_OP_EMBED: {
        size_t rows[] = {
            [CRIA_BY_TOKEN] = facts.token, [CRIA_BY_POSITION] = facts.position, [CRIA_BY_SEGMENT] = facts.segment};
        return c->weight[rows[node->index] * node->width + i];
    }
    case CRIA_OP_EMBED_NGRAM: return c->weight[ngram_row(node->ngram, x, input_width(c, 0)) * node->width + i];
    case CRIA_OP_CONSTANT: return c->weight[i];
    case CRIA_OP_LINEAR: return dot(c->weight + i * input_width(c, 0), x, input_width(c, 0));
    case CRIA_OP_RMS_NORM:
    case CRIA_OP_LAYER_NORM: return norm(c, x, i);
    case CRIA_OP_ROPE: return rope(node->rope, facts.position, x, i);
    case CRIA_OP_SLICE:
        return x[i / node->slice.width * node->slice.group_width + node->slice.first + i % node->slice.width];
    case CRIA_OP_CONCAT: return i < input_width(c, 0) ? x[i] : y[i - input_width(c, 0)];
    case CRIA_OP_REPEAT: return x[i / group / (node->width / input_width(c, 0)) * group + i % group];
    case CRIA_OP_SUM: return sum_of(x + i * group, group, 1);
    case CRIA_OP_SPREAD: return spread(c, x, i);
    case CRIA_OP_ADD: return x[i] + y[i % input_width(c, 1)];
    case CRIA_OP_MUL: return x[i] * y[i % input_width(c, 1)];
    case CRIA_OP_AFFINE: return x[i] * node->affine.scale + node->affine.offset;
    case CRIA_OP_CLAMP: return fmin(fmax(x[i], node->clamp.low), node->clamp.high);
    case CRIA_OP_ACTIVATE: return activation(node->activation, x[i]);
    case CRIA_OP_SOFTMAX: return softmax(x + i / group * group, group, i % group);
    case CRIA_OP_SINKHORN: return sinkhorn(node, x, i);
    case CRIA_OP_POSITION_SCALE: return x[i] * temperature(node->temperature, facts.position);
    case CRIA_OP_BEST_GROUPS: return best_groups(node, x, i);
    case CRIA_OP_HEAD_NUMBERS: return (double)(i % node->n_matrices);
    case CRIA_OP_TOP_K: return index_of_rank(x, input_width(c, 0), i);
    case CRIA_OP_PICK: return x[(size_t)y[i]];
    case CRIA_OP_EXPERT_LINEAR: return expert_linear(c, x, y, i);
    case CRIA_OP_WEIGHTED_SUM: return weighted_sum(c, x, y, i);
    case CRIA_OP_CAUSAL_CONV: return causal_conv(c, row, i);
    case CRIA_OP_DELTA_RULE:
    case CRIA_OP_STATE_SPACE: return matrix_rule(c, row, i);
    case CRIA_OP_RECENT_ROWS: return recent_row(c, row, i);
    case CRIA_OP_RECENT_TOKENS: return recent_token(c, row, i);
    default: return NAN;
    }
}

double *reference_run(const cria_graph *graph, const reference_row *rows, size_t n_rows, cria_type key_type,
                      cria_type value_type) {
    double **results = (double **)zeros(graph->nodes.len);
    for (size_t id = 0; id < graph->nodes.len; id++) {
        const cria_node *node = &graph->nodes.data[id];
        context c = {graph, node,  results, decode(node->weight), decode(node->bias), zeros(graph->state_len),
                     rows,  n_rows};
        results[id] = zeros(n_rows * node->width);
        if (cria_node_cache_input(graph, node).id)
            reference_attention(&c, key_type, value_type, results[id]);
        else
            for (size_t i = 0; i < n_rows * node->width; i++)
                results[id][i] = element(&c, i / node->width, i % node->width);
        free(c.weight);
        free(c.bias);
        free(c.state);
    }
    double *hidden = results[graph->outputs[CRIA_OUTPUT_HIDDEN].id];
    for (size_t id = 0; id < graph->nodes.len; id++)
        if (results[id] != hidden) free(results[id]);
    free(results);
    return hidden;
}
