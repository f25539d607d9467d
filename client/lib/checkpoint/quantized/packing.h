/* A packing says how another tool stored an entry: as which tensors, and how they are arranged. It
 * holds no sizes, so a few serve a whole model.
 *
 * A state or a module keeps each as text, under the metadata key DEV_PACKING_KEY and a number,
 * which is the spelling of the entries that use it. */
#ifndef DEV_CLIENT_CHECKPOINT_QUANTIZED_PACKING_H
#define DEV_CLIENT_CHECKPOINT_QUANTIZED_PACKING_H

#include "client/lib/checkpoint/state.h"

#define DEV_PACKING_KEY "devd.packing."
/* With a weight's name, the key in a saved file that stands in for the config. */
#define DEV_SCHEME_KEY "devd.scheme."

#define DEV_WHOLE     (-1) /* as a group, all of a row; as a block, all of a matrix */
#define DEV_MAX_BLOCK 128  /* rows that share a scale are a divisor of this */

typedef enum {
    DEV_MAKER_AWQ = 1, /* elements [K, N/8], eight rows to a word */
    DEV_MAKER_GPTQ,    /* elements [K/8, N] or [K/4, N]; zero points are stored less one */
    DEV_MAKER_GPTQ_V2, /* likewise, with zero points as they are */
    /* The rest store elements by rows, as devd does. */
    DEV_MAKER_COMPRESSED_TENSORS,
    DEV_MAKER_QUARK,
    DEV_MAKER_FP8,
    DEV_MAKER_MODELSLIM,
    DEV_MAKER_END,
} dev_maker_t;

typedef enum {
    DEV_PACKING_WEIGHT,
    DEV_PACKING_NUMBER,  /* f32 [1], stored as one element of any type */
    DEV_PACKING_RENAMED, /* stored as it is, under another name */
    DEV_PACKING_BIAS,    /* stored only within its layer's quant_bias */
    DEV_PACKING_END,
} dev_packing_kind_t;

typedef enum {
    DEV_MEMBER_ELEMENTS,
    DEV_MEMBER_SCALES,
    DEV_MEMBER_ZEROS,
    DEV_MEMBER_G_IDX, /* each column's group */
    DEV_MEMBER_SHAPE, /* the weight's dimensions */
    /* Static ModelSlim folds the activations' scale and zero point into these two. */
    DEV_MEMBER_DEQ_SCALE,
    DEV_MEMBER_QUANT_BIAS,
    DEV_MEMBER_END,
} dev_member_role_t;

/* One of the stored tensors. */
typedef struct {
    const dev_file_type_t *type; /* NULL if there is none */
    char word[20];               /* its name, for dev_member_name() */
    uint32_t rank;               /* makers leave out last dimensions of 1 */
    bool kept; /* the entry's bytes cannot give it back, so it is an entry as well */
} dev_member_t;

struct dev_packing {
    dev_packing_kind_t kind;
    dev_member_t members[DEV_MEMBER_END];

    /* Only of a weight. */
    dev_maker_t maker;
    dev_dtype_t dtype, activation_dtype;
    int64_t group, block; /* the columns and the rows that share a stored scale */
    bool one_scale;       /* for all of a stack */
};

/* As dev_entry_info_t's `scheme` has it. */
const char *dev_maker_name(dev_maker_t maker);

static inline bool dev_maker_transposes(dev_maker_t maker)
{
    return maker && maker <= DEV_MAKER_GPTQ_V2;
}

static inline bool dev_packing_has(const dev_packing_t *packing, dev_member_role_t role)
{
    return packing->members[role].type != NULL;
}

/* Whether the member is int32 words of several unsigned fields, as wide as the elements. */
bool dev_packing_in_words(const dev_packing_t *packing, dev_member_role_t role);

/* The type that holds such a weight exactly, or 0. Of `wanted`, the group and the scales' type are
 * ignored. */
dev_dtype_t dev_packing_dtype(const dev_packing_t *packing, dev_quantization_t wanted);

/* The file types that a member may have, with spaces between, and whether it has one of them. */
const char *dev_member_types(const dev_packing_t *packing, dev_element_t element,
                             dev_member_role_t role);
bool dev_member_type_fits(const dev_packing_t *packing, dev_element_t element,
                          dev_member_role_t role);

/* The shape of a member of a weight of that layout, whose type counts only for its bits. Returns
 * the rank, which is the member's own if it may be. */
uint32_t dev_member_shape(const dev_packing_t *packing, const dev_layout_t *layout,
                          dev_member_role_t role, int64_t out_shape[3]);

/* Whether an entry of that layout can have been stored so. Whoever publishes a module chooses its
 * packings, so the code that packs and unpacks takes only those that pass. */
bool dev_packing_suits(const dev_packing_t *packing, const dev_layout_t *layout);

/* ---- packing_text.c ---- */

/* The caller frees it. NULL if the host is out of memory. */
char *dev_packing_text(const dev_packing_t *packing, bool with_members);

/* False if it is not such a text. */
bool dev_packing_parse(const char *text, dev_packing_t *out_packing);

#endif
