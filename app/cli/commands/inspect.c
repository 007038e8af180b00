#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "format/mix.h"
#include "load/source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { NAME_WIDTH = 44, SHOWN_BYTES = 60, SHOWN_ELEMENTS = 4 };

typedef struct {
    bool tensors;
    const char *key;
} settings;

static const cli_flag FLAGS[] = {
    {"--tensors", NULL, cli_parse_switch, offsetof(settings, tensors), NULL, "List every tensor too."},
    {"--key", "NAME", cli_parse_text, offsetof(settings, key), NULL,
     "Print only this key's value, in full; an array has one element on each line."},
};

static const cli_group GROUP = {"Output", FLAGS, CRIA_COUNT(FLAGS)};

/* A file's text must not reach the terminal as commands. */
static CRIA_PRINTF(1) void print_line(const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    cria_make_one_line(line);
    puts(line);
}

static void append_number(cria_buffer *out, const cria_meta_entry *entry, size_t index) {
    int64_t integer;
    double real;
    if (entry->type == CRIA_META_U64)
        cria_buffer_printf(out, "%" PRIu64, ((const uint64_t *)entry->data)[index]);
    else if (entry->type == CRIA_META_BOOL)
        cria_buffer_printf(out, "%s", ((const uint8_t *)entry->data)[index] ? "true" : "false");
    else if (cria_meta_entry_integer(entry, index, &integer))
        cria_buffer_printf(out, "%" PRId64, integer);
    else if (cria_meta_entry_real(entry, index, &real))
        cria_buffer_printf(out, "%.7g", real);
}

static void append_excerpt(cria_buffer *out, cria_str text) {
    cria_buffer_append_byte(out, '"');
    size_t shown = cria_utf8_repair((cria_str){text.data, strnlen(text.data, SHOWN_BYTES)}, true, out);
    cria_buffer_printf(out, shown < text.len ? "...\" (%zu bytes)" : "\"", text.len);
}

static void append_summary(cria_buffer *out, const cria_meta_entry *entry) {
    if (entry->is_array) cria_buffer_printf(out, "%zu of %s: ", entry->len, cria_meta_type_name(entry->type));
    for (size_t i = 0; i < cria_min(entry->len, SHOWN_ELEMENTS); i++) {
        if (i > 0) cria_buffer_printf(out, ", ");
        if (entry->type == CRIA_META_STRING)
            append_excerpt(out, ((const cria_str *)entry->data)[i]);
        else
            append_number(out, entry, i);
    }
    if (entry->len > SHOWN_ELEMENTS) cria_buffer_printf(out, ", ...");
}

static void print_keys(const cria_metadata *metadata, cria_buffer *value) {
    print_line("%-*s Value", NAME_WIDTH, "Key");
    for (size_t i = 0; i < metadata->entries.len; i++) {
        cria_buffer_truncate(value, 0);
        append_summary(value, &metadata->entries.data[i]);
        print_line("%-*s %s", NAME_WIDTH, metadata->entries.data[i].key, cria_buffer_view(value).data);
    }
}

static void print_tensors(const cria_checkpoint *checkpoint, cria_buffer *shape) {
    printf("\n%-*s %-8s %9s  Shape, rows' length first\n", NAME_WIDTH, "Tensor", "Type", "Size");
    for (size_t i = 0; i < checkpoint->tensors.len; i++) {
        const cria_tensor *tensor = checkpoint->tensors.data[i];
        cria_buffer_truncate(shape, 0);
        for (size_t axis = 0; axis < tensor->rank; axis++)
            cria_buffer_printf(shape, "%s%zu", axis ? " x " : "", tensor->shape[axis]);
        print_line("%-*s %-8s %9s  %s", NAME_WIDTH, tensor->name, cria_type_describe(tensor->type)->name,
                   cli_format_bytes(cria_tensor_bytes(tensor)).text, cria_buffer_view(shape).data);
    }
}

static void print_totals(const cria_checkpoint *checkpoint) {
    cria_checkpoint_size size = cria_checkpoint_measure(checkpoint);
    if (size.n_values == 0) {
        puts("\nNo weights");
        return;
    }
    printf("\n%s: %zu parameters in %zu tensors, %s, %.2f bits per weight\n", cria_checkpoint_mix(checkpoint),
           size.n_values, checkpoint->tensors.len, cli_format_bytes(size.size_bytes).text,
           8 * (double)size.size_bytes / (double)size.n_values);
    for (cria_type type = 0; type < CRIA_TYPE_COUNT; type++)
        if (size.n_values_by_type[type])
            printf("  %-8s %9s\n", cria_type_describe(type)->name,
                   cli_format_bytes(cria_type_bytes(type, size.n_values_by_type[type])).text);
}

static cria_status print_value(const cria_metadata *metadata, const char *key, cria_buffer *text, cria_error *err) {
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    if (!entry) return cria_fail(err, CRIA_ERR_NOT_FOUND, "there is no key %.200s; leave out --key to list them", key);
    for (size_t i = 0; i < entry->len; i++) {
        if (entry->type == CRIA_META_STRING)
            cria_buffer_append(text, ((const cria_str *)entry->data)[i]);
        else
            append_number(text, entry, i);
        cria_buffer_append_byte(text, '\n');
    }
    fwrite(cria_buffer_view(text).data, 1, text->len, stdout);
    return CRIA_OK;
}

static cria_status inspect(const cria_checkpoint *checkpoint, settings chosen, cria_buffer *scratch, cria_error *err) {
    if (chosen.key) return print_value(&checkpoint->metadata, chosen.key, scratch, err);
    print_keys(&checkpoint->metadata, scratch);
    if (chosen.tensors) print_tensors(checkpoint, scratch);
    print_totals(checkpoint);
    return CRIA_OK;
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings chosen = {0};
    CRIA_TRY(cli_read(line, &GROUP, &chosen, err));
    const char *path = line->operands[0];
    cria_source_options options = {.as_stored = true};
    cria_hub_model found;
    CRIA_TRY(cli_find_path(&path, &options.quant, &found, err));
    cria_source source = {0};
    cria_buffer scratch = {0};
    cria_status status = cria_source_open(&source, path, options, err);
    if (status == CRIA_OK) status = inspect(source.checkpoint, chosen, &scratch, err);
    if (scratch.failed) status = cria_no_memory(err);
    cria_buffer_deinit(&scratch);
    cria_source_close(&source);
    return status;
}

const cli_command cli_inspect_command = {
    .name = "inspect",
    .summary = "Show a model's settings and tensors",
    .operands = {"MODEL"},
    .description =
        "Shows the keys of a GGUF file and how its weights are stored. A Hugging Face folder is shown as the\n"
        "file that 'cria convert' would write.\n\n"
        "  cria inspect model.gguf --tensors\n"
        "  cria inspect model.gguf --key tokenizer.chat_template > template.jinja\n",
    .groups = {&GROUP},
    .run = run,
};
