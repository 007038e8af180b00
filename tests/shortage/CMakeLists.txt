# Programs in which the C library runs out of memory on request. They stand apart because shortage.c replaces malloc.
add_library(shortage OBJECT shortage.c)
add_executable(starved_library starved_library.c)
target_link_libraries(starved_library PRIVATE shortage test_support)
add_executable(starved_cria ${PROJECT_SOURCE_DIR}/app/cli/main.c)
target_link_libraries(starved_cria PRIVATE shortage cria_program)
set_target_properties(starved_library starved_cria PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
