# JetPack 5 has CMake 3.16, which predates CMAKE_CUDA_ARCHITECTURES and FindCUDAToolkit.
cmake_minimum_required(VERSION 3.16)
if(POLICY CMP0104)
  cmake_policy(SET CMP0104 NEW)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
project(edgedet_plugins LANGUAGES CXX CUDA)

set(EDGEDET_ARCHITECTURES "72;87" CACHE STRING "Compute capabilities: 72 Xavier, 87 Orin")
option(EDGEDET_TENSORRT "Build the TensorRT plugin, and not only the kernels" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 14)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
foreach(architecture IN LISTS EDGEDET_ARCHITECTURES)
  string(APPEND CMAKE_CUDA_FLAGS " -gencode=arch=compute_${architecture},code=sm_${architecture}")
endforeach()

add_library(kernels OBJECT deform_conv/deform_conv_fp16.cu deform_conv/deform_conv_fp32.cu)
target_compile_options(kernels PRIVATE --resource-usage)

if(EDGEDET_TENSORRT)
  # Set TENSORRT_ROOT where TensorRT is not a system package.
  find_path(TENSORRT_HEADERS NvInferRuntime.h HINTS ENV TENSORRT_ROOT PATH_SUFFIXES include)
  find_library(TENSORRT_LIBRARY nvinfer HINTS ENV TENSORRT_ROOT PATH_SUFFIXES lib)
  if(NOT TENSORRT_HEADERS OR NOT TENSORRT_LIBRARY)
    message(FATAL_ERROR "error: no TensorRT headers or library; install libnvinfer-dev")
  endif()
  add_library(edgedet_plugin SHARED deform_conv/tensorrt_plugin.cpp $<TARGET_OBJECTS:kernels>)
  target_include_directories(edgedet_plugin SYSTEM PRIVATE
    ${TENSORRT_HEADERS} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  # The one plugin interface that 8.5 and 10 share is deprecated in 10.
  target_compile_options(edgedet_plugin PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
  target_link_libraries(edgedet_plugin PRIVATE ${TENSORRT_LIBRARY})
  set_target_properties(edgedet_plugin PROPERTIES LINKER_LANGUAGE CUDA)
else()
  add_library(edgedet_kernels SHARED baseline/im2col.cu $<TARGET_OBJECTS:kernels>)
endif()
