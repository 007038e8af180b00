/* scratch.h: a temporary folder as the working directory, as cmocka's setup and teardown of a group. */
#pragma once

#include "cria.h"

int test_enter_scratch(void **state);
int test_leave_scratch(void **state);

void test_write_file(const char *path, cria_str content);
