#include "cli/commands/run/line_editor.h"

#include "base/alloc.h"
#include "base/span.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>

enum { HISTORY_LEN = 1000 };

/* Asked to, a terminal sends marks before and after pasted text, whose newlines then do not send the message. */
static const char MARK_PASTES[] = "\033[?2004h", STOP_MARKING_PASTES[] = "\033[?2004l";
static const char PASTE_BEGINS[] = "\033[200~", PASTE_ENDS[] = "\033[201~";

struct cli_editor {
    EditLine *line;
    History *history;
    const char *prompt;
    bool pasting;
};

static cli_editor *editor_of(EditLine *line) {
    void *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static const char *current_prompt(EditLine *line) {
    return editor_of(line)->prompt;
}

static unsigned char begin_paste(EditLine *line, CRIA_UNUSED int key) {
    editor_of(line)->pasting = true;
    return CC_NORM;
}

static unsigned char end_paste(EditLine *line, CRIA_UNUSED int key) {
    editor_of(line)->pasting = false;
    return CC_NORM;
}

static void configure(cli_editor *editor) {
    EditLine *line = editor->line;
    history(editor->history, &(HistEvent){0}, H_SETSIZE, HISTORY_LEN);
    el_set(line, EL_CLIENTDATA, editor);
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_PROMPT, current_prompt);
    el_set(line, EL_HIST, history, editor->history);
    el_set(line, EL_SIGNAL, 1);
    el_wset(line, EL_ADDFN, L"begin-paste", L"", begin_paste);
    el_wset(line, EL_ADDFN, L"end-paste", L"", end_paste); /* el_set would leak copies of the names. */
    el_set(line, EL_BIND, PASTE_BEGINS, "begin-paste", NULL);
    el_set(line, EL_BIND, PASTE_ENDS, "end-paste", NULL);
    el_set(line, EL_BIND, "^I", "ed-insert", NULL);
    el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(line, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
}

cria_status cli_editor_create(cli_editor **out, cria_error *err) {
    setlocale(LC_CTYPE, "C.UTF-8"); /* In the "C" locale, libedit drops all but ASCII. */
    cli_editor *editor = *out = cria_calloc(1, sizeof *editor);
    if (!editor) return cria_no_memory(err);
    editor->line = el_init("cria", stdin, stderr, stderr);
    editor->history = history_init();
    if (!editor->line || !editor->history) {
        cli_editor_destroy(editor);
        *out = NULL;
        return cria_no_memory(err);
    }
    configure(editor);
    return CRIA_OK;
}

void cli_editor_destroy(cli_editor *editor) {
    if (!editor) return;
    if (editor->line) el_end(editor->line);
    if (editor->history) history_end(editor->history);
    cria_free(editor);
}

static cli_typing read_lines(cli_editor *editor, cria_buffer *text) {
    for (;; editor->prompt = "  ") {
        int count;
        cria_str line = cria_str_of(el_gets(editor->line, &count));
        if (line.len == 0) return count < 0 && errno == EINTR ? CLI_INTERRUPTED : CLI_END_OF_INPUT;
        line.len -= line.data[line.len - 1] == '\n';
        bool continued = !editor->pasting && cria_str_ends_with(line, cria_str_of("\\"));
        cria_buffer_append(text, cria_str_slice(line, 0, line.len - continued));
        if (!continued && !editor->pasting) return CLI_TYPED;
        cria_buffer_append_byte(text, '\n');
    }
}

cli_typing cli_editor_read(cli_editor *editor, const char *prompt, cria_buffer *text) {
    cria_buffer_truncate(text, 0);
    editor->prompt = prompt;
    editor->pasting = false;
    el_set(editor->line, EL_PREP_TERM, 1);
    fputs(MARK_PASTES, stderr);
    cli_typing typing = read_lines(editor, text);
    fputs(STOP_MARKING_PASTES, stderr);
    if (typing != CLI_TYPED) fputc('\n', stderr);
    return typing;
}

bool cli_editor_confirm(cli_editor *editor, const char *question, bool usual) {
    char prompt[128];
    snprintf(prompt, sizeof prompt, "%s [%s] ", question, usual ? "Y/n" : "y/N");
    cria_buffer answer = {0};
    bool typed = cli_editor_read(editor, prompt, &answer) == CLI_TYPED;
    bool yes = typed && (answer.len ? answer.data[0] == 'y' || answer.data[0] == 'Y' : usual);
    cria_buffer_deinit(&answer);
    return yes;
}

void cli_editor_remember(cli_editor *editor, const char *text) {
    history(editor->history, &(HistEvent){0}, H_ENTER, text);
}
