#include "client/devctl/cli/output/sheet.h"

#include "client/devctl/cli/output/json.h"
#include "client/devctl/cli/output/text.h"

const char *ctl_row_text(const json_t *result, const char *key)
{
    const char *text = json_string_value(json_object_get(result, key));
    return text ? text : "";
}

void ctl_row_note(json_t *result, const char *note)
{
    const char *before = ctl_row_text(result, "note");
    json_object_set_new(result, "note",
                        ctl_json_text(ctl_text("%s%s%s", before, *before ? "; " : "", note).text));
}

void ctl_row_blame(json_t *result, const char *label, const ctl_figure_t *figures,
                   const ctl_figure_t *at_fault)
{
    ctl_row_note(result, figures[1].key ? ctl_text("%s (%s)", label, at_fault->name).text : label);
}

double ctl_figure_ratio(const ctl_figure_t *figure, const json_t *result, const json_t *other)
{
    double own = json_number_value(json_object_get(result, figure->key));
    double others = json_number_value(json_object_get(other, figure->key));
    if (own <= 0 || others <= 0)
        return 0;
    return figure->lower_is_better ? others / own : own / others;
}
