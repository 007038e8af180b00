#include "cli/flags/disk_flags.h"

#include "base/cache_folder.h"

#include <unistd.h>

static cria_status parse_mebibytes(const char *text, void *field, cria_error *err) {
    uint32_t size_mib;
    CRIA_TRY(cli_parse_positive(text, &size_mib, err));
    *(uint64_t *)field = (uint64_t)size_mib << 20;
    return CRIA_OK;
}

static const cli_flag FLAGS[] = {
    {"--cache-dir", "FOLDER", cli_parse_text, offsetof(cria_engine_options, cache_dir), NULL,
     "Keep evaluated prompts there, for after a restart. Whoever can read it can work them out."},
    {"--cache-dir-size", "MIB", parse_mebibytes, offsetof(cria_engine_options, cache_dir_bytes), NULL,
     "The most that it holds, for all models and processes together. Default: 16384."},
};

const cli_group cli_disk_group = {"The cache on disk", FLAGS, CRIA_COUNT(FLAGS)};

cria_status cli_read_disk_options(const cli_line *line, cria_engine_options *options, cria_error *err) {
    CRIA_TRY(cli_read(line, &cli_disk_group, options, err));
    if (!options->cache_dir) return CRIA_OK;
    int descriptor;
    CRIA_TRY(cria_cache_folder_open(options->cache_dir, &descriptor, err));
    close(descriptor);
    return CRIA_OK;
}
