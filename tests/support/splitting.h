/* splitting.h: one loaded model on several devices, to compare with itself on one. */
#pragma once

#include "load/loaded.h"

/* Those that TEST_ADAPTERS lists, with commas between them. */
cria_adapter_span test_adapters(void);

/* Joins any MPI job. On a rank other than the first it works for that one, and ends the program. */
void test_join_job(const char *model_path);

/* A view of the model that is split over the job's ranks. Without a job, TEST_SPLIT=DEVICES,N_CPU_MOE splits it over
 * that many devices that are really this CPU, and otherwise it is the model as it is. */
cria_model test_split(const cria_model *model);
/* Also leaves the job. */
void test_unsplit(cria_model *split, const cria_model *model);
