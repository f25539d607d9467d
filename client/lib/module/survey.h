/* A tensor need not be hashed ahead of sending if the store has nothing of its size, as when a
 * model is loaded for the first time. The daemon hashes it anyway. */
#ifndef DEV_CLIENT_MODULE_SURVEY_H
#define DEV_CLIENT_MODULE_SURVEY_H

#include "client/lib/module/sender.h"

#define DEV_SURVEY_SIZES 256 /* a model has a few dozen; any beyond these are hashed */

typedef struct {
    uint64_t sizes[DEV_SURVEY_SIZES];
    size_t count;
} dev_survey_t;

/* For a load that has begun. It takes a round trip, unless there is too little to gain. */
dev_status_t dev_survey_take(dev_session_t *session, const dev_load_t *load,
                             dev_survey_t *out_survey, dev_error_t *err);

/* Whether that source is to be sent with no hash. */
bool dev_survey_is_new(const dev_survey_t *survey, const dev_state_entry_t *source);

#endif
