#include "cli/tuned_files.h"

#include "cli/terminal.h"
#include "tune/tune.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

cria_status cli_find_tuned_files(const cria_model *model, cli_tuned_files *out, cria_error *err) {
    cria_path cache;
    CRIA_TRY(cria_find_own_cache(&cache, err));
    uint64_t fingerprint = cria_model_fingerprint(model);
    out->drafter = cria_path_printf("%s/tuned/%016" PRIx64 ".gguf", cache.text, fingerprint);
    out->corpus = cria_path_printf("%s/tuned/%016" PRIx64 ".replies", cache.text, fingerprint);
    return CRIA_OK;
}

void cli_mention_tuning(void) {
    cria_path cache;
    if (cria_find_own_cache(&cache, NULL) != CRIA_OK) return;
    cria_path mark = cria_path_printf("%s/tune-was-mentioned", cache.text);
    if (cria_path_prepare(mark.text, NULL) != CRIA_OK) return;
    int descriptor = open(mark.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) return;
    close(descriptor);
    cli_note("'cria tune' fits a drafter to a model, which then gives the same replies sooner; this is said only once");
}
