/* A packing as JSON. Stored modules and saved files hold it, so its words never change. */
#include "client/lib/checkpoint/quantized/packing.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

static const char *const kinds[DEV_PACKING_END] = {"weight", "number", "renamed", "bias"};
static const char *const makers[DEV_MAKER_END] = {
    "", "awq", "gptq", "gptq_v2", "compressed-tensors", "quark", "fp8", "modelslim"};
static const char *const roles[DEV_MEMBER_END] = {"elements", "scales",    "zeros",     "g_idx",
                                                  "shape",    "deq_scale", "quant_bias"};

static json_t *members_json(const dev_packing_t *packing)
{
    json_t *members = json_object();
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++) {
        const dev_member_t *member = &packing->members[role];
        if (member->type &&
            json_object_set_new(members, roles[role],
                                json_pack("[ssib]", member->word, member->type->stored,
                                          (int)member->rank, member->kept)) != 0) {
            json_decref(members);
            return NULL;
        }
    }
    return members;
}

char *dev_packing_text(const dev_packing_t *packing, bool with_members)
{
    dev_dtype_t activations = packing->activation_dtype;
    json_t *root = packing->kind != DEV_PACKING_WEIGHT
                       ? json_pack("{ss}", "kind", kinds[packing->kind])
                       : json_pack("{ss ss sI sI ss}", "scheme", makers[packing->maker], "type",
                                   dev_dtype_name(packing->dtype), "group",
                                   (json_int_t)packing->group, "block", (json_int_t)packing->block,
                                   "activations", activations ? dev_dtype_name(activations) : "");
    bool whole = !with_members ||
                 (json_object_set_new(root, "tensors", members_json(packing)) == 0 &&
                  (!packing->one_scale || json_object_set(root, "one_scale", json_true()) == 0));
    char *text = whole ? json_dumps(root, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    json_decref(root);
    return text;
}

/* `count` if it is not among them. */
static unsigned place_of(const char *word, const char *const *words, unsigned count)
{
    unsigned place = 0;
    while (place < count && strcmp(word, words[place]) != 0)
        place++;
    return place;
}

static bool parse_member(json_t *description, dev_member_t *out_member)
{
    const char *word, *type;
    int rank, kept;
    if (json_unpack(description, "[ssib]", &word, &type, &rank, &kept) != 0 ||
        strlen(word) >= sizeof out_member->word || rank < 0 || rank > DEV_MAX_ENTRY_RANK)
        return false;
    *out_member = (dev_member_t){dev_file_type(type), .rank = (uint32_t)rank, .kept = kept};
    snprintf(out_member->word, sizeof out_member->word, "%s", word);
    return out_member->type;
}

static bool is_extent(json_int_t size)
{
    return size == DEV_WHOLE || (size > 0 && size <= DEV_MAX_ELEMENTS);
}

static bool parse(json_t *root, dev_packing_t *packing)
{
    const char *kind = kinds[0], *maker = "", *type = "", *activations = "";
    json_int_t group = 1, block = 1;
    json_t *members = NULL;
    int one_scale = 0;
    if (json_unpack(root, "{s?s s?s s?s s?s s?I s?I s?b s?o}", "kind", &kind, "scheme", &maker,
                    "type", &type, "activations", &activations, "group", &group, "block", &block,
                    "one_scale", &one_scale, "tensors", &members) != 0)
        return false;
    *packing =
        (dev_packing_t){.kind = place_of(kind, kinds, DEV_PACKING_END),
                        .maker = place_of(maker, makers, DEV_MAKER_END),
                        .dtype = dev_dtype_from_name(type),
                        .activation_dtype = *activations ? dev_dtype_from_name(activations) : 0,
                        .group = group,
                        .block = block,
                        .one_scale = one_scale};
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++) {
        json_t *member = json_object_get(members, roles[role]);
        if (member && !parse_member(member, &packing->members[role]))
            return false;
    }
    bool is_weight = packing->maker && dev_dtype_is_quantized(packing->dtype);
    return packing->kind < DEV_PACKING_END && packing->maker < DEV_MAKER_END && is_extent(group) &&
           is_extent(block) && is_weight == (packing->kind == DEV_PACKING_WEIGHT);
}

bool dev_packing_parse(const char *text, dev_packing_t *out_packing)
{
    enum { MAX_TEXT_BYTES = 4096 };
    json_t *root = strlen(text) < MAX_TEXT_BYTES ? json_loads(text, 0, NULL) : NULL;
    bool parsed = root && parse(root, out_packing);
    json_decref(root);
    return parsed;
}
