/* Choosing how to hold each matrix that an architecture made of a folder's quantised ones. If it only moved their
 * weights about, the codes go into blocks as they are. Otherwise, and where no type fits them, they become Q8_0. */
#include "format/mix.h"
#include "model/import/derive.h"
#include "model/import/quantised/quantised.h"
#include "model/import/quantised/scaled.h"

/* The quantised matrices that a tensor is made of, in order. */
typedef struct {
    CRIA_ARRAY(const cria_scaled *) list;
    bool failed;
} origins;

static void find_origins(const cria_tensor *tensor, origins *found) {
    const cria_scaled *matrix = cria_scaled_of(tensor);
    const cria_tensor *source;
    if (matrix)
        found->failed |= !cria_array_push(&found->list, matrix);
    else
        for (size_t i = 0; tensor->derivation && (source = tensor->derivation->source(tensor, i)); i++)
            find_origins(source, found);
}

/* Takes the place of the translation's tensor of the same name, if there is one. */
static void put_over(cria_importer *im, cria_tensor tensor) {
    uint32_t index = cria_map_get(&im->out->index, cria_str_of(tensor.name));
    cria_tensor *copy = cria_import_alloc(im, 1, sizeof *copy);
    if (!copy) return;
    *copy = tensor;
    if (index == CRIA_MAP_ABSENT)
        cria_import_put(im, tensor.name, copy);
    else
        im->out->tensors.data[index] = copy;
}

/* ---- NVFP4's factors ---- */

/* Empty after a failure. */
static const char *name_beside(cria_importer *im, const cria_tensor *weight, const char *suffix) {
    int stem_len = (int)(strlen(weight->name) - strlen("weight"));
    const char *name = cria_arena_printf(&im->out->arena, "%.*s%s", stem_len, weight->name, suffix);
    if (!name) cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    return name ? name : "";
}

/* Only cria_dense and the experts multiply by a `.scale`, and the experts not beside a bias. */
static bool takes_scale(cria_importer *im, const cria_tensor *weight) {
    if (weight->rank == 2) return !strstr(weight->name, "emb");
    return strstr(weight->name, "_exps.") && !cria_checkpoint_find(im->out, name_beside(im, weight, "bias"));
}

/* Puts the factors beside the weight, one for each slice. False if they cannot be applied there. */
static bool put_factors(cria_importer *im, const cria_tensor *weight, const origins *from) {
    size_t n_slices = weight->shape[2];
    bool are_equal = true, are_slices = from->list.len == n_slices;
    for (size_t i = 0; i < from->list.len; i++) {
        are_equal &= from->list.data[i]->factor == from->list.data[0]->factor;
        are_slices &= from->list.data[i]->codes->rank == 2;
    }
    if (are_equal && from->list.data[0]->factor == 1) return true;

    /* Gemma 4 has a scale of its own for each expert. */
    const char *name = name_beside(im, weight, "scale");
    const cria_tensor *own = cria_checkpoint_find(im->out, name);
    if (!(are_equal || are_slices) || !takes_scale(im, weight) || (own && own->shape[0] != n_slices)) return false;
    float *factors = cria_import_alloc(im, n_slices, sizeof *factors);
    if (!factors) return false;
    if (own) {
        cria_tensor_decode(own, 0, 0, n_slices, factors);
        im->error.status = cria_tensor_check(own, &im->error);
    }
    for (size_t i = 0; i < n_slices; i++)
        factors[i] = from->list.data[are_equal ? 0 : i]->factor * (own ? factors[i] : 1);
    const cria_tensor *vector = cria_vector_of(im, factors, n_slices);
    if (!vector) return false;
    cria_tensor named = *vector;
    named.name = name;
    put_over(im, named);
    return true;
}

/* ---- The matrices ---- */

/* NULL unless the columns of all were quantised in one order, which is not their own. */
static const uint32_t *shared_places(const origins *from) {
    const cria_scaled *first = from->list.data[0];
    for (size_t i = 0; first->places && i < from->list.len; i++) {
        const cria_scaled *other = from->list.data[i];
        if (!other->places || other->codes->shape[0] != first->codes->shape[0] ||
            memcmp(other->places, first->places, first->codes->shape[0] * sizeof *first->places) != 0)
            return NULL;
    }
    return first->places;
}

static cria_tensor repacked(cria_importer *im, const cria_tensor *values, const origins *from) {
    const cria_tensor *blocks = cria_arrange_alike(im, values, cria_scaled_blocks, CRIA_ROWS_AND_COLUMNS);
    if (blocks && from->list.data[0]->fp4 && put_factors(im, values, from)) return *blocks;

    cria_tensor tensor = blocks && !from->list.data[0]->fp4 ? *blocks : cria_tensor_encoded(values, CRIA_TYPE_Q8_0);
    tensor.unrounded = values;
    tensor.places = values->rank == 2 ? shared_places(from) : NULL;
    if (tensor.places) tensor.reordered = cria_arrange_alike(im, values, cria_sorted_blocks, CRIA_ROWS_ONLY);
    return tensor;
}

void cria_repack_quantised(cria_importer *im) {
    origins from = {0};
    for (size_t i = 0; i < im->out->tensors.len && !cria_import_failed(im); i++) {
        const cria_tensor *tensor = im->out->tensors.data[i];
        if (cria_tensor_n_rows(tensor) <= 1 || cria_mix_spares(tensor->name)) continue;
        from.list.len = 0;
        find_origins(tensor, &from);
        if (from.failed)
            cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
        else if (from.list.len)
            put_over(im, repacked(im, tensor, &from));
    }
    cria_free(from.list.data);
}
