/* node.h: how rules are stored. A rule is the index of a node, and equal nodes are stored once, so comparing two rules
 * is comparing two numbers. A matcher's state is a rule too: the one that the rest of the output must match. */
#pragma once

#include "base/array.h"
#include "text/grammar/grammar.h"

enum {
    CRIA_MAX_NODES = 1 << 20,
    CRIA_MAX_COMPILE_STEPS = 1 << 25,
    CRIA_MAX_MATCH_STEPS = 1 << 22, /* For one mask or one token. */
};

/* A node's fields a, b and c mean what its kind says. */
typedef enum {
    CRIA_NODE_NOTHING,
    CRIA_NODE_EMPTY,
    CRIA_NODE_BYTES,       /* One byte from a to b. */
    CRIA_NODE_TOKEN,       /* The token a. */
    CRIA_NODE_OTHER_TOKEN, /* Any token but a. */
    CRIA_NODE_MULTIPLE,    /* Text whose digits, written after b, give a multiple of a. Other bytes are skipped. */
    CRIA_NODE_REFERENCE,   /* The rule a, which is set later and may lead back here. */
    CRIA_NODE_REPEAT,      /* a, from b to c times. */
    CRIA_NODE_MEMBER,      /* A set of one member, a, which is required if c. */
    CRIA_NODE_THEN,        /* a, then b. */
    CRIA_NODE_EITHER,      /* a or b. */
    CRIA_NODE_BOTH,        /* What matches a and b. */
    CRIA_NODE_EXCEPT,      /* What matches a and not b. */
    CRIA_NODE_MEMBERS,     /* The sets a and b together. Some member is required if c. */
    CRIA_NODE_QUEUE,       /* A set of required members, in which the member a comes before the set b. c is 1. */
    CRIA_NODE_UNORDERED,   /* One or more members of the set a, among them the required ones, with b between them. */
} cria_node_kind;

/* The symbols that a rule can start with: a bit for each byte. Valid UTF-8 has no byte 0xFF, so that bit stands for
 * rules that name a token. */
typedef struct {
    uint64_t words[4];
} cria_byte_set;

enum { CRIA_NAMED_TOKEN = 0xFF };

#define CRIA_NO_MATCH UINT32_MAX

/* What follows from a node's fields. "Plain" characters are those that a JSON string holds without an escape. */
typedef struct {
    cria_byte_set first;
    uint32_t shortest;    /* No match has fewer symbols. 0: the empty text matches. CRIA_NO_MATCH: nothing does. */
    uint32_t plain_reach; /* Any run of up to this many plain characters can begin a match. */
} cria_summary;

typedef struct {
    uint8_t kind;
    bool matches_any_plain; /* Every single plain character is a match. */
    bool is_decided;        /* For BOTH and EXCEPT: `shortest` says truly whether there is a match. */
    uint32_t a, b, c;
    uint32_t search; /* The last search that came by. */
    uint32_t state;  /* A matcher's number for this rule, or 0. */
    cria_summary summary;
} cria_node;

struct cria_rules {
    cria_vocabulary *vocabulary;
    CRIA_ARRAY(cria_node) nodes; /* Adding a node moves the others. */
    cria_rule *table;            /* Finds a node by its fields. 0 is a free slot. */
    size_t table_size;
    cria_byte_set class_starts;   /* No rule tells a byte from the one below it unless its bit is set. */
    CRIA_ARRAY(uint64_t) scratch; /* A stack, for derivatives. */
    uint32_t n_searches;
    uint32_t depth;
    size_t steps_left;
    cria_error error; /* The first one. */
};

static inline const cria_node *cria_node_at(const cria_rules *rules, cria_rule rule) {
    return &rules->nodes.data[rule];
}

static inline bool cria_rule_can_end(const cria_rules *rules, cria_rule rule) {
    return cria_node_at(rules, rule)->summary.shortest == 0;
}

static inline bool cria_byte_set_has(const cria_byte_set *set, uint32_t byte) {
    return set->words[byte / 64] >> byte % 64 & 1;
}

/* How many of a and b, in that order, are rules. */
size_t cria_node_n_children(const cria_node *node);
cria_summary cria_node_summarise(const cria_rules *rules, const cria_node *node);

/* ---- Failure and limits ---- */

static inline bool cria_rules_ok(const cria_rules *rules) {
    return rules->error.status == CRIA_OK;
}

/* Both keep an earlier error, and give CRIA_RULE_NOTHING. */
#define cria_rules_fail(rules, ...)                                                                                    \
    (cria_rules_ok(rules) ? cria_error_set(&(rules)->error, __VA_ARGS__) : (void)0, (cria_rule)CRIA_RULE_NOTHING)
cria_rule cria_rules_no_memory(cria_rules *rules);
/* Hands the first error, if there was one, to the caller. */
cria_status cria_rules_status(const cria_rules *rules, cria_error *err);
/* False after any failure, such as running out of steps. */
bool cria_rules_spend(cria_rules *rules, size_t n_steps);

/* ---- Making nodes ---- */

cria_rule cria_rules_intern(cria_rules *rules, cria_node_kind kind, uint32_t a, uint32_t b, uint32_t c);
cria_rule cria_rule_bytes(cria_rules *rules, uint8_t first, uint8_t last);
cria_rule cria_rule_then(cria_rules *rules, cria_rule a, cria_rule b);
cria_rule cria_rule_either(cria_rules *rules, cria_rule a, cria_rule b);
/* The union of two sets of members. CRIA_RULE_NOTHING is the empty set. */
cria_rule cria_rule_join_members(cria_rules *rules, cria_rule a, cria_rule b);
cria_rule cria_rule_multiple(cria_rules *rules, uint32_t divisor);
/* A name for a rule that is defined later. The summaries of rules that use it are wrong until cria_rules_settle. */
cria_rule cria_rule_declare(cria_rules *rules);
void cria_rule_define(cria_rules *rules, cria_rule reference, cria_rule body);

/* A builder of one's own with the same nodes. */
cria_status cria_rules_copy(const cria_rules *rules, cria_rules **out, cria_error *err);
/* Makes the table match the nodes again. */
void cria_rules_reindex(cria_rules *rules);
