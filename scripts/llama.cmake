# Has llama.cpp build only what makeway loads. CMake reads this where llama.cpp's project begins.

include("${CMAKE_CURRENT_LIST_DIR}/amx.cmake")

# The bindings force this on in the cache, which a plain variable hides. It brings an HTTP library.
set(LLAMA_BUILD_COMMON OFF)

# The arithmetic is in ggml, which keeps -O3. Of the rest, only what `busy` matches runs often.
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
    # GCC 12 crashes on headers that were compiled at another level.
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
                                PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL makeway_trim llama
               "llama-(batch|context|graph|kv-cache|memory-recurrent|vocab)|unicode")
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL makeway_trim mtmd "mtmd-image")
