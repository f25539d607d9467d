/* What the files beside a checkpoint say of how it is quantised. They may say very little, so every
 * setting may be left to the tensors. */
#ifndef DEV_CLIENT_CHECKPOINT_QUANTIZED_DESCRIPTION_H
#define DEV_CLIENT_CHECKPOINT_QUANTIZED_DESCRIPTION_H

#include "client/lib/checkpoint/quantized/packing.h"
#include "client/lib/checkpoint/tensor_table.h"

#include <regex.h>

typedef enum { DEV_UNSAID, DEV_NO, DEV_YES } dev_claim_t;

/* What is said of one layer. All zeros says nothing. */
typedef struct {
    dev_maker_t maker;
    const char *source; /* the file that says so */
    const char *lacks;  /* if not NULL, what it uses that devd does not have */
    int64_t bits, group, block;
    dev_claim_t quantized, floats, symmetric, ordered;
    bool may_be_wider; /* its elements may be stored in more bits than they have */

    dev_dtype_t activations; /* what they are rounded to */
    dev_claim_t static_activations, symmetric_activations;
    bool rounds_activations; /* true even if devd has no type for that */
    bool final;              /* devd wrote it, so `activations` is the weight's own */
} dev_settings_t;

/* ---- targets.c: lists of layers ---- */

typedef enum {
    DEV_MATCH_NONE,
    DEV_MATCH_MAYBE, /* by a class, or a pattern that cannot be tried: names do not tell */
    DEV_MATCH_PATTERN,
    DEV_MATCH_NAME,
} dev_match_t;

/* All zeros is an empty list. */
typedef struct {
    json_t *names, *globs; /* the keys of an object; an array */
    regex_t *expressions;
    size_t expression_count, expression_capacity;
    bool maybe_any;
} dev_targets_t;

/* Adds a layer's or a class's name, a shell pattern, or "re:" and a Python regular expression. */
dev_status_t dev_targets_add(dev_targets_t *targets, const char *target, dev_error_t *err);
dev_match_t dev_targets_match(const dev_targets_t *targets, const char *layer);
void dev_targets_clear(dev_targets_t *targets);

/* ---- description.c ---- */

#define DEV_MAX_RULES 4096

typedef struct {
    dev_targets_t targets;
    dev_settings_t settings;
} dev_rule_t;

/* All zeros is that of a checkpoint with no such files. */
typedef struct dev_description {
    dev_text_t scheme;     /* "AWQ, as quant_config.json says", or "" */
    dev_settings_t common; /* for a layer that no rule takes */
    dev_rule_t *rules;
    size_t rule_count, rule_capacity;
    dev_targets_t ignored;
    json_t *types;    /* ModelSlim's: each tensor's name, and how it is quantised */
    bool simulated;   /* its weights were saved as floats, beside their scales */
    dev_arena_t text; /* that settings point to */
} dev_description_t;

/* `checkpoint` is the path of the file or the index. Fails if the scheme is one that devd lacks.
 * The caller clears the description either way. */
dev_status_t dev_description_read(const char *checkpoint, const json_t *config,
                                  const dev_tensor_table_t *table,
                                  dev_description_t *out_description, dev_error_t *err);
void dev_description_clear(dev_description_t *description);

/* Gives the settings that may be a weight's, one for each call, and then false. There is always a
 * first. *cursor starts as 0. */
bool dev_description_next(const dev_description_t *description, const char *weight, size_t *cursor,
                          dev_settings_t *out_settings);

/* ---- methods.c: each maker's words ---- */

/* Fills the description from a quantization_config, which `source` holds. */
dev_status_t dev_method_read(dev_description_t *description, const json_t *config,
                             const char *source, dev_error_t *err);

/* What ModelSlim means by the type of a weight, such as "W8A8". */
void dev_modelslim_settings(const char *type, dev_settings_t *settings);

/* ---- config_reader.c ---- */

/* Says that `source` shows a scheme that devd lacks. */
dev_status_t dev_refuse_scheme(const char *scheme, const char *source, dev_error_t *err);

/* ---- scheme.c ---- */

/* Whether a tensor is a matrix of a type that elements are packed in. */
bool dev_tensor_is_packed(const dev_file_tensor_t *tensor);

/* The scheme that a packed tensor and its neighbours show, if devd lacks it; else NULL. */
const char *dev_scheme_lacking(const dev_tensor_table_t *table, const dev_file_tensor_t *tensor);

/* Whether any of the tensors shows any scheme. */
bool dev_scheme_shown(const dev_tensor_table_t *table);

#endif
