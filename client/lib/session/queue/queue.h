/* Moves a session's commands out and its replies in. These are the only calls that wait, and they
 * do so until the deadline of the public call that has entered the session. */
#ifndef DEV_CLIENT_SESSION_QUEUE_QUEUE_H
#define DEV_CLIENT_SESSION_QUEUE_QUEUE_H

#include "client/lib/session/session.h"

/* Makes room in the open batch for that many commands and bulk bytes. It waits only when the
 * backlog is long. Adding them with dev_outbox_add() then cannot fail. */
dev_status_t dev_queue_reserve(dev_session_t *session, size_t commands, size_t bulk_size,
                               dev_error_t *err);

/* Reserves and adds a command without bulk bytes. */
dev_status_t dev_queue_command(dev_session_t *session, const dev_command_t *command,
                               dev_error_t *err);

/* The same for a command that is answered, whose first parameter becomes *out_id. */
dev_status_t dev_queue_question(dev_session_t *session, dev_command_t command,
                                dev_awaited_t awaited, uint64_t *out_id, dev_error_t *err);

/* Sends the queue, and finds room for a message of one command, without data, and at most
 * DEV_MAX_BULK bytes, which the caller then puts straight into `out_record->bulk`. Without `wait`,
 * that is NULL if there is no room now. Commit it before any other use of the session, or else
 * forget it. */
dev_status_t dev_queue_claim(dev_session_t *session, const dev_command_t *command, size_t bulk_size,
                             bool wait, dev_record_t *out_record, dev_error_t *err);
void dev_queue_commit(dev_session_t *session, const dev_record_t *record);

/* None of these waits. The first sends what the path has room for. The second takes in what has
 * arrived, and leaves the open batch open. The third does both. */
dev_status_t dev_queue_send(dev_session_t *session, dev_error_t *err);
dev_status_t dev_queue_poll(dev_session_t *session, dev_error_t *err);
dev_status_t dev_queue_nudge(dev_session_t *session, dev_error_t *err);

/* Waits until the backlog has been given to the path, so that nothing is borrowed. */
dev_status_t dev_queue_drain(dev_session_t *session, dev_error_t *err);

/* Sends the queue, which ends in a write of `data`, and does the same. Whatever the status, the
 * path then holds none of `data`. */
dev_status_t dev_queue_drain_from(dev_session_t *session, const void *data, size_t size,
                                  dev_error_t *err);

/* Waits until everything queued has left. */
dev_status_t dev_queue_flush(dev_session_t *session, dev_error_t *err);

/* Sends everything queued, and waits until that reply is whole. */
dev_status_t dev_queue_await(dev_session_t *session, uint64_t id, dev_error_t *err);

/* Queues a question, waits, and returns the daemon's status. Unless `out_document` is NULL, the
 * caller destroys it whatever the status: a refusal may come with a document. */
dev_status_t dev_queue_ask(dev_session_t *session, dev_command_t command,
                           dev_document_t *out_document, dev_error_t *err);

/* The same, for an answer that goes where `awaited` says. */
dev_status_t dev_queue_ask_for(dev_session_t *session, dev_command_t command, dev_awaited_t awaited,
                               dev_error_t *err);

/* Waits for all the queued work, and reports its first error or keeps that for a later wait. */
dev_status_t dev_queue_wait(dev_session_t *session, bool keep_errors, dev_error_t *err);

#endif
