# The CUDA back end's tests. Nothing here is built by default: `make test-cuda` asks for the target cuda_tests.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
get_directory_property(options COMPILE_OPTIONS)
list(REMOVE_ITEM options -Wstrict-prototypes)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")

# The emulation: the plug-in's own sources, compiled for the host. CRIA_PLUGIN_DIR selects it.
file(GLOB machine_sources CONFIGURE_DEPENDS emulation/*.cpp)
add_library(emulated_machine OBJECT ${machine_sources})
target_include_directories(emulated_machine PUBLIC emulation)
target_compile_options(emulated_machine PRIVATE -O1)
set_source_files_properties(emulation/threads.cpp emulation/instructions.cpp PROPERTIES
                            COMPILE_OPTIONS "-O3;-fno-sanitize=all")

set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(cuda_emulation MODULE ${cuda_sources})
target_compile_options(cuda_emulation PRIVATE -O1 -g1 -fno-strict-aliasing -Wno-unknown-pragmas)
target_link_libraries(cuda_emulation PRIVATE emulated_machine ${CMAKE_DL_LIBS})
set_target_properties(cuda_emulation PROPERTIES OUTPUT_NAME cria-cuda LIBRARY_OUTPUT_DIRECTORY emulation)

add_executable(replay_recording replay_recording.cpp)
target_link_libraries(replay_recording PRIVATE emulated_machine PkgConfig::library_needs)

# Each of these, a file or a folder, runs on whichever plug-in it finds, emulated or real.
set(c_programs fill_model gpu_agreement gpu_checks time_tiles)
foreach(name ${c_programs})
    file(GLOB sources CONFIGURE_DEPENDS ${name}.c ${name}/*.c)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE test_support)
endforeach()
set_target_properties(replay_recording ${c_programs} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)

add_custom_target(cuda_tests
    DEPENDS cria cuda_emulation test_operators test_attention draft_trace budget_check replay_recording ${c_programs})

if(why_no_cuda)
    add_custom_target(cuda_compiles COMMAND echo "Skipping the check that the plug-in compiles: ${why_no_cuda}.")
    add_custom_target(cuda_compiles_for_all DEPENDS cuda_compiles)
    add_custom_target(gpu_programs COMMAND echo "There can be no bundle: ${why_no_cuda}." COMMAND false)
    return()
endif()

# The real plug-in, for each generation of tensor core. A kernel that spills registers fails the build.
set(real ${CMAKE_CURRENT_BINARY_DIR}/real)
set(strictly -Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error)
add_cuda_plugin(${real} "75;80;90" ${strictly})
add_custom_target(cuda_compiles DEPENDS ${real}/libcria-cuda.so)

# The same for all the others that nvcc knows, which takes minutes. `make check-full` asks for it.
list(REMOVE_ITEM known 75 80 90)
add_cuda_plugin(${real}_others "${known}" ${strictly})
add_custom_target(cuda_compiles_for_all DEPENDS cuda_compiles ${real}_others/libcria-cuda.so)

set(ceilings ${PROJECT_SOURCE_DIR}/bench/gpu_ceilings.cu)
add_custom_command(OUTPUT ${real}/gpu_ceilings DEPENDS ${ceilings}
                   COMMAND ${CRIA_NVCC} -std=c++17 -O2 -arch=sm_75 ${ceilings} -lcublas -o ${real}/gpu_ceilings)
add_custom_target(gpu_programs DEPENDS cria test_operators test_attention ${c_programs} cuda_compiles
                  ${real}/gpu_ceilings)
