//! Access to a golden file, and comparison helpers.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use candle_core::{DType, Device, Tensor, WithDType};
use groundcap_kernels::Backend;
use groundcap_kernels::points::NONE;
use groundcap_model::bench::generate_formula_parameters;
use groundcap_model::text::WordMaps;
use groundcap_model::{Config, Input, Sequence, VarMap};

use crate::golden_files::{extract_entry, parse_safetensors, read_shared_file};

/// Absolute tolerance, as a fraction of a tensor's largest magnitude or of 1, whichever is greater.
const TOLERANCE: f64 = 1e-4;

/// The caption vocabulary size of the committed golden values.
const COMMITTED_VOCABULARY_SIZE: usize = 3433;
/// The mean colour that the authors subtract from RGB.
const MEAN_COLOUR: [f64; 3] = [109.8, 97.2, 83.8];

/// A row of the authors' parameter table.
pub struct ParameterRow {
    pub name: String,
    pub shape: Vec<usize>,
    pub role: String,
}

/// Reads the parameter table, excluding the text encoder's rows.
pub fn read_parameter_table() -> Vec<ParameterRow> {
    let table = String::from_utf8(read_shared_file("3dgctr/3dgctr-parameters.tsv")).unwrap();
    let rows = table.lines().skip(1).filter(|line| !line.starts_with("text_encoder.")).map(|line| {
        let fields: Vec<&str> = line.split('\t').collect();
        let shape = fields[1].split('x').filter_map(|size| size.parse().ok()).collect();
        ParameterRow { name: fields[0].into(), shape, role: fields[4].into() }
    });
    rows.collect()
}

pub fn to_flat_vec<T: WithDType>(tensor: &Tensor) -> Vec<T> {
    tensor
        .detach()
        .to_device(&Device::Cpu)
        .unwrap()
        .flatten_all()
        .unwrap()
        .to_dtype(T::DTYPE)
        .unwrap()
        .to_vec1()
        .unwrap()
}

pub fn select_rows(tensor: &Tensor, rows: &[usize]) -> Tensor {
    let rows = Tensor::from_iter(rows.iter().map(|&row| row as u32), tensor.device()).unwrap();
    tensor.detach().contiguous().unwrap().index_select(&rows, 0).unwrap()
}

pub fn to_word_maps(tensor: &Tensor) -> WordMaps {
    <[Vec<f32>; 5]>::try_from(tensor.to_vec2().unwrap()).unwrap().into()
}

/// Returns our row for each golden query, matched by seed. Rounding can change the seeds' order, but not their set.
pub fn align_queries(golden_seeds: &[u32], actual_seeds: &[u32]) -> Vec<usize> {
    let row = |seed| {
        actual_seeds.iter().position(|actual| actual == seed).unwrap_or_else(|| panic!("seed {seed} is no query"))
    };
    golden_seeds.iter().map(row).collect()
}

pub struct Golden {
    tensors: HashMap<String, Tensor>,
    metadata: HashMap<String, String>,
    row_steps: HashMap<String, usize>,
    vocabulary_size: usize,
    /// Maximum error of each tensor, in units of its tolerance.
    errors: RefCell<BTreeMap<String, f64>>,
}

impl Golden {
    /// Opens a full golden file.
    pub fn open(kind: &str) -> Self {
        let word_table = read_parameter_table().into_iter().find(|row| row.name.ends_with("wte.weight")).unwrap();
        Self::from_bytes(&read_shared_file(&format!("3dgctr/3dgctr-golden-{kind}.safetensors")), word_table.shape[0])
    }

    /// Opens the committed subset of a golden file.
    pub fn open_committed(kind: &str) -> Self {
        Self::from_bytes(&extract_entry(include_bytes!("../golden/3dgctr.zip"), kind), COMMITTED_VOCABULARY_SIZE)
    }

    fn from_bytes(bytes: &[u8], vocabulary_size: usize) -> Self {
        let (tensors, metadata) = parse_safetensors(bytes);
        let row_steps = serde_json::from_str(&metadata["row_strides"]).unwrap();
        Self { tensors, metadata, row_steps, vocabulary_size, errors: RefCell::default() }
    }

    pub fn get_metadata(&self, key: &str) -> &str {
        &self.metadata[key]
    }

    pub fn read_salt(&self) -> u64 {
        self.get_metadata("salt").parse().unwrap()
    }

    /// Returns the grounding file's sentences, keyed by the prefix of their tensors.
    pub fn read_sentences(&self) -> BTreeMap<&str, &str> {
        self.metadata.iter().filter_map(|(key, text)| Some((key.strip_suffix(" text")?, text.as_str()))).collect()
    }

    pub fn generate_parameters(&self) -> VarMap {
        generate_formula_parameters(&Config::paper(Some(self.vocabulary_size)), self.read_salt()).unwrap()
    }

    pub fn read_input(&self) -> Input {
        // The committed file stores the colours only as bytes.
        if self.tensors.contains_key("input.xyz") {
            let normalise = |rgb: &[f64; 3]| [0, 1, 2].map(|index| ((rgb[index] - MEAN_COLOUR[index]) / 256.0) as f32);
            let colours = to_flat_vec(self.get("input.rgb")).as_chunks().0.iter().map(normalise).collect();
            return Input { positions: self.get_points("input.xyz"), colours: Some(colours) };
        }
        let rows = self.get("input.points").to_vec2::<f32>().unwrap();
        let columns = |first: usize| rows.iter().map(|row| [row[first], row[first + 1], row[first + 2]]).collect();
        Input { positions: columns(0), colours: Some(columns(3)) }
    }

    /// Returns the stored text encoder output for `case`, if the file has one.
    pub fn read_text_features(&self, case: &str, backend: Backend) -> anyhow::Result<Option<Sequence>> {
        let Some(rows) = self.tensors.get(&format!("{case}.text.roberta")) else { return Ok(None) };
        Ok(Some(Sequence {
            tokens: rows.unsqueeze(0)?.to_device(backend.device())?,
            lengths: vec![rows.dim(0)?].into(),
        }))
    }

    pub fn get(&self, name: &str) -> &Tensor {
        self.tensors.get(name).unwrap_or_else(|| panic!("the golden file has no {name}"))
    }

    pub fn get_ids(&self, name: &str) -> Vec<u32> {
        to_flat_vec::<i64>(self.get(name)).into_iter().map(|id| id as u32).collect()
    }

    pub fn get_points(&self, name: &str) -> Vec<[f32; 3]> {
        to_flat_vec::<f32>(self.get(name)).as_chunks().0.to_vec()
    }

    /// Returns the tensor names that start with `prefix`, with the prefix removed.
    pub fn list_suffixes(&self, prefix: &str) -> Vec<&str> {
        self.tensors.keys().filter_map(|name| name.strip_prefix(prefix)).collect()
    }

    pub fn check_tensor(&self, name: &str, actual: &Tensor) {
        self.check_values(name, to_flat_vec::<f64>(actual));
    }

    /// Compares floats within `TOLERANCE`, and integers exactly.
    pub fn check_values(&self, name: &str, actual: impl IntoIterator<Item = impl Into<f64>>) {
        let maximum = to_flat_vec::<f64>(self.get(name)).into_iter().map(f64::abs).fold(1.0, f64::max);
        let tolerance = if self.get(name).dtype().is_float() { TOLERANCE * maximum } else { 0.5 };
        self.check_within_tolerance(name, actual, |_| tolerance);
    }

    pub fn check_indices(&self, name: &str, actual: &[u32]) {
        self.check_values(name, actual.iter().map(|&index| to_signed_index(index)));
    }

    /// Compares each row as an unordered set.
    pub fn check_sets(&self, name: &str, actual: &[u32]) {
        let width = *self.get(name).dims().last().unwrap();
        let sorted = |mut rows: Vec<u32>| {
            rows.chunks_mut(width).for_each(<[u32]>::sort_unstable);
            rows
        };
        let is_equal = sorted(self.subsample_rows(name, actual)) == sorted(self.get_ids(name));
        self.errors.borrow_mut().insert(name.into(), if is_equal { 0.0 } else { f64::INFINITY });
    }

    /// `tolerance` maps the golden value to the maximum absolute error.
    pub fn check_within_tolerance(
        &self,
        name: &str,
        actual: impl IntoIterator<Item = impl Into<f64>>,
        tolerance: impl Fn(f64) -> f64,
    ) {
        let actual = self.subsample_rows(name, &actual.into_iter().map(Into::into).collect::<Vec<f64>>());
        let golden = to_flat_vec::<f64>(&self.get(name).to_dtype(DType::F64).unwrap());
        assert_eq!(actual.len(), golden.len(), "the size of {name}");
        let errors = actual.iter().zip(golden).map(|(actual, golden)| ((actual - golden) / tolerance(golden)).abs());
        self.errors.borrow_mut().insert(name.into(), errors.max_by(f64::total_cmp).unwrap());
    }

    fn subsample_rows<T: Copy>(&self, name: &str, actual: &[T]) -> Vec<T> {
        let (width, step) = (*self.get(name).dims().last().unwrap(), *self.row_steps.get(name).unwrap_or(&1));
        actual.chunks(width).step_by(step).flatten().copied().collect()
    }

    /// Fails if any comparison failed, or if a tensor that satisfies `is_required` was never compared.
    pub fn assert_all_match(&self, title: &str, is_required: impl Fn(&str) -> bool) {
        let errors = self.errors.take();
        let failures: Vec<_> = errors.iter().filter(|(_, error)| error.is_nan() || **error > 1.0).collect();
        assert!(failures.is_empty(), "{title}: errors in units of the tolerance: {failures:#?}");
        let unchecked: Vec<_> =
            self.tensors.keys().filter(|name| is_required(name) && !errors.contains_key(*name)).collect();
        assert!(unchecked.is_empty(), "{title}: never compared: {unchecked:#?}");
        let (worst, error) = errors.iter().max_by(|a, b| a.1.total_cmp(b.1)).unwrap();
        println!("{title}: {} tensors match; the worst is {worst}, at {error:.2} of its tolerance", errors.len());
    }
}

fn to_signed_index(index: u32) -> f64 {
    if index == NONE { -1.0 } else { index.into() }
}
