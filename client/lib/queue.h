/* Moves a session's commands out and its replies in. These are the only calls that wait, and they
 * do so until the deadline of the public call that has entered the session. */
#ifndef DEV_CLIENT_QUEUE_H
#define DEV_CLIENT_QUEUE_H

#include "client/lib/session.h"

/* Makes room in the open batch for that many commands and bulk bytes. It waits only when the
 * backlog is long. Adding them with dev_outbox_add() then cannot fail. */
dev_status_t dev_queue_reserve(dev_session_t *session, size_t commands, size_t bulk_size,
                               dev_error_t *err);

/* The same for commands with data, each of which takes DEV_MAX_COMMAND_BYTES beyond its data. */
dev_status_t dev_queue_reserve_bytes(dev_session_t *session, size_t body_size, size_t bulk_size,
                                     dev_error_t *err);

/* Reserves and adds a command without bulk bytes. */
dev_status_t dev_queue_command(dev_session_t *session, const dev_command_t *command,
                               dev_error_t *err);

/* The same for a command that is answered, whose first parameter becomes *out_id. */
dev_status_t dev_queue_question(dev_session_t *session, dev_command_t command,
                                dev_awaited_t awaited, uint64_t *out_id, dev_error_t *err);

/* Sends what the window allows, and takes in what has arrived, without waiting. */
dev_status_t dev_queue_nudge(dev_session_t *session, dev_error_t *err);

/* Waits until the backlog has been given to the stream, so that nothing is borrowed. */
dev_status_t dev_queue_drain(dev_session_t *session, dev_error_t *err);

/* Waits until everything queued has been given to libzmq. */
dev_status_t dev_queue_flush(dev_session_t *session, dev_error_t *err);

/* Sends everything queued, and waits until that reply is whole. */
dev_status_t dev_queue_await(dev_session_t *session, uint64_t id, dev_error_t *err);

/* Queues a question, waits, and returns the daemon's verdict. Unless `out_document` is NULL, the
 * caller destroys it whatever the status: a refusal may come with a document. */
dev_status_t dev_queue_ask(dev_session_t *session, dev_command_t command,
                           dev_document_t *out_document, dev_error_t *err);

#endif
