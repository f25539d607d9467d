#include "client/lib/module/survey.h"

#include <endian.h>

#define SMALLEST_ENTRY (64 * DEV_KIB)
#define SMALLEST_LOAD  (4 * DEV_MIB)

/* A file that changes is noticed as it is read. For memory, only the hash would tell. */
static bool may_go_unhashed(const dev_state_entry_t *source)
{
    return source->source.kind == DEV_SOURCE_FILES && source->info.bytes >= SMALLEST_ENTRY;
}

static bool has_size(const dev_survey_t *survey, uint64_t size)
{
    for (size_t i = 0; i < survey->count; i++)
        if (survey->sizes[i] == size)
            return true;
    return false;
}

bool dev_survey_is_new(const dev_survey_t *survey, const dev_state_entry_t *source)
{
    return may_go_unhashed(source) && has_size(survey, source->info.bytes);
}

static dev_survey_t sizes_of(const dev_load_t *load)
{
    dev_survey_t all = {.count = 0};
    for (size_t i = 0; i < load->manifest.entry_count && all.count < DEV_SURVEY_SIZES; i++) {
        const dev_state_entry_t *source = load->sources[i];
        if (may_go_unhashed(source) && !has_size(&all, source->info.bytes))
            all.sizes[all.count++] = source->info.bytes;
    }
    return all;
}

dev_status_t dev_survey_take(dev_session_t *session, const dev_load_t *load,
                             dev_survey_t *out_survey, dev_error_t *err)
{
    dev_survey_t all = sizes_of(load);
    out_survey->count = 0;
    if (!all.count || load->manifest.source_bytes < SMALLEST_LOAD)
        return DEV_OK;
    uint64_t sizes[DEV_SURVEY_SIZES];
    for (size_t i = 0; i < all.count; i++)
        sizes[i] = htole64(all.sizes[i]);
    dev_command_t command = {.code = DEV_CMD_MODULE_SURVEY,
                             .target = dev_handle_slot(load->handle.id),
                             .data = (const char *)sizes,
                             .data_size = all.count * sizeof *sizes};
    dev_document_t flags;
    dev_status_t status = dev_queue_ask(session, command, &flags, err);
    for (size_t i = 0; status == DEV_OK && i < DEV_MIN(flags.size, all.count); i++)
        if (!flags.data[i])
            out_survey->sizes[out_survey->count++] = all.sizes[i];
    dev_document_destroy(&flags);
    return status;
}
