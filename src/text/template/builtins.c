/* How builtins are found and called; the global functions; the methods of dicts and lists. */
#include "text/template/builtins.h"

#include "text/template/print.h"

#include <locale.h>

const jinja_builtin *cria_jinja_find_builtin(const jinja_builtin *table, cria_str name) {
    for (; table->name && name.len; table++)
        if (table->name[0] == name.data[0] && cria_str_is(name, table->name)) return table;
    return NULL;
}

static void bind_arguments(jinja_run *run, const jinja_builtin *builtin, jinja_call *call) {
    size_t n_parameters = 0;
    while (n_parameters < JINJA_MAX_PARAMETERS && builtin->parameters[n_parameters]) n_parameters++;
    if (n_parameters == 1 && builtin->parameters[0][0] == '*') return;
    size_t n_bound = 0;
    for (size_t i = 0; i < n_parameters; i++) {
        const jinja_value *argument =
            i < call->positional.len
                ? &call->positional.items[i]
                : cria_jinja_lookup(run, &call->named, cria_jinja_name(cria_str_of(builtin->parameters[i])));
        if (argument) call->arguments[i] = *argument;
        n_bound += argument != NULL;
    }
    if (n_bound < call->positional.len + call->named.keys.len)
        cria_jinja_fail(run, "%s got an argument that it does not take", builtin->name);
}

jinja_value cria_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_call *call) {
    call->variant = builtin->variant;
    bind_arguments(run, builtin, call);
    if (!cria_jinja_enter(run)) return JINJA_UNDEFINED_VALUE;
    jinja_value result = builtin->function(run, call);
    cria_jinja_leave(run);
    return result;
}

jinja_value cria_jinja_apply(jinja_run *run, const jinja_builtin *table, cria_str name, jinja_call *call) {
    const jinja_builtin *builtin = cria_jinja_find_builtin(table, name);
    if (builtin) return cria_jinja_call_builtin(run, builtin, call);
    cria_jinja_fail_as(run, CRIA_ERR_UNSUPPORTED, "there is no %s named '%.*s'",
                       table == cria_jinja_tests ? "test" : "filter", CRIA_STR_ARG(name));
    return JINJA_UNDEFINED_VALUE;
}

/* ---- Global functions ---- */

enum { MAX_ITEMS = 100000 }; /* In a range. It is the limit of jinja2's sandbox. */

/* The integers from `first` on, up to `highest` or down from it. Templates make such a range for each message. */
static jinja_value *count_from(jinja_run *run, size_t first, size_t highest, bool downwards) {
    if (highest >= run->n_counted) {
        size_t n = 2 * (highest + 1);
        jinja_value *counting = cria_jinja_alloc(run, 2 * n, sizeof *counting);
        if (!counting) return NULL;
        for (size_t i = 0; i < n; i++) counting[i] = counting[2 * n - 1 - i] = cria_jinja_integer((int64_t)i);
        run->counting = counting;
        run->n_counted = n;
    }
    return &run->counting[downwards ? 2 * run->n_counted - 1 - first : first];
}

static jinja_value make_range(jinja_run *run, const jinja_call *call) {
    const jinja_value *bounds = call->arguments;
    size_t n_bounds = call->positional.len;
    int64_t next = n_bounds > 1 ? cria_jinja_expect_integer(run, bounds[0]) : 0;
    int64_t stop = cria_jinja_expect_integer(run, bounds[n_bounds > 1]);
    int64_t step = n_bounds > 2 ? cria_jinja_expect_integer(run, bounds[2]) : 1;
    if (step == 0) cria_jinja_fail(run, "a range's step is zero");
    if (step == 0 || (step > 0 ? next >= stop : next <= stop)) return cria_jinja_list(run, JINJA_LIST, (jinja_list){0});

    uint64_t distance = step > 0 ? (uint64_t)stop - (uint64_t)next : (uint64_t)next - (uint64_t)stop;
    jinja_list list = {.len = (distance - 1) / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1};
    if (list.len > MAX_ITEMS) cria_jinja_fail_as(run, CRIA_ERR_LIMIT, "a range has more than %d items", MAX_ITEMS);
    int64_t lowest = step > 0 ? next : stop + 1, highest = step > 0 ? stop - 1 : next;
    if ((step == 1 || step == -1) && lowest >= 0 && highest < MAX_ITEMS) {
        list.items = count_from(run, (size_t)next, (size_t)highest, step < 0);
    } else {
        list.items = cria_jinja_alloc(run, list.len, sizeof *list.items);
        for (size_t i = 0; list.items && i < list.len; i++)
            list.items[i] = cria_jinja_integer((int64_t)((uint64_t)next + i * (uint64_t)step));
    }
    return cria_jinja_list(run, JINJA_LIST, list);
}

static void update(jinja_run *run, jinja_dict *dict, const jinja_dict *more) {
    for (size_t i = 0; i < more->keys.len && cria_jinja_ok(run); i++)
        cria_jinja_store(run, dict, more->keys.items[i], more->values.items[i]);
}

/* The variant is the kind: a dict or a namespace. */
static jinja_value make_dict(jinja_run *run, const jinja_call *call) {
    jinja_dict dict = {0};
    for (size_t i = 0; i < call->positional.len; i++) {
        jinja_value initial = call->positional.items[i];
        if (initial.kind != JINJA_DICT) return cria_jinja_wrong_type(run, "a dict", initial);
        update(run, &dict, initial.dict);
    }
    update(run, &dict, &call->named);
    return cria_jinja_dict(run, (jinja_kind)call->variant, dict);
}

/* The message is the template's word to the caller, to whom a line number would be noise. */
static jinja_value raise_exception(jinja_run *run, const jinja_call *call) {
    cria_str message = cria_jinja_to_text(run, call->arguments[0]).str;
    run->line = 0;
    if (message.len == 0 || message.data[0] == '\0') message = cria_str_of("the template raised an exception");
    cria_jinja_fail(run, "%.*s", (int)message.len, message.data);
    return JINJA_UNDEFINED_VALUE;
}

/* In English, as models saw dates in training, whatever locale the program has set. */
static size_t write_date(jinja_run *run, char *out, size_t size_bytes, const char *format, const struct tm *date) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) {
        cria_jinja_fail_as(run, CRIA_ERR_NO_MEMORY, "out of memory");
        return 0;
    }
    size_t len = strftime_l(out, size_bytes, format, date, plain);
    freelocale(plain);
    return len;
}

static jinja_value strftime_now(jinja_run *run, const jinja_call *call) {
    jinja_text format = cria_jinja_expect_text(run, call->arguments[0]), text = {0};
    char terminated[256] = {0}, date[1024];
    struct tm local;
    if (format.str.len >= sizeof terminated || !localtime_r(&call->now, &local)) {
        cria_jinja_fail(run, "strftime_now takes a format of fewer than %zu bytes", sizeof terminated);
        return JINJA_UNDEFINED_VALUE;
    }
    bool is_quoted = false;
    for (size_t i = 0; i < format.str.len; i++) {
        terminated[i] = format.str.data[i];
        is_quoted |= cria_jinja_is_quoted(format, i);
    }
    cria_jinja_spend(run, sizeof terminated);
    cria_jinja_append_as(run, &text, (cria_str){date, write_date(run, date, sizeof date, terminated, &local)},
                         is_quoted);
    return cria_jinja_string(text);
}

const jinja_builtin cria_jinja_globals[] = {
    {"range", make_range, {"start", "stop", "step"}, 0}, {"dict", make_dict, {"*"}, JINJA_DICT},
    {"namespace", make_dict, {"*"}, JINJA_NAMESPACE},    {"raise_exception", raise_exception, {"message"}, 0},
    {"strftime_now", strftime_now, {"format"}, 0},       {0},
};

/* ---- Methods ---- */

static jinja_value dict_get(jinja_run *run, const jinja_call *call) {
    const jinja_value *value = cria_jinja_lookup(run, call->self.dict, call->arguments[0]);
    return value ? *value : call->positional.len > 1 ? call->arguments[1] : JINJA_NONE_VALUE;
}

static jinja_value dict_items(jinja_run *run, const jinja_call *call) {
    return cria_jinja_list(run, JINJA_LIST, cria_jinja_pairs(run, call->self.dict));
}

static jinja_value dict_keys(jinja_run *run, const jinja_call *call) {
    return cria_jinja_list(run, JINJA_LIST, call->self.dict->keys);
}

static jinja_value dict_values(jinja_run *run, const jinja_call *call) {
    return cria_jinja_list(run, JINJA_LIST, call->self.dict->values);
}

static const jinja_builtin dict_methods[] = {
    {"get", dict_get, {"key", "default"}, 0},
    {"items", dict_items, {0}, 0},
    {"keys", dict_keys, {0}, 0},
    {"values", dict_values, {0}, 0},
    {0},
};

static jinja_value list_append(jinja_run *run, const jinja_call *call) {
    cria_jinja_push(run, call->self.list, call->arguments[0]);
    run->n_changes++;
    return JINJA_NONE_VALUE;
}

static jinja_value list_pop(jinja_run *run, const jinja_call *call) {
    jinja_list old = cria_jinja_iterate(run, call->self), rest = {0};
    int64_t index = call->positional.len ? cria_jinja_expect_integer(run, call->arguments[0]) : -1;
    if (index < 0) index += (int64_t)old.len;
    if (index < 0 || (size_t)index >= old.len) {
        cria_jinja_fail(run, "pop's index is outside the list");
        return JINJA_UNDEFINED_VALUE;
    }
    for (size_t i = 0; i < old.len; i++)
        if (i != (size_t)index) cria_jinja_push(run, &rest, old.items[i]);
    *call->self.list = rest;
    run->n_changes++;
    return old.items[index];
}

/* The sandbox of `transformers` forbids these two, but templates that ship in GGUF files use them. */
static const jinja_builtin list_methods[] = {
    {"append", list_append, {"item"}, 0},
    {"pop", list_pop, {"index"}, 0},
    {0},
};

const jinja_builtin *cria_jinja_find_method(jinja_kind kind, cria_str name) {
    switch (kind) {
    case JINJA_STRING: return cria_jinja_find_builtin(cria_jinja_string_methods, name);
    case JINJA_DICT: return cria_jinja_find_builtin(dict_methods, name);
    case JINJA_LIST: return cria_jinja_find_builtin(list_methods, name);
    default: return NULL;
    }
}
