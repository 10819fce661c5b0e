cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 80-real CACHE STRING "The GPUs to build for")
project(filter CUDA)

add_library(filter STATIC filter.cu)
# Gives findings their source lines.
target_compile_options(filter PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)

find_program(CUWARDEN cuwarden REQUIRED)
set(BASELINE ${PROJECT_SOURCE_DIR}/baseline.cwsnap)

# `cmake --build build --target baseline` renews the baseline.
add_custom_target(baseline COMMAND ${CUWARDEN} snapshot $<TARGET_FILE:filter> -o ${BASELINE} VERBATIM)

# `ctest` runs the gate, from the source folder so that it finds cuwarden.toml.
enable_testing()
add_test(
  NAME kernel-gate
  COMMAND ${CUWARDEN} diff ${BASELINE} $<TARGET_FILE:filter>
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
