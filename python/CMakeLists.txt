file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN treadle ${sources})
target_link_libraries(_native PRIVATE treadle treadle_internals)

# The build folder holds a package that imports as it is: PYTHONPATH=<build>/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/treadle)
set_target_properties(_native treadle PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(_native PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/treadle treadle/*.py)
foreach(module IN LISTS modules)
  file(RELATIVE_PATH original ${package} ${CMAKE_CURRENT_SOURCE_DIR}/treadle/${module})
  file(CREATE_LINK ${original} ${package}/${module} SYMBOLIC)
endforeach()

install(TARGETS _native treadle LIBRARY DESTINATION treadle)
