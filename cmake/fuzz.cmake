# The fuzzers' build: everything under the sanitizers, with the parsers' branches counted for libFuzzer.
# Comparisons are not traced: the sanitizers add so many that tracing took half of the time.
set(CMAKE_C_FLAGS_RELEASE "-O1 -gline-tables-only -fno-omit-frame-pointer")
add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp
    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/unguided.txt)
add_link_options(-fsanitize=address,undefined)
set_source_files_properties(src/base/arena.c PROPERTIES COMPILE_DEFINITIONS __SANITIZE_ADDRESS__) # Only gcc defines it.
