# twinroll_mpi: the plug-in for CPU ranks, where MPI is installed.
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "Building without MPI")
  return()
endif()

add_library(twinroll_mpi MODULE plugin.c)
target_link_libraries(twinroll_mpi PRIVATE MPI::MPI_C)
set_target_properties(twinroll_mpi PROPERTIES PREFIX "" OUTPUT_NAME mpi
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/share/twinroll)
add_dependencies(twinroll twinroll_mpi)
