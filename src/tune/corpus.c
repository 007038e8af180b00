#include "tune/corpus.h"

#include "base/file.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

/* It changes with the layout, the prompts, the way of sampling and the taps. */
enum { VERSION = 1 };
enum { MOST_TOKENS = 1 << 12 }; /* In a prompt or a reply. More is a sign of damage. */

typedef struct {
    char magic[12];
    uint32_t version;
    cria_corpus_origin origin;
} file_header;

/* The example's three arrays follow. */
typedef struct {
    uint32_t index, n_prompt, n_generated, checksum;
} record_header;

static size_t example_bytes(const cria_example *example, size_t d_features) {
    return (example->n_prompt + example->n_generated) * sizeof(cria_token) +
           example->n_generated * (CRIA_N_LIKELIEST * sizeof(cria_logprob) + d_features * sizeof *example->features);
}

bool cria_example_allocate(cria_example *example, size_t d_features) {
    example->tokens = cria_calloc(example_bytes(example, d_features), 1);
    if (!example->tokens) return false;
    example->likeliest = (cria_logprob *)(example->tokens + example->n_prompt + example->n_generated);
    example->features = (uint16_t *)(example->likeliest + (size_t)example->n_generated * CRIA_N_LIKELIEST);
    return true;
}

static record_header header_of(const cria_example *example, size_t d_features) {
    record_header header = {example->index, example->n_prompt, example->n_generated, 0};
    header.checksum = (uint32_t)XXH3_64bits_withSeed(example->tokens, example_bytes(example, d_features),
                                                     XXH3_64bits(&header, sizeof header));
    return header;
}

bool cria_corpus_has(const cria_corpus *corpus, uint32_t index) {
    for (size_t i = 0; i < corpus->examples.len; i++)
        if (corpus->examples.data[i].index == index) return true;
    return false;
}

/* Replies end in any order, and the fit must not depend on it. */
static cria_status insert(cria_corpus *corpus, cria_example example, cria_error *err) {
    if (!cria_array_reserve(&corpus->examples, 1)) {
        cria_free(example.tokens);
        return cria_no_memory(err);
    }
    cria_example *place = corpus->examples.data + corpus->examples.len++;
    for (; place > corpus->examples.data && place[-1].index > example.index; place--) place[0] = place[-1];
    *place = example;
    return CRIA_OK;
}

cria_status cria_corpus_add(cria_corpus *corpus, cria_example example, cria_error *err) {
    CRIA_TRY(insert(corpus, example, err));
    record_header header = header_of(&example, corpus->origin.d_features);
    if (cria_descriptor_write(corpus->descriptor, &header, sizeof header) &&
        cria_descriptor_write(corpus->descriptor, example.tokens, example_bytes(&example, corpus->origin.d_features)))
        return CRIA_OK;
    return cria_file_failure("write", corpus->path, err);
}

/* ---- Resuming ---- */

static bool read_whole(const cria_corpus *corpus, void *out, size_t size_bytes) {
    return read(corpus->descriptor, out, size_bytes) == (ssize_t)size_bytes;
}

static bool has_only_known_tokens(const cria_example *example, uint32_t n_vocab) {
    for (size_t i = 0; i < example->n_prompt + example->n_generated; i++)
        if (example->tokens[i] >= n_vocab) return false;
    for (size_t i = 0; i < (size_t)example->n_generated * CRIA_N_LIKELIEST; i++)
        if (example->likeliest[i].token >= n_vocab) return false;
    return true;
}

/* CRIA_DONE if no sound record comes next. */
static cria_status read_example(cria_corpus *corpus, cria_error *err) {
    record_header header;
    if (!read_whole(corpus, &header, sizeof header) || header.n_prompt > MOST_TOKENS ||
        header.n_generated > MOST_TOKENS)
        return CRIA_DONE;
    cria_example example = {.index = header.index, .n_prompt = header.n_prompt, .n_generated = header.n_generated};
    if (!cria_example_allocate(&example, corpus->origin.d_features)) return cria_no_memory(err);
    if (read_whole(corpus, example.tokens, example_bytes(&example, corpus->origin.d_features)) &&
        header_of(&example, corpus->origin.d_features).checksum == header.checksum &&
        has_only_known_tokens(&example, corpus->origin.n_vocab))
        return insert(corpus, example, err);
    cria_free(example.tokens);
    return CRIA_DONE;
}

static cria_status cut_at(const cria_corpus *corpus, off_t size_bytes, cria_error *err) {
    return ftruncate(corpus->descriptor, size_bytes) == 0 ? CRIA_OK : cria_file_failure("write", corpus->path, err);
}

static cria_status read_examples(cria_corpus *corpus, cria_error *err) {
    for (;;) {
        off_t sound_bytes = lseek(corpus->descriptor, 0, SEEK_CUR);
        cria_status status = read_example(corpus, err);
        if (status != CRIA_OK) return status == CRIA_DONE ? cut_at(corpus, sound_bytes, err) : status;
    }
}

cria_status cria_corpus_open(cria_corpus *corpus, const char *path, cria_corpus_origin origin, cria_error *err) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0) return cria_file_failure("write", path, err);
    *corpus = (cria_corpus){.origin = origin, .path = path, .descriptor = descriptor};
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return cria_fail(err, CRIA_ERR_IO, "another process is tuning this model, and holds %s", path);

    file_header expected = {"cria tuning", VERSION, origin}, found;
    bool has_header = read_whole(corpus, &found, sizeof found);
    if (has_header && memcmp(&found, &expected, sizeof found) == 0) return read_examples(corpus, err);
    if (has_header) cria_log(CRIA_LOG_WARNING, "%s is not from this model and release, so tuning starts over", path);
    CRIA_TRY(cut_at(corpus, 0, err));
    return cria_descriptor_write(descriptor, &expected, sizeof expected) ? CRIA_OK
                                                                         : cria_file_failure("write", path, err);
}

void cria_corpus_close(cria_corpus *corpus) {
    if (corpus->path) close(corpus->descriptor);
    for (size_t i = 0; i < corpus->examples.len; i++) cria_free(corpus->examples.data[i].tokens);
    cria_free(corpus->examples.data);
    *corpus = (cria_corpus){0};
}
