#include "server/front/admission/zap.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#define ZAP_ENDPOINT       "inproc://zeromq.zap.01"
#define ZAP_ENFORCE_DOMAIN 93 /* zmq.h hides its name as a draft, yet release builds take it */

enum {
    ASKER,
    DELIMITER,
    VERSION,
    REQUEST_ID,
    DOMAIN,
    ADDRESS,
    ROUTING_ID,
    MECHANISM,
    CLIENT_KEY,
    FRAMES
};

dev_status_t zap_open(dev_socket_t *router, void **out_handler, dev_error_t *err)
{
    int zero = 0, one = 1;
    void *handler = *out_handler = zmq_socket(router->context, ZMQ_ROUTER);
    if (!handler || zmq_setsockopt(handler, ZMQ_LINGER, &zero, sizeof zero) != 0 ||
        TEMP_FAILURE_RETRY(zmq_bind(handler, ZAP_ENDPOINT)) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "libzmq cannot set up authentication: %s",
                        zmq_strerror(errno));
    /* Where libzmq has this option, handshakes fail once the handler is gone. */
    zmq_setsockopt(router->handle, ZAP_ENFORCE_DOMAIN, &one, sizeof one);
    return DEV_OK;
}

bool zap_receive(void *handler, zap_question_t *out_question)
{
    char frames[FRAMES + 1][ZAP_FRAME_BYTES] = {""}; /* each is followed by a zero */
    size_t sizes[FRAMES + 1] = {0};
    int more = 1;
    for (size_t i = 0; more; i = DEV_MIN(i + 1, FRAMES)) {
        long got =
            TEMP_FAILURE_RETRY(zmq_recv(handler, frames[i], ZAP_FRAME_BYTES - 1, ZMQ_DONTWAIT));
        if (got < 0 || (more = dev_socket_get(handler, ZMQ_RCVMORE)) < 0)
            return false;
        sizes[i] = (size_t)got;
    }
    zap_asker_t *asker = &out_question->asker;
    asker->address_size = DEV_MIN(sizes[ASKER], sizeof asker->address);
    asker->request_id_size = DEV_MIN(sizes[REQUEST_ID], sizeof asker->request_id);
    memcpy(asker->address, frames[ASKER], sizeof asker->address);
    memcpy(asker->request_id, frames[REQUEST_ID], sizeof asker->request_id);
    memcpy(out_question->domain, frames[DOMAIN], ZAP_FRAME_BYTES);
    memcpy(out_question->address, frames[ADDRESS], ZAP_FRAME_BYTES);
    out_question->key.text[0] = '\0';
    if (strcmp(frames[MECHANISM], "CURVE") == 0 && sizes[CLIENT_KEY] == DEV_KEY_BYTES)
        zmq_z85_encode(out_question->key.text, (const uint8_t *)frames[CLIENT_KEY], DEV_KEY_BYTES);
    return true;
}

void zap_answer(void *handler, const zap_asker_t *asker, const char *identity)
{
    const char *frames[] = {
        asker->address, "", "1.0", asker->request_id, *identity ? "200" : "400", "", identity, ""};
    for (size_t i = 0; i < DEV_COUNT(frames); i++) {
        size_t size = i == ASKER        ? asker->address_size
                      : i == REQUEST_ID ? asker->request_id_size
                                        : strlen(frames[i]);
        int flags = ZMQ_DONTWAIT | (i + 1 < DEV_COUNT(frames) ? ZMQ_SNDMORE : 0);
        TEMP_FAILURE_RETRY(zmq_send(handler, frames[i], size, flags));
    }
}
