#include "cache/disk/ring.h"
#include "support/testing.h"

enum { ROOM_BYTES = 8192 };

/* Each place is filled with its number, so one that overlapped another would show. */
TEST(places_never_overlap_and_an_empty_ring_takes_anything) {
    static cria_ring ring;
    size_t sizes[CRIA_RING_LEN] = {0}, n_refusals = 0;
    test_random random = {1};
    assert_true(cria_ring_init(&ring, ROOM_BYTES));
    for (int round = 0; round < 100000; round++) {
        size_t size_bytes = test_random_below(&random, round % 20000 < 10000 ? ROOM_BYTES + 1 : 4);
        uint32_t place;
        uint8_t *bytes = cria_ring_take(&ring, size_bytes, &place);
        assert_true(bytes || ring.len > 0);
        n_refusals += !bytes;
        for (; ring.len > 0 && test_random_below(&random, 3) == 0; cria_ring_pop(&ring)) {
            const uint8_t *first = cria_ring_first_bytes(&ring);
            size_t len = sizes[ring.first];
            assert_true(len == 0 || (first[0] == (uint8_t)ring.first && first[len - 1] == (uint8_t)ring.first));
        }
        if (!bytes) continue;
        assert_true(bytes + size_bytes <= ring.room.data + ring.room.size_bytes);
        memset(bytes, (uint8_t)place, sizes[place] = size_bytes);
        cria_ring_push(&ring);
    }
    assert_true(n_refusals > 0);
    cria_ring_deinit(&ring);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(places_never_overlap_and_an_empty_ring_takes_anything)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
