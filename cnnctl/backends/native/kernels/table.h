// Every algorithm, best first. A variant defines LANES and REGISTERS, then includes this file.
#pragma once

#include "common/pieces.h"
#include "convolution/depthwise_runs.h"
#include "convolution/direct.h"
#include "convolution/few_filters.h"
#include "convolution/int8.h"
#include "convolution/winograd_scatter.h"
#include "layers/attention_int8.h"
#include "layers/box_loss.h"
#include "layers/branches.h"
#include "layers/layer_norm.h"
#include "layers/loss.h"
#include "layers/mask_loss.h"
#include "layers/norm.h"
#include "layers/orthogonalize.h"
#include "layers/pooling.h"
#include "layers/resize.h"
#include "layers/spread.h"
#include "layers/update.h"
#include "layers/warp_mask.h"

// clang-format off
static const Algorithm algorithms[] = {
    {"Convolve", "int8", suits_int8, plan_int8, run_int8_dots, pack_int8},
    {"Attention", "int8", suits_int8_attention, plan_int8_attention, run_int8_attention_dots, NULL},

    {"Convolve", "int8", suits_int8, plan_int8, run_int8, pack_int8},
    {"Convolve", "matmul", suits_matmul, plan_matmul, run_matmul, pack_matmul},
    {"Convolve", "depthwise runs", suits_runs, plan_runs, run_runs, pack_runs},
    {"Convolve", "depthwise", suits_depthwise, plan_depthwise, run_depthwise, pack_depthwise},
    {"Convolve", "wide winograd", suits_wide, plan_wide, run_wide, pack_wide},
    {"Convolve", "winograd", suits_winograd, plan_winograd, run_winograd, pack_winograd},
    {"Convolve", "direct", NULL, plan_direct, run_direct, pack_direct},

    {"ConvolveBack", "matmul", suits_matmul, plan_matmul, run_matmul, pack_matmul},
    {"ConvolveBack", "depthwise runs", suits_runs, plan_runs, run_runs, pack_runs},
    {"ConvolveBack", "depthwise", suits_depthwise, plan_depthwise, run_depthwise, pack_depthwise},
    {"ConvolveBack", "transposed winograd", suits_tile_scatter, plan_tile_scatter, run_tile_scatter, pack_tile_scatter},
    {"ConvolveBack", "wide winograd", suits_wide, plan_wide, run_wide, pack_wide},
    {"ConvolveBack", "winograd", suits_winograd, plan_winograd, run_winograd, pack_winograd},
    {"ConvolveBack", "direct", NULL, plan_scatter, run_scatter, pack_scatter},

    {"WeightGradient", "few filters", suits_few_filters, plan_few_filters, run_few_filters, NULL},
    {"WeightGradient", "matmul", suits_matmul, plan_direct_gradient, run_direct_gradient, NULL},
    {"WeightGradient", "depthwise runs", suits_runs, plan_runs_gradient, run_runs_gradient, NULL},
    {"WeightGradient", "depthwise", suits_depthwise, plan_depthwise_gradient, run_depthwise_gradient, NULL},
    {"WeightGradient", "wide winograd", suits_wide, plan_wide_gradient, run_wide_gradient, NULL},
    {"WeightGradient", "winograd", suits_winograd, plan_winograd_gradient, run_winograd_gradient, NULL},
    {"WeightGradient", "direct", NULL, plan_direct_gradient, run_direct_gradient, NULL},

    {"Attention", "int8", suits_int8_attention, plan_int8_attention, run_int8_attention, NULL},
    {"Attention", "", NULL, plan_attention, run_attention, NULL},
    {"AttentionBack", "", NULL, plan_attention, run_attention, NULL},
    {"Augment", "", NULL, plan_augment, run_augment, NULL},
    {"BoxLoss", "", NULL, plan_box_loss, run_box_loss, NULL},
    {"ClipFactor", "", NULL, plan_clip, run_clip, NULL},
    {"Dropout", "", NULL, plan_same_shape, run_dropout, NULL},
    {"Gather", "", NULL, plan_gather, run_gather, NULL},
    {"Join", "", NULL, plan_join, run_join, NULL},
    {"LayerNorm", "", NULL, plan_layer_norm, run_layer_norm, NULL},
    {"LayerNormBack", "", NULL, plan_layer_norm_back, run_layer_norm_back, NULL},
    {"Loss", "", NULL, plan_loss, run_loss, NULL},
    {"MaskLoss", "", NULL, plan_mask_loss, run_mask_loss, NULL},
    {"MaxPool", "", NULL, plan_pool, run_max_pool, NULL},
    {"Mix", "", NULL, plan_mix, run_mix, NULL},
    {"Multiply", "", NULL, plan_product, run_product, NULL},
    {"NormBack", "", NULL, plan_norm_back, run_norm_back, NULL},
    {"NormCoefficients", "", NULL, plan_norm_coefficients, run_norm_coefficients, NULL},
    {"Orthogonalize", "", NULL, plan_orthogonalize, run_orthogonalize, NULL},
    {"Pointwise", "", NULL, plan_pointwise, run_pointwise, NULL},
    {"Resize", "", NULL, plan_resize, run_resize, NULL},
    {"ResizeBack", "", NULL, plan_resize_back, run_resize_back, NULL},
    {"Slice", "", NULL, plan_slice, run_slice, NULL},
    {"Softmax", "", suits_map_softmax, plan_map_softmax, run_map_softmax, NULL},
    {"Softmax", "", NULL, plan_same_shape, run_softmax, NULL},
    {"Spread", "", NULL, plan_spread, run_spread, NULL},
    {"SumPool", "", suits_wide_pool, plan_wide_pool, run_wide_pool, NULL},
    {"SumPool", "", NULL, plan_pool, run_sum_pool, NULL},
    {"Sums", "", NULL, plan_sums, run_sums, NULL},
    {"Update", "", NULL, plan_update, run_update, NULL},
    {"WarpMask", "", NULL, plan_warp_mask, run_warp_mask, NULL},
    {0},
};
// clang-format on

// The first two rows need the dot product instruction, so processors that lack it skip them.
#define VARIANT(name, has_dots) {name, algorithms + ((has_dots) ? 0 : 2), burn, collect_pieces}
