# Embeds the files of app/web in the program. The build runs this same file as a script to write them out as C.
if(NOT CMAKE_SCRIPT_MODE_FILE)
    file(GLOB web_files CONFIGURE_DEPENDS app/web/*.html app/web/*.css app/web/*.js app/web/*.svg)
    add_custom_command(OUTPUT page_files.c
        COMMAND ${CMAKE_COMMAND} "-Dweb_files=${web_files}" -P ${CMAKE_CURRENT_LIST_FILE}
        DEPENDS ${web_files} ${CMAKE_CURRENT_LIST_FILE} VERBATIM)
    target_sources(cria_program PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.c)
    return()
endif()

set(source "#include \"server/page.h\"\n\nconst page_file PAGE_FILES[] = {\n")
foreach(path IN LISTS web_files)
    cmake_path(GET path FILENAME name)
    file(READ ${path} digits HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escapes "${digits}")
    string(APPEND source "    {\"/${name}\", \"${escapes}\"},\n")
endforeach()
file(WRITE page_files.c "${source}    {0},\n};\n")
