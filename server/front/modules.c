/* MODULES and DROP_MODULE, which wait for the store's thread while the front goes on. */
#include "server/front/requests.h"

#include <stdlib.h>
#include <string.h>

#include "proto/wire/manifest.h"

#define MAX_WAITING 1024

typedef struct {
    store_request_t request;
    dev_address_t address;
    dev_envelope_t envelope;
    char answer[DEV_MAX_BODY];
} question_t;

static dev_status_t submit(requests_t *requests, request_t *request, store_request_t asked,
                           dev_error_t *err)
{
    if (requests->waiting_for_store == MAX_WAITING)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%d requests are already waiting for the store's disk: try again shortly",
                        MAX_WAITING);
    question_t *question = malloc(sizeof *question);
    if (!question)
        return dev_out_of_memory(err);
    question->request = asked;
    question->request.user = request->user;
    question->request.answer = question->answer;
    question->address = request->sender->address;
    question->envelope = request->envelope;
    request->answer_later = true;
    requests->waiting_for_store++;
    store_submit(requests->store, &question->request);
    return DEV_OK;
}

#define TAKE_STRING(request, key, field) dev_map_string(&(request)->body, key, field, sizeof(field))

dev_status_t modules_answer_list(requests_t *requests, request_t *request, dev_error_t *err)
{
    store_request_t asked = {.kind = STORE_LIST};
    TAKE_STRING(request, "name", asked.about.name);
    TAKE_STRING(request, "device", asked.about.device);
    TAKE_STRING(request, "user", asked.about.user);
    return submit(requests, request, asked, err);
}

dev_status_t modules_answer_drop(requests_t *requests, request_t *request, dev_error_t *err)
{
    store_request_t asked = {.kind = STORE_DROP};
    const msgpack_object *name = dev_map_find(&request->body, "name", MSGPACK_OBJECT_STR);
    DEV_TRY(
        dev_module_name_check(name ? name->via.str.ptr : "", name ? name->via.str.size : 0, err));
    TAKE_STRING(request, "name", asked.about.name);
    TAKE_STRING(request, "device", asked.about.device);
    if (!asked.about.device[0] && dev_map_find(&request->body, "device", MSGPACK_OBJECT_STR))
        return dev_fail(err, DEV_ERR_INVALID,
                        "the device's name is empty: give one, or none to drop the module on all");
    /* A kind means its first device, as it does to a session. One that is not served may still have
     * a kept module. */
    supervisor_t *device;
    if (asked.about.device[0] &&
        requests_find_device(requests, asked.about.device, &device, err) == DEV_OK)
        dev_text_copy(asked.about.device, sizeof asked.about.device, device->name.text,
                      strlen(device->name.text));
    return submit(requests, request, asked, err);
}

void modules_send_answers(requests_t *requests)
{
    for (store_request_t *done; (done = store_collect(requests->store)); free(done)) {
        const question_t *question = (question_t *)done;
        dev_writer_t answer = {.data = done->answer, .size = done->answer_size};
        if (done->error.status != DEV_OK)
            dev_error_send(requests->router, &question->address, &question->envelope, &done->error);
        else
            dev_envelope_send(requests->router, &question->address, &question->envelope,
                              answer.size ? &answer : NULL);
        requests->waiting_for_store--;
    }
}
