# Each file of c/ is a cmocka test, each of tools/ a program that the Python tests drive, each of bench/ a benchmark.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC CRIA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC cria_program PkgConfig::cmocka)

file(GLOB sources CONFIGURE_DEPENDS c/test_*.c tools/*.c ../bench/*.c)
foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    if(name MATCHES "^test_")
        add_test(NAME ${name} COMMAND ${name})
    endif()
endforeach()
target_link_options(draft_trace PRIVATE LINKER:--wrap=cria_chunk_timer_max_rows,--wrap=cria_disk_writer_send)
target_link_options(fair_shares PRIVATE LINKER:--wrap=cria_now_ms)

# The example sees only what a user's program does: the shared library.
add_executable(two_requests ../examples/two_requests.c)
target_link_libraries(two_requests PRIVATE cria_shared)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_subdirectory(levels EXCLUDE_FROM_ALL)
endif()

add_subdirectory(shortage)
add_subdirectory(cuda EXCLUDE_FROM_ALL)

if(CRIA_FUZZ)
    add_subdirectory(fuzz)
endif()
