/* own_code.h: telling builds apart. Two with one version number may still compute different bits. */
#pragma once

#include <stdint.h>

/* A hash of the code and constants, as they are loaded, of the program or the library in which `address` lies. */
uint64_t cria_hash_code_around(const void *address);
