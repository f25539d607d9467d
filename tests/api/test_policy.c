/* What a load makes of the tensors of real architectures, as transformers names and shapes them. */
#include "tests/api/fixture.h"

typedef struct {
    const char *name;
    int64_t shape[5];
} tensor_t;

static dev_dtype_t choose(const tensor_t *tensor, dev_dtype_t quantize,
                          const char *const *overrides)
{
    dev_layout_t layout = {.dtype = DEV_BF16};
    for (; tensor->shape[layout.rank]; layout.rank++)
        layout.shape[layout.rank] = tensor->shape[layout.rank];
    dev_load_options_t options = {
        .size = sizeof options, .quantize = quantize, .overrides = overrides};
    dev_dtype_t dtype = 0;
    assert_ok(dev_weight_dtype(tensor->name, &layout, &options, &dtype));
    return dtype;
}

static void assert_all_become(const tensor_t *tensors, dev_dtype_t quantize, dev_dtype_t expected)
{
    for (const tensor_t *each = tensors; each->name; each++)
        if (choose(each, quantize, NULL) != expected)
            fail_msg("%s becomes %s", each->name, dev_dtype_name(choose(each, quantize, NULL)));
}

static void projections_and_experts_get_the_type(void **context)
{
    (void)context;
    const tensor_t tensors[] = {
        {"weight", {8, 64}},
        {"fc.weight", {8, 64}},
        {"mlp.gate.weight", {1536, 576}},
        {"model.layers.0.mlp.gate_proj.weight", {11008, 4096}},
        {"model.layers.0.self_attn.kv_a_proj_with_mqa.weight", {576, 7168}},
        {"model.layers.3.mlp.experts.gate_up_proj", {256, 4096, 7168}},
        {"model.layers.3.mlp.experts.7.gate.weight", {768, 2048}},
        {"model.layers.3.mlp.shared_experts.up_proj.weight", {2048, 7168}},
        {"model.layers.0.mlp.input_linear.weight", {8, 11264, 2048}},
        {"model.layers.0.conv.in_proj.weight", {7680, 2560}},
        {"transformer.h.0.attn.c_attn.weight", {768, 2304}},
        {"bert.encoder.layer.0.output.dense.weight", {768, 3072}},
        {"rwkv.blocks.0.attention.output.weight", {4096, 4096}},
        {"encoder.block.0.layer.0.SelfAttention.q.weight", {512, 512}},
        {"vision_model.head.attention.in_proj_weight", {2304, 768}},
        {"backbone.layers.0.mixer.dt_proj.weight", {1536, 48}},
        {0},
    };
    assert_all_become(tensors, DEV_QINT4, DEV_QINT4);
    assert_all_become(tensors, 0, DEV_BF16);
}

static void the_vocabulary_gets_8_bits(void **context)
{
    (void)context;
    const tensor_t tensors[] = {
        {"model.embed_tokens.weight", {32000, 4096}},
        {"lm_head.weight", {32000, 4096}},
        {"transformer.wte.weight", {50257, 768}},
        {"embed_out.weight", {50432, 6144}},
        {"bert.embeddings.word_embeddings.weight", {30522, 768}},
        {"cls.predictions.decoder.weight", {30522, 768}},
        {"shared.weight", {32128, 512}},
        {"proj_out.weight", {51865, 384}},
        {"output.weight", {32000, 4096}},
        {"classifier.weight", {1000, 768}},
        {0},
    };
    assert_all_become(tensors, DEV_QINT4, DEV_QINT8);
    assert_all_become(tensors, DEV_MXFP8, DEV_QINT8);
    assert_all_become(tensors, DEV_QINT8_G32, DEV_QINT8_G32);
}

static void sensitive_tensors_stay(void **context)
{
    (void)context;
    const tensor_t tensors[] = {
        {"model.layers.0.block_sparse_moe.gate.weight", {8, 4096}},
        {"model.layers.3.mlp.gate.weight", {256, 7168}},
        {"model.layers.0.mlp.router.weight", {128, 2880}},
        {"model.layers.0.mlp.shared_expert_gate.weight", {1, 2048}},
        {"encoder.block.1.layer.1.mlp.router.classifier.weight", {8, 768}},
        {"transformer.wpe.weight", {1024, 768}},
        {"model.encoder.embed_positions.weight", {1500, 384}},
        {"bert.embeddings.token_type_embeddings.weight", {2, 768}},
        {"encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight", {32, 8}},
        {"vit.embeddings.position_embeddings", {1, 197, 768}},
        {"vit.embeddings.cls_token", {1, 1, 768}},
        {"vit.embeddings.patch_embeddings.projection.weight", {768, 3, 16, 16}},
        {"model.encoder.conv1.weight", {384, 80, 3}},
        {"encoder.pos_conv_embed.conv.parametrizations.weight.original1", {768, 48, 128}},
        {"features.0.weight", {64, 64, 5}},
        {"backbone.layers.0.mixer.A_log", {1536, 16}},
        {"rwkv.blocks.0.attention.time_mix_key", {1, 1, 4096}},
        {"model.layers.0.mlp.experts.down_proj_bias", {128, 2880}},
        {"model.norm.weight", {4096}},
        {0},
    };
    assert_all_become(tensors, DEV_QINT4, DEV_BF16);
}

static void the_first_override_that_matches_decides(void **context)
{
    (void)context;
    const char *const overrides[] = {"a.*=keep", "*=*=fp8", "*.gate.*=int8", "*=mxfp4", NULL};
    assert_int_equal(choose(&(tensor_t){"a.gate.weight", {4, 64}}, DEV_QINT4, overrides), DEV_BF16);
    assert_int_equal(choose(&(tensor_t){"b.gate.weight", {4, 64}}, 0, overrides), DEV_QINT8);
    assert_int_equal(choose(&(tensor_t){"b=c", {4, 64}}, 0, overrides), DEV_FP8);
    assert_int_equal(choose(&(tensor_t){"lm_head.weight", {4, 64}}, 0, overrides), DEV_MXFP4);
    assert_int_equal(choose(&(tensor_t){"b.up_bias", {4, 64}}, 0, overrides), DEV_BF16);
    assert_int_equal(choose(&(tensor_t){"norm.weight", {64}}, 0, overrides), DEV_BF16);
}

static void a_bad_override_is_named(void **context)
{
    (void)context;
    const struct {
        const char *text;
        dev_status_t status;
        const char *words;
    } cases[] = {
        {"*.weight", DEV_ERR_INVALID, "\"*.weight\": it must be PATTERN=TYPE"},
        {"=qint4", DEV_ERR_INVALID, "PATTERN=TYPE"},
        {"*=", DEV_ERR_TYPE, "quantised to \"\""},
        {"*=qint5", DEV_ERR_TYPE, "quantised to qint5"},
        {"*=bf16", DEV_ERR_TYPE, "quantised to bf16"},
        {"*=hif8", DEV_ERR_TYPE, "only reads"},
        {"*=qint4_g128_ordered", DEV_ERR_TYPE, "only reads"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        dev_load_options_t options = {.size = sizeof options,
                                      .overrides = (const char *[]){"a=keep", cases[i].text, NULL}};
        dev_dtype_t dtype;
        assert_status(dev_weight_dtype("w", &(dev_layout_t){DEV_F32, 2, {2, 2}}, &options, &dtype),
                      cases[i].status, cases[i].words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(projections_and_experts_get_the_type),
        cmocka_unit_test(the_vocabulary_gets_8_bits),
        cmocka_unit_test(sensitive_tensors_stay),
        cmocka_unit_test(the_first_override_that_matches_decides),
        cmocka_unit_test(a_bad_override_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
