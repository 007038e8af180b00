#include "base/plugin.h"

#include "base/span.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* From a build folder, from an installed library, and from an installed program. */
static const char *const PLACES[] = {"", "/cria", "/../" CRIA_LIBRARY_FOLDER "/cria"};

/* The folder of the program or the library that this code is part of. */
static void find_own_folder(char folder[PATH_MAX]) {
    Dl_info info;
    struct link_map *self = NULL;
    dladdr1(PLACES, &info, (void **)&self, RTLD_DL_LINKMAP);
    if (realpath(self && self->l_name[0] ? self->l_name : "/proc/self/exe", folder))
        *strrchr(folder, '/') = '\0';
    else
        folder[0] = '\0';
}

cria_status cria_plugin_load(const char *name, const char *symbol, const void **out, cria_error *err) {
    *out = NULL;
    char own_folder[PATH_MAX], path[2 * PATH_MAX];
    find_own_folder(own_folder);
    const char *given = secure_getenv("CRIA_PLUGIN_DIR"), *folder = given ? given : own_folder;
    for (size_t i = 0; i < (given ? 1 : CRIA_COUNT(PLACES)); i++) {
        snprintf(path, sizeof path, "%s%s/libcria-%s.so", folder, PLACES[i], name);
        if (access(path, F_OK) != 0) continue;
        /* Global, since Open MPI's own plug-ins expect to find its symbols so. */
        void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
        *out = library ? dlsym(library, symbol) : NULL;
        return *out ? CRIA_OK : cria_fail(err, CRIA_ERR_UNSUPPORTED, "cannot load a plug-in: %s", dlerror());
    }
    return cria_fail(err, CRIA_ERR_NOT_FOUND, "the plug-in libcria-%s.so was not built or is not %s%s", name,
                     given ? "in " : "installed", given ? given : "");
}
