//! Tests of model directories that are written from the starter and then corrupted.

use std::fs;
use std::path::Path;

use candle_core::{DType, Device, safetensors};
use groundcap_model::{Settings, StoredModel};
use groundcap_scene::{Cloud, Grounder};

type Test<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Returns the error from reading a copy of the starter after `corrupt` has modified its `file`.
fn read_corrupted_model(file: &str, corrupt: impl Fn(Vec<u8>) -> Vec<u8>) -> Test<String> {
    let directory = tempfile::tempdir()?;
    groundcap_starter::read_model(None)?.write(directory.path(), "", DType::F16)?;
    let path = directory.path().join(file);
    fs::write(&path, corrupt(fs::read(&path)?))?;
    Ok(StoredModel::read(directory.path()).err().ok_or("the corrupted directory loaded")?.to_string())
}

#[test]
fn starter_is_small_and_round_trips() -> Test {
    let (shipped, copy) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("model"), tempfile::tempdir()?);
    StoredModel::read(&shipped)?.write(copy.path(), "", DType::F16)?;
    for file in ["config.json", "vocabulary.json", "model.safetensors", "decoder.safetensors"] {
        let bytes = fs::read(shipped.join(file))?;
        assert!(bytes.len() <= 12_000_000 && bytes == fs::read(copy.path().join(file))?, "{file}");
    }
    Ok(())
}

#[test]
fn a_directory_with_all_weights_in_one_file_loads() -> Test {
    let directory = tempfile::tempdir()?;
    groundcap_starter::read_model(None)?.write(directory.path(), "", DType::F16)?;
    let [detector_path, decoder_path] =
        ["model.safetensors", "decoder.safetensors"].map(|file| directory.path().join(file));
    let mut tensors = safetensors::load(&decoder_path, &Device::Cpu)?;
    fs::remove_file(decoder_path)?;
    assert!(StoredModel::read(directory.path()).is_err_and(|error| error.to_string().contains("decoder.safetensors")));
    tensors.extend(safetensors::load(&detector_path, &Device::Cpu)?);
    safetensors::save(&tensors, detector_path)?;
    assert_eq!(StoredModel::read(directory.path())?.parameters.iter().count(), tensors.len());
    Ok(())
}

#[test]
fn non_empty_directory_is_never_overwritten() -> Test {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("notes.txt"), "mine")?;
    assert!(groundcap_starter::read_model(None)?.write(directory.path(), "", DType::F32).is_err());
    assert_eq!(fs::read_dir(directory.path())?.count(), 1);
    Ok(())
}

#[test]
fn corrupted_directories_return_descriptive_errors() -> Test {
    let layer_count = groundcap_starter::read_model(None)?.parameters.config()?.transformer.decoder_layers;
    let [fewer_layers, layers, more_layers] =
        [layer_count - 1, layer_count, layer_count + 1].map(|count| format!("\"decoder_layers\": {count}"));
    let configs = [
        ("\"format_version\": ", "\"format_version\": 9", "update groundcap"),
        (&layers, &more_layers, "is missing from the model's weights"),
        (&layers, &fewer_layers, "unexpected tensor"),
        ("\"text_width\": 384", "\"text_width\": 768", ", 384], but config.json requires"),
        ("\"heads\": ", "\"heads\": 10", "transformer.heads"),
        ("\"drop_path\"", "\"droppath\"", "unknown field `droppath`"),
    ];
    for (from, to, cause) in configs {
        let error =
            read_corrupted_model("config.json", |json| String::from_utf8_lossy(&json).replace(from, to).into())?;
        assert!(error.contains(cause), "{error}");
    }
    assert!(
        read_corrupted_model("model.safetensors", |bytes| bytes[..bytes.len() / 2].into())?
            .contains("model.safetensors")
    );
    assert!(read_corrupted_model("vocabulary.json", |_| br#"["a", "b"]"#.into())?.contains("size is 2"));
    assert!(
        StoredModel::read(Path::new("src")).is_err_and(|error| error.to_string().contains("not a model directory"))
    );
    Ok(())
}

#[test]
fn degenerate_clouds_return_an_answer_or_an_error() -> Test {
    let model = groundcap_starter::load_model(None, &Settings::default())?;
    assert!(model.encode(&Cloud::default()).is_err());
    for positions in [vec![[0.0; 3]], vec![[1.0; 3]; 100], (0..100).map(|step| [step as f32, 0.0, 0.0]).collect()] {
        let scene = model.encode(&Cloud { positions, colours: None })?;
        let answers = model.ground(&[&scene], "the chair")?.concat();
        assert!(answers.iter().all(|answer| (0.0..=1.0).contains(&answer.score) && answer.bounds.volume() > 0.0));
        assert_eq!(model.describe(&scene, &answers)?.len(), answers.len());
    }
    Ok(())
}
