# What `cmake --install` puts in place. The plug-ins are components of their own, which debian.cmake packs apart.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME cria)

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

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "No man pages or completions: writing them in a cross build needs CMAKE_CROSSCOMPILING_EMULATOR")
    return()
endif()

file(GLOB manual_sources CONFIGURE_DEPENDS tools/manual/*.c)
add_executable(write_manual ${manual_sources})
target_link_libraries(write_manual PRIVATE cria_program)
set(manual ${PROJECT_BINARY_DIR}/manual)
file(MAKE_DIRECTORY ${manual})
add_custom_command(OUTPUT ${manual}/cria.1 COMMAND write_manual DEPENDS write_manual WORKING_DIRECTORY ${manual})
add_custom_target(cria_manual ALL DEPENDS ${manual}/cria.1)

install(DIRECTORY ${manual}/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 FILES_MATCHING PATTERN *.1)
install(FILES ${manual}/cria.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME cria)
install(FILES ${manual}/cria.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _cria)
install(FILES ${manual}/cria.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
