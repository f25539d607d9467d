/* Getting a session's channel from a daemon on this host, as proto/transport/shm_handshake.h
 * describes. */
#ifndef DEV_CLIENT_CONNECT_SHM_CLAIM_H
#define DEV_CLIENT_CONNECT_SHM_CLAIM_H

#include "client/lib/connect/link.h"
#include "proto/base/spin.h"
#include "proto/transport/channel.h"

typedef struct {
    dev_channel_t *channel;
    int control_fd;
    dev_spinner_t spinner;
    bool slow; /* the latest wait outlasted a spin by far, and so the next goes without */
    dev_close_on_fork_t close_on_fork[2];
} dev_shared_t;

typedef enum {
    DEV_SHARED_GRANTED,
    DEV_SHARED_ABSENT, /* nothing was asked, and the session is as it was */
    DEV_SHARED_FAILED, /* the daemon may think that it was granted: open another session */
} dev_shared_outcome_t;

/* Each waits for the daemon until the link's deadline. The first takes a session that has sent
 * nothing since its HELLO. The second says whether the first would succeed. */
dev_shared_outcome_t dev_shared_open(dev_shared_t *shared, dev_link_t *link,
                                     const dev_token_t *token);
bool dev_shared_offered(dev_link_t *link);

void dev_shared_close(dev_shared_t *shared);

#endif
