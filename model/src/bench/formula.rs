//! Deterministic weights derived from tensor names, so that any implementation can build the same untrained 3DGCTR.
//!
//! The scales keep features distinct and activations near 1 throughout the network, as in a trained model.

use candle_core::{Device, Tensor};

use crate::gctr::captioner::END;
use crate::{Config, Result, VarMap};

/// Output layers of the residual branches and box heads.
const BRANCH_ENDS: [&str; 8] = [
    "fc3",
    "linear_p_bias.3",
    "ffn.3",
    "ffn_lv.3",
    "ffn_vl.3",
    "c_proj",
    "center_residual_head.net.8",
    "size_pred_head.net.8",
];

/// Generates every tensor that `config` requires.
pub fn generate_formula_parameters(config: &Config, salt: u64) -> Result<VarMap> {
    VarMap::from_fn(config, |request| generate_formula_tensor(request.name, request.shape, salt))
}

/// Generates the tensor called `name` in the authors' checkpoints.
pub fn generate_formula_tensor(name: &str, shape: &[usize], salt: u64) -> Result<Tensor> {
    let mut values = generate_noise(&format!("{salt}:{name}"), shape.iter().product());
    let has_suffix = |suffix: &str| name.ends_with(suffix);
    let (offset, scale) = match *shape {
        _ if has_suffix("running_var") => (1.0, 0.25),
        _ if has_suffix("running_mean") => (0.0, 0.1),
        [_, width] if has_suffix("wte.weight") => {
            values.iter_mut().skip(END as usize * width).take(width).for_each(|value| *value *= 3.0);
            (0.0, 0.25)
        }
        _ if has_suffix("wpe.weight") => (0.0, 1.0),
        _ if has_suffix("ln_f.weight") => (0.0, 1.5),
        [] | [_] if has_suffix("weight") || has_suffix("size_pred_head.net.8.bias") => (1.0, 0.1),
        [] | [_] => (0.0, 0.05),
        [inputs, ..] if name.starts_with("captioner.transformer.") => (0.0, compute_matrix_scale(name, inputs)),
        [_, inputs, ..] => {
            for row in values.chunks_mut(inputs).filter(|_| inputs > 6) {
                let mean = row.iter().sum::<f64>() / inputs as f64;
                row.iter_mut().for_each(|value| *value -= mean);
            }
            (0.0, compute_matrix_scale(name, inputs))
        }
    };
    Ok(Tensor::from_vec(values.iter().map(|value| (offset + scale * value) as f32).collect(), shape, &Device::Cpu)?)
}

fn compute_matrix_scale(name: &str, inputs: usize) -> f64 {
    let layer = name.strip_suffix(".weight").unwrap_or(name);
    let gain = match layer {
        _ if layer.ends_with("out_proj") => 0.125,
        _ if layer.ends_with("patch_embed.proj.0") => 8.0,
        _ if BRANCH_ENDS.iter().any(|suffix| layer.ends_with(suffix)) => 0.375,
        _ => 1.5,
    };
    gain * (3.0 / inputs as f64).sqrt()
}

/// Generates `count` uniform values in [-1, 1) with SplitMix64, seeded with the hash of `key`.
fn generate_noise(key: &str, count: usize) -> Vec<f64> {
    let seed = crate::import::hash_fnv1a(key.bytes());
    let value = |index: u64| {
        let z = seed.wrapping_add(index.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let z = (z ^ z >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((z ^ z >> 31) >> 40) as f64 / f64::from(1 << 23) - 1.0
    };
    (1..count as u64 + 1).map(value).collect()
}
