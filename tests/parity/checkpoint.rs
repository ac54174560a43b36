//! A minimal writer of the zip and pickle format of `torch.save`, for tests.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use candle_core::Tensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::golden::to_flat_vec;

/// Saves `{"epoch": 1, "state_dict": tensors}`, with every tensor as f32.
pub fn write_checkpoint(path: &Path, tensors: &[(String, Tensor)]) {
    let mut archive = ZipWriter::new(File::create(path).unwrap());
    let mut add = |name: &str, bytes: &[u8]| {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("archive/{name}"), stored).unwrap();
        archive.write_all(bytes).unwrap();
    };
    let mut entries = Vec::new();
    for (key, (name, tensor)) in tensors.iter().enumerate() {
        add(
            &format!("data/{key}"),
            &to_flat_vec::<f32>(tensor).into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>(),
        );
        let class = b"ctorch\nFloatStorage\n".to_vec();
        let storage = pickle_tuple([
            pickle_string("storage"),
            class,
            pickle_string(&key.to_string()),
            pickle_string("cpu"),
            pickle_integer(tensor.elem_count()),
        ]);
        let [shape, strides] =
            [tensor.dims(), tensor.stride()].map(|sizes| pickle_tuple(sizes.iter().copied().map(pickle_integer)));
        let arguments = pickle_tuple([
            [&storage[..], b"Q"].concat(),
            pickle_integer(0),
            shape,
            strides,
            b"\x89".into(),
            b"}".into(),
        ]);
        entries.extend([&pickle_string(name)[..], b"ctorch._utils\n_rebuild_tensor_v2\n", &arguments, b"R"].concat());
    }
    let content =
        [pickle_string("epoch"), pickle_integer(1), pickle_string("state_dict"), pickle_dictionary(&entries)].concat();
    add("data.pkl", &[b"\x80\x02", &pickle_dictionary(&content)[..], b"."].concat());
    archive.finish().unwrap();
}

fn pickle_string(value: &str) -> Vec<u8> {
    [b"X", &(value.len() as u32).to_le_bytes()[..], value.as_bytes()].concat()
}

fn pickle_integer(value: usize) -> Vec<u8> {
    [b"J", &(value as u32).to_le_bytes()[..]].concat()
}

fn pickle_tuple(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    b"(".iter().copied().chain(items.into_iter().flatten()).chain(*b"t").collect()
}

fn pickle_dictionary(keys_and_values: &[u8]) -> Vec<u8> {
    [b"}(", keys_and_values, b"u"].concat()
}
