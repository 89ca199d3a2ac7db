# This file makes llama.cpp build only what makeway loads. CMake includes the file where
# llama.cpp's project begins.

include("${CMAKE_CURRENT_LIST_DIR}/amx.cmake")

# This option pulls in an HTTP library. llama-cpp-python forces the option on in CMake's cache,
# but a plain variable hides the cached value.
set(LLAMA_BUILD_COMMON OFF)

# Compile a target at -O1 to save build time. The source files that `busy` matches run often, so
# they get -O2. The arithmetic is in ggml, which keeps -O3.
function(makeway_trim target busy)
  if(NOT TARGET ${target} OR MSVC)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE <algorithm> <functional> <map> <memory> <regex> <set>
                            <sstream> <string> <unordered_map> <vector>)
  target_compile_options(${target} PRIVATE -O1 -fvisibility-inlines-hidden)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "^(${busy})\\.cpp$")
  list(TRANSFORM sources PREPEND "${folder}/")
  if(sources)
    # GCC 12 crashes on headers that were precompiled at another optimization level.
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
                                PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL makeway_trim llama
               "llama-(batch|context|graph|kv-cache|memory-recurrent|vocab)|unicode")
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL makeway_trim mtmd "mtmd-image")
