//! A text encoder's table of word embeddings.

use candle_core::{Device, Tensor};
use groundcap_kernels::{Backend, Index};

use super::TextError;
use super::weights::WeightSource;

const NAME: &str = "embeddings.word_embeddings.weight";

pub(super) enum WordEmbedding {
    /// On the CPU, rows are read from disk: the table is 33% to 50% of the model, and a text uses few of its rows.
    OnDisk { weights: Box<dyn WeightSource>, shape: [usize; 2] },
    /// On a GPU the whole table is resident, so that only token ids are uploaded.
    OnDevice { table: Tensor, backend: Backend },
}

impl WordEmbedding {
    /// `shape` is the vocabulary size and the width.
    pub fn load(weights: Box<dyn WeightSource>, shape: [usize; 2], backend: Backend) -> Result<Self, TextError> {
        if backend.device().is_cpu() {
            weights.read_rows(NAME, &shape, 0..0)?;
            return Ok(Self::OnDisk { weights, shape });
        }
        let table = Tensor::from_vec(weights.read_rows(NAME, &shape, 0..shape[0])?, &shape, backend.device())?;
        Ok(Self::OnDevice { table, backend })
    }

    /// Returns `[ids, width]`. Every id must be in the vocabulary.
    pub fn look_up_embeddings(&self, ids: &Index) -> Result<Tensor, TextError> {
        match self {
            Self::OnDevice { table, backend } => Ok(backend.index_select(table, ids)?),
            Self::OnDisk { weights, shape } => {
                let mut values = Vec::with_capacity(ids.len() * shape[1]);
                for &id in ids.to_host()?.iter() {
                    values.extend(weights.read_rows(NAME, shape, id as usize..id as usize + 1)?);
                }
                Ok(Tensor::from_vec(values, (ids.len(), shape[1]), &Device::Cpu)?)
            }
        }
    }
}
