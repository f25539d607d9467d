#include "server/worker/attempt.h"

#include <stdlib.h>

dev_status_t answer(attempt_t *attempt, uint64_t value)
{
    answer_t *held = &attempt->session->answer;
    held->due = true;
    held->id = reply_id(attempt);
    held->value = value;
    return DEV_OK;
}

void attach_document(attempt_t *attempt, void *document, size_t size)
{
    answer_t *held = &attempt->session->answer;
    free(held->document);
    held->document = document;
    held->document_size = size;
}
