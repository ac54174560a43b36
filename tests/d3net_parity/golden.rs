//! Access to the golden file, its formula weights, and comparison helpers.

use std::collections::HashMap;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor, WithDType};
use groundcap_model::d3net::config::{Colour, Inputs};
use groundcap_model::d3net::{Config, WORD_TABLE};
use groundcap_model::{VarMap, Vocabulary};

use crate::golden_files::{extract_entry, parse_safetensors, read_shared_file};

pub fn to_flat_vec<T: WithDType>(tensor: &Tensor) -> Vec<T> {
    let flat = tensor.detach().to_device(&Device::Cpu).and_then(|tensor| tensor.flatten_all()?.to_dtype(T::DTYPE));
    flat.unwrap().to_vec1().unwrap()
}

/// Flattens the first `axes` axes of `tensor`, and returns the values of the given `rows`.
pub fn gather_rows(tensor: &Tensor, axes: usize, rows: impl IntoIterator<Item = usize>) -> Vec<f32> {
    let (elements, width) = (to_flat_vec::<f32>(tensor), tensor.dims()[axes..].iter().product::<usize>());
    rows.into_iter().flat_map(|row| &elements[row * width..][..width]).copied().collect()
}

/// `tolerance` maps the expected value to the maximum absolute error.
fn assert_within_tolerance(label: &str, actual: &[f32], expected: &[f32], tolerance: impl Fn(f32) -> f32) {
    assert_eq!(actual.len(), expected.len(), "the size of {label}");
    for (index, (actual, &expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance(expected), "{label}[{index}] is {actual}, expected {expected}");
    }
}

pub fn assert_close(label: &str, actual: &[f32], expected: &[f32]) {
    assert_within_tolerance(label, actual, expected, |_| 1e-4);
}

/// The tolerance includes a term relative to the largest value, whose rounding error affects the small values.
pub fn assert_gradient_close(label: &str, actual: &[f32], expected: &[f32]) {
    let maximum = expected.iter().fold(0.0_f32, |maximum, value| maximum.max(value.abs()));
    assert_within_tolerance(label, actual, expected, |value| 1e-3 * value.abs() + (1e-4 * maximum).max(1e-6));
}

pub struct Golden {
    tensors: HashMap<String, Tensor>,
    metadata: HashMap<String, String>,
}

impl Golden {
    /// Opens the full golden file.
    pub fn open() -> Self {
        let (tensors, metadata) = parse_safetensors(&read_shared_file("d3net/d3net-golden.safetensors"));
        Self { tensors, metadata }
    }

    /// Opens the committed subset of the golden file.
    pub fn open_committed() -> Self {
        let (tensors, metadata) = parse_safetensors(&extract_entry(include_bytes!("../golden/d3net.zip"), "d3net"));
        Self { tensors, metadata }
    }

    pub fn get(&self, name: &str) -> &Tensor {
        self.tensors.get(name).unwrap_or_else(|| panic!("the golden file has no {name}"))
    }

    pub fn get_floats(&self, name: &str) -> Vec<f32> {
        to_flat_vec(self.get(name))
    }

    /// Returns the tensor as `u32`, so -1 becomes `u32::MAX`.
    pub fn get_ids(&self, name: &str) -> Vec<u32> {
        to_flat_vec::<i64>(self.get(name)).into_iter().map(|id| id as u32).collect()
    }

    pub fn get_indices(&self, name: &str) -> Vec<usize> {
        self.get_ids(name).into_iter().map(|id| id as usize).collect()
    }

    pub fn get_points(&self, name: &str) -> Vec<[f32; 3]> {
        self.get_floats(name).as_chunks().0.to_vec()
    }

    pub fn check_tensor(&self, name: &str, actual: &Tensor) {
        assert_close(name, &to_flat_vec(actual), &self.get_floats(name));
    }

    /// Checks every gradient norm that the golden file stores under `prefix`.
    pub fn check_norms(&self, prefix: &str, parameters: &VarMap, gradients: &GradStore) {
        let names: Vec<_> = self.tensors.keys().filter_map(|key| Some((key, key.strip_prefix(prefix)?))).collect();
        assert!(!names.is_empty(), "the golden file has no {prefix}");
        for (stored, name) in names {
            let actual = gradients.get(parameters.get(name).unwrap()).map(to_flat_vec::<f64>).unwrap_or_default();
            let norm = actual.iter().map(|value| value * value).sum::<f64>().sqrt() as f32;
            // Some norms are theoretically zero and contain only rounding error, hence the absolute term.
            assert_within_tolerance(stored, &[norm], &self.get_floats(stored), |value| 1e-3 * value + 1e-5);
        }
    }

    pub fn read_vocabulary(&self) -> Vocabulary {
        self.metadata["vocabulary"].split(' ').map(String::from).collect::<Vec<_>>().into()
    }

    pub fn build_config(&self) -> Config {
        let mut config = Config::released(self.read_vocabulary().len());
        config.detector.slots = self.get("in.mask").dims()[1];
        config.inputs = Inputs { colour: Colour::Raw, multiview: 0, ..config.inputs };
        config
    }

    pub fn generate_parameters(&self) -> VarMap {
        let parameters = VarMap::from_fn(self.build_config(), |request| {
            Ok(self
                .generate_weight(if request.name == WORD_TABLE { "embeddings" } else { request.name }, request.shape))
        });
        parameters.unwrap().into_device(crate::get_f32_backend()).unwrap()
    }

    /// Generates the tensor called `name` in the authors' checkpoints, with the golden file's formula.
    pub fn generate_weight(&self, name: &str, shape: &[usize]) -> Tensor {
        let (count, has_suffix) = (shape.iter().product::<usize>(), |suffix: &str| name.ends_with(suffix));
        let fan_in = |outputs: usize| (3.0 * outputs as f64 / count as f64).sqrt();
        let (offset, scale) = match *shape {
            _ if has_suffix("embeddings") => (0.0, 1.0),
            [.., outputs] if has_suffix(".kernel") => (0.0, fan_in(outputs)),
            _ if has_suffix("map_edge.2.weight") => (0.0, (3.0_f64 / 128.0).sqrt() / 8.0),
            [outputs, _, ..] => (0.0, fan_in(outputs)),
            _ if ["concat.2.weight", "match.match.2.weight", "match.match.5.weight"].into_iter().any(has_suffix) => {
                (0.25, 0.1)
            }
            _ if has_suffix("running_var") => (1.0, 0.5),
            _ if has_suffix(".weight") => (1.0, 0.1),
            _ => (0.0, 0.1),
        };
        let hashed = if has_suffix("embeddings") { "embeddings" } else { name }.bytes();
        let hash =
            hashed.fold(0xCBF2_9CE4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3));
        let start = (hash ^ self.metadata["salt"].parse::<u64>().unwrap()).wrapping_add(0x9E37_79B9_7F4A_7C15);
        let value = |z: u64| {
            let z = (z ^ z >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
            offset + scale * (((z ^ z >> 31) >> 40) as f64 / f64::from(1 << 23) - 1.0)
        };
        let tensor = Tensor::from_iter((0..count as u64).map(|index| value(start.wrapping_add(index))), &Device::Cpu);
        tensor.and_then(|tensor| tensor.reshape(shape)?.to_dtype(DType::F32)).unwrap()
    }
}
