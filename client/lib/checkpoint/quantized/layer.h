/* A layer that another tool quantised, on its way from a checkpoint's tensors to a state's entries.
 * docs/checkpoints.md says which entries those are. */
#ifndef DEV_CLIENT_CHECKPOINT_QUANTIZED_LAYER_H
#define DEV_CLIENT_CHECKPOINT_QUANTIZED_LAYER_H

#include "client/lib/checkpoint/quantized/description.h"
#include "client/lib/checkpoint/quantized/weight.h"

/* A tensor of the layer, if it has it, and the word for dev_member_name() that found it. */
typedef struct {
    dev_file_tensor_t *tensor;
    const char *word; /* without a tensor, the usual one */
} dev_found_t;

typedef struct {
    dev_part_name_t name; /* of the weight's entry */
    dev_found_t members[DEV_MEMBER_END], input_scale, input_zero_point, bias;
    const char *missing; /* one of those that the index lists and no shard has, or NULL */
    const dev_metadata_t *declaration; /* under DEV_SCHEME_KEY, or NULL */
    bool is_quantized;                 /* and not just integers that some program stores */

    /* dev_layer_infer() fills the rest. */
    dev_settings_t settings;
    dev_quantization_t type;
    dev_packing_t packing;
    dev_packed_weight_t weight; /* of that packing */
    bool is_static;             /* the input scale and any zero point are numbers in `weight` */
} dev_layer_t;

/* Starts the layer whose elements would be `tensor`, by that name. */
void dev_layer_find(const dev_tensor_table_t *table, const dev_description_t *description,
                    const char *name, dev_file_tensor_t *tensor, dev_layer_t *out_layer);

/* Whether that is all of the name, or all after its last dot. */
bool dev_name_ends_in(const char *name, const char *word);

/* Works out the packing from the tensors and `settings`. Fails with DEV_ERR_FORMAT where they
 * disagree, or make a weight that devd has no type for. */
dev_status_t dev_layer_infer(dev_layer_t *layer, const dev_settings_t *settings, dev_error_t *err);

/* ---- The steps of that, and their messages ---- */

/* From the tensors' names, types and shapes: all of the packing but what the next one finds. */
dev_status_t dev_layer_infer_shapes(dev_layer_t *layer, dev_error_t *err);

/* `"x.scales" of f16[2, 8]` */
typedef struct {
    char text[2 * sizeof(dev_text_t) + 8];
} dev_tensor_text_t;

dev_tensor_text_t dev_tensor_text(const dev_file_tensor_t *tensor);

/* Each fails. A tensor has one thing and the settings say another; the layer lacks a tensor, which
 * should be `wanted`; devd lacks what a tensor shows. */
dev_status_t dev_layer_contradicted(const dev_layer_t *layer, const dev_file_tensor_t *tensor,
                                    const char *found, const char *said, dev_error_t *err);
dev_status_t dev_layer_missing(const dev_layer_t *layer, const dev_found_t *absent,
                               const char *wanted, dev_error_t *err);
dev_status_t dev_layer_unsupported(const dev_file_tensor_t *tensor, const char *scheme,
                                   dev_error_t *err);

#endif
