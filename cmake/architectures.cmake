# Tells src/model/architecture.c which files src/model/architectures holds, so that a new one need not be listed.
file(GLOB families CONFIGURE_DEPENDS src/model/architectures/*.c)
# A family's rows leave out the optional members at their end.
set_source_files_properties(${families} PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)
list(TRANSFORM families REPLACE "^.*/(.*)\\.c$" "FAMILY(\\1)")
list(JOIN families "" families)
set_source_files_properties(src/model/architecture.c PROPERTIES COMPILE_DEFINITIONS "EACH_FAMILY=${families}")
