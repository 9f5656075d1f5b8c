# What `find_package(treadle)` finds.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/treadle)
install(TARGETS treadle EXPORT treadle)
install(DIRECTORY include/treadle TYPE INCLUDE)
install(EXPORT treadle NAMESPACE treadle:: FILE treadle-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/treadle-config-version.cmake DESTINATION ${package_dir})
