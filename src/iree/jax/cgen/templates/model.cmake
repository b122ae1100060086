# include() this file, and link the target @name@. Written by @producer@.
include_guard(GLOBAL)
enable_language(C)

add_library(@name@ STATIC
  "${CMAKE_CURRENT_LIST_DIR}/@stem@.c"
  "${CMAKE_CURRENT_LIST_DIR}/@kernels_file@")
target_include_directories(@name@ INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
target_compile_features(@name@ PRIVATE c_std_11)
set_target_properties(@name@ PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(NOT WIN32)
  target_link_libraries(@name@ PRIVATE -lm)
endif()

# For @name@_create. It is empty if the weights are embedded.
set(@NAME@_WEIGHTS "@weights_path@")
