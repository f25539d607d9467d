#include "server/backends/common/probe.h"

#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static dev_text_t name_or_number(const char *name, unsigned number)
{
    dev_text_t out;
    if (name)
        return dev_text_printable(name, strlen(name));
    snprintf(out.text, sizeof out.text, "%u", number);
    return out;
}

static dev_text_t user_text(uid_t id)
{
    const struct passwd *user = getpwuid(id);
    return name_or_number(user ? user->pw_name : NULL, id);
}

static dev_text_t group_text(gid_t id)
{
    const struct group *group = getgrgid(id);
    return name_or_number(group ? group->gr_name : NULL, id);
}

/* Returns whether the file exists. */
static bool check_file(probe_report_t *report, const char *path)
{
    probe_path_t file = {PROBE_PATH_ABSENT, "", "no such file"};
    dev_text_copy(file.path, sizeof file.path, path, strlen(path));
    struct stat status;
    if (stat(path, &status) == 0) {
        /* Not AT_EACCESS: glibc would then decide by the mode, and miss ACLs and device cgroups. */
        file.state = access(path, R_OK | W_OK) == 0 ? PROBE_PATH_OK : PROBE_PATH_UNUSABLE;
        snprintf(file.detail, sizeof file.detail, "mode %03o, owner %.64s, group %.64s",
                 status.st_mode & 0777, user_text(status.st_uid).text,
                 group_text(status.st_gid).text);
    }
    if (report->file_count < PROBE_MAX_FILES)
        report->files[report->file_count++] = file;
    else if (file.state != PROBE_PATH_OK)
        report->files[PROBE_MAX_FILES - 1] = file;
    return file.state != PROBE_PATH_ABSENT;
}

/* Returns whether any file matches. */
static bool check_pattern(probe_report_t *report, const char *pattern, bool needed)
{
    const char *folder = getenv("DEVD_DEV_DIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder && *folder ? folder : "/dev", pattern);
    glob_t matches;
    if (glob(path, 0, NULL, &matches) != 0)
        return needed && check_file(report, path);
    bool found = false;
    for (size_t i = 0; i < matches.gl_pathc; i++)
        found |= check_file(report, matches.gl_pathv[i]);
    globfree(&matches);
    return found;
}

void probe_check_driver(probe_report_t *report, const probe_driver_t *driver)
{
    report->has_card |= check_pattern(report, driver->cards, true);
    for (const char *const *pattern = driver->files; pattern && *pattern; pattern++)
        check_pattern(report, *pattern, true);
    for (const char *const *pattern = driver->extras; pattern && *pattern; pattern++)
        check_pattern(report, *pattern, false);
}

void probe_step(probe_report_t *report, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(report->step, sizeof report->step, format, args);
    va_end(args);
}

DEV_PRINTF(3, 0)
static void describe(probe_problem_t *problem, const char *remedy, const char *format, va_list args)
{
    vsnprintf(problem->cause, sizeof problem->cause, format, args);
    snprintf(problem->remedy, sizeof problem->remedy, "%s", remedy);
}

void probe_warn(probe_report_t *report, const char *remedy, const char *format, ...)
{
    if (report->warning_count == PROBE_MAX_WARNINGS)
        return;
    va_list args;
    va_start(args, format);
    describe(&report->warnings[report->warning_count++], remedy, format, args);
    va_end(args);
}

bool probe_fail(probe_report_t *report, const char *remedy, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    describe(&report->failure, remedy, format, args);
    va_end(args);
    report->device_count = 0;
    return false;
}

static const probe_path_t *find_file(const probe_report_t *report, probe_path_state_t state)
{
    for (size_t i = 0; i < report->file_count; i++)
        if (report->files[i].state == state)
            return &report->files[i];
    return NULL;
}

static bool blame_permission(probe_report_t *report, const char *answer, const probe_path_t *file)
{
    dev_text_t user = user_text(getuid());
    char remedy[sizeof report->failure.remedy] =
        "let that user read and write it, with a udev rule or the container's device list";
    struct stat status;
    if (stat(file->path, &status) == 0 && (status.st_mode & 060) == 060 && status.st_gid != 0 &&
        !group_member(status.st_gid))
        snprintf(remedy, sizeof remedy, "run 'usermod -aG %.64s %.64s' as root, and log in again",
                 group_text(status.st_gid).text, user.text);
    return probe_fail(report, remedy, "%s; user %s may not open %s (%s)", answer, user.text,
                      file->path, file->detail);
}

bool probe_no_device(probe_report_t *report, const probe_driver_t *driver, const char *format, ...)
{
    char answer[320];
    va_list args;
    va_start(args, format);
    vsnprintf(answer, sizeof answer, format, args);
    va_end(args);

    const probe_path_t *file = find_file(report, PROBE_PATH_UNUSABLE);
    if (file)
        return blame_permission(report, answer, file);
    file = find_file(report, PROBE_PATH_ABSENT);
    if (file)
        return probe_fail(report,
                          "load the card's kernel driver; in a container, pass its files in",
                          "%s; there is no %s", answer, file->path);
    for (const char *const *name = driver->visibility; name && *name; name++) {
        const char *value = getenv(*name);
        if (value)
            return probe_fail(report, "unset that variable, or name a device that exists",
                              "%s; %s is \"%s\"", answer, *name, value);
    }
    return probe_fail(report, "check that the driver's version suits the runtime's, and read dmesg",
                      "%s", answer);
}

dev_status_t probe_error(const probe_report_t *report, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_NO_DEVICE, "%s: %s", report->failure.cause,
                    report->failure.remedy);
}
