#include "server/worker/exec/command_group.h"

#include "server/worker/exec/tensor_commands.h"
#include "server/worker/graph/graph_commands.h"
#include "server/worker/modules/modules.h"
#include "server/worker/peer_copy/peer_copy.h"

static const command_group_t *const groups[] = {
    &tensor_group,
    &graphs_group,
    &modules_group,
    &peer_copy_group,
};

static const handler_t *handlers[DEV_CODES_END];

dev_status_t command_groups_start(jobs_t *jobs, dev_error_t *err)
{
    for (size_t i = 0; i < DEV_COUNT(groups); i++) {
        for (size_t code = 0; code < groups[i]->handler_count; code++)
            if (groups[i]->handlers[code].run)
                handlers[code] = &groups[i]->handlers[code];
        if (groups[i]->start)
            DEV_TRY(groups[i]->start(jobs, err));
    }
    return DEV_OK;
}

void command_groups_stop(device_t *device)
{
    for (size_t i = DEV_COUNT(groups); i-- > 0;)
        if (groups[i]->stop)
            groups[i]->stop(device);
}

dev_status_t command_groups_open_session(session_t *session, dev_error_t *err)
{
    for (size_t i = 0; i < DEV_COUNT(groups); i++)
        if (groups[i]->open_session)
            DEV_TRY(groups[i]->open_session(session, err));
    return DEV_OK;
}

void command_groups_close_session(session_t *session)
{
    for (size_t i = DEV_COUNT(groups); i-- > 0;)
        if (groups[i]->close_session)
            groups[i]->close_session(session);
}

bool command_groups_step(void)
{
    bool again = false;
    for (size_t i = 0; i < DEV_COUNT(groups); i++)
        again |= groups[i]->step && groups[i]->step();
    return again;
}

const handler_t *command_groups_handler(uint64_t code)
{
    return code < DEV_CODES_END ? handlers[code] : NULL;
}
