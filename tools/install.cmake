# What `cmake --install` puts under a prefix, which may then be moved: the program finds its files
# from its own place. share/twinroll is laid out as the source tree is.
#
# Components: `twinroll` and `mpi` are a plain installation. tools/package takes `twinroll` and
# `bundle`, which adds the libraries and what tools/gpu-check runs.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME twinroll)
set(share share/twinroll)
set(no_caches USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
set(in_bundle COMPONENT bundle EXCLUDE_FROM_ALL)

# The folders of envs/ that hold Python.
file(GLOB env_folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} envs/*/*.py)
list(TRANSFORM env_folders REPLACE "/[^/]+$" "")
list(REMOVE_DUPLICATES env_folders)

# A build tree has links in place of the copies.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${share}/envs)
foreach(folder configs ${env_folders} tools)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/${share}/${folder} SYMBOLIC)
endforeach()

add_custom_target(packaged_programs)
function(twinroll_install_program program)
  add_dependencies(packaged_programs ${program})
  # Unlike the newer RUNPATH, an RPATH also serves the libraries that the bundled ones need.
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
  # One path serves both trees. To change it at install time, CMake would pad it with an empty
  # entry, which makes the loader search the working folder.
  set_target_properties(${program} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/twinroll"
                        INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${program} RUNTIME_DEPENDENCY_SET libraries RUNTIME DESTINATION bin ${ARGN})
endfunction()

twinroll_install_program(twinroll)
install(DIRECTORY configs examples DESTINATION ${share} ${no_caches})
install(DIRECTORY ${env_folders} DESTINATION ${share}/envs ${no_caches} PATTERN *.[ch] EXCLUDE)
install(DIRECTORY tools/lib tools/slurm DESTINATION ${share}/tools ${no_caches})
install(PROGRAMS tools/fetch-model tools/setup-env DESTINATION ${share}/tools)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/twinroll)
install(DIRECTORY docs DESTINATION share/doc/twinroll)
install(FILES tools/completion/twinroll.bash DESTINATION share/bash-completion/completions
        RENAME twinroll)
install(FILES tools/completion/_twinroll DESTINATION share/zsh/site-functions)
install(FILES tools/completion/twinroll.fish DESTINATION share/fish/vendor_completions.d)

# MPI must be the cluster's own, so neither its libraries nor this plug-in go into the archive.
if(TARGET twinroll_mpi)
  set_target_properties(twinroll_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                        BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS twinroll_mpi DESTINATION lib/twinroll COMPONENT mpi)
endif()

foreach(program test_kernels_cuda test_nccl_cuda test_training_cuda)
  if(TARGET ${program}) # not in a build without tests, CUDA or NCCL
    twinroll_install_program(${program} ${in_bundle})
  endif()
endforeach()
# glibc and NVIDIA's libraries must match the machine that the archive runs on.
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib/twinroll ${in_bundle}
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so"
                            "^lib(cublas|cuda|nccl|nv)")
install(PROGRAMS tools/gpu-check DESTINATION tools ${in_bundle})
install(PROGRAMS benchmarks/compare DESTINATION benchmarks ${in_bundle})
install(DIRECTORY benchmarks/comparison DESTINATION benchmarks ${in_bundle} ${no_caches})
