/* groups.h: working out which weights share a scale, from the shapes of a matrix's stored parts. */
#pragma once

#include "model/import/quantised/quantised.h"
#include "model/import/quantised/scaled.h"

/* Refuses the part unless `condition` holds. False also after an earlier failure. */
bool cria_part_fits(cria_importer *im, const cria_tensor *part, bool condition);

/* Checks the scales and zeros against the codes, makes grids of them, and sets the size of a group. `order`, which is
 * optional, has the group of each column. */
void cria_find_groups(cria_importer *im, const cria_scheme *scheme, const cria_tensor *order, cria_scaled *matrix);
