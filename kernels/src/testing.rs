//! Backend selection for tests that run on every device.

use candle_core::{Result, bail};

use crate::{Backend, Precision};

const DEVICE_VARIABLE: &str = "GROUNDCAP_TEST_DEVICE";

/// Returns every backend, fastest first, of the device in `GROUNDCAP_TEST_DEVICE`: `cpu` (the default) or `cuda`.
pub fn list_test_backends() -> Result<Vec<Backend>> {
    match std::env::var(DEVICE_VARIABLE).as_deref() {
        Err(_) | Ok("cpu") => Ok(Backend::list_cpu_backends()),
        Ok("cuda") => {
            [Precision::Bf16, Precision::F32].into_iter().map(|precision| Backend::cuda(0, precision)).collect()
        }
        Ok(other) => bail!("{DEVICE_VARIABLE} is {other:?}: use cpu or cuda"),
    }
}

/// Returns the first backend of [`list_test_backends`].
pub fn get_fastest_backend() -> Result<Backend> {
    Ok(list_test_backends()?[0])
}
