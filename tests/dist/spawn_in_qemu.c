/* Preloaded into an aarch64 program under qemu-user, this starts its children under qemu too. The
 * kernel would do that by itself only after root has registered qemu with binfmt_misc. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 64 };

/* The host's loader, which starts each qemu, would complain of this library. */
__attribute__((constructor)) static void stop_preloading(void)
{
    unsetenv("LD_PRELOAD");
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    int (*real)(pid_t *, const char *, const posix_spawn_file_actions_t *,
                const posix_spawnattr_t *, char *const[], char *const[]);
    void *symbol = dlsym(RTLD_NEXT, "posix_spawnp");
    memcpy(&real, &symbol, sizeof real);

    char program[PATH_MAX];
    if (!realpath(path, program))
        return errno;
    char *command[MAX_ARGUMENTS] = {"qemu-aarch64", "-0", argv[0], program};
    for (int i = 1; argv[i]; i++) {
        if (i + 4 >= MAX_ARGUMENTS)
            return E2BIG;
        command[i + 3] = argv[i];
    }
    return real(pid, command[0], actions, attrp, command, envp);
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    return posix_spawn(pid, file, actions, attrp, argv, envp);
}
