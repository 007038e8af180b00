# The MPI plug-in, if Open MPI is installed. The program loads it only when mpirun has started several ranks.
option(CRIA_MPI "Build the MPI plug-in if Open MPI is found" ON)
if(CRIA_MPI AND NOT CMAKE_CROSSCOMPILING)
    pkg_check_modules(open_mpi QUIET IMPORTED_TARGET ompi-c)
endif()
if(NOT CRIA_MPI OR NOT open_mpi_FOUND)
    return()
endif()

add_library(cria_mpi MODULE src/backend/ranks/plugin/mpi.c)
set_target_properties(cria_mpi PROPERTIES OUTPUT_NAME cria-mpi)
target_link_libraries(cria_mpi PRIVATE PkgConfig::open_mpi)
add_dependencies(cria cria_mpi)
install(TARGETS cria_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/cria COMPONENT mpi)
