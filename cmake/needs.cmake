# The system's libraries. All that are missing are named at once, as Debian's and Ubuntu's packages.
find_package(Threads REQUIRED)
find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
    set(missing_packages pkg-config) # Nothing is found without it, so the message names them all.
endif()

# Makes the target PkgConfig::NAME from pairs of a module and its package.
macro(find_needs name)
    set(pairs ${ARGN})
    set(modules)
    while(pairs)
        list(POP_FRONT pairs module package)
        list(APPEND modules ${module})
        pkg_check_modules(has_${package} QUIET ${module})
        if(NOT has_${package}_FOUND)
            list(APPEND missing_packages ${package})
        endif()
    endwhile()
    if(NOT missing_packages)
        pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${modules})
    endif()
endmacro()

find_needs(library_needs hwloc>=2.5 libhwloc-dev  jansson libjansson-dev  libpcre2-8 libpcre2-dev
    libutf8proc libutf8proc-dev  libxxhash libxxhash-dev  libcrypto libssl-dev  libjpeg libjpeg-dev
    libpng libpng-dev  libwebp libwebp-dev  libwebpdemux libwebp-dev)
find_needs(program_needs libcurl libcurl4-openssl-dev  libedit libedit-dev  libmicrohttpd libmicrohttpd-dev)
# giflib has no module of its own. Debian adds one, but not every system does.
include(CheckIncludeFile)
check_include_file(gif_lib.h has_giflib)
if(NOT has_giflib)
    unset(has_giflib CACHE) # So that the next run looks again.
    list(APPEND missing_packages libgif-dev)
endif()
if(missing_packages)
    list(REMOVE_DUPLICATES missing_packages)
    list(JOIN missing_packages " " missing_packages)
    message(FATAL_ERROR "cria needs libraries that are missing or too old. On Debian or Ubuntu:\n"
                        " sudo apt install ${missing_packages}")
endif()
target_link_libraries(PkgConfig::library_needs INTERFACE gif)
