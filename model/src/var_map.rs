//! Storage of a network's tensors by name, independent of the network.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use candle_core::{DType, Device, Tensor, Var};
use groundcap_kernels::{Backend, Precision};
use rand::{Rng, RngExt};

use crate::list::ListNetwork;
use crate::starter::Detector;
use crate::var_builder::{Mode, VarBuilder};
use crate::{Architecture, Config, Error, Network, Result, Trace, d3net};

/// Initialisation scheme of a new tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    Constant(f32),
    /// Uniform in [-bound, bound).
    Uniform(f32),
    Normal(f32),
    /// The sinusoidal positional encoding table.
    Sinusoid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Trained,
    /// A batch norm's running statistics.
    Statistic,
    /// Stored, but trained only if the recipe enables it.
    Fixed,
}

/// The name, shape, initialisation and role of a tensor that a layer requires.
#[derive(Clone, Copy, Debug)]
pub struct TensorRequest<'a> {
    pub name: &'a str,
    pub shape: &'a [usize],
    pub init: Init,
    pub role: Role,
}

impl TensorRequest<'_> {
    /// Creates the tensor according to `init`.
    pub fn init_tensor(&self, rng: &mut impl Rng) -> Result<Tensor> {
        let width = self.shape.last().copied().unwrap_or(1);
        let value = |index: usize| match self.init {
            Init::Constant(value) => value,
            Init::Uniform(bound) => bound * rng.random_range(-1.0..1.0),
            Init::Normal(std) => std * rng.sample::<f32, _>(rand_distr::StandardNormal),
            Init::Sinusoid => {
                let (position, channel) = (index / width, index % width);
                let angle = position as f64 / 1e4_f64.powf((channel / 2 * 2) as f64 / width as f64);
                (if channel % 2 == 0 { angle.sin() } else { angle.cos() }) as f32
            }
        };
        let values = (0..self.shape.iter().product()).map(value).collect();
        Ok(Tensor::from_vec(values, self.shape, &Device::Cpu)?)
    }
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub value: Var,
    pub role: Role,
}

/// All tensors of a network, in f32, under the names of the authors' checkpoints.
#[derive(Debug)]
pub struct VarMap {
    architecture: Architecture,
    by_name: BTreeMap<String, Parameter>,
}

impl VarMap {
    /// Calls `source` once for each tensor that `config` requires. A trailing axis of size 1 is squeezed.
    pub fn from_fn(
        config: impl Into<Architecture>,
        source: impl FnMut(&TensorRequest) -> Result<Tensor>,
    ) -> Result<Self> {
        let architecture = config.into();
        let state = RefCell::new((source, BTreeMap::new()));
        let declare = |request: &TensorRequest| {
            let (source, by_name) = &mut *state.borrow_mut();
            let value = Var::from_tensor(&validate_tensor(request, &source(request)?)?)?;
            by_name.insert(request.name.to_owned(), Parameter { value: value.clone(), role: request.role });
            Ok(value)
        };
        // Training mode packs no weights, so it is the cheapest way to enumerate the tensors.
        let mode = Mode::Training { dropout_seed: None, frozen: &[] };
        let weights = VarBuilder::new(&declare, Backend::new(Precision::F32)?, mode, Trace::default());
        match &architecture {
            Architecture::Gctr(config) if config.get_list_decoder().is_some() => {
                config.check()?;
                Detector::build(config, &weights).and_then(|_| ListNetwork::build(config, &weights)).map(drop)?
            }
            Architecture::Gctr(config) => config.check().and_then(|()| Network::build(config, &weights)).map(drop)?,
            Architecture::D3net(config) => {
                config.check().and_then(|()| d3net::Network::build(config, &weights)).map(drop)?
            }
        }
        Ok(Self { architecture, by_name: state.into_inner().1 })
    }

    /// Takes the tensors from `stored`. A missing or unexpected tensor is an error.
    pub fn from_tensors(config: impl Into<Architecture>, mut stored: HashMap<String, Tensor>) -> Result<Self> {
        let take =
            |request: &TensorRequest| stored.remove(request.name).ok_or(Error::MissingTensor(request.name.into()));
        let parameters = Self::from_fn(config, take)?;
        stored.into_keys().min().map_or(Ok(parameters), |name| Err(Error::UnknownTensor(name)))
    }

    /// Moves the tensors to the device of `backend`, as training requires.
    pub fn into_device(mut self, backend: Backend) -> Result<Self> {
        for Parameter { value, .. } in self.by_name.values_mut() {
            *value = move_to_device(value, backend)?;
        }
        Ok(self)
    }

    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// Returns the 3DGCTR config, or an error for another architecture.
    pub fn config(&self) -> Result<&Config> {
        if let Architecture::Gctr(config) = &self.architecture {
            Ok(config)
        } else {
            Err(Error::OtherNetwork("3DGCTR"))
        }
    }

    pub fn d3net_config(&self) -> Result<&d3net::Config> {
        if let Architecture::D3net(config) = &self.architecture {
            Ok(config)
        } else {
            Err(Error::OtherNetwork("D3Net"))
        }
    }

    /// Iterates over the tensors in name order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Parameter)> {
        self.by_name.iter().map(|(name, parameter)| (name.as_str(), parameter))
    }

    pub fn get(&self, name: &str) -> Result<&Var> {
        self.by_name.get(name).map(|parameter| &parameter.value).ok_or_else(|| Error::MissingTensor(name.into()))
    }

    /// Returns the number of parameters, excluding running statistics.
    pub fn parameter_count(&self) -> usize {
        self.by_name
            .values()
            .filter(|parameter| parameter.role != Role::Statistic)
            .map(|parameter| parameter.value.elem_count())
            .sum()
    }

    /// Builds the network from the tensors' current values. Training rebuilds it for every step.
    pub fn build_network(&self, backend: Backend, mode: Mode) -> Result<Network> {
        self.build_traced_network(backend, mode, Trace::default())
    }

    /// Builds a network that records its intermediate tensors in `trace`.
    pub fn build_traced_network(&self, backend: Backend, mode: Mode, trace: Trace) -> Result<Network> {
        Network::build(self.config()?, &VarBuilder::new(&self.create_source(backend, mode), backend, mode, trace))
    }

    /// Like [`VarMap::build_traced_network`], for only the detector of a model with detected queries.
    pub fn build_detector(&self, backend: Backend, mode: Mode, trace: Trace) -> Result<Detector> {
        Detector::build(self.config()?, &VarBuilder::new(&self.create_source(backend, mode), backend, mode, trace))
    }

    /// Like [`VarMap::build_network`], for only the list decoder.
    pub fn build_list_network(&self, backend: Backend, mode: Mode) -> Result<ListNetwork> {
        let source = self.create_source(backend, mode);
        ListNetwork::build(self.config()?, &VarBuilder::new(&source, backend, mode, Trace::default()))
    }

    /// Like [`VarMap::build_network`], for a D3Net.
    pub fn build_d3net(&self, backend: Backend, mode: Mode) -> Result<d3net::Network> {
        let source = self.create_source(backend, mode);
        d3net::Network::build(self.d3net_config()?, &VarBuilder::new(&source, backend, mode, Trace::default()))
    }

    fn create_source(&self, backend: Backend, mode: Mode) -> impl Fn(&TensorRequest) -> Result<Var> {
        // Training must update the stored variables, not copies of them.
        move |request| match mode {
            Mode::Inference => move_to_device(self.get(request.name)?, backend),
            Mode::Training { .. } => self.get(request.name).cloned(),
        }
    }
}

fn move_to_device(value: &Var, backend: Backend) -> Result<Var> {
    if value.device().same_device(backend.device()) {
        return Ok(value.clone());
    }
    Ok(Var::from_tensor(&value.as_detached_tensor().to_device(backend.device())?)?)
}

/// Whether `name` equals `module`, or has it as a dotted prefix.
pub fn is_in_module(name: &str, module: &str) -> bool {
    name.strip_prefix(module).is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
}

fn validate_tensor(request: &TensorRequest, tensor: &Tensor) -> Result<Tensor> {
    let found = tensor.dims();
    if found != request.shape && found.strip_suffix(&[1]) != Some(request.shape) {
        return Err(Error::WrongShape {
            name: request.name.into(),
            found: found.into(),
            expected: request.shape.into(),
        });
    }
    let tensor = tensor.detach().to_device(&Device::Cpu)?.to_dtype(DType::F32)?.reshape(request.shape)?;
    if !tensor.sum_all()?.to_scalar::<f32>()?.is_finite() {
        return Err(Error::NotFinite(request.name.into()));
    }
    Ok(tensor)
}
