/* fill_model FILE: gives random weights to a GGUF file that is only a header, so that a machine without Python or a
 * network can have a large model. bench/synth_model.py --header-only writes such a file. */
#include "format/checkpoint.h"
#include "support/testing.h"

#include <fcntl.h>
#include <unistd.h>

/* Quantising every weight would take minutes, so a tensor is pieces of one stretch, from random places in it. */
enum { N_VALUES = 1 << 22 };

static uint8_t *make_stretch(cria_type type, bool is_norm, test_random *random) {
    static float values[N_VALUES];
    for (size_t i = 0; i < N_VALUES; i++) values[i] = is_norm ? 1 : 0.03F * test_random_f32(random);
    uint8_t *blocks = cria_malloc(cria_type_bytes(type, N_VALUES), 1);
    CHECK(blocks, "out of memory");
    cria_type_encode(type, values, N_VALUES, blocks);
    return blocks;
}

/* Returns where the tensor ends. */
static size_t fill(int file, size_t offset, const cria_tensor *tensor, const uint8_t *stretch, test_random *random) {
    size_t half_bytes = cria_type_bytes(tensor->type, N_VALUES / 2), end = offset + cria_tensor_bytes(tensor);
    for (; offset < end; offset += half_bytes) {
        const uint8_t *piece = stretch + cria_type_bytes(tensor->type, test_random_below(random, N_VALUES / 2));
        size_t size_bytes = cria_min(half_bytes, end - offset);
        CHECK(pwrite(file, piece, size_bytes, (off_t)offset) == (ssize_t)size_bytes, "cannot write; is the disk full?");
    }
    return end;
}

int main(int argc, char **argv) {
    const off_t longer_than_any = (off_t)1 << 36; /* The reader checks that every tensor lies inside the file. */
    int file = argc == 2 ? open(argv[1], O_WRONLY) : -1;
    CHECK(file >= 0 && ftruncate(file, longer_than_any) == 0, "usage: fill_model FILE");
    cria_checkpoint checkpoint = {0};
    CHECK_OK(cria_checkpoint_open_gguf(&checkpoint, argv[1], &err));
    test_random random = {1};
    uint8_t *stretches[CRIA_TYPE_COUNT][2] = {0};
    size_t end = 0;
    for (size_t i = 0; i < checkpoint.tensors.len; i++) {
        const cria_tensor *tensor = checkpoint.tensors.data[i];
        uint8_t **stretch = &stretches[tensor->type][tensor->rank == 1];
        if (!*stretch) *stretch = make_stretch(tensor->type, tensor->rank == 1, &random);
        end = cria_max(end, fill(file, tensor->in_file.offset, tensor, *stretch, &random));
    }
    cria_checkpoint_close(&checkpoint);
    for (size_t i = 0; i < 2 * CRIA_TYPE_COUNT; i++) cria_free(stretches[i / 2][i % 2]);
    CHECK(ftruncate(file, (off_t)end) == 0 && close(file) == 0, "cannot finish the file");
    return 0;
}
