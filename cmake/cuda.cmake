# The CUDA plug-in, if there is an nvcc. Nothing else needs CUDA or C++, so this calls nvcc itself.
option(CRIA_CUDA "Build the CUDA plug-in if nvcc is found" ON)
set(CRIA_CUDA_ARCHITECTURES "" CACHE STRING "Such as 80;90. By default, code that the driver finishes for any GPU")
file(GLOB cuda_sources CONFIGURE_DEPENDS src/backend/cuda/plugin/*.cu)
find_program(CRIA_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)

if(NOT CRIA_CUDA OR NOT CRIA_NVCC OR CMAKE_CROSSCOMPILING)
    add_custom_target(cria_cuda)
    return()
endif()

# As on the CPU, only the source may fuse a multiplication with an addition: two kernels must round alike.
set(nvcc_flags -std=c++17 -O2 --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden -DCRIA_VERSION="${PROJECT_VERSION}"
               -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src)
if(CRIA_WERROR)
    list(APPEND nvcc_flags -Werror=all-warnings -Xptxas=--warn-on-spills)
endif()
foreach(number ${CRIA_CUDA_ARCHITECTURES})
    list(APPEND nvcc_flags -gencode=arch=compute_${number},code=[sm_${number},compute_${number}])
endforeach()
if(NOT CRIA_CUDA_ARCHITECTURES)
    # The kernels tell only these two apart.
    list(APPEND nvcc_flags -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_80,code=compute_80)
endif()

set(cuda_objects "")
foreach(source ${cuda_sources})
    get_filename_component(name ${source} NAME)
    add_custom_command(OUTPUT ${name}.o DEPENDS ${source} DEPFILE ${name}.d VERBATIM
                       COMMAND ${CRIA_NVCC} ${nvcc_flags} -MD -MF ${name}.d -c ${source} -o ${name}.o)
    list(APPEND cuda_objects ${name}.o)
endforeach()
add_custom_command(OUTPUT libcria-cuda.so DEPENDS ${cuda_objects} VERBATIM
                   COMMAND ${CRIA_NVCC} -shared ${cuda_objects} -ldl -o libcria-cuda.so)

if(CRIA_TESTS) # `make test` has no use for it.
    add_custom_target(cria_cuda DEPENDS libcria-cuda.so)
else()
    add_custom_target(cria_cuda ALL DEPENDS libcria-cuda.so)
endif()
install(FILES ${PROJECT_BINARY_DIR}/libcria-cuda.so DESTINATION ${CMAKE_INSTALL_LIBDIR}/cria OPTIONAL)
