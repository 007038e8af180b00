# Sets `architectures` to those that the plug-in is compiled for, oldest first. It reads CRIA_NVCC and
# CRIA_CUDA_ARCHITECTURES, and works under `cmake -P` too.
execute_process(COMMAND ${CRIA_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" known "${known}")
list(FILTER known INCLUDE REGEX "^(75|[89].|...)$")
list(SORT known COMPARE NATURAL)

set(generations ${known}) # Code for the first GPU of a generation runs on the others.
list(FILTER generations INCLUDE REGEX "^75$|0$")

# Each architecture takes as long to compile as half of the library, so the default is only those that can be used here.
set(architectures ${CRIA_CUDA_ARCHITECTURES})
if(architectures STREQUAL "all")
    set(architectures ${generations})
elseif(NOT architectures)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE present ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
    string(REPLACE "." "" present "${present}")
    foreach(gpu ${present})
        set(nearest "")
        foreach(number ${known})
            if(number LESS_EQUAL gpu)
                set(nearest ${number})
            endif()
        endforeach()
        if(nearest AND NOT nearest EQUAL gpu)
            message(WARNING "nvcc has no code for this machine's sm_${gpu}, which gets that for sm_${nearest}")
        endif()
        list(APPEND architectures ${nearest})
    endforeach()
endif()
list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
message(STATUS "The CUDA plug-in has portable code, and finished code for [${architectures}]")
