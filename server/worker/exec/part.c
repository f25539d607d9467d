#include "server/worker/exec/part.h"

#include "server/worker/exec/tensor_commands.h"
#include "server/worker/graph/graph_commands.h"
#include "server/worker/modules/modules.h"
#include "server/worker/peer_copy/peer_copy.h"

static const part_t *const parts[] = {
    &tensor_part,
    &graphs_part,
    &modules_part,
    &peer_copy_part,
};

static const handler_t *handlers[DEV_CODES_END];

dev_status_t parts_start(jobs_t *jobs, dev_error_t *err)
{
    for (size_t i = 0; i < DEV_COUNT(parts); i++) {
        for (size_t code = 0; code < parts[i]->handler_count; code++)
            if (parts[i]->handlers[code].run)
                handlers[code] = &parts[i]->handlers[code];
        if (parts[i]->start)
            DEV_TRY(parts[i]->start(jobs, err));
    }
    return DEV_OK;
}

void parts_stop(device_t *device)
{
    for (size_t i = DEV_COUNT(parts); i-- > 0;)
        if (parts[i]->stop)
            parts[i]->stop(device);
}

dev_status_t parts_open_session(session_t *session, dev_error_t *err)
{
    for (size_t i = 0; i < DEV_COUNT(parts); i++)
        if (parts[i]->open_session)
            DEV_TRY(parts[i]->open_session(session, err));
    return DEV_OK;
}

void parts_close_session(session_t *session)
{
    for (size_t i = DEV_COUNT(parts); i-- > 0;)
        if (parts[i]->close_session)
            parts[i]->close_session(session);
}

bool parts_step(void)
{
    bool again = false;
    for (size_t i = 0; i < DEV_COUNT(parts); i++)
        again |= parts[i]->step && parts[i]->step();
    return again;
}

const handler_t *parts_handler(uint64_t code)
{
    return code < DEV_CODES_END ? handlers[code] : NULL;
}
