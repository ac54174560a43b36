//! Prints the peak matmul throughput and each operator's minimum time at the models' tensor shapes, on one thread.
//!
//! `cargo run --release -p groundcap-kernels --example operator_times [NAME_FILTER]`

use std::time::Instant;

use candle_core::{Device, Result, Tensor, Var};
use groundcap_kernels::{Activation, Attention, Backend, Dropout, Epilogue, Lattice, Neighbours, Precision};

type Operator<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

fn measure_min_ms(run: impl Fn() -> Result<()>) -> Result<f64> {
    (0..7).try_fold(f64::INFINITY, |minimum, _| {
        let start = Instant::now();
        run()?;
        Ok(minimum.min(start.elapsed().as_secs_f64() * 1e3))
    })
}

fn benchmark_operator(backend: Backend, name: &str, shapes: &[&[usize]], operator: Operator) -> Result<()> {
    if !name.contains(&std::env::args().nth(1).unwrap_or_default()) {
        return Ok(());
    }
    let inputs =
        shapes.iter().map(|&shape| Tensor::rand(-1f32, 1.0, shape, &Device::Cpu)).collect::<Result<Vec<_>>>()?;
    let variables = inputs.iter().map(|input| Ok(Var::from_tensor(input)?.into_inner())).collect::<Result<Vec<_>>>()?;
    let forward = measure_min_ms(|| operator(&inputs).map(drop))?;
    let forward_and_backward =
        measure_min_ms(|| backend.gather_max(&operator(&variables)?, &vec![0].into(), 1)?.backward().map(drop))?;
    println!(
        "{name:24} {:24} {forward:8.3} ms, with backward {forward_and_backward:8.3} ms",
        format!("{:?}", shapes[0])
    );
    Ok(())
}

/// Returns the peak GFLOP/s over several large matmuls whose operands fit in cache.
fn measure_peak_gflops(backend: Backend) -> Result<f64> {
    [[512, 512, 512], [256, 1024, 1024], [1024, 768, 768], [512, 2048, 512]].into_iter().try_fold(0.0, |peak, sizes| {
        let [rows, inputs, outputs] = sizes;
        let random = |rows| Tensor::rand(-1f32, 1.0, (rows, inputs), &Device::Cpu);
        let (x, layer) = (random(rows)?, backend.create_linear(&random(outputs)?, None)?);
        let milliseconds = measure_min_ms(|| layer.forward(&x, Activation::None).map(drop))?;
        Ok(f64::max(peak, (2 * rows * inputs * outputs) as f64 / milliseconds / 1e6))
    })
}

/// Returns `k` neighbour indices per row, close to that row in memory, as in a spatially sorted cloud.
fn generate_neighbour_indices(rows: usize, k: usize) -> Vec<u32> {
    (0..rows * k).map(|index| ((index / k + index * index % 257) % rows) as u32).collect()
}

/// Samples unit-variance offsets, so that about half of the hidden units are active, as after a batch norm.
fn generate_neighbours(rows: usize, k: usize) -> Result<Neighbours> {
    let offsets: Vec<f32> = Tensor::randn(0f32, 1.0, rows * k * 3, &Device::Cpu)?.to_vec1()?;
    Ok(Neighbours::new(generate_neighbour_indices(rows, k), k, offsets.as_chunks().0.to_vec()))
}

fn main() -> Result<()> {
    groundcap_kernels::configure_allocator();
    groundcap_kernels::set_thread_count(Some(1));
    let backend = Backend::new(Precision::Auto)?;
    println!("{}: {backend}, up to {:.0} GFLOP/s", groundcap_kernels::read_cpu_name(), measure_peak_gflops(backend)?);
    for [rows, inputs, outputs] in
        [[1024, 288, 288], [29, 768, 3072], [50_000, 48, 96], [20_000, 32, 32], [6400, 128, 128]]
    {
        benchmark_operator(
            backend,
            &format!("linear to {outputs}"),
            &[&[rows, inputs], &[outputs, inputs], &[outputs]],
            &|t| backend.create_linear(&t[1], Some(&t[2]))?.forward(&t[0], Activation::Relu),
        )?;
    }
    for [batch, queries, keys, heads, width] in
        [[1, 1024, 1024, 8, 288], [100, 64, 15, 8, 128], [100, 64, 64, 8, 128], [32, 5, 128, 4, 256]]
    {
        let (q, k) = ([batch, queries, width], [batch, keys, width]);
        for rate in [0.0, 0.1] {
            let options = Attention { heads, dropout: Some(Dropout { rate, seed: 1 }), ..Attention::default() };
            benchmark_operator(backend, &format!("attention {keys}, drop {rate}"), &[&q, &k, &k], &|t| {
                backend.attention(&t[0], &t[1], &t[2], &options)
            })?;
        }
    }
    benchmark_operator(backend, "layer norm", &[&[1024, 288], &[1024, 288], &[2, 288]], &|t| {
        backend.add_layer_norm(&t[0], Some(&t[1]), &t[2], 1e-5)
    })?;
    for [rows, width] in [[23_000, 96], [20_000, 32], [400_000, 6]] {
        let epilogue = Epilogue { relu: true, ..Epilogue::default() };
        benchmark_operator(backend, "batch norm", &[&[rows, width], &[2, width]], &|t| {
            Ok(backend.batch_norm(&t[0], &t[1], 1e-5, &epilogue)?.0)
        })?;
    }
    for [rows, k, width] in [[20_000, 8, 32], [5000, 16, 64]] {
        let lattice = Lattice::new(
            generate_neighbour_indices(rows, k),
            k,
            (0..rows * k).map(|index| (index * 7 % 343) as u32).collect::<Vec<_>>(),
        );
        benchmark_operator(backend, "lattice max", &[&[rows, width], &[343, width]], &|t| {
            backend.lattice_max(&t[0], &t[1], &lattice)
        })?;
    }
    for [rows, width] in [[23_000, 96], [7000, 192], [1000, 288]] {
        let neighbours = generate_neighbours(rows, 16)?;
        benchmark_operator(
            backend,
            "neighbour max",
            &[&[rows, width], &[width, 4], &[width, width], &[width]],
            &|t| backend.create_positional_encoding(&t[1], &t[2], &t[3])?.neighbour_max(&t[0], &neighbours),
        )?;
    }
    let neighbours = generate_neighbours(50_000, 8)?;
    benchmark_operator(backend, "relations", &[&[50_000, 6], &[48, 4], &[6, 48], &[6]], &|t| {
        backend.create_positional_encoding(&t[1], &t[2], &t[3])?.compute_relations(&t[0], &t[0], &neighbours)
    })?;
    benchmark_operator(
        backend,
        "neighbour attention",
        &[&[50_000, 48], &[48, 4], &[48, 48], &[48], &[50_000, 8, 6]],
        &|t| backend.create_positional_encoding(&t[1], &t[2], &t[3])?.neighbour_attention(&t[0], &t[4], &neighbours),
    )
}
