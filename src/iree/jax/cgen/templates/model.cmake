# include() this file, and link the target @name@. Written by @producer@.
include_guard(GLOBAL)
enable_language(C)
include(GNUInstallDirs)

# For @name@_create. It is empty if the weights are embedded.
set(@NAME@_WEIGHTS "@weights_path@")

add_library(@name@ STATIC "${CMAKE_CURRENT_LIST_DIR}/@stem@.c")
add_library(@name@::@name@ ALIAS @name@)
target_include_directories(@name@ INTERFACE
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_LIST_DIR}>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(@name@ PRIVATE c_std_11)
set_target_properties(@name@ PROPERTIES
  PUBLIC_HEADER "${CMAKE_CURRENT_LIST_DIR}/@stem@.h"
  IREE_JAX_KERNELS "${CMAKE_CURRENT_LIST_DIR}/@kernels_file@"
  IREE_JAX_WEIGHTS "${@NAME@_WEIGHTS}")
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Generic")
  set_target_properties(@name@ PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()
if(WIN32)
  # It may be an archive, which a static library cannot hold.
  target_link_libraries(@name@ PRIVATE
    "$<BUILD_INTERFACE:${CMAKE_CURRENT_LIST_DIR}/@kernels_file@>"
    "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/@kernels_file@>")
else()
  target_sources(@name@ PRIVATE "${CMAKE_CURRENT_LIST_DIR}/@kernels_file@")
  target_link_libraries(@name@ PRIVATE -lm)
endif()

# Installs the library, its header and its weights as a package. find_package(@name@) then defines
# the target @name@::@name@ and @NAME@_WEIGHTS, wherever the installed folder has moved.
function(@name@_install)
  include(GNUInstallDirs)
  install(TARGETS @name@ EXPORT @name@Targets)
  install(EXPORT @name@Targets NAMESPACE @name@:: DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/@name@")
  if(WIN32)
    install(FILES "$<TARGET_PROPERTY:@name@,IREE_JAX_KERNELS>" TYPE LIB)
  endif()

  get_target_property(weights @name@ IREE_JAX_WEIGHTS)
  if(weights)
    install(FILES "${weights}" DESTINATION "${CMAKE_INSTALL_DATADIR}/@name@")
    file(RELATIVE_PATH weights
      "${CMAKE_INSTALL_FULL_LIBDIR}/cmake/@name@" "${CMAKE_INSTALL_FULL_DATADIR}/@name@/@stem@.weights")
    set(setting "get_filename_component(@NAME@_WEIGHTS \"\${CMAKE_CURRENT_LIST_DIR}/${weights}\" ABSOLUTE)")
  else()
    set(setting "set(@NAME@_WEIGHTS \"\")")
  endif()
  set(config "${CMAKE_CURRENT_BINARY_DIR}/@name@-package/@name@Config.cmake")
  file(WRITE "${config}" "include(\"\${CMAKE_CURRENT_LIST_DIR}/@name@Targets.cmake\")\n${setting}\n")
  install(FILES "${config}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/@name@")
endfunction()
