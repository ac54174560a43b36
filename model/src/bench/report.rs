//! Benchmark results.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use groundcap_kernels::Backend;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub model: String,
    /// Parameter count, including the text encoder.
    pub parameters: usize,
    /// Name of the GPU if one was used, otherwise of the CPU.
    pub processor: String,
    /// Instruction set and compute data type.
    #[serde(rename = "kernels")]
    pub backend: String,
    pub threads: usize,
    pub repeats: NonZeroUsize,
    /// Median wall times under keys such as `encode_ms`.
    #[serde(flatten)]
    pub milliseconds: BTreeMap<String, f64>,
}

impl Report {
    pub fn new(model: &str, parameters: usize, backend: Backend, repeats: NonZeroUsize) -> Self {
        Self {
            model: model.into(),
            parameters,
            processor: backend.gpu_name().map_or_else(groundcap_kernels::read_cpu_name, Into::into),
            backend: backend.to_string(),
            threads: rayon::current_num_threads(),
            repeats,
            milliseconds: BTreeMap::new(),
        }
    }

    /// Calls `run` once to warm up and then `repeats` times, and records the median time of each of its `stages`.
    pub fn measure<const N: usize, E>(
        &mut self,
        stages: [impl fmt::Display; N],
        mut run: impl FnMut() -> Result<[Duration; N], E>,
    ) -> Result<(), E> {
        run()?;
        let mut runs = (0..self.repeats.get()).map(|_| run()).collect::<Result<Vec<_>, E>>()?;
        for (index, stage) in stages.iter().enumerate() {
            runs.sort_by_key(|times| times[index]);
            let median = (runs[(runs.len() - 1) / 2][index] + runs[runs.len() / 2][index]) / 2;
            self.milliseconds.insert(format!("{stage}_ms"), (median.as_secs_f64() * 1e5).round() / 100.0);
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { model, parameters, processor, backend, threads, repeats, milliseconds } = self;
        writeln!(formatter, "model {model}, {parameters} parameters")?;
        write!(formatter, "{processor}, {backend}, {threads} threads, median of {repeats}")?;
        milliseconds
            .iter()
            .try_for_each(|(key, time)| write!(formatter, "\n{:12}{time:9.2} ms", key.replace("_ms", "")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_excludes_warm_up_run() {
        let mut report = Report::new("test", 0, Backend::list_cpu_backends()[0], NonZeroUsize::new(4).unwrap());
        let mut times = [900, 4, 1, 70, 3].map(Duration::from_millis).into_iter();
        report.measure(["run"], || times.next().map(|time| [time]).ok_or(())).unwrap();
        assert_eq!(report.milliseconds["run_ms"], 3.5);
    }
}
