/* The sessions as their users and the admins see them: admitted, listed, ended, and reviewed when
 * the clients file changes. */
#ifndef DEV_SERVER_FRONT_SESSIONS_SESSIONS_H
#define DEV_SERVER_FRONT_SESSIONS_SESSIONS_H

#include "server/front/requests.h"

/* Opens a session for a HELLO, if the user may have one, and puts its token in the envelope. */
dev_status_t sessions_open(requests_t *requests, request_t *request, supervisor_t *device,
                           dev_error_t *err);

request_handler_t sessions_answer_list, sessions_answer_end;

/* The strings are valid until the session ends. */
dev_session_info_t sessions_describe(const relay_t *relay);

/* Ends each session whose key has gone or names another user, and gives the others their user's
 * present role and limits. */
void sessions_review(relays_t *relays, const gate_t *gate);

/* In drain.c. Ends the sessions that are done, with that error. No session may open meanwhile. */
void drain_on_tick(requests_t *requests, const dev_error_t *why);

#endif
