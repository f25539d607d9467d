#include "tests/chaos/node.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

dev_text_t node_file(const char *name)
{
    dev_text_t path;
    snprintf(path.text, sizeof path.text, "%s/%s", board->folder, name);
    return path;
}

dev_text_t node_user_key(unsigned user)
{
    char name[32];
    snprintf(name, sizeof name, "user%u.key", user);
    return node_file(name);
}

static void require(dev_status_t status)
{
    if (status != DEV_OK)
        errx(1, "%s; see %s", dev_last_error(), node_file("log").text);
}

/* One user has so little room in the front that its commands are often declined and sent again. */
static void make_keys(void)
{
    char key[DEV_KEY_TEXT_BYTES];
    FILE *clients = fopen(node_file("clients").text, "we");
    if (!clients)
        err(1, "cannot write in %s", board->folder);
    require(dev_key_create(node_file("node.key").text, key));
    for (unsigned user = 0; user < USERS; user++) {
        require(dev_key_create(node_user_key(user).text, key));
        fprintf(clients, "%s user%u user %s\n", key, user, user ? "" : "user-queued=1M");
    }
    fclose(clients);
}

/* The store is small, so that it evicts. */
_Noreturn static void become_daemon(int output)
{
    if (chdir(board->folder) != 0 || !freopen("log", "w", stderr))
        err(1, "cannot write in %s", board->folder);
    dup2(output, STDOUT_FILENO);
    execl(board->program, "devd", "--listen=127.0.0.1:0", "--listen", board->ipc.text, "--device",
          board->devices[0], "--device", board->devices[1], "--threads=2", "--key=node.key",
          "--clients=clients", "--state-dir=state", "--store-size=256M", "--lease=10", NULL);
    err(127, "cannot run %s", board->program);
}

pid_t node_start(void)
{
    int output[2];
    strcpy(board->folder, "/tmp/devd-chaos-XXXXXX");
    if (!mkdtemp(board->folder) || pipe2(output, O_CLOEXEC) != 0)
        err(1, "cannot start a daemon");
    snprintf(board->ipc.text, sizeof board->ipc.text, "ipc://%s/socket", board->folder);
    make_keys();
    pid_t daemon = fork_child();
    if (daemon == 0)
        become_daemon(output[1]);
    close(output[1]);
    FILE *lines = fdopen(output[0], "r");
    if (!lines || fscanf(lines, "listening on %99s listening on %*s", board->tcp.text) != 1)
        errx(1, "the daemon did not start; see %s", node_file("log").text);
    fclose(lines);
    return daemon;
}

static dev_node_t *open_node(void)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = board->ipc.text};
    dev_node_t *node = NULL;
    int64_t deadline_ns = dev_now_ns() + PATIENCE_NS;
    dev_status_t status;
    while ((status = dev_node_open(&options, &node)) == DEV_ERR_UNREACHABLE &&
           dev_now_ns() < deadline_ns)
        usleep(100000);
    require(status);
    return node;
}

void node_info(device_state_t out_devices[DEVICES])
{
    dev_node_t *node = open_node();
    const dev_node_info_t *info = NULL;
    require(dev_node_info(node, &info));
    for (size_t i = 0; i < DEVICES; i++) {
        const dev_device_info_t *device = info->devices[i];
        out_devices[i] =
            (device_state_t){strcmp(device->state, "ready") == 0, (pid_t)device->worker_pid,
                             device->sessions, device->memory_used, device->restarts};
    }
    dev_node_close(&node);
}

void node_drop_modules(void)
{
    dev_node_t *node = open_node();
    const dev_module_info_t *const *modules = NULL;
    require(dev_node_modules(node, &modules));
    for (; *modules; modules++) {
        const dev_module_info_t *module = *modules;
        if (strcmp(module->state, "failed") == 0)
            report(&board->errors, "%s on %s did not come back: %s", module->name, module->device,
                   module->detail);
        require(dev_node_drop_module(node, module->name, module->device));
    }
    dev_node_close(&node);
}

static void check_log(void)
{
    char line[1024];
    FILE *log = fopen(node_file("log").text, "re");
    while (log && fgets(line, sizeof line, log))
        if (strstr(line, "Sanitizer") || strstr(line, "runtime error"))
            report(&board->errors, "the daemon's log has: %s", line);
    if (log)
        fclose(log);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void node_stop(pid_t daemon)
{
    int status = -1;
    kill(daemon, SIGTERM);
    waitpid(daemon, &status, 0);
    if (status != 0)
        report(&board->errors, "the daemon ended with the wait status %#x", (unsigned)status);
    check_log();
    bool failed = board->wrong || board->hangs || board->errors;
    nftw(failed ? node_file("state").text : board->folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    if (failed)
        warnx("the daemon's log is %s", node_file("log").text);
}
