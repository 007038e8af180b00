/* support.h: what the Python package needs of cria beyond cria.h. Only the package's copy of the library has it.
 * Like cria.h, this file is read by cffi, which takes declarations and #defines of plain values. */
#include "cria.h"

/* From now on the log is kept until it is taken. A callback would enter Python on the engine's thread, and so wait for
 * the GIL in the middle of a step, or run after the interpreter has ended. */
CRIA_API void cria_python_keep_log(void);
/* A line for each note, after the digit of its level. The caller frees the data, which may be NULL, with cria_free. */
CRIA_API cria_str cria_python_take_log(void);

/* The files that `cria run -hf REPOSITORY:QUANT` would take. `files` is {"NAME": {"size": BYTES}, ...}. The result has
 * "model", "projector" and "drafter", each a list of one GGUF file's parts or empty, and "settings". It is JSON too,
 * and the caller frees it with cria_free. */
CRIA_API cria_status cria_python_choose_files(const char *repository, const char *quant, cria_str files, cria_str *out,
                                              cria_error *err);
/* cria_model_load for a model in the hub's cache, which keeps quantised weights. `projector` may be NULL. */
CRIA_API cria_status cria_python_load_cached(const char *path, const char *projector, const cria_model_options *options,
                                             cria_model **out, cria_error *err);

/* To length 1, with the server's bits. NumPy's sums depend on the CPU. */
CRIA_API void cria_python_normalise(float *vector, size_t len);
