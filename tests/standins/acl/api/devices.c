/* The runtime: starting, stopping, devices and errors. */
#include "tests/standins/acl/core/memory.h"

static int device_count(void)
{
    long count = sim_setting("ACL_STANDIN_DEVICES", 1);
    return count < SIM_MAX_DEVICES ? (int)count : SIM_MAX_DEVICES;
}

/* After a failure the process is expected to leave as it is. */
static void check_nothing_left(const char *when)
{
    for (int i = 0; i < SIM_MAX_DEVICES; i++)
        if (sim_devices[i].failure)
            return;
    sim_handles_check_none_left(when);
    sim_blocks_check_none_left(when);
}

__attribute__((destructor)) static void at_exit(void)
{
    SIM_LOCKED();
    check_nothing_left("exit");
}

static int need_init(const char *function)
{
    return sim_initialised ? 0 : sim_need_context(function);
}

static int need_device(const char *function, int32_t device)
{
    int code = need_init(function);
    if (!code && (device < 0 || device >= device_count()))
        return sim_fail(ACL_BAD_DEVICE, function, "device %d is not one of the %d visible", device,
                        device_count());
    return code;
}

int aclInit(const char *config)
{
    SIM_LOCKED();
    if (config && *config)
        sim_unmodelled(__func__, "a configuration file");
    if (sim_initialised)
        return sim_fail(ACL_INITIALISED_TWICE, __func__, "ACL is already initialised");
    sim_initialised = true;
    return 0;
}

int aclFinalize(void)
{
    SIM_LOCKED();
    int code = need_init(__func__);
    if (code)
        return code;
    check_nothing_left(__func__);
    sim_initialised = false;
    return 0;
}

const char *aclrtGetSocName(void)
{
    return device_count() ? sim_soc() : NULL;
}

const char *aclGetRecentErrMsg(void)
{
    return sim_take_error_text();
}

int aclrtPeekAtLastError(int level)
{
    if (level != 0)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "the level is %d, not 0", level);
    return sim_last_error();
}

int aclrtGetDeviceCount(uint32_t *count)
{
    SIM_LOCKED();
    if (!count)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "count is NULL");
    int code = need_init(__func__);
    if (!code)
        *count = device_count();
    return code;
}

int aclrtSetDevice(int32_t device)
{
    SIM_LOCKED();
    int code = need_device(__func__, device);
    if (code)
        return code;
    sim_devices[device].users++;
    sim_current = device;
    return 0;
}

int aclrtResetDevice(int32_t device)
{
    SIM_LOCKED();
    int code = need_device(__func__, device);
    if (code)
        return code;
    if (!sim_devices[device].users)
        return sim_reject(ACL_NO_CONTEXT, __func__, "device %d has not been set", device);
    if (--sim_devices[device].users == 0)
        sim_devices[device].stops_on_failure = false;
    return 0;
}
