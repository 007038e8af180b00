# Compiles the CPU kernels once for each instruction set. src/backend/cpu/level.h lists the same levels.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/backend/cpu/kernels/*.c)
set(kernel_objects "")

function(add_level name)
    if(NOT kernel_sources)
        return()
    endif()
    add_library(cria_kernels_${name} OBJECT ${kernel_sources})
    target_compile_definitions(cria_kernels_${name} PRIVATE CRIA_LEVEL=${name})
    target_compile_options(cria_kernels_${name} PRIVATE ${ARGN})
    set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:cria_kernels_${name}> PARENT_SCOPE)
endfunction()

add_level(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_level(avx2 -mavx2 -mfma -mf16c)
endif()
