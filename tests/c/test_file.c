#include "base/file.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <sys/stat.h>
#include <unistd.h>

static cria_status read_as_text(cria_str content, const char *wanted, cria_error *err) {
    test_write_file("a téxt", content);
    cria_buffer text = {0};
    cria_status status = cria_file_read_text("a téxt", 16, &text, err);
    CHECK(status != CRIA_OK || cria_str_is(cria_buffer_view(&text), wanted), "got \"%s\"", text.data);
    cria_buffer_deinit(&text);
    return status;
}

#define READ(content, wanted) read_as_text((cria_str)CRIA_STR(content), wanted, &err)

TEST(text_as_people_save_it) {
    CHECK_OK(READ("", ""));
    CHECK_OK(READ("\xEF\xBB\xBF", ""));
    CHECK_OK(READ("\xEF\xBB\xBFé\r\n\r\nx\ry\r", "é\n\nx\ry\r"));
    CHECK_OK(READ("sixteen bytes...", "sixteen bytes..."));
    CHECK_FAILS(READ("seventeen bytes..", ""), CRIA_ERR_LIMIT, "16 bytes");
    CHECK_FAILS(READ("\xFF\xFEh\0i\0", ""), CRIA_ERR_INVALID, "a téxt is encoded as UTF-16");
    CHECK_FAILS(READ("\0h\0i", ""), CRIA_ERR_INVALID, "UTF-16");
    CHECK_FAILS(READ("\xFF\xFE\0\0h\0\0\0", ""), CRIA_ERR_INVALID, "UTF-32");
    CHECK_FAILS(READ("caf\xE9", ""), CRIA_ERR_INVALID, "0xE9 at offset 3");
}

static void check_content(const char *path, const char *wanted) {
    cria_buffer text = {0};
    CHECK_OK(cria_file_read(path, SIZE_MAX, &text, &err));
    CHECK(cria_str_is(cria_buffer_view(&text), wanted), "%s holds \"%s\"", path, text.data);
    cria_buffer_deinit(&text);
}

static cria_output *output_with(const char *path, const char *text) {
    cria_output *output;
    CHECK_OK(cria_output_open(path, &output, &err));
    CHECK_OK(cria_output_write(output, text, strlen(text), &err));
    return output;
}

TEST(an_output_appears_only_when_committed) {
    cria_output_close(output_with("new", "dropped"));
    assert_false(cria_path_exists("new"));

    test_write_file("private", cria_str_of("old"));
    assert_true(chmod("private", 0600) == 0 && symlink("private", "link") == 0);
    cria_output *output = output_with("link", "new");
    check_content("private", "old");
    CHECK_OK(cria_output_commit(output, &err));
    cria_output_close(output);
    check_content("private", "new");
    struct stat info;
    assert_true(stat("private", &info) == 0 && (info.st_mode & 0777) == 0600);
}

TEST(outputs_that_cannot_be_written) {
    cria_output *output;
    CHECK_FAILS(cria_output_open("absent/file", &output, &err), CRIA_ERR_NOT_FOUND, "absent/file");
    CHECK_FAILS(cria_output_open("", &output, &err), CRIA_ERR_NOT_FOUND, "check the path");
    CHECK_FAILS(cria_output_open(".", &output, &err), CRIA_ERR_IO, "name a file");
    output = output_with("/dev/full", "");
    CHECK_FAILS(cria_output_write(output, "x", 1, &err), CRIA_ERR_IO, "free some space");
    cria_output_close(output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_as_people_save_it),
        cmocka_unit_test(an_output_appears_only_when_committed),
        cmocka_unit_test(outputs_that_cannot_be_written),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
