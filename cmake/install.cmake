# What `cmake --install` puts in place, and the Debian package that `cpack` makes of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS cria)
install(FILES include/cria.h TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)

set_target_properties(cria_shared PROPERTIES EXPORT_NAME cria)
install(TARGETS cria_shared EXPORT cria INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT cria NAMESPACE cria:: FILE cria-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/cria)
write_basic_package_version_file(cria-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cria-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/cria)

# Paths are relative to the file, as the prefix can still change when installing.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT cria.pc @ONLY CONTENT [[
Name: cria
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${pcfiledir}/@headers_from_pkgconfig@
Libs: -L${pcfiledir}/.. -lcria
]])
install(FILES ${PROJECT_BINARY_DIR}/cria.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The cria authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
include(CPack)
