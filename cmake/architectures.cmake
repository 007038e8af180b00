# Tells a source which families a folder holds, so that a new one need not be listed.
function(list_families folder source)
    file(GLOB families CONFIGURE_DEPENDS ${folder}/*.c)
    # A family's rows leave out the optional members at their end.
    set_source_files_properties(${families} PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)
    list(TRANSFORM families REPLACE "^.*/(.*)\\.c$" "FAMILY(\\1)")
    list(JOIN families "" families)
    set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS "EACH_FAMILY=${families}")
endfunction()

list_families(src/model/architectures src/model/architecture.c)
list_families(src/model/towers src/model/tower.c)
