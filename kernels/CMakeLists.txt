# Builds makeway's CPU kernels, which llama.cpp uses as a device. docs/kernels.md explains them.
cmake_minimum_required(VERSION 3.20)
project(makeway_kernels NONE)

option(MAKEWAY_TESTS "Build the kernels' tests, and treat warnings as errors" OFF)
option(MAKEWAY_EMULATE "Run every x86 instruction set on any CPU, through SIMDe" OFF)

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" processor)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC
   OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 10
   OR NOT processor MATCHES "^(x86_64|amd64|aarch64|arm64)$")
  message(WARNING "The kernels need GCC 10 or Clang, on x86-64 or ARM64. "
                  "Without them makeway runs on llama.cpp's, which are slower.")
  return()
endif()

include(CheckCXXCompilerFlag)
# On Windows, GCC spills AVX registers with aligned moves to a stack that it hasn't aligned (its bug
# 54412). The assembler of binutils 2.38 can turn those into unaligned moves, which are as fast.
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  check_cxx_compiler_flag(-Wa,-muse-unaligned-vector-move can_unalign_moves)
  if(NOT can_unalign_moves)
    message(WARNING "With MinGW, the kernels need binutils 2.38. "
                    "Without them makeway runs on llama.cpp's, which are slower.")
    return()
  endif()
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()
if(MINGW)
  add_link_options(-static)  # Python doesn't look for the compiler's libraries on the PATH.
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_package(Threads REQUIRED)
include_directories(src)
# A compiler that is free to fuse multiplications and additions may round two copies of one formula
# differently.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
if(MAKEWAY_TESTS)
  add_compile_options(-Werror)
endif()

add_library(kernels STATIC src/attention.cpp src/convolution.cpp src/experts.cpp src/isa.cpp
                           src/packing.cpp src/matmul.cpp src/row_chain.cpp src/state_moves.cpp
                           src/thread_pool.cpp src/visibility.cpp)
target_link_libraries(kernels PUBLIC Threads::Threads)

# Compiles an instruction set's file in src/isa/, and with it the micro-kernels. Further arguments
# are the compiler's flags.
function(add_isa name layer vnni)
  add_library(${name} OBJECT src/isa/${layer}.cpp)
  string(REPLACE "_" "-" label ${name})
  target_compile_definitions(${name} PRIVATE MAKEWAY_ISA=${name} MAKEWAY_ISA_NAME="${label}"
                                             MAKEWAY_VNNI=${vnni})
  if(MAKEWAY_EMULATE)
    target_include_directories(${name} SYSTEM BEFORE PRIVATE tests/emulated)
    target_compile_options(${name} PRIVATE -Wno-psabi)
    target_compile_definitions(kernels PRIVATE MAKEWAY_EMULATE)
  else()
    target_compile_options(${name} PRIVATE ${ARGN})
  endif()
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

if(processor MATCHES "^(aarch64|arm64)$")
  add_isa(neon neon 0 -march=armv8.2-a+dotprod)
else()
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw)
  add_isa(avx2 avx2 0 ${avx2})
  add_isa(avx512 avx512 0 ${avx512})
  add_isa(avx512_vnni avx512 1 ${avx512} -mavx512vnni)
  check_cxx_compiler_flag(-mavxvnni knows_avx_vnni)
  if(knows_avx_vnni OR MAKEWAY_EMULATE)
    add_isa(avx_vnni avx2 1 ${avx2} -mavxvnni)
    target_compile_definitions(kernels PRIVATE MAKEWAY_HAS_AVX_VNNI)
  endif()
endif()

add_library(makeway_kernels MODULE src/ggml/device.cpp src/ggml/executor.cpp src/ggml/memory.cpp
                                   src/ggml/nodes.cpp src/ggml/recurrent_nodes.cpp
                                   src/ggml/row_nodes.cpp src/ggml/slices.cpp
                                   src/ggml/unit_tables.cpp)
target_link_libraries(makeway_kernels PRIVATE kernels)
# The library has the same file name on every system.
set_target_properties(makeway_kernels PROPERTIES OUTPUT_NAME kernels PREFIX "" SUFFIX .so)
install(TARGETS makeway_kernels DESTINATION makeway.libs)

if(MAKEWAY_TESTS)
  add_subdirectory(tests)
endif()
