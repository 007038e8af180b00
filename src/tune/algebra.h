/* algebra.h: products and eigenvectors of grids, by the system's OpenBLAS. Their bits vary with the CPU and the
 * number of threads, which only a drafter can afford.
 * Threads: one at a time. */
#pragma once

#include "tune/grid.h"

/* Comes before the others. The library is loaded here and not linked, because OpenBLAS starts threads and maps
 * memory as it loads, which no other command should pay for. It stays for good. */
cria_status cria_algebra_load(uint32_t n_threads, cria_error *err);

typedef enum { CRIA_A_B, CRIA_A_BT, CRIA_AT_B } cria_product_form; /* T: transposed. */

void cria_grid_multiply(cria_product_form form, cria_grid a, cria_grid b, cria_grid out);
void cria_grid_multiply_add(cria_product_form form, cria_grid a, cria_grid b, cria_grid sum);

/* For symmetric A and positive definite B. Replaces A by the eigenvectors z of A B, one to a row, by rising eigenvalue
 * and with z^T B z = 1. Uses up B. */
cria_status cria_grid_diagonalise(cria_grid a, cria_grid b, cria_error *err);
