# The Debian packages that `cpack` makes. Each plug-in has its own, so that cria itself needs neither MPI nor CUDA.

# cpack runs this same file on the staged files, to put them where Debian looks for them.
if(CPACK_TEMPORARY_DIRECTORY)
    set(share ${CPACK_TEMPORARY_DIRECTORY}/cria/usr/share)
    file(RENAME ${share}/doc/cria/LICENSE ${share}/doc/cria/copyright)
    file(CREATE_LINK copyright ${share}/doc/cria/LICENSE SYMBOLIC)
    if(EXISTS ${share}/man)
        file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
        execute_process(COMMAND gzip -9 --no-name --recursive ${share}/man COMMAND_ERROR_IS_FATAL ANY)
    endif()
    return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_FILE})
set(CPACK_PACKAGE_CONTACT "The cria authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_COMPONENTS_ALL cria)
set(CPACK_DEBIAN_CRIA_PACKAGE_NAME cria)
set(CPACK_DEBIAN_CRIA_DESCRIPTION "The command line, the server, and the C library with its header.")
set(CPACK_DEBIAN_CRIA_PACKAGE_RECOMMENDS "ca-certificates, libopenblas0") # `cria tune` loads the second.
file(WRITE ${PROJECT_BINARY_DIR}/shlibs "libcria 0 cria (>= ${PROJECT_VERSION})\n") # For packages that link to it.
set(CPACK_DEBIAN_CRIA_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/shlibs)

if(TARGET cria_mpi)
    list(APPEND CPACK_COMPONENTS_ALL mpi)
    set(CPACK_DEBIAN_MPI_DESCRIPTION "The plug-in that splits a model over machines under mpirun.")
    set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "cria (= ${PROJECT_VERSION}), openmpi-bin")
endif()

# A package is for other machines, so it must not get the default, which is this machine's GPUs.
if(CRIA_CUDA_ARCHITECTURES AND NOT why_no_cuda AND NOT CRIA_TESTS)
    list(APPEND CPACK_COMPONENTS_ALL cuda)
    set(CPACK_DEBIAN_CUDA_DESCRIPTION "The plug-in for NVIDIA GPUs. It needs a driver for CUDA ${nvcc_version}.")
    set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "cria (= ${PROJECT_VERSION})")
endif()

include(CPack)
