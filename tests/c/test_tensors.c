/* The list of tensors that every back end uploads. */
#include "graph/tensors.h"
#include "support/graph_check.h"

enum { WIDTH = 4 };

TEST(a_tensor_is_listed_once_for_each_form_that_a_needed_node_reads) {
    test_graph t = test_graph_begin(1);
    const cria_tensor *tied = test_matrix(&t, CRIA_TYPE_F32, WIDTH, WIDTH, 1), *vector = test_vector(&t, WIDTH);
    cria_value x = cria_embed(t.g, tied, CRIA_BY_TOKEN);
    cria_linear(t.g, x, test_matrix(&t, CRIA_TYPE_F32, WIDTH, WIDTH, 1));
    cria_causal_conv(t.g, x, tied);
    x = cria_layer_norm(t.g, x, (cria_norm_options){.weight = vector, .bias = vector});
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, cria_linear(t.g, x, tied));
    CHECK_OK(cria_graph_finish(t.g, &err));

    cria_tensor_list list;
    CHECK_OK(cria_tensor_list_init(&list, t.g, &err));
    const cria_listed_tensor expected[] = {{tied, CRIA_AS_MATRIX}, {tied, CRIA_AS_TAPS}, {vector, CRIA_AS_FLOATS}};
    assert_int_equal(list.entries.len, CRIA_COUNT(expected));
    for (size_t i = 0; i < CRIA_COUNT(expected); i++)
        assert_true(list.entries.data[i].tensor == expected[i].tensor && list.entries.data[i].form == expected[i].form);
    cria_node_entries found;
    CHECK_OK(cria_tensor_list_find(&list, &t.g->nodes.data[1], &found, &err));
    assert_true(found.weight == 0 && found.bias == CRIA_NO_ENTRY);
    CHECK_OK(cria_tensor_list_find(&list, cria_graph_node(t.g, x), &found, &err));
    assert_true(found.weight == 2 && found.bias == 2);
    cria_tensor_list_deinit(&list);
    test_graph_end(&t);
}

TEST(a_table_does_not_serve_as_a_matrix) {
    test_graph t = test_graph_begin(1);
    const cria_tensor *table = test_matrix(&t, CRIA_TYPE_F32, WIDTH, WIDTH, 1);
    cria_value x = cria_embed(t.g, table, CRIA_BY_TOKEN), unneeded = cria_linear(t.g, x, table);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, x);
    CHECK_OK(cria_graph_finish(t.g, &err));
    cria_tensor_list list;
    cria_node_entries found;
    CHECK_OK(cria_tensor_list_init(&list, t.g, &err));
    CHECK_FAILS(cria_tensor_list_find(&list, cria_graph_node(t.g, unneeded), &found, &err), CRIA_ERR_INTERNAL,
                "not uploaded");
    cria_tensor_list_deinit(&list);
    test_graph_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_is_listed_once_for_each_form_that_a_needed_node_reads),
        cmocka_unit_test(a_table_does_not_serve_as_a_matrix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
