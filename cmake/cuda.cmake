# The CUDA plug-in, if there is an nvcc. Nothing else needs CUDA or C++, so this calls nvcc itself.
option(CRIA_CUDA "Build the CUDA plug-in if nvcc is found" ON)
set(CRIA_CUDA_ARCHITECTURES "" CACHE STRING "Such as 80;90, or all. By default, those of this machine's GPUs")
file(GLOB cuda_sources CONFIGURE_DEPENDS src/backend/cuda/plugin/*.cu)

find_program(CRIA_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(CRIA_NVCC)
    execute_process(COMMAND ${CRIA_NVCC} --version OUTPUT_VARIABLE nvcc_version)
    string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_version}")
endif()
if(NOT CRIA_CUDA OR CMAKE_CROSSCOMPILING)
    set(why_no_cuda "CRIA_CUDA is off, or the build is for another machine")
elseif(NOT CRIA_NVCC)
    set(why_no_cuda "nvcc was not found")
elseif(nvcc_version VERSION_LESS 11.8)
    set(why_no_cuda "${CRIA_NVCC} is older than 11.8")
endif()
if(why_no_cuda)
    message(STATUS "No CUDA plug-in: ${why_no_cuda}")
    add_custom_target(cria_cuda)
    return()
endif()

# Adds the rules for FOLDER/libcria-cuda.so. Further arguments go to nvcc.
function(add_cuda_plugin folder architectures)
    # As on the CPU, only the source may fuse a multiplication with an addition: two kernels must round alike.
    set(flags -std=c++17 -O2 --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden -DCRIA_VERSION="${PROJECT_VERSION}"
              -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src ${ARGN})
    set(newest 75)
    foreach(number ${architectures})
        list(APPEND flags -gencode=arch=compute_${number},code=sm_${number})
        set(newest ${number})
    endforeach()
    list(APPEND flags -gencode=arch=compute_${newest},code=compute_${newest}) # The driver finishes this for later GPUs.
    file(MAKE_DIRECTORY ${folder})
    foreach(source ${cuda_sources})
        get_filename_component(name ${source} NAME)
        set(object ${folder}/${name}.o)
        add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
                           COMMAND ${CRIA_NVCC} ${flags} -MD -MF ${object}.d -c ${source} -o ${object})
        list(APPEND objects ${object})
    endforeach()
    add_custom_command(OUTPUT ${folder}/libcria-cuda.so DEPENDS ${objects} VERBATIM
                       COMMAND ${CRIA_NVCC} -shared ${objects} -ldl -o ${folder}/libcria-cuda.so)
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)
add_cuda_plugin(${PROJECT_BINARY_DIR} "${architectures}")

if(CRIA_TESTS) # `make test` has no use for it.
    add_custom_target(cria_cuda DEPENDS libcria-cuda.so)
else()
    add_custom_target(cria_cuda ALL DEPENDS libcria-cuda.so)
endif()
install(FILES ${PROJECT_BINARY_DIR}/libcria-cuda.so DESTINATION ${CMAKE_INSTALL_LIBDIR}/cria COMPONENT cuda OPTIONAL)
