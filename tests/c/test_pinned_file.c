/* A pinned file gives the content that it had when it was opened, or says that it cannot. */
#include "base/alloc.h"
#include "base/pinned_file.h"
#include "base/system.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FILE_BYTES = 6 << 20, LARGE_BYTES = 5 << 20, PIECE_BYTES = 1000 };

static const char PATH[] = "model.bin";
static char original[FILE_BYTES], other[FILE_BYTES];

typedef struct {
    cria_pinned_file *file;
    cria_file_span large, small, rest; /* The first two are kept. */
} pinned;

static void write_original(void) {
    test_random random = {1};
    for (size_t i = 0; i < FILE_BYTES; i++) original[i] = (char)test_random_bits(&random);
    for (size_t i = 0; i < FILE_BYTES; i++) other[i] = (char)~original[i];
    unlink(PATH);
    test_write_file(PATH, (cria_str){original, FILE_BYTES});
    /* Older systems stamp a file by a clock that may not have moved by the next write. */
    assert_int_equal(utimensat(AT_FDCWD, PATH, (struct timespec[]){{1000, 0}, {1000, 0}}, 0), 0);
    usleep(20 * 1000);
}

static pinned pin(void) {
    cria_pinned_file *file;
    CHECK_OK(cria_pinned_open(PATH, &file, &err));
    pinned p = {file, {file, 7, LARGE_BYTES}, {file, LARGE_BYTES + 7, 5000}, {file, FILE_BYTES - 5000, 5000}};
    CHECK_OK(cria_pinned_keep(p.large, &err));
    CHECK_OK(cria_pinned_keep(p.small, &err));
    return p;
}

/* False if the check fails. Wrong bytes with a check that passes fail the test. */
static bool reads_well(cria_file_span span, size_t offset) {
    char piece[PIECE_BYTES];
    cria_error err;
    cria_pinned_read((cria_file_span){span.file, span.offset + offset, sizeof piece}, piece);
    if (cria_pinned_check(span, &err) != CRIA_OK) {
        CHECK(err.status == CRIA_ERR_IO && strstr(err.message, "model.bin changed"), "%s", err.message);
        return false;
    }
    CHECK(memcmp(piece, original + span.offset + offset, sizeof piece) == 0, "wrong bytes passed the check");
    return true;
}

static void write_in_place(const char *content, size_t size_bytes, int flags) {
    int descriptor = open(PATH, O_WRONLY | flags);
    assert_true(descriptor >= 0 && write(descriptor, content, size_bytes) == (ssize_t)size_bytes);
    close(descriptor);
}

static void copy_another(void) {
    write_in_place(other, FILE_BYTES, O_TRUNC);
}

static void copy_the_same(void) {
    write_in_place(original, FILE_BYTES, O_TRUNC);
}

static void change_one_byte(void) {
    write_in_place(other, 1, 0);
}

static void cut_short(void) {
    assert_int_equal(truncate(PATH, 10), 0);
}

static void copy_another_with_the_same_time(void) {
    copy_another();
    assert_int_equal(utimensat(AT_FDCWD, PATH, (struct timespec[]){{1000, 0}, {1000, 0}}, 0), 0);
}

static void touch(void) {
    close(open(PATH, O_WRONLY | O_NONBLOCK));
    assert_int_equal(utimensat(AT_FDCWD, PATH, NULL, 0), 0);
}

static void (*const WRITERS[])(void) = {
    copy_another, copy_the_same, change_one_byte, cut_short, copy_another_with_the_same_time, touch};

TEST(what_is_kept_outlasts_a_writer_and_the_rest_fails) {
    for (size_t i = 0; i < 2 * CRIA_COUNT(WRITERS); i++) {
        write_original();
        int prevents_lease = i % 2 ? open(PATH, O_WRONLY) : -1;
        pinned p = pin();
        CHECK(reads_well(p.large, 0) && reads_well(p.small, 0) && reads_well(p.rest, 0), "before writer %zu", i);
        WRITERS[i / 2]();
        CHECK(reads_well(p.large, LARGE_BYTES - PIECE_BYTES) && reads_well(p.small, 1), "writer %zu", i);
        CHECK(!reads_well(p.rest, 0), "writer %zu", i);
        CHECK_OK(cria_pinned_keep(p.rest, &err));
        CHECK(!reads_well(p.rest, 0) && reads_well(p.large, 1), "writer %zu, once it is too late to keep", i);
        cria_pinned_close(p.file);
        close(prevents_lease);
    }
}

TEST(names_and_permissions_are_not_content) {
    write_original();
    pinned p = pin();
    uint64_t n_allocations = cria_alloc_count();
    assert_int_equal(chmod(PATH, 0400), 0);
    assert_true(reads_well(p.rest, 0));
    assert_int_equal(link(PATH, "linked"), 0);
    assert_true(reads_well(p.rest, 0));
    assert_int_equal(unlink("linked"), 0);
    test_write_file("next", (cria_str){other, FILE_BYTES});
    assert_int_equal(rename("next", PATH), 0);
    copy_another();
    assert_true(reads_well(p.rest, 0) && reads_well(p.large, 0));
    CHECK(cria_alloc_count() == n_allocations, "a copy was made");
    cria_pinned_close(p.file);
}

TEST(what_memory_cannot_hold_fails) {
    write_original();
    int prevents_lease = open(PATH, O_WRONLY);
    cria_pinned_file *file;
    CHECK_OK(cria_pinned_open(PATH, &file, &err));
    cria_file_span span = {file, 0, PIECE_BYTES};
    cria_alloc_fail_after(1); /* The list has its room, and the copy has none. */
    CHECK_OK(cria_pinned_keep(span, &err));
    assert_true(reads_well(span, 0));
    copy_another();
    assert_false(reads_well(span, 0));
    cria_pinned_close(file);
    close(prevents_lease);
}

static void *write_and_tell(void *is_done) {
    copy_another();
    *(atomic_bool *)is_done = true;
    return NULL;
}

TEST(a_reader_never_sees_a_writer_at_work) {
    test_random random = {2};
    for (int round = 0; round < 5; round++) {
        write_original();
        pinned p = pin();
        atomic_bool is_done = false;
        pthread_t writer;
        assert_int_equal(pthread_create(&writer, NULL, write_and_tell, &is_done), 0);
        while (!is_done) {
            assert_true(reads_well(p.large, test_random_below(&random, LARGE_BYTES - PIECE_BYTES)));
            reads_well(p.rest, 0);
        }
        pthread_join(writer, NULL);
        cria_pinned_close(p.file);
    }
}

static void *do_nothing(void *argument) {
    return argument;
}

/* The C library gives up the stacks of threads that a fork left behind, once it has enough others. */
static void use_many_stacks(void) {
    pthread_t threads[8];
    for (size_t i = 0; i < CRIA_COUNT(threads); i++) cria_thread_start(&threads[i], 16 << 20, do_nothing, NULL);
    for (size_t i = 0; i < CRIA_COUNT(threads); i++) pthread_join(threads[i], NULL);
}

TEST(a_forked_child_can_close_it_and_the_parent_keeps_its_lease) {
    write_original();
    pinned p = pin();
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        use_many_stacks();
        cria_pinned_close(p.file);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    copy_another();
    assert_true(reads_well(p.large, 0));
    cria_pinned_close(p.file);
}

TEST(opening_a_pipe_does_not_wait) {
    cria_pinned_file *file;
    assert_true(mkfifo("pipe", 0600) == 0);
    CHECK_FAILS(cria_pinned_open("pipe", &file, &err), CRIA_ERR_INVALID, "is a pipe");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_kept_outlasts_a_writer_and_the_rest_fails),
        cmocka_unit_test(names_and_permissions_are_not_content),
        cmocka_unit_test(what_memory_cannot_hold_fails),
        cmocka_unit_test(a_reader_never_sees_a_writer_at_work),
        cmocka_unit_test(a_forked_child_can_close_it_and_the_parent_keeps_its_lease),
        cmocka_unit_test(opening_a_pipe_does_not_wait),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
