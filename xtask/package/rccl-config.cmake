# Defines the target roc::rccl, and the variables that AMD's package has.
get_filename_component(_rccl_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET roc::rccl)
  add_library(roc::rccl SHARED IMPORTED)
  set_target_properties(roc::rccl PROPERTIES
    IMPORTED_LOCATION "${_rccl_prefix}/lib/librccl.so.1"
    IMPORTED_SONAME librccl.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_rccl_prefix}/include")
endif()

foreach(_rccl_name rccl RCCL)
  set(${_rccl_name}_INCLUDE_DIR "${_rccl_prefix}/include")
  set(${_rccl_name}_INCLUDE_DIRS "${_rccl_prefix}/include")
  set(${_rccl_name}_LIBRARIES roc::rccl)
endforeach()
unset(_rccl_prefix)
